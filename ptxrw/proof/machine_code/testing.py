"""Tests whether a term over 32-bit words agrees with an instruction of the PTX, on edge values and random ones."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache

import numpy as np
from numpy.typing import NDArray

from ptxrw.analysis.control_flow import ControlFlow
from ptxrw.analysis.definitions import Definitions
from ptxrw.analysis.fusion import assignments_of, copied_by
from ptxrw.budget import UNLIMITED
from ptxrw.ir.effects import Trait
from ptxrw.ir.program import Operation, Routine
from ptxrw.ir.symbols import Register
from ptxrw.machine.perturbation import ErrorDirection, with_errors
from ptxrw.proof.model import Model
from ptxrw.proof.solver.queries import Query
from ptxrw.proof.solver.sampling import Samples
from ptxrw.terms.evaluation import Evaluation, Lanes, lanes_of
from ptxrw.terms.floats.cores import Approximation, Arithmetic
from ptxrw.terms.floats.formats import F32, F64, FORMATS, Format
from ptxrw.terms.floats.lanes import decode
from ptxrw.terms.operators import DIVISIONS, Operator, mask, to_signed
from ptxrw.terms.term import Term, all_of, concat, constant, symbol
from ptxrw.terms.walk import Substitution, inputs, replaced, subterms

WORD = 32
QUICK, _THOROUGH, _THOROUGH_IN_DOUBLES = 1 << 6, 1 << 16, 1 << 12  # numbers of inputs; an fma of doubles is slow
_SHARE_OF_EDGES = 1 / 8


def word(number: int) -> Term:
    """Returns the input that stands for a word of the operands. Those beyond an instruction's own hold junk."""
    return symbol(("word", number), WORD)


@dataclass(frozen=True)
class Summary:
    """What an instruction computes that the assembler expands: a division, a root or an approximation."""

    value: Term  # over words
    operand_width: int
    operation: Operation = field(compare=False)

    @property
    def words(self) -> int:
        return sum(leaf.operator is Operator.SYMBOL for leaf in inputs([self.value]))

    @property
    def approximations(self) -> set[Approximation]:
        return {term.attribute for term in subterms([self.value]) if isinstance(term.attribute, Approximation)}

    @property
    def thorough_count(self) -> int:
        return _THOROUGH_IN_DOUBLES if self.format is F64 else _THOROUGH

    @property
    def format(self) -> Format | None:
        return FORMATS.get(self.operation.types[0].name) if Trait.COMPUTES_FLOAT in self.operation.traits else None


def summaries_of(routine: Routine) -> Iterator[Summary]:
    definitions = Definitions(ControlFlow(routine))
    for operation in definitions.flow.operations_where(_is_expanded):
        (step,) = assignments_of(operation)
        widths = {step.value.width, *(each.type.width for each in operation.sources)}
        if widths in ({WORD}, {2 * WORD}):
            value = _over_words(step.value, operation, definitions)
            yield from (Summary(each, value.width, operation) for each in (value, *_unsigned_parts(value)))


def _unsigned_parts(value: Term) -> list[Term]:
    """Returns the quotient and the remainder of the magnitudes, from which a division by a constant is made."""
    if value.operator not in DIVISIONS or (divisor := value.operands[1].value) is None:
        return []
    is_signed = value.operator in (Operator.SIGNED_DIVIDE, Operator.SIGNED_REMAINDER)
    magnitude = abs(to_signed(divisor, value.width)) if is_signed else divisor
    return [value.operands[0].quotient(magnitude), value.operands[0].remainder(magnitude)]


def _is_expanded(operation: Operation) -> bool:
    steps = assignments_of(operation)
    return len(steps) == 1 and any(
        term.operator in DIVISIONS
        or isinstance(term.attribute, Approximation)
        or (isinstance(term.attribute, Arithmetic) and term.attribute.operation in ("div", "sqrt"))
        for term in subterms([steps[0].value])
    )


