"""Strips the computation of data from an operation, for a run that needs only the accesses and their order.

Such a run makes the accesses that a full one does, provided that no load in the slice reads what the kernel has stored.
The values in memory, and in the registers outside the slice, mean nothing.
"""

from collections.abc import Collection
from dataclasses import replace

from ptxrw.analysis.slicing import AccessSlice
from ptxrw.ir.matrices import Redistribute
from ptxrw.ir.steps import Async, Exchange, MemoryStore, Step
from ptxrw.machine.decoding import DecodedOperation
from ptxrw.terms.term import TRUE, Term, constant


def without_data(decoded: DecodedOperation, access_slice: AccessSlice) -> DecodedOperation:
    operation = decoded.operation
    if decoded.effects is None:
        return decoded
    if operation not in access_slice.operations and not decoded.effects:
        return replace(decoded, guard=TRUE, assignments=())
    return replace(
        decoded,
        effects=tuple(
            _stripped(step, access_slice.results[operation])
            for step in decoded.effects
            if not isinstance(step, Redistribute)
        ),
        assignments=tuple(each for each in decoded.assignments if each.register in access_slice.registers),
    )


def _stripped(step: Step, needed: Collection[Term]) -> Step:
    match step:
        case MemoryStore(values=values):
            return replace(step, values=tuple(constant(0, each.width) for each in values))
        case Exchange(reads=reads) if len(reads) > 1:  # which lane a single read names is checked
            return replace(step, reads=tuple(read for read in reads if read.result in needed))
        case Async(steps=steps):
            return replace(step, steps=tuple(_stripped(each, needed) for each in steps))
    return step
