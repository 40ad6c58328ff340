"""The steps that allocate and free local memory. A mark is the number of allocations that the frame has made."""

import numpy as np

from ptxrw.errors import UndecidedError
from ptxrw.isa.steps import Allocate, RestoreStack, SaveStack
from ptxrw.machine.domain import Need, grouped
from ptxrw.machine.frames import Activation, Allocation

_LARGEST_STACK = 512 << 10  # bytes of local memory that a thread can have


def allocate(site: Activation, step: Allocate) -> bool:
    frame, stack = site.frame, site.batch.memory.stack
    domain, width = site.batch.domain, step.address.width
    addresses = domain.of_numbers(np.zeros(len(site.lanes), np.uint64), width)
    for size, rows in grouped(site.integers(step.size, Need.COUNT).view(np.uint64)):
        if size > _LARGEST_STACK:
            raise UndecidedError(f"the executor's stack cannot hold {size} bytes")
        region = stack.allocate(f"memory from line {site.operation.line}", size, alignment=step.alignment)
        frame.allocations.append(Allocation(frame.allocations_made, region, site.lanes[rows]))
        addresses[rows] = domain.addresses(region, np.zeros(1, np.int64), width)
    frame.allocations_made += 1
    site.results[step.address] = addresses
    site.batch.note_change(private=True)
    return True


def save(site: Activation, step: SaveStack) -> bool:
    mark = site.frame.allocations_made ^ site.batch.grid.settings.arrangement.inverted_bits(step.mark.width)
    site.results[step.mark] = site.batch.domain.handle(mark, step.mark.width, Need.MARK)
    return True


def restore(site: Activation, step: RestoreStack) -> bool:
    inverted = np.uint64(site.batch.grid.settings.arrangement.inverted_bits(step.mark.width))
    marks, allocations = site.integers(step.mark, Need.MARK).view(np.uint64) ^ inverted, site.frame.allocations
    for allocation in allocations:
        allocation.lanes = np.setdiff1d(allocation.lanes, site.lanes[marks <= allocation.number])
        if not len(allocation.lanes):
            site.batch.memory.release(allocation.region)
    allocations[:] = [allocation for allocation in allocations if len(allocation.lanes)]
    return True
