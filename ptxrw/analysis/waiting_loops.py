"""Recognises the loops that only wait for an mbarrier, however they count their tries, read a clock or sleep."""

from ptxrw.analysis.control_flow import ControlFlow, Loop
from ptxrw.ir.effects import Effect, Trait
from ptxrw.ir.program import Operation
from ptxrw.ir.steps import Assign, Jump, MbarrierTest, Sample
from ptxrw.ir.symbols import Register


def only_waits(flow: ControlFlow, loop: Loop) -> bool:
    """Says whether a thread that has gone round the loop once goes round for ever, unless an mbarrier changes.

    That holds if the loop changes only registers, and every iteration works out each exit afresh, from tests of
    mbarriers and from registers that the loop leaves alone.
    """
    body = [operation for block in flow.order if block in loop.blocks for operation in block.operations]
    if not all(map(_changes_only_registers, body)):
        return False
    leaving = (block for block in loop.blocks if not loop.blocks.issuperset(flow.graph.successors(block)))
    deciding = [block.operations[-1] for block in leaving]
    writers: dict[Register, list[Operation]] = {}
    for operation in body:
        for register in operation.writes:
            writers.setdefault(register, []).append(operation)
    for operation in deciding:
        is_always_run = all(flow.dominates(flow.block_of(operation), latch) for latch in loop.latches)
        if not is_always_run or any(isinstance(step, Sample) for step in operation.steps() or ()):
            return False
        for writer in (writer for register in operation.reads for writer in writers.get(register, ())):
            if writer is operation or writer.guard is not None or not flow.always_precedes(writer, operation):
                return False
            deciding += [] if writer in deciding else [writer]
    return any(isinstance(step, MbarrierTest) for operation in deciding for step in operation.steps() or ())


def _changes_only_registers(operation: Operation) -> bool:
    steps = operation.steps()
    if steps == ():  # of the hints, only a sleep is known to belong in such a loop
        return operation.effects is Effect.NONE or Trait.MAY_POLL in operation.traits
    return steps is not None and all(isinstance(step, Assign | Jump | MbarrierTest | Sample) for step in steps)
