"""The rule `crossed-halves`.

A quick sweep with no terms finds the stores of packed data. The bytes of those are traced back to their loads, and
neighbouring lanes are compared by address and by mask.
"""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from functools import partial, reduce
from itertools import pairwise
from typing import NamedTuple, TypeAlias

from ptxrw.analysis.byte_flow import ByteAddress, ByteFlow, LoadedByte, StoredBytes
from ptxrw.analysis.control_flow import Block, ControlFlow
from ptxrw.analysis.values import Values
from ptxrw.findings import Category, Severity
from ptxrw.ir.program import Operation
from ptxrw.ir.steps import Assign, Step
from ptxrw.ir.symbols import Register, content
from ptxrw.isa.accesses import space_of
from ptxrw.isa.operands import Operand, Vector, atoms
from ptxrw.isa.program import PtxOperation, as_ptx
from ptxrw.rewrite.passes import Diagnosis, Remedy, Subject, rule
from ptxrw.syntax import tree
from ptxrw.syntax.edits import insert_after, replace
from ptxrw.terms.operators import Operator
from ptxrw.terms.term import Term, binary, symbol

_HALVES_SWAPPED = 0x1032  # as a selector of prmt
_STEPS_SHOWN = 4
_LOW, _HIGH = 1, 2
_BOTH = _LOW | _HIGH
_MOVING_FIELDS = frozenset({"prmt", "shf", "shl", "shr", "bfe", "bfi"})
_ARITHMETIC = frozenset({"add", "sub", "mul", "fma", "div", "rcp", "sqrt", "rsqrt", "ex2", "lg2", "sin", "cos", "tanh"})
_PLAIN = _ARITHMETIC | {"mov", "cvt", "mad", "and", "or", "xor", "not", "shl", "shr", "min", "max", "setp", "selp"}
_MOST_LOADS = 16  # a sum over a whole row has no lanes, and following it costs its square
_HALF = 2
_LANE_SIZES = (1, 2, 4)
_Loads: TypeAlias = tuple[PtxOperation, ...]


@rule("crossed-halves", Category.HAZARD)
def crossed_halves(subject: Subject) -> Iterator[Diagnosis]:
    """Two lanes change places between their load and their store.

        ld.global.v2.f32 {%f1, %f2}, [%rd1];
        cvt.rn.f16x2.f32 %r1, %f1, %f2;    // the first operand goes to the HIGH half
        st.global.b32 [%rd2], %r1;

    `mov.b32 d, {a, b}` puts `a` in the low half and `cvt.f16x2 d, a, b` puts it in the high one, so generators mix
    them up, and a test on constant input cannot tell. The rule follows each byte through arithmetic, conversions and
    any way of packing. It warns when each of two stored lanes depends only on the other one's place in the loads, or
    only on what was loaded under the other one's mask.

    Lanes that are mixed, as in a rotation or a complex product, are no finding. Nor is a swap that negates one lane, a
    change of byte order, the reversal of an array, or a swap of values that never share a register or an access.

    A lane that is computed from more than 16 loads is not followed.

    Swapping back changes what the kernel computes, so it is applied only under `--unsafe-fixes`.
    """
    stores = list(_packed_stores(subject.flow))
    if not stores or not _may_cross(subject, stores):
        return
    flow = ByteFlow(subject.values)
    reported = set()
    for crossing in _crossings(subject.values, [stored for store in stores if (stored := flow.stored_by(store))]):
        diagnosis = _LanePaths(subject, flow, crossing).diagnosis()
        if diagnosis is not None and diagnosis.place not in reported:
            reported.add(diagnosis.place)
            yield diagnosis


def _may_cross(subject: Subject, stores: Sequence[PtxOperation]) -> bool:
    """Searches without the exact terms of float arithmetic, which take most of the time to build."""
    values = Values(subject.definitions, partial(_coarse_steps, _computed_from_memory(subject.flow)))
    flow = ByteFlow(values)
    return any(_crossings(values, [stored for store in stores if (stored := flow.stored_by(store))]))


def _computed_from_memory(flow: ControlFlow[PtxOperation]) -> set[Register]:
    """Returns the registers that may hold what `ByteFlow` takes for a source, in one iteration of each loop."""
    found: set[Register] = set()
    for operation in flow.operations:
        is_source = operation.opcode not in _PLAIN and "param" not in operation.spelling
        if is_source or not found.isdisjoint(operation.reads):
            found.update(operation.writes)
    return found


