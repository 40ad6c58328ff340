"""A time limit that long computations share and poll."""

import math
import time
from dataclasses import field

from ptxrw.errors import OutOfTimeError
from ptxrw.records import record

TIME_IS_UP = "the time limit was reached"


@record
class Deadline:
    """A moment on the monotonic clock. The default never comes."""

    moment: float = math.inf
    # The moments that a check found to have passed, here or `within`. Whoever caught the error may have told nobody.
    missed: set[float] = field(default_factory=set, compare=False, repr=False)

    @classmethod
    def after(cls, seconds: float | None) -> "Deadline":
        return cls() if seconds is None else cls(time.monotonic() + seconds)

    def within(self, seconds: float) -> "Deadline":
        """This deadline, or `seconds` from now if that is sooner."""
        return Deadline(min(self.moment, time.monotonic() + seconds), self.missed)

    @property
    def seconds_left(self) -> float:
        return max(0.0, self.moment - time.monotonic())

    def check(self, line: int | None = None) -> None:
        if time.monotonic() >= self.moment:
            self.missed.add(self.moment)
            raise OutOfTimeError(TIME_IS_UP, line)


NEVER = Deadline()
