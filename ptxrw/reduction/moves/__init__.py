"""The ways to make a specimen smaller, from coarse to fine.

A move need not keep the meaning, nor make sure that its result is legal or smaller: all that is checked after it.
"""

from collections.abc import Callable, Iterable

from ptxrw.records import record
from ptxrw.reduction.changes import Change
from ptxrw.reduction.moves import control, declarations, instructions, launches, values
from ptxrw.reduction.specimen import Specimen


@record
class Move:
    name: str
    propose: Callable[[Specimen], Iterable[Change]]
    in_chunks: bool = True  # whether its changes are tried all together, then in halves, before each alone
    sweeps: bool = True  # whether code that it leaves dead goes too


MOVES = (
    Move("debug data", declarations.debug_data, in_chunks=False),
    Move("functions", declarations.unused_in_module),
    Move("launch", launches.smaller_launches, in_chunks=False),
    Move("loops", control.loops),
    Move("branches", control.branches_never_taken),
    Move("branches", control.branches_always_taken),
    Move("blocks", control.blocks),
    Move("slices", instructions.effects),
    Move("guards", instructions.guards),
    Move("constants", values.observed_constants),
    Move("instructions", instructions.each_instruction),
    Move("parameters", values.parameters),
    Move("shortcuts", values.shortcuts, in_chunks=False),
    Move("copies", values.copies),
    Move("constants", values.ones),
    Move("instructions", instructions.each_instruction, sweeps=False),
    Move("directives", declarations.directives),
    Move("declarations", declarations.unused_in_bodies),
    Move("parameters", declarations.unused_parameters),
    Move("scopes", declarations.scopes),
)
