"""Prepares a routine to run: the steps of each operation, and the order in which divergent lanes take turns."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from ptxrw.analysis.control_flow import Block, ControlFlow, Loop
from ptxrw.analysis.waiting_loops import only_waits
from ptxrw.ir.effects import Trait
from ptxrw.ir.program import Operation, Routine
from ptxrw.ir.steps import Assign, Barrier, Call, Exchange, Jump, Leave, Require, ResizeRegisters, Step
from ptxrw.terms.term import Term


@dataclass(frozen=True)
class DecodedOperation:
    """An operation's steps. Registers are assigned last, since all terms speak of the state before the operation."""

    operation: Operation
    guard: Term
    effects: tuple[Step, ...] | None  # the steps other than assignments; None if it is opaque
    assignments: tuple[Assign, ...]
    diverts: bool  # its lanes may wait, or go elsewhere than to the next operation

    @classmethod
    def of(cls, operation: Operation) -> DecodedOperation:
        steps = operation.steps()
        if steps is None:
            return cls(operation, operation.condition(), None, (), diverts=False)
        effects = tuple(step for step in steps if not isinstance(step, Assign))
        assignments = tuple(step for step in steps if isinstance(step, Assign))
        diverts = any(isinstance(step, Exchange | Barrier | ResizeRegisters | Jump | Call | Leave) for step in effects)
        return cls(operation, operation.condition(), effects, assignments, diverts)

    @cached_property
    def line(self) -> int:
        return self.operation.line

    @cached_property
    def assigned_values(self) -> tuple[Term, ...]:
        return tuple(assignment.value for assignment in self.assignments)

    @cached_property
    def requirements(self) -> tuple[Require, ...]:
        return self.operation.requirements()


class DecodedRoutine:
    """Gives each operation a priority, its *turn*. The lanes with the lowest turn run next.

    Turns follow the control flow forwards, and a whole loop comes before all that follows it. So lanes that run ahead
    wait wherever the others can still reconverge with them, and lanes that take a back edge wait for the rest of that
    iteration.
    """

    def __init__(self, routine: Routine, decode: Callable[[Operation], DecodedOperation]) -> None:
        self._decode = decode
        self.routine = routine
        self.end = len(routine.operations)
        self.decoded: dict[int, DecodedOperation] = {}  # by position, of the operations that have been reached
        self.flow = flow = ControlFlow(routine)
        nests: dict[Block, list[float]] = {block: [] for block in flow.order}
        for loop in flow.loops.values():
            for block in loop.blocks:
                nests[block].append(flow.rank[loop.header])
        places: list[tuple[list[float], Block | Loop]] = [([*nests[each], flow.rank[each]], each) for each in nests]
        places += [([*nests[header], math.inf], loop) for header, loop in flow.loops.items()]
        self.turns = [0] * (self.end + 1)
        self._repeat_turns: dict[int, int] = {}
        turn = 0
        for _, place in sorted(places, key=lambda entry: entry[0]):
            if isinstance(place, Loop):
                self._repeat_turns[place.header.start] = turn = turn + 1
            else:
                for operation in place.operations:
                    self.turns[operation.position] = turn = turn + 1
        self.turns[self.end] = turn + 1

    def decoded_at(self, position: int) -> DecodedOperation:
        if position not in self.decoded:
            self.decoded[position] = self._decode(self.routine.operations[position])
        return self.decoded[position]

    def repeat_turn(self, header: int) -> int:
        """Returns the turn of lanes that have taken a back edge to this position."""
        return self._repeat_turns.get(header, self.turns[header])

    @cached_property
    def waiting_loops(self) -> frozenset[int]:
        """The first positions of the loops that nothing but a change of an mbarrier can end."""
        polling = (loop for header, loop in self.flow.loops.items() if header.start in self.polling_loops)
        return frozenset(loop.header.start for loop in polling if only_waits(self.flow, loop))

    @cached_property
    def polling_loops(self) -> frozenset[int]:
        """The first positions of the loops that may be waiting for another thread."""
        polling = {
            block for block in self.flow.order if any(Trait.MAY_POLL in each.traits for each in block.operations)
        }
        return frozenset(header.start for header, loop in self.flow.loops.items() if polling & loop.blocks)
