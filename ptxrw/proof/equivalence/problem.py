"""The question of equivalence as data, and what a strategy can answer."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TypeAlias

from ptxrw.budget import UNLIMITED, Budget
from ptxrw.findings import Finding
from ptxrw.ir.program import Program, Routine
from ptxrw.launch import Launch
from ptxrw.launch.assumptions import Assumption
from ptxrw.records import record

NEEDS_A_LAUNCH = "the kernels share the work out differently among their threads, so a launch is needed for each"
MAY_NEED_A_LAUNCH = (
    "no run has shown a difference; if the threads share out the work differently, a launch is needed: give --launch"
)


@record
class Side:
    label: str  # "A" or "B"
    program: Program
    kernel: Routine
    launch: Launch | None = None

    def place(self, line: int) -> str:
        return f"{self.program.path}:{line}"


@record
class Problem:
    """Both sides have a launch, or neither has. Two launches differ at most in their shapes and shared memory.

    The kernels' parameters agree by position as far as the shorter list goes, and any beyond it are unused.
    """

    first: Side
    second: Side
    assumptions: tuple[Assumption, ...] = ()  # resolved against the first kernel; they can all hold at once
    may_alias: bool = False
    budget: Budget = UNLIMITED
    progress: Callable[[str], None] = lambda stage: None

    @property
    def sides(self) -> tuple[Side, Side]:
        return self.first, self.second

    @property
    def is_launched(self) -> bool:
        return self.first.launch is not None

    @property
    def has_one_shape(self) -> bool:
        """Whether each thread of one side has a thread with the same indices on the other."""
        first, second = self.first.launch, self.second.launch
        if first is None or second is None:
            return True
        ours, theirs = ((each.grid, each.block, each.cluster, each.only_blocks) for each in (first, second))
        return ours == theirs


@record
class Equivalent:
    """A proof. The launch, the user's assumptions and the rules of float arithmetic need not be repeated here."""

    assumptions: tuple[str, ...] = ()


@record
class Candidate:
    """An input that may tell the sides apart. It counts only once it has been replayed."""

    first: Launch
    second: Launch


@record
class Unproved:
    reason: str
    place: str | None = None  # as `Side.place` gives it
    findings: tuple[Finding, ...] = ()
    is_final: bool = False  # no proof may overrule it, as when A has a race

    def __str__(self) -> str:
        return self.reason if self.place is None else f"{self.place}: {self.reason}"


Answer: TypeAlias = Equivalent | Candidate | Unproved

Strategy: TypeAlias = Callable[[Problem], Iterator[Answer]]
"""Yields candidates as it finds them, and is resumed when one does not replay. It may raise `UndecidedError`."""
