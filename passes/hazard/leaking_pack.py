"""The rule `leaking-pack`. It follows 8- and 16-bit values to the arithmetic that packs them beside other fields.

On a GPU every register has 32 bits, and a narrow load or a mask clears the upper ones. So ptxas drops a later
zero-extension or mask as needless, and a pack by `or`, `xor`, `add` or `mad` relies on those *spare* bits being zero.
"""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from ptxrw.analysis.bit_sources import BitSources
from ptxrw.analysis.definedness import Taint, undefined_when
from ptxrw.analysis.values import Values
from ptxrw.findings import Category, Severity
from ptxrw.ir.steps import Assign
from ptxrw.ir.symbols import Register
from ptxrw.ir.types import TypeKind
from ptxrw.isa.operands import Operand, Vector
from ptxrw.isa.program import PtxOperation
from ptxrw.records import record
from ptxrw.rewrite.passes import Diagnosis, Remedy, Subject, rule
from ptxrw.syntax.edits import replace
from ptxrw.syntax.tree import Integer
from ptxrw.terms.operators import Operator, mask
from ptxrw.terms.term import FALSE, Term, constant, select, undefined
from ptxrw.terms.walk import Substitution, inputs

from ._sinks import ObservableUse, Use, may_be_sink, sinks_of
from ._undefined import taint, zeroing_remedies
from ._undefined_flow import UndefinedFlow, UndefinedFlowSearch, small_launches, users_launch
from .undefined_value import deciding_results

_REGISTER_WIDTH = 32
_COPYING = frozenset({"mov", "cvt", "selp"})
_MOVING = frozenset({"and", "bfe", "shl", "mul", "mad"})
_MERGING_TABLES = frozenset({0xFC, 0xFA, 0xEE, 0xFE, 0x3C, 0x5A, 0x66, 0x96})  # of lop3: `or` and `xor`


@rule("leaking-pack", Category.HAZARD)
def leaking_pack(subject: Subject) -> Iterator[Diagnosis]:
    """A half or a byte that may be undefined is packed so that it can corrupt its valid neighbour.

        @%p1 ld.global.b16 %rs1, [%rd1];    // skipped: %rs1 is undefined
        cvt.u32.u16 %r1, %rs1;
        shl.b32 %r2, %r3, 16;
        or.b32 %r4, %r2, %r1;               // stale bits of %rs1's register land in the high half

    By the ISA the high half of `%r4` is sound. But ptxas drops the `cvt`, and an `and` with 0xffff too, because the
    load would have cleared the upper bits of the 32-bit register. Where the load is skipped they hold whatever was
    there, and `or`, `xor`, `add` and `mad` merge them into the neighbour. Releases from 12.0 to 13.5 do this at -O3.
    Packing with `mov.b32 {a, b}`, `prmt` or `bfi` is safe, and so is a register that was set before the load.

    It is an error when there is an input on which the load is skipped while the neighbour is valid, and the
    neighbour goes on to a store, an address or a branch. A skipped `and` that narrows a value counts as a load.
    It is a warning when that input also rests on shared memory, on a caller or on an earlier loop, and when the value
    passes through a sign extension, `bfe`, `selp`, a guarded `mov` or 64 bits, where ptxas 13.0 did no harm.

    The fix sets the registers to zero where they are declared, or else packs with `bfi`. A register that
    `undefined-value` reports too is left undefined, since a value for it would hide that fault. With no launch,
    so is one whose undefined bits are stored to shared or local memory, from where they may reach a result.
    """
    packs = _packs_by_operation(subject)
    if not packs:
        return
    launches = [*users_launch(subject), small_launches]
    search = UndefinedFlowSearch(
        subject.definitions, _is_stale, launches, subject.deadline, partial(_with_stale_bits, packs)
    )
    reported: set[PtxOperation] = set()

    def is_new(stale: Term) -> bool:
        return stale.attribute.field.origin not in reported

    for operation in filter(subject.shared(taint).operations.__contains__, subject.flow.operations):
        if may_be_sink(operation):
            for found in search.flows_to(operation, partial(sinks_of, operation=operation), is_new):
                if is_new(found.source):
                    reported.add(found.source.attribute.field.origin)
                    yield _diagnosis(subject, search, found)
    subject.gaps += search.undecided


def _packs_by_operation(subject: Subject) -> dict[PtxOperation, list[_Pack]]:
    packs = defaultdict(list)
    if subject.shared(taint).operations:
        for pack in _PackFinder(subject.values, subject.shared(taint)).packs():
            packs[pack.operation].append(pack)
    return packs