def _coarse_steps(from_memory: set[Register], operation: Operation) -> tuple[Step, ...] | None:
    """Every bit of a float result depends on every bit of the operands, as that of a quotient does."""
    ptx = as_ptx(operation)
    if ptx.form is None or ptx.opcode not in _ARITHMETIC or [each.name for each in ptx.spelling.types] != ["f32"]:
        return operation.steps()
    result, *operands = ptx.operands
    if not isinstance(result, Register) or any(each.type.width != 32 for each in ptx.sources):
        return operation.steps()
    others = tuple(None if each in from_memory else repr(each) for each in operands)
    inputs = (content(each) for each in ptx.sources if each in from_memory)
    return (Assign(result, reduce(partial(binary, Operator.DIVIDE), inputs, symbol((ptx.opcode, others), 32))),)


class _LanePaths:
    """Follows two crossed lanes through the registers, to find where they are swapped."""

    def __init__(self, subject: Subject, flow: ByteFlow, crossing: _Crossing) -> None:
        self._subject = subject
        self._flow = flow
        self._crossing = crossing
        self._sources = {_LOW: crossing.low_sources, _HIGH: crossing.high_sources}
        self._stores = list(dict.fromkeys([crossing.low.store, crossing.high.store]))
        self._loads = sorted({*_loads_of(crossing.low_sources), *_loads_of(crossing.high_sources)}, key=_position)

    def diagnosis(self) -> Diagnosis | None:
        upstream = sorted(self._subject.definitions.upstream(self._stores), key=_position, reverse=True)
        repackings = [operation for operation in upstream if operation not in self._loads and self._repacks(operation)]
        shared_loads = _loads_of(self._sources[_LOW]) & _loads_of(self._sources[_HIGH])
        if (not repackings and not shared_loads and len(self._stores) > 1) or self._negates_one_lane(upstream):
            return None
        place = repackings[0] if repackings else self._stores[0]
        related = (
            *((load, self._loaded_here(load)) for load in self._loads[:_STEPS_SHOWN]),
            *((each, "the lanes are packed or unpacked here too") for each in reversed(repackings[1:_STEPS_SHOWN])),
            *((store, "stored here") for store in self._stores if store is not place),
        )
        how = "under the other one's mask" if self._crossing.by_mask else "at the other one's place"
        message = f"two lanes come out crossed. Each is computed only from what was loaded {how}."
        candidates = [*repackings[:_STEPS_SHOWN], *self._stores, *sorted(shared_loads, key=_position)]
        remedies = tuple(remedy for operation in candidates for remedy in self._swaps(operation))
        return Diagnosis(Severity.WARNING, place, message, related, remedies)

    def _negates_one_lane(self, upstream: list[PtxOperation]) -> bool:
        """Whether one lane alone is negated, as when a complex number is multiplied by i."""
        negations = (operation for operation in upstream if operation.opcode == "neg")
        return {self._lanes_at(each, each.operands[1]) for each in negations} - {0} in ({_LOW}, {_HIGH})

    def _loaded_here(self, load: PtxOperation) -> str:
        low, high = (load in _loads_of(self._sources[lane]) for lane in (_LOW, _HIGH))
        if low and high:
            return "both lanes are loaded here"
        return f"this load ends up in the {'first' if low else 'second'} stored lane"

    def _lanes_in(self, value: Term) -> int:
        sources = self._flow.sources(value)
        return sum(lane for lane, own in self._sources.items() if own & sources)

    def _lanes_at(self, operation: PtxOperation, operand: Operand) -> int:
        values = self._subject.values
        if not isinstance(operand, Register):
            return 0
        return self._lanes_in((values.before if operand in operation.reads else values.after)(operation, operand))

    def _repacks(self, operation: PtxOperation) -> bool:
        """Whether the operation joins, splits or moves the lanes."""
        values = self._subject.values
        read = {self._lanes_in(values.before(operation, register)) for register in operation.reads}
        written = {self._lanes_in(values.after(operation, register)) for register in operation.writes}
        joins = _BOTH in written and {_LOW, _HIGH} <= read
        splits = _BOTH in read and bool(written & {_LOW, _HIGH})
        return joins or splits or (_BOTH in read and operation.opcode in _MOVING_FIELDS)

    def _swaps(self, operation: PtxOperation) -> Iterator[Remedy]:
        source, instruction = self._subject.source, operation.instruction
        if (swapped := self._with_lanes_swapped(operation)) is not None:
            edit = replace(source, instruction, dataclasses.replace(instruction, operands=swapped))
            yield Remedy("swap the two operands", (edit,), safe=False)
        elif operation.guard is None:
            for word in (register for register in operation.writes if register.type.width == 32):
                if self._lanes_in(self._subject.values.after(operation, word)) == _BOTH:
                    edit = insert_after(source, instruction, f"prmt.b32 {word}, {word}, 0, {_HALVES_SWAPPED:#x};")
                    yield Remedy(f"swap the halves of {word}", (edit,), safe=False)

    def _with_lanes_swapped(self, operation: PtxOperation) -> tuple[tree.Expression, ...] | None:
        written = operation.instruction.operands
        if operation.opcode == "cvt":
            return self._swapped(operation, operation.operands, written)
        for index, (operand, expression) in enumerate(zip(operation.operands, written, strict=True)):
            if isinstance(operand, Vector) and isinstance(expression, tree.Braces):
                items = self._swapped(operation, operand.items, expression.items)
                return items and (*written[:index], tree.Braces(items), *written[index + 1 :])
        return None

    def _swapped(
        self, operation: PtxOperation, operands: tuple[Operand, ...], written: tuple[tree.Expression, ...]
    ) -> tuple[tree.Expression, ...] | None:
        lanes = [self._lanes_at(operation, operand) for operand in operands]
        if _LOW not in lanes or _HIGH not in lanes:
            return None
        other = {lanes.index(_LOW): lanes.index(_HIGH), lanes.index(_HIGH): lanes.index(_LOW)}
        return tuple(written[other.get(index, index)] for index in range(len(written)))


