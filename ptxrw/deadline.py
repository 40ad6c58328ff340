"""The budget that a user gives: a time limit, and no limit on work."""

from ptxrw.budget import Budget
from ptxrw.limits import current_limits


class Deadline(Budget):
    """With no arguments, it never comes."""

    __slots__ = ()

    @classmethod
    def after(cls, seconds: float | None) -> "Deadline":
        """It comes no later than the time limit of the whole command."""
        return cls(current_limits().within(seconds).moment)
