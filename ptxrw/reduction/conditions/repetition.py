"""How often to repeat a run whose outcome is a matter of chance."""

import math

from ptxrw.records import record

_HIGHEST_RATE = 0.95  # a dozen hits in a row do not show more
_WEAKENING = 4
_ODDS_TO_ACCEPT = 100
_ODDS_TO_REJECT = 10  # lower, since a good candidate that is lost costs only size


@record
class Tally:
    hits: int = 0
    runs: int = 0

    def after(self, *, hit: bool) -> "Tally":
        return Tally(self.hits + hit, self.runs + 1)

    def __str__(self) -> str:
        return f"{self.hits} of {self.runs} runs"

    def keeps_up_with(self, original: "Tally") -> bool | None:
        """Wald's sequential test of the original's rate against a quarter of it. None asks for another run.

        Every candidate is held against the original, so small losses cannot add up to a rate near zero.
        """
        good = min(original.hits / original.runs, _HIGHEST_RATE)
        poor = good / _WEAKENING
        log_odds = self.hits * math.log(good / poor) + (self.runs - self.hits) * math.log((1 - good) / (1 - poor))
        if log_odds >= math.log(_ODDS_TO_ACCEPT):
            return True
        return False if log_odds <= -math.log(_ODDS_TO_REJECT) else None