def _loads_of(sources: frozenset[LoadedByte]) -> set[PtxOperation]:
    return {as_ptx(source.operation) for source in sources}


def _position(operation: PtxOperation) -> int:
    return operation.position


class _Content(NamedTuple):
    loads: _Loads  # the loads that it is computed from
    is_packed: bool
    block: Block  # where it was written


def _packed_stores(flow: ControlFlow[PtxOperation]) -> Iterator[PtxOperation]:
    """Yields the global stores whose data comes from a few global loads and has been held in lanes.

    As in `analysis.values`, nothing is followed through memory or from one iteration of a loop to the next.
    """
    routine = flow.routine
    loading = routine.signatures_where(lambda each: _is_global_access(each, "ld", "ldu"))
    storing = routine.signatures_where(lambda each: _is_global_access(each, "st", "red", "atom"))
    if not loading or not storing:
        return
    handling_lanes = routine.signatures_where(_handles_lanes)
    held: dict[Operand, _Content] = {}
    for operation in flow.operations:
        signature = operation.signature
        if signature not in loading and held.keys().isdisjoint(operation.reads):
            continue
        has_lanes = signature in handling_lanes
        if signature in storing and _is_packed_data(_data_of(operation, held), has_lanes=has_lanes):
            yield operation
        written = _Content((operation,) if signature in loading else (), has_lanes, flow.block_of(operation))
        if signature not in routine.signatures_reading_memory:
            written = reduce(_merged, filter(None, map(held.get, operation.reads)), written)
        if written.loads:
            for register in operation.writes:
                held[register] = _written_over(held.get(register), written)


def _data_of(store: PtxOperation, held: Mapping[Operand, _Content]) -> list[_Content]:
    return [held[each] for each in atoms(store.operands[2 if store.opcode == "atom" else 1]) if each in held]


def _is_packed_data(data: Sequence[_Content], *, has_lanes: bool) -> bool:
    is_packed = has_lanes or any(content.is_packed for content in data)
    return is_packed and 0 < max((len(content.loads) for content in data), default=0) <= _MOST_LOADS


def _written_over(earlier: _Content | None, written: _Content) -> _Content:
    if earlier is None:
        return written
    if earlier.block is not written.block:
        return _merged(written, earlier)  # it may arrive by another path
    return written._replace(is_packed=written.is_packed or earlier.is_packed)


def _merged(content: _Content, other: _Content) -> _Content:
    return _Content(_joined(content.loads, other.loads), content.is_packed or other.is_packed, content.block)


def _joined(these: _Loads, those: _Loads) -> _Loads:
    """Unites two sets of loads, until there are too many to matter. It reuses a tuple wherever it can."""
    fewer, more = (these, those) if len(these) < len(those) else (those, these)
    return more if not fewer or len(more) > _MOST_LOADS else tuple(dict.fromkeys(more + fewer))


def _is_global_access(access: PtxOperation, *opcodes: str) -> bool:
    return access.opcode in opcodes and access.form is not None and space_of(access.spelling) in ("global", "generic")


def _handles_lanes(operation: PtxOperation) -> bool:
    if operation.opcode in _MOVING_FIELDS or any(each.lanes > 1 for each in operation.spelling.types):
        return True
    if operation.opcode in ("mul", "mad"):
        return "lo" in operation.spelling
    return any(isinstance(operand, Vector) and len(operand.items) > 1 for operand in operation.operands)


