"""Collects the steps and preconditions of one operation. Each front end adds the reading of its own operands."""

import itertools
from dataclasses import replace

from ptxrw.ir.spaces import Space
from ptxrw.ir.steps import Access, Precondition, Require, Result, Step
from ptxrw.terms.term import TRUE, Term, symbol, undefined


class NoMeaningError(Exception):
    """Raised for operands or modifiers that a meaning does not cover. The operation is then opaque."""


class StepRecorder:
    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.requirements: list[Require] = []
        self._numbers = itertools.count()

    def result(self, width: int) -> Term:
        """Returns a fresh symbol for the result of a step."""
        return symbol(Result(next(self._numbers)), width)

    def undefined(self, width: int) -> Term:
        return undefined(Result(next(self._numbers)), width)

    def do(self, step: Step) -> None:
        self.steps.append(step)

    def require(self, condition: Term, demand: str) -> None:
        """Requires something of the operands. `demand` completes "the instruction requires that"."""
        if condition is not TRUE:
            self.requirements.append(Require(Precondition.OPERAND, condition, demand))

    def require_uniform(self, value: Term, noun: str) -> None:
        if value.value is None:
            self.requirements.append(Require(Precondition.UNIFORM, value, f"the lanes of a warp agree on {noun}"))

    def require_whole_warp(self) -> None:
        self.requirements.append(Require(Precondition.WHOLE_WARP, TRUE, "all 32 lanes of a warp take part"))

    def require_convertible(self, generic: Term, space: Space) -> None:
        demand = f"its address is of no other state space than .{space}"
        self.requirements.append(Require(Precondition.STATE_SPACE, generic, demand, space))

    def require_space(self, access: Access, *spaces: Space) -> None:
        """Confines a generic access to some state spaces. The forms confine an access that names its own."""
        if access.space not in spaces:
            demand = f"its address lies in {' or '.join(f'.{space}' for space in spaces)} memory"
            self.requirements.append(Require(Precondition.ACCESSED_SPACE, access.address, demand, None, access, spaces))

    def require_alignment(self, access: Access, alignment: int, noun: str = "its address") -> None:
        """Requires an alignment that no step asks for."""
        aligned, demand = replace(access, alignment=alignment), f"{noun} is aligned to {alignment} bytes"
        self.requirements.append(Require(Precondition.ALIGNMENT, access.address, demand, access=aligned))