def _over_words(value: Term, operation: Operation, definitions: Definitions) -> Term:
    words: list[Term] = []

    def operand(leaf: Term) -> Term:
        if not isinstance(leaf.attribute, Register):
            return leaf
        source = copied_by(definitions.before(operation, leaf.attribute))
        if source is not None and source.value is not None:
            return source
        words.extend(own := [word(len(words) + number) for number in range(leaf.width // WORD)])
        return concat(own)

    return Substitution(operand)(value)


def with_undefined_bits(value: Term, bits: int) -> Term:
    return Substitution(lambda leaf: constant(bits, leaf.width) if leaf.operator is Operator.UNDEFINED else leaf)(value)


@lru_cache(maxsize=256)
def agrees(term: Term, value: Term, form: Format | None, operand_width: int, count: int) -> bool:
    """Says whether the term gives only what the ISA allows for a summary's value, on so many inputs."""
    evaluation = Evaluation(lambda leaf: _drawn(leaf.attribute[1], operand_width, count))
    actual = evaluation(term)
    expected, other = (evaluation(with_undefined_bits(value, bits)) for bits in (0, -1))
    allowed = (actual == expected) | (expected != other)
    if form is not None:
        ends = (with_errors(value, direction) for direction in (ErrorDirection.UP, ErrorDirection.DOWN))
        allowed = allowed | _lies_between(form, actual, [evaluation(end) for end in ends])
    return bool(allowed.all())


@np.errstate(invalid="ignore")
def _lies_between(form: Format, actual: Lanes, ends: Sequence[Lanes]) -> NDArray[np.bool_]:
    """In f64, any NaN does for a NaN. Equal ends are an exact result, for which the sign of a zero counts."""
    number, one, other = (decode(each, form) for each in (actual, *ends))
    is_within = (one != other) & (np.minimum(one, other) <= number) & (number <= np.maximum(one, other))
    allowed: NDArray[np.bool_] = is_within | (np.isnan(number) & np.isnan(one) & form.keeps_payloads)
    return allowed


def stable_constant(term: Term) -> Term | None:
    """Returns the value of a term with no inputs, if no reciprocal in it changes that by being an ulp off."""
    estimates = [each for each in subterms([term]) if each.operator is Operator.APPLY and not each.attribute.exact]
    if len(estimates) != 1 or estimates[0].attribute != Approximation("rcp", F32, flushes=True):
        return None
    (estimate,), evaluation = estimates, Model({})
    values = {evaluation.value(replaced(term, {estimate: estimate + error})) for error in (-1, 0, 1)}
    return constant(values.pop(), term.width) if len(values) == 1 else None


def relevant_inputs(term: Term) -> list[Term]:
    """Returns the inputs that are seen to matter. A register that each path overwrites is still a term's input."""
    leaves = inputs([term])
    samples = Samples(Query(term.equals(0)), UNLIMITED)

    def matters(changed: Term) -> bool:
        other = Evaluation(lambda leaf: samples(leaf) ^ mask(leaf.width) if leaf is changed else samples(leaf))
        return bool((other(term) != samples(term)).any())

    return list(filter(matters, leaves))


def _drawn(number: int, operand_width: int, count: int) -> Lanes:
    operand, low = divmod(WORD * number, operand_width)
    return _operand(operand, operand_width, count) >> np.uint64(low) & np.uint64(mask(WORD))


@cache
def _operand(number: int, width: int, count: int) -> Lanes:
    """Returns the solver's edge values, then random bits, and then random numbers of each length."""
    operands = [symbol(("operand", each), width) for each in range(number + 1)]
    query = Query(all_of(each.equals(0).equals(0) for each in operands))
    edges: list[Lanes] = []
    while sum(map(len, edges)) < count * _SHARE_OF_EDGES:
        samples = Samples(query, UNLIMITED, len(edges))
        edges.append([samples(each) for each in operands][number])
    random = np.random.default_rng(number)
    bits = random.integers(0, mask(width), count, np.uint64, endpoint=True)
    shifts = random.integers(0, width, count, np.uint64) * lanes_of(random.integers(0, 2, count).tolist(), 1)
    return np.concatenate([*edges, bits >> shifts])[-int(count * (1 + _SHARE_OF_EDGES)) :]