def _is_stale(leaf: Term) -> bool:
    return isinstance(leaf.attribute, _Pack)


def _with_stale_bits(
    packs: Mapping[PtxOperation, Sequence[_Pack]], values: Values, operation: PtxOperation, result: Term
) -> Term:
    """Returns what ptxas may make of a pack. Only harm to a valid neighbour counts."""
    for pack in packs.get(operation, ()):
        neighbours = pack.neighbours(values)
        harms = FALSE if neighbours is None else undefined_when(pack.own_value(values)) & ~undefined_when(neighbours)
        result ^= select(harms, undefined(pack, result.width) & pack.at_risk, 0)
    return result


def _diagnosis(subject: Subject, search: UndefinedFlowSearch, found: UndefinedFlow) -> Diagnosis:
    pack: _Pack = found.source.attribute
    merge, origin = pack.operation, pack.field.origin

    def packed(values: Values) -> list[ObservableUse]:
        return [ObservableUse(Use.OTHER_STORE, values.after(merge, merge.writes[0]), values.runs(merge))]

    at_the_pack = search.flows_to(merge, packed, lambda stale: stale is found.source)
    shown = found if found.is_certain else next((harm for harm in at_the_pack if harm.is_certain), None)
    part = "byte" if pack.field.bits.bit_count() == 8 else "half"
    step, register = "mask" if origin.opcode == "and" else "load", origin.writes[0]
    example = shown.example if shown else ""
    message = (
        f"this pack can corrupt a valid {part}. Where the {step} of {register} is skipped, ptxas may leave stale "
        f"upper bits in its register, and `{merge.opcode}` merges them into the {part} beside it.{example}"
    )
    related = (
        (origin, f"{register} is undefined where this {step} is skipped"),
        (found.operation, f"the corrupted bits reach {found.use}"),
    )
    leaves = inputs([packed(search.all_loops_peeled)[0].value])
    unset = [leaf.attribute for leaf in leaves if leaf.operator is Operator.UNDEFINED and not _is_stale(leaf)]
    remedies = tuple(_remedies(subject, pack, [key for key in unset if isinstance(key, Register)]))
    severity = Severity.ERROR if shown and pack.field.is_known_harmful else Severity.WARNING
    return Diagnosis(severity, merge, message, related, remedies, shown.witness if shown else ())


def _remedies(subject: Subject, pack: _Pack, unset: Sequence[Register]) -> Iterator[Remedy]:
    deciding = deciding_results(subject, unset)
    yield from zeroing_remedies(subject, set(unset) - deciding, safe=True)
    yield from _insertion(subject, pack)
    if deciding:
        yield from zeroing_remedies(subject, unset, safe=False)


def _insertion(subject: Subject, pack: _Pack) -> Iterator[Remedy]:
    merge, field = pack.operation, pack.field
    result, *sources = merge.operands
    others = [source for source in sources if source is not field.register]
    if merge.guard is None and field.bits & 1 and len(others) == 1 and isinstance(others[0], Register):
        operands = f"{result}, {field.register}, {others[0]}, 0, {field.bits.bit_length()}"
        edit = replace(subject.source, merge.instruction, f"bfi.b{field.register.type.width} {operands};")
        yield Remedy("pack with bfi, which reads no upper bits", (edit,))


@record
class _Field:
    """A narrow value, somewhere on its way from the operation that cleared its spare bits."""

    origin: PtxOperation
    writer: PtxOperation
    register: Register
    bits: int  # as a mask
    spare: int
    is_known_harmful: bool  # ptxas has been seen to trust the spare bits through every operation so far
    first_merge: tuple[PtxOperation, Register] | None = None  # the read that first put a neighbour beside it


@record
class _Pack:
    """An operation that puts other bits where a field's spare bits lie."""

    operation: PtxOperation
    field: _Field
    at_risk: int

    def own_value(self, values: Values) -> Term:
        return values.before(*self.field.first_merge or (self.operation, self.field.register))

    def neighbours(self, values: Values) -> Term | None:
        return _result_with(values, self.operation, {self.field.register: 0})


