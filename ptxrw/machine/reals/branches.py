"""If-conversion: where a guard depends on data, both ways are run and the registers are merged by selects.

The code between such a branch and the place where its ways meet may compute, and read memory that no other thread
writes. The sanitizer may never have gone that way, so it must be unable to race.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

import numpy as np

from ptxrw.analysis.liveness import liveness_of
from ptxrw.ir.steps import Jump, MemoryLoad, Step
from ptxrw.machine.batch import Batch
from ptxrw.machine.context import InstructionContext, Registers
from ptxrw.machine.decoding import DecodedOperation
from ptxrw.machine.domain import Domain
from ptxrw.machine.lanes import broadcast
from ptxrw.machine.reals.domain import RealDomain
from ptxrw.machine.reals.values import RESIDUE, TAG, as_pieces
from ptxrw.terms.evaluation import Lanes
from ptxrw.terms.term import TRUE, Term, select, symbol
from ptxrw.undecided import UndecidedError

_FIRST, _SECOND = symbol(0, 1), symbol(1, 1)
_BOTH, _FIRST_ONLY, _EITHER = _FIRST & _SECOND, _FIRST & ~_SECOND, _FIRST | _SECOND


@cache
def _selection(width: int) -> Term:
    return select(_FIRST, symbol(1, width), symbol(2, width))


def _evaluated(domain: Domain, term: Term, *operands: Lanes) -> Lanes:
    return domain.evaluate((term,), lambda each: operands[each.attribute])[0]


def _is_private_or_global_load(step: Step) -> bool:
    return isinstance(step, MemoryLoad) and step.access.space not in ("shared", "generic")


@dataclass
class _Way:
    """The registers that the lanes have if the condition holds."""

    condition: Lanes
    registers: Registers


class IfConversion:
    """Follows the ways from one guarded operation, the earliest first, until they are one again."""

    def __init__(self, batch: Batch, domain: RealDomain, start: InstructionContext) -> None:
        self._batch, self._domain, self._start = batch, domain, start
        self._frame, self._lanes = start.frame, start.lanes
        self._ways: dict[int, _Way] = {}  # by the position that they have come to

    def run(self) -> int:
        """Returns the position at which the ways meet."""
        code, position = self._frame.code, self._start.operation.position
        way = _Way(self._domain.of_numbers(np.ones(1, np.uint64), 1), self._frame.registers)
        while True:
            if position == code.end:
                raise self._unsupported("its ways never meet")
            self._step(code.decoded_at(position), way)
            position = min(self._ways, key=code.turns.__getitem__)
            way = self._ways.pop(position)
            if not self._ways:
                self._frame.registers = way.registers
                return position

    def _step(self, decoded: DecodedOperation, way: _Way) -> None:
        following, domain = decoded.operation.position + 1, self._domain
        self._frame.registers = way.registers
        context = InstructionContext(self._start.state, self._frame, decoded, self._lanes)
        context.state.settings.deadline.check(decoded.line)
        domain.reals.line = decoded.line
        if decoded.guard is not TRUE:
            guard = context.value(decoded.guard)
            self._arrive(following, _Way(_evaluated(domain, _FIRST_ONLY, way.condition, guard), way.registers.copy()))
            way = _Way(_evaluated(domain, _BOTH, way.condition, guard), way.registers)
        if not (active := self._may_hold(way.condition)).any():
            return
        match decoded.effects:
            case (Jump(index=index, positions=(target,)),) if index.value == 0:
                following = target
            case effects if effects is not None and all(map(_is_private_or_global_load, effects)):
                domain.has_conditional_loads |= bool(effects)
                self._batch.advance(context.narrowed(np.flatnonzero(active)))
            case _:
                raise self._unsupported(
                    f"line {decoded.line}, which it may skip, does more than compute and read inputs"
                )
        turns = self._frame.code.turns
        if turns[following] <= turns[decoded.operation.position]:
            raise self._unsupported("it decides how often a loop runs")
        self._arrive(following, way)

    def _may_hold(self, condition: Lanes) -> Lanes:
        whole = self._domain.algebra.whole(as_pieces(condition))
        return broadcast((whole[TAG] != 0) | (whole[RESIDUE] != 0), len(self._lanes))

    def _arrive(self, position: int, way: _Way) -> None:
        if not self._may_hold(way.condition).any():
            return
        if (other := self._ways.setdefault(position, way)) is way:
            return
        ours, theirs = way.registers.contents, other.registers.contents
        live = liveness_of(self._frame.code.flow).live_at(position)
        for register in [each for each in ours | theirs if each in live and ours.get(each) is not theirs.get(each)]:
            arms = (each.registers.read(register, self._lanes) for each in (way, other))
            merged = _evaluated(self._domain, _selection(register.type.width), way.condition, *arms)
            other.registers.write(register, self._lanes, merged)
        other.condition = _evaluated(self._domain, _EITHER, way.condition, other.condition)

    def _unsupported(self, problem: str) -> UndecidedError:
        return UndecidedError(f"this condition depends on data, and {problem}", self._start.decoded.line)