class _Lane(NamedTuple):
    """Some consecutive bytes of one store."""

    store: PtxOperation
    address: ByteAddress
    by_byte: tuple[frozenset[LoadedByte], ...]

    @property
    def sources(self) -> frozenset[LoadedByte]:
        return frozenset().union(*self.by_byte)


class _Crossing(NamedTuple):
    """Two stored lanes that have changed places on the way from their loads."""

    low: _Lane
    high: _Lane
    by_mask: bool  # the masks show it, and not the addresses

    @property
    def low_sources(self) -> frozenset[LoadedByte]:
        return self.low.sources - self.high.sources

    @property
    def high_sources(self) -> frozenset[LoadedByte]:
        return self.high.sources - self.low.sources


def _crossings(values: Values, stores: Sequence[StoredBytes]) -> Iterator[_Crossing]:
    seen = set()
    for crossing in (*_by_address(stores), *_by_mask(values, stores)):
        if (pair := frozenset([crossing.low, crossing.high])) not in seen:
            seen.add(pair)
            yield crossing


def _lanes(store: StoredBytes, size: int) -> list[_Lane]:
    starts = range(0, len(store.sources) - size + 1, size)
    return [
        _Lane(as_ptx(store.operation), store.address + start, store.sources[start : start + size]) for start in starts
    ]


def _by_address(stores: Sequence[StoredBytes]) -> Iterator[_Crossing]:
    for size in _LANE_SIZES:
        rows: dict[Hashable, list[_Lane]] = defaultdict(list)
        for store in stores:
            rows[store.address.row] += _lanes(store, size)
        for row in rows.values():
            pairs = list(pairwise(sorted(row, key=lambda lane: lane.address.offset)))
            descends = [False, *(_descends(low, high) for low, high in pairs), False]
            for index, (low, high) in enumerate(pairs):
                # Three lanes in falling order are a reversal, which nobody writes by mistake.
                if descends[index : index + 3] == [False, True, False]:
                    yield _Crossing(low, high, by_mask=False)


def _descends(low: _Lane, high: _Lane) -> bool:
    """Whether, in every row that they load from, the two lanes take neighbouring elements the other way round."""
    from_low, from_high = _by_row(low.sources - high.sources), _by_row(high.sources - low.sources)
    if not from_low or from_low.keys() != from_high.keys() or None in from_low or _swaps_bytes(low):
        return False
    size, distance = len(low.by_byte), high.address.offset - low.address.offset
    for row, addresses in from_low.items():
        back = distance * len(addresses) // size
        if (
            not back
            or {address + -back for address in addresses} != from_high[row]
            or not _has_halves(size, len(addresses))
        ):
            return False
        # A kernel that reverses an array walks the two sides in opposite directions.
        if any(address.stride * low.address.stride < 0 for address in addresses):
            return False
    return True


def _has_halves(stored_size: int, loaded_size: int) -> bool:
    return min(stored_size, loaded_size) <= _HALF <= max(stored_size, loaded_size)


def _by_row(sources: Iterable[LoadedByte]) -> dict[Hashable, set[ByteAddress]]:
    rows: dict[Hashable, set[ByteAddress]] = defaultdict(set)
    for source in sources:
        if source.address is None:
            rows[None] = set()
        else:
            rows[source.address.row].add(source.address)
    return rows


def _swaps_bytes(lane: _Lane) -> bool:
    """Whether the lane has its bytes reversed. A change of byte order crosses halves on purpose."""
    offsets = [[source.address.offset for source in byte if source.address] for byte in lane.by_byte]
    return len(offsets) > 1 and all(len(byte) == 1 for byte in offsets) and offsets[0] > offsets[1]


def _by_mask(values: Values, stores: Sequence[StoredBytes]) -> Iterator[_Crossing]:
    mismatched: dict[tuple[Term, Term], _Lane] = {}
    for store in stores:
        (lane,) = _lanes(store, len(store.sources))
        own_mask = values.runs(store.operation)
        for source_mask in {values.runs(source.operation) for source in lane.sources} - {own_mask}:
            if other := mismatched.get((source_mask, own_mask)):
                crossing = _Crossing(other, lane, by_mask=True)
                if _all_under(values, crossing.low_sources, own_mask) and _all_under(
                    values, crossing.high_sources, source_mask
                ):
                    yield crossing
            mismatched[own_mask, source_mask] = lane


def _all_under(values: Values, sources: frozenset[LoadedByte], mask: Term) -> bool:
    return {values.runs(source.operation) for source in sources} == {mask}
