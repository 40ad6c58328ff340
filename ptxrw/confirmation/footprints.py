"""Which bytes of the buffers that a kernel writes are touched by whom."""

from collections import defaultdict
from collections.abc import Callable, Iterator

import numpy as np

from ptxrw.confirmation.reference import Reference
from ptxrw.ir.program import Operation
from ptxrw.machine.lanes import Indices
from ptxrw.machine.observer import InstructionView, MemoryAccess, Observer


class _Footprints(Observer):
    """Each entry has two rows: the offsets of bytes, and the clusters that touched them."""

    def __init__(self, reference: Reference, counts_read: Callable[[Operation], bool]) -> None:
        run = reference.plain.run
        self._watched = {*run.variables, *(name for name, extent in run.extents.items() if extent.written)}
        self._counts_read = counts_read
        self._read: dict[str, list[Indices]] = defaultdict(list)
        self._written: dict[str, list[Indices]] = defaultdict(list)
        reference.watched_by(self)

    def accessed(self, view: InstructionView, touch: MemoryAccess) -> None:
        if touch.region.name in self._watched and (touch.written or self._counts_read(view.operation)):
            threads = view.threads
            places = tuple(threads.cluster_places[:, threads.cluster[touch.lanes]])
            clusters = np.ravel_multi_index(places, threads.geometry.clusters).repeat(touch.size)
            offsets = np.add.outer(touch.offsets, np.arange(touch.size)).ravel()
            (self._written if touch.written else self._read)[touch.region.name].append(np.stack([offsets, clusters]))

    def by_buffer(self) -> Iterator[tuple[str, Indices, Indices]]:
        """The name of each that is written, with its reads and its writes."""
        for name, written in self._written.items():
            yield name, np.hstack([np.empty((2, 0), np.int64), *self._read[name]]), np.hstack(written)


def blocks_overlap(reference: Reference) -> bool:
    """Whether a byte that one cluster writes is touched by another."""
    for _, read, written in _Footprints(reference, lambda _: True).by_buffer():
        touches = np.hstack([written, read[:, np.isin(read[0], written[0])]])
        offsets, clusters = touches[:, np.argsort(touches[0])]
        if ((np.diff(offsets) == 0) & (np.diff(clusters) != 0)).any():
            return True
    return False


def overwritten_constants(reference: Reference) -> list[str]:
    """The buffers in which a byte is both written and read with `ld.global.nc`."""
    if not any(map(_is_noncoherent, reference.reached)):
        return []
    footprints = _Footprints(reference, _is_noncoherent).by_buffer()
    return [name for name, read, written in footprints if np.isin(read[0], written[0]).any()]


def _is_noncoherent(operation: Operation) -> bool:
    return "nc" in operation.spelling
