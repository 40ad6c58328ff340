"""Gives up early on a grid that the budget does not cover."""

from ptxrw.budget import Budget
from ptxrw.machine.observer import Observer
from ptxrw.machine.threads import Threads
from ptxrw.undecided import Cause, UndecidedError

_MOST_OVERRUN = 2  # times the work that is left


class BudgetForecast(Observer):
    """Stops a run of many batches as soon as it is plain that the budget will not last."""

    access_price = 0.0

    def __init__(self, budget: Budget) -> None:
        self._budget, self._spent = budget, budget.spent
        self._clusters = 0

    def started(self, threads: Threads) -> None:
        left = len(threads.geometry.cluster_numbers) - self._clusters
        if (self._budget.spent - self._spent) * left > _MOST_OVERRUN * self._budget.work_left * self._clusters > 0:
            raise UndecidedError(
                "the rest of the grid would exceed the work limit; --timeout allows more", kind=Cause.WORK_LIMIT
            )
        self._clusters += len(threads.cluster_numbers)
