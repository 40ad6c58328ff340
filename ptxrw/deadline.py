"""The budget that a user gives: a time limit, and no limit on work."""

import time

from ptxrw.budget import Budget


class Deadline(Budget):
    """With no arguments, it never comes."""

    __slots__ = ()

    @classmethod
    def after(cls, seconds: float | None) -> "Deadline":
        return cls() if seconds is None else cls(time.monotonic() + seconds)
