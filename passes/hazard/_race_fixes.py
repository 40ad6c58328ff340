"""Proposes places for a barrier that might end a race. The driver runs the kernel again to see which one does."""

from collections.abc import Iterator, Sequence

from ptxrw.ir.program import Operation
from ptxrw.isa.program import as_ptx
from ptxrw.rewrite.passes import Remedy, Subject
from ptxrw.sanitizer.defects import Defect, RacingPair, Span
from ptxrw.syntax.edits import Edit, insert_after, insert_before

_FENCE = ("membar.gl;",)
_BARRIERS = {
    Span.THREAD: (),
    Span.WARP: ("bar.warp.sync 0xffffffff;",),
    Span.BLOCK: ("bar.sync 0;",),
    Span.CLUSTER: ("barrier.cluster.arrive;", "barrier.cluster.wait;"),
    Span.GRID: _FENCE,  # no barrier spans a grid, but a flag may lack only this
}


def widest_barrier(conflicts: Sequence[RacingPair]) -> tuple[str, ...]:
    return _BARRIERS[max((conflict.span for conflict in conflicts), key=lambda span: span.value)]


def barrier_remedies(subject: Subject, defect: Defect) -> Iterator[Remedy]:
    for operation in map(as_ptx, defect.operations):
        if operation.opcode == "barrier" and "relaxed" in operation.spelling:
            start = subject.source.text.index(".relaxed", operation.instruction.start)
            edit = Edit(start, start + len(".relaxed"), ".release")
            yield Remedy("release the accesses before the arrival", (edit,), safe=False)
    if defect.conflicts and defect.conflicts[0].is_signalled:
        yield from insertions(subject, defect.conflicts, _FENCE)
    elif defect.conflicts:
        yield from insertions(subject, defect.conflicts, widest_barrier(defect.conflicts))


def insertions(subject: Subject, conflicts: Sequence[RacingPair], statements: Sequence[str]) -> Iterator[Remedy]:
    """Proposes places next to the accesses, then outside their branches, and last before every racing access."""
    source, flow, first = subject.source, subject.flow, conflicts[0]
    quoted = " ".join(f"`{statement}`" for statement in statements)

    def before(operation: Operation) -> Edit:
        return insert_before(source, as_ptx(operation).instruction, *statements)

    places: dict[tuple[Edit, ...], str] = {(before(first.later),): f"before line {first.later.line}"}
    places.setdefault(
        (insert_after(source, as_ptx(first.earlier).instruction, *statements),), f"after line {first.earlier.line}"
    )
    for block, index in (
        (flow.immediate_dominator.get(flow.block_of(first.later)), -1),
        (flow.immediate_post_dominator.get(flow.block_of(first.earlier)), 0),
    ):
        if block and block.operations:
            places.setdefault((before(block.operations[index]),), f"before line {block.operations[index].line}")
    racing = sorted({conflict.later for conflict in conflicts}, key=lambda operation: operation.position)
    places.setdefault(tuple(map(before, racing)), "before each access that races")
    for edits, where in places.items() if statements else ():
        yield Remedy(f"insert {quoted} {where}", edits, safe=False)