class _PackFinder:
    """Finds the packs of values that may be undefined."""

    def __init__(self, values: Values[PtxOperation], taint: Taint[PtxOperation]) -> None:
        self._values = values
        self._taint = taint
        self._bits = BitSources()

    def packs(self) -> Iterator[_Pack]:
        if any(_merges(operation) for operation in self._taint.operations):
            for operation in self._values.flow.operations_where(_may_narrow):
                if (field := self._field_from(operation)) is not None:
                    yield from self._packs_of(field)

    def _field_from(self, origin: PtxOperation) -> _Field | None:
        width = origin.spelling.type.width
        if origin.opcode == "and":
            kept = origin.operands[2]
            if origin in self._taint.operations or not isinstance(kept, Integer) or kept.value <= 0:
                return None
            width = 8 * ((kept.value.bit_length() + 7) // 8)
        if width not in (8, 16):
            return None
        spare = mask(_REGISTER_WIDTH) ^ mask(width)
        return _Field(
            origin, origin, origin.writes[0], mask(width), spare, is_known_harmful=not origin.spelling.type.signed
        )

    def _packs_of(self, start: _Field) -> Iterator[_Pack]:
        pending, seen = [start], set()
        while pending:
            field = pending.pop()
            for user in self._values.definitions.users(field.writer, field.register):
                if user in seen or not _is_integer_formula(user) or (moved := self._moved(field, user)) is None:
                    continue
                seen.add(user)
                if _merges(user):
                    neighbours = _result_with(self._values, user, {field.register: 0})
                    others = -1 if neighbours is None else self._bits.possible_ones(neighbours)
                    if others & moved.bits:
                        continue  # a sum, not a pack
                    if others & moved.spare:
                        yield _Pack(user, field, others & moved.spare)
                    moved = dataclasses.replace(moved, first_merge=field.first_merge or (user, field.register))
                if moved.spare:
                    pending.append(moved)

    def _moved(self, field: _Field, user: PtxOperation) -> _Field | None:
        """Returns the field as it lies in the user's result, if it arrives there whole."""
        (result,) = user.writes
        moved = dataclasses.replace(
            field, writer=user, register=result, is_known_harmful=field.is_known_harmful and _trusts_spare_bits(user)
        )
        if user.opcode in _COPYING:
            return moved if all(field.bits <= mask(each.width) for each in user.spelling.types) else None
        if user not in self._taint.operations:
            return None
        addend = user.operands[3] if user.opcode == "mad" else None
        if _merges(user) and addend in (None, field.register):
            return moved
        if user.opcode not in _MOVING or "hi" in user.spelling or isinstance(addend, Integer):
            return None
        image = _result_with(self._values, user, {addend: 0, field.register: field.bits})
        bits = (image.value if image is not None else None) or 0
        shift = bits.bit_length() - field.bits.bit_length()
        if shift < 0 or bits != field.bits << shift:
            return None
        return dataclasses.replace(moved, bits=bits, spare=field.spare << shift & mask(result.type.width))


def _may_narrow(operation: PtxOperation) -> bool:
    is_narrow_load = operation.opcode in ("ld", "ldu") and operation.spelling.type.width < _REGISTER_WIDTH
    return (is_narrow_load or operation.opcode == "and") and len(operation.writes) == 1


def _merges(operation: PtxOperation) -> bool:
    if operation.opcode == "lop3":
        return any(isinstance(table, Integer) and table.value in _MERGING_TABLES for table in operation.operands[4:5])
    return operation.opcode in ("or", "xor", "add", "mad")


def _trusts_spare_bits(operation: PtxOperation) -> bool:
    chooses = operation.opcode == "selp" or (operation.opcode == "mov" and operation.guard is not None)
    extends_sign = operation.opcode == "cvt" and operation.spelling.types[-1].signed
    return not (
        chooses or extends_sign or operation.opcode == "bfe" or operation.writes[0].type.width > _REGISTER_WIDTH
    )


def _is_integer_formula(operation: PtxOperation) -> bool:
    """Whether it computes one integer from scalars. `mov.b32 d, {a, b}` does not rely on spare bits."""
    types = operation.spelling.types
    if operation.form is None or len(operation.writes) != 1 or not types:
        return False
    if any(isinstance(operand, Vector) and len(operand.items) > 1 for operand in operation.operands):
        return False
    return operation.opcode in ("mov", "selp") or all(
        each.kind is not TypeKind.FLOAT and each.lanes == 1 for each in types
    )


def _result_with(values: Values, operation: PtxOperation, contents: dict[Operand | None, int]) -> Term | None:
    """Returns what the operation would give if some of its registers held these constants."""

    def value_of(leaf: Term) -> Term:
        key = leaf.attribute
        if not isinstance(key, Register):
            return leaf
        return constant(contents[key], leaf.width) if key in contents else values.before(operation, key)

    match operation.steps():
        case (Assign(_, value),):
            return Substitution(value_of)(value)
    return None
