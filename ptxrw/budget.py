"""How much time and work a computation may take.

Only a user's `--timeout` is a time. Every limit that ptxrw sets for itself counts work, so that a verdict does not
depend on the machine or its load. The engines charge for what they do at fixed prices, in units of roughly a
microsecond on a current core.
"""

import math
import time

from ptxrw.undecided import Cause, OutOfBudgetError

SECOND = 1_000_000  # units of work
TIME_IS_UP = "the time limit was reached"
_POLL = 20  # the least that lies between two checks, so that a loop which only checks is charged too


class Budget:
    """A moment on the monotonic clock, and an amount of work. What a part spends, the whole spends too."""

    __slots__ = ("_whole", "missed", "moment", "spent", "work")

    def __init__(self, moment: float = math.inf, work: float = math.inf, whole: "Budget | None" = None) -> None:
        self.moment = moment
        self.work = work
        self.spent = 0.0
        self._whole = whole
        # The moments that a check found to have passed, here or in a part. The error may have been swallowed.
        self.missed: set[float] = set() if whole is None else whole.missed

    def part(self, work: float) -> "Budget":
        """At most that much of the work that is left."""
        return Budget(self.moment, min(work, self.work_left), self)

    def unless_timed(self, work: float) -> "Budget":
        """At most that much work. A user who has given a time limit gets all that fits into it."""
        return self.part(work if self.timeout is None else math.inf)

    def share(self, fraction: float) -> "Budget":
        """That fraction of the work and of the time that are left."""
        return Budget(time.monotonic() + fraction * self.seconds_left, fraction * self.work_left, self)

    def within(self, seconds: float) -> "Budget":
        """At most that much of the time that is left. This is for other programs, whose work cannot be counted."""
        return Budget(min(self.moment, time.monotonic() + seconds), self.work_left, self)

    @property
    def seconds_left(self) -> float:
        return max(0.0, self.moment - time.monotonic())

    @property
    def timeout(self) -> float | None:
        """The seconds that are left, if there is a time limit."""
        return None if self.moment == math.inf else self.seconds_left

    @property
    def work_left(self) -> float:
        return max(0.0, self.work - self.spent)

    @property
    def is_spent(self) -> bool:
        return not (self.work_left and self.seconds_left)

    def charge(self, work: float) -> None:
        """Counts work that is done. The next `check` raises if it was too much."""
        budget: Budget | None = self
        while budget is not None:
            budget.spent += work
            budget = budget._whole

    def check(self, line: int | None = None, work: float = _POLL) -> None:
        """Charges for work that is about to be done, and raises `OutOfBudgetError` if there is no room for it."""
        self.charge(work)
        if time.monotonic() >= self.moment:
            self.missed.add(self.moment)
            raise OutOfBudgetError(TIME_IS_UP, line)
        if self.spent > self.work:
            raise OutOfBudgetError("the work limit was reached; --timeout allows more", line, Cause.WORK_LIMIT)


UNLIMITED = Budget()
