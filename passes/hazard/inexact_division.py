"""The rule `inexact-division`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ptxrw.analysis.definitions import Definitions
from ptxrw.analysis.launch_facts import launch_facts
from ptxrw.analysis.values import LoopPhi
from ptxrw.findings import Category, Severity
from ptxrw.ir.symbols import Register
from ptxrw.isa.program import PtxOperation
from ptxrw.records import record
from ptxrw.rewrite.passes import Diagnosis, Subject, rule
from ptxrw.rewrite.queries import Uses, literal_of, normaliser, producer, uses
from ptxrw.syntax.tree import Integer
from ptxrw.terms.bounds import unbounded
from ptxrw.terms.operators import mask, to_signed
from ptxrw.terms.walk import inputs
from ptxrw.undecided import Undecided

# Smaller factors are strides, and there is one for nearly every address.
_LEAST_MAGIC = 2**13
# A multiplier this close to the reciprocal of a small number is no accident. Hash constants are not.
_GREATEST_ROUNDING_ERROR = 2
_LEAST_MULTIPLIER_PER_DIVISOR = 2**12


@rule("inexact-division", Category.HAZARD)
def inexact_division(subject: Subject) -> Iterator[Diagnosis]:
    """A division by a constant, written as a multiplication, gives the wrong quotient for some input.

        mul.hi.u32 %r2, %r1, 0x92492493;
        shr.u32 %r3, %r2, 2;                // %r1 / 7, but only below 3,435,973,841

    The signed and unsigned sequences of compilers are recognised, and the one that adds 1 to the dividend, when the
    multiplier is within 2 of a scaled reciprocal. Each is checked for every value that its dividend can have: its
    range, the branches on the way and the kernel's directives count. The finding gives a dividend that fails.
    It is a note when that dividend rests on a loop or on a caller, which may keep it in range.
    """
    for division in _divisions(subject):
        if not division.is_exact_between(*unbounded(division.dividend.type.width).read(signed=division.signed)):
            bounds = subject.shared(normaliser).bounds(subject.values.before(division.first, division.dividend))
            if not division.is_exact_between(*bounds.read(signed=division.signed)):
                yield from _counterexample(subject, division)


def _divisions(subject: Subject) -> Iterator[_Division]:
    for product in subject.flow.operations_where(_may_begin_division):
        _, a, b, *_ = product.operands
        for dividend, factor in ((a, b), (b, a)):
            magic = literal_of(subject.definitions, product, factor) if isinstance(dividend, Register) else None
            if isinstance(dividend, Register) and isinstance(magic, Integer) and abs(magic.value) >= _LEAST_MAGIC:
                finder = _DivisionFinder(subject.definitions, subject.shared(uses))
                yield from finder.divisions(product, dividend, magic.value)


def _counterexample(subject: Subject, division: _Division) -> Iterator[Diagnosis]:
    from ptxrw.proof.ladder import Prover  # correct divisions never need the solver
    from ptxrw.proof.outcomes import Refuted

    values, last, signed = subject.values, division.last, division.signed
    dividend, computed = values.before(division.first, division.dividend), values.after(last, last.writes[0])
    exact = dividend.quotient(division.divisor, signed=signed).resized(computed.width)
    fails = values.runs(last) & ~computed.equals(exact)
    outcome = Prover(launch_facts(subject.routine), subject.deadline).find_example(fails, effort=2)
    if isinstance(outcome, Undecided):
        reason = f"whether the division by {division.divisor} is exact: {outcome.reason}"
        subject.gaps.append(Undecided(reason, outcome.kind, last.line))
    elif isinstance(outcome, Refuted):
        value = outcome.model.value(dividend)
        value = to_signed(value, dividend.width) if signed else value
        message = (
            f"this division by {division.divisor} is not exact. Where {division.dividend} is {value} it gives "
            f"{division.computed(value)}, and the quotient is {division.exact(value)}."
        )
        rests_on_loop = any(isinstance(leaf.attribute, LoopPhi) for leaf in inputs([dividend]))
        severity = Severity.NOTE if rests_on_loop or not subject.routine.is_kernel else Severity.WARNING
        yield Diagnosis(
            severity, last, message, ((division.first, f"the division of {division.dividend} begins here"),)
        )


@record
class _Division:
    """A sequence whose `last` gives the floor of `dividend * multiplier / 2**shift`, plus one if that is negative."""

    first: PtxOperation  # it reads the dividend
    dividend: Register
    last: PtxOperation
    multiplier: int
    shift: int
    signed: bool
    increments: bool = False  # the dividend has one added first, and that may wrap

    @property
    def divisor(self) -> int:
        return ((1 << self.shift) + self.multiplier // 2) // self.multiplier

    @property
    def is_plausible(self) -> bool:
        divisor = self.divisor
        is_close = abs(self.multiplier * divisor - 2**self.shift) <= _GREATEST_ROUNDING_ERROR * divisor
        return divisor.bit_count() > 1 and is_close and self.multiplier >= divisor * _LEAST_MULTIPLIER_PER_DIVISOR

    def computed(self, value: int) -> int:
        factor = (value + 1) & mask(self.dividend.type.width) if self.increments else value
        return (factor * self.multiplier >> self.shift) + (value < 0)

    def exact(self, value: int) -> int:
        return abs(value) // self.divisor * (-1 if value < 0 else 1)

    def is_exact_between(self, low: int, high: int) -> bool:
        """Tests the ends of the range and the outermost multiples of the divisor, where an error shows first."""
        multiples = [self.exact(end) * self.divisor for end in (low, high)]
        suspects = [low, high, *(multiple + step for multiple in multiples for step in (-1, 0, 1))]
        return all(self.computed(value) == self.exact(value) for value in suspects if low <= value <= high)


def _may_begin_division(operation: PtxOperation) -> bool:
    is_product = operation.opcode in ("mul", "mad") and operation.guard is None
    return is_product and bool(operation.writes and operation.spelling.choice("hi|wide"))


class _DivisionFinder:
    """Recognises division by a constant where it is written as a multiplication and shifts."""

    def __init__(self, definitions: Definitions[PtxOperation], uses: Uses) -> None:
        self._definitions, self._uses = definitions, uses

    def divisions(self, product: PtxOperation, dividend: Register, magic: int) -> Iterator[_Division]:
        """Yields the divisions that begin with this `mul` or `mad` of a register and a constant."""
        kind = product.spelling.type
        magic = to_signed(magic & mask(kind.width), kind.width) if kind.signed else magic & mask(kind.width)
        shapes = self._signed if kind.signed else self._unsigned
        for last, multiplier, shift in shapes(product, dividend, magic):
            division = _Division(product, dividend, last, multiplier, shift, kind.signed)
            if multiplier > 0 and last.writes and division.is_plausible:
                yield self._with_increment(division)

    def _unsigned(
        self, product: PtxOperation, dividend: Register, magic: int
    ) -> Iterator[tuple[PtxOperation, int, int]]:
        width = product.spelling.type.width
        if product.opcode == "mad":
            return
        for last, amount in self._shifts(product, signed=False):
            if "hi" in product.spelling:
                yield last, magic, width + amount
            elif width < amount < 2 * width:
                yield last, magic, amount
        # A multiplier with one bit too many: ((n - t) / 2 + t) >> s.
        for difference in self._readers(product, "sub"):
            if "hi" in product.spelling and self._reads(difference, 1, product, dividend):
                halves = [half for half, amount in self._shifts(difference, signed=False) if amount == 1]
                for total in (total for half in halves for total in self._sums(half, product)):
                    for last, amount in self._shifts(total, signed=False):
                        yield last, magic + 2**width, width + 1 + amount

    def _signed(self, product: PtxOperation, dividend: Register, magic: int) -> Iterator[tuple[PtxOperation, int, int]]:
        width = product.spelling.type.width
        if "hi" not in product.spelling:
            return
        if product.opcode == "mad":
            highs = [product] if magic < 0 and product.operands[3] is dividend else []
        elif magic < 0:
            adders = self._readers(product, "add")
            highs = [each for each in adders if any(self._reads(each, index, product, dividend) for index in (1, 2))]
        else:
            highs = [product]
        for high in highs:
            for quotient, amount in [(high, 0), *self._shifts(high, signed=True)]:
                shifts = (shift for writer in {high, quotient} for shift in self._shifts(writer, signed=False))
                for sign in (sign for sign, distance in shifts if distance == width - 1):
                    yield from ((last, magic & mask(width), width + amount) for last in self._sums(quotient, sign))

    def _with_increment(self, division: _Division) -> _Division:
        """Includes the addition of 1 to the dividend, which goes with a multiplier that was rounded down."""
        adder = producer(self._definitions, division.first, division.dividend)
        is_rounded_down = division.multiplier * division.divisor < 2**division.shift
        match adder and adder.operands:
            case (_, Register() as dividend, Integer(1)) if adder and adder.opcode == "add":
                if is_rounded_down and not division.signed:
                    return replace(division, first=adder, dividend=dividend, increments=True)
        return division

    def _readers(self, writer: PtxOperation, opcode: str) -> list[PtxOperation]:
        readers = (reader for register in writer.writes[:1] for reader in self._uses.readers(writer, register))
        plain = (reader for reader in readers if reader.guard is None and len(reader.spelling.modifiers) == 1)
        return [reader for reader in plain if reader.opcode == opcode and reader.form is not None]

    def _shifts(self, writer: PtxOperation, *, signed: bool) -> list[tuple[PtxOperation, int]]:
        shifts = (shift for shift in self._readers(writer, "shr") if shift.spelling.type.signed == signed)
        amounts = ((shift, literal_of(self._definitions, shift, shift.operands[2])) for shift in shifts)
        return [
            (shift, amount.value) for shift, amount in amounts if isinstance(amount, Integer) and 0 < amount.value < 128
        ]

    def _sums(self, a: PtxOperation, b: PtxOperation) -> list[PtxOperation]:
        return [total for total in self._readers(a, "add") if total in self._readers(b, "add")]

    def _reads(self, reader: PtxOperation, index: int, product: PtxOperation, dividend: Register) -> bool:
        """Whether that operand is the dividend, with the value that the product read."""
        before = self._definitions.before
        return reader.operands[index] is dividend and before(reader, dividend) is before(product, dividend)
