"""Finds work that is lost when a cluster cancels another: what is written only if every cluster runs."""

from collections.abc import Iterator

import numpy as np

from ptxrw.ir.effects import Trait
from ptxrw.machine.grid import Run
from ptxrw.sanitizer.defects import Defect, DefectKind
from ptxrw.sanitizer.sensitivity import BufferWrites


def lost_work(cancelling_run: Run, if_cancelled: BufferWrites, if_all_run: BufferWrites) -> Iterator[Defect]:
    """This is no certain fault, since a block may have a workspace of its own."""
    requests = [each.operation for each in cancelling_run.reached if each.operation.traits & Trait.CANCELS_CLUSTER]
    for name, stores in if_all_run.offsets.items():
        kept = np.concatenate([[-1], *(part for parts in if_cancelled.offsets[name].values() for part in parts)])
        for store, offsets in stores.items():
            if requests and len(lost := np.setdiff1d(np.concatenate(offsets), kept)):
                message = (
                    f"the work of a cluster that this cancels is lost. Line {store.line} writes {len(lost):,} bytes of "
                    f"{name}, from offset {lost[0]} on, only if no cluster is cancelled."
                )
                yield Defect(DefectKind.LOST_WORK, requests[0], message, ((store, "the store"),), is_certain=False)
                return
