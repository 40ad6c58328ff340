"""What the rules that execute a kernel can also tell without executing it."""

from collections.abc import Iterator

from ptxrw.findings import Severity
from ptxrw.rewrite.passes import Diagnosis, Remedy, Subject
from ptxrw.syntax.edits import insert_after

from ._faulty_accesses import FaultyAccesses, FixedAccess
from ._tensor_operands import unfenced_stores


def misaligned_on_every_launch(subject: Subject) -> Iterator[Diagnosis]:
    for made in subject.shared(_faulty_accesses):
        if made.is_misaligned:
            yield _diagnosis(made, "this access is misaligned", f"which is no multiple of {made.access.alignment}")


def out_of_bounds_on_every_launch(subject: Subject) -> Iterator[Diagnosis]:
    for made in subject.shared(_faulty_accesses):
        if made.is_out_of_bounds:
            yield _diagnosis(made, "this access is out of bounds", f"which has {made.variable.size} bytes")


def unfenced_tensor_operands(subject: Subject) -> Iterator[Diagnosis]:
    fence = "fence.proxy.async.shared::cta;"
    for reader, stores in unfenced_stores(subject).items():
        message = (
            "this reads shared memory through the async proxy, with no proxy fence after the stores. "
            "A barrier alone does not order the two proxies, so it may read stale bytes."
        )
        edits = tuple(insert_after(subject.source, store.instruction, fence) for store in stores)
        remedy = Remedy(f"insert `{fence}` after the stores", edits, safe=False)
        yield Diagnosis(Severity.WARNING, reader, message, ((stores[0], "stored here"),), (remedy,))


def _faulty_accesses(subject: Subject) -> list[FixedAccess]:
    can_tell = subject.routine.is_kernel and subject.flow.is_reducible
    return list(FaultyAccesses(subject.values)) if can_tell else []


def _diagnosis(made: FixedAccess, headline: str, objection: str) -> Diagnosis:
    place = f"{made.access.size} bytes at offset {made.offset} of {made.variable}"
    message = f"{headline}. On every launch thread {made.thread} accesses {place}, {objection}."
    return Diagnosis(Severity.ERROR, made.operation, message, ((made.variable.declaration, "declared here"),))
