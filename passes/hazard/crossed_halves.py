import dataclasses
from collections.abc import Iterator

from ptxrw.analysis.byte_flow import ByteFlow, LoadedByte
from ptxrw.findings import Category, Severity
from ptxrw.ir.symbols import Register
from ptxrw.isa.operands import Operand, Vector
from ptxrw.isa.program import PtxOperation
from ptxrw.rewrite.passes import Diagnosis, Remedy, Subject, rule
from ptxrw.syntax import tree
from ptxrw.syntax.edits import insert_after, replace
from ptxrw.terms.term import Term

from ._crossings import Crossing, crossings
from ._packed_stores import MOVING_FIELDS, packed_stores

_HALVES_SWAPPED = 0x1032  # as a selector of prmt
_STEPS_SHOWN = 4
_LOW, _HIGH = 1, 2
_BOTH = _LOW | _HIGH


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
    stores = list(packed_stores(subject.flow))
    if not stores:
        return
    flow = ByteFlow(subject.values)
    reported = set()
    for crossing in crossings(subject.values, [stored for store in stores if (stored := flow.stored_by(store))]):
        diagnosis = _Route(subject, flow, crossing).diagnosis()
        if diagnosis is not None and diagnosis.place not in reported:
            reported.add(diagnosis.place)
            yield diagnosis


class _Route:
    """The way that two crossed lanes take through the registers."""

    def __init__(self, subject: Subject, flow: ByteFlow, crossing: Crossing) -> None:
        self._subject = subject
        self._flow = flow
        self._crossing = crossing
        self._sources = {_LOW: crossing.low_sources, _HIGH: crossing.high_sources}
        self._stores = list(dict.fromkeys([crossing.low.store, crossing.high.store]))
        self._loads = sorted({*_loads_of(crossing.low_sources), *_loads_of(crossing.high_sources)}, key=_position)

    def diagnosis(self) -> Diagnosis | None:
        upstream = sorted(self._subject.definitions.upstream(self._stores), key=_position, reverse=True)
        turns = [operation for operation in upstream if operation not in self._loads and self._turns(operation)]
        shared_loads = _loads_of(self._sources[_LOW]) & _loads_of(self._sources[_HIGH])
        if (not turns and not shared_loads and len(self._stores) > 1) or self._is_a_quarter_turn(upstream):
            return None
        place = turns[0] if turns else self._stores[0]
        related = (
            *((load, self._loaded_here(load)) for load in self._loads[:_STEPS_SHOWN]),
            *((turn, "the lanes are packed or unpacked here too") for turn in reversed(turns[1:_STEPS_SHOWN])),
            *((store, "stored here") for store in self._stores if store is not place),
        )
        how = "under the other one's mask" if self._crossing.by_mask else "at the other one's place"
        message = f"two lanes come out crossed. Each is computed only from what was loaded {how}."
        candidates = [*turns[:_STEPS_SHOWN], *self._stores, *sorted(shared_loads, key=_position)]
        remedies = tuple(remedy for operation in candidates for remedy in self._swaps(operation))
        return Diagnosis(Severity.WARNING, place, message, related, remedies)

    def _is_a_quarter_turn(self, upstream: list[PtxOperation]) -> bool:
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

    def _turns(self, operation: PtxOperation) -> bool:
        """Whether the operation joins, parts or moves the lanes."""
        values = self._subject.values
        read = {self._lanes_in(values.before(operation, register)) for register in operation.reads}
        written = {self._lanes_in(values.after(operation, register)) for register in operation.writes}
        joins = _BOTH in written and {_LOW, _HIGH} <= read
        parts = _BOTH in read and bool(written & {_LOW, _HIGH})
        return joins or parts or (_BOTH in read and operation.opcode in MOVING_FIELDS)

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
    return {source.operation for source in sources}


def _position(operation: PtxOperation) -> int:
    return operation.position
