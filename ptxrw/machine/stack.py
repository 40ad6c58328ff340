"""The steps that allocate and free local memory. A mark is the number of allocations that the frame has made."""

import numpy as np

from ptxrw.ir.steps import Allocate, RestoreStack, SaveStack
from ptxrw.machine.domain import Purpose, grouped
from ptxrw.machine.frames import Allocation, InstructionContext
from ptxrw.undecided import UndecidedError

_LARGEST_STACK = 512 << 10  # bytes of local memory that a thread can have


def allocate(context: InstructionContext, step: Allocate) -> bool:
    frame, stack = context.frame, context.batch.memory.stack
    domain, width = context.batch.domain, step.address.width
    addresses = domain.of_numbers(np.zeros(len(context.lanes), np.uint64), width)
    for size, rows in grouped(context.integers(step.size, Purpose.COUNT).view(np.uint64)):
        if size > _LARGEST_STACK:
            raise UndecidedError(f"the executor's stack cannot hold {size} bytes")
        region = stack.allocate(f"memory from line {context.operation.line}", size, alignment=step.alignment)
        frame.allocations.append(Allocation(frame.allocations_made, region, context.lanes[rows]))
        addresses[rows] = domain.addresses(region, np.zeros(1, np.int64), width)
    frame.allocations_made += 1
    context.results[step.address] = addresses
    context.batch.note_change(private=True)
    return True


def save(context: InstructionContext, step: SaveStack) -> bool:
    mark = context.frame.allocations_made ^ context.batch.grid.settings.arrangement.inverted_bits(step.mark.width)
    context.results[step.mark] = context.batch.domain.handle(mark, step.mark.width, Purpose.MARK)
    return True


def restore(context: InstructionContext, step: RestoreStack) -> bool:
    inverted = np.uint64(context.batch.grid.settings.arrangement.inverted_bits(step.mark.width))
    marks, allocations = context.integers(step.mark, Purpose.MARK).view(np.uint64) ^ inverted, context.frame.allocations
    for allocation in allocations:
        allocation.lanes = np.setdiff1d(allocation.lanes, context.lanes[marks <= allocation.number])
        if not len(allocation.lanes):
            context.batch.memory.release(allocation.region)
    allocations[:] = [allocation for allocation in allocations if len(allocation.lanes)]
    return True
