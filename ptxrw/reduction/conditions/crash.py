"""`--crash`: ptxas crashes in the same way and about as often."""

from __future__ import annotations

import math
import platform
import shlex
from collections.abc import Sequence
from signal import Signals

from ptxrw.budget import Budget
from ptxrw.deadline import Deadline
from ptxrw.records import record
from ptxrw.reduction.conditions import CancellableBudget, ConditionError, Reproduction
from ptxrw.reduction.report import CHOICE_OF_PTXAS, crash_script
from ptxrw.reduction.testcase import TestCase
from ptxrw.toolchain import Assembly, AssemblyOutcome, Ptxas

_HIGHEST_RATE = 0.95  # a dozen crashes in a row show no higher rate
_POOR_RATE_DIVISOR = 4
_ODDS_TO_ACCEPT = 100
_ODDS_TO_REJECT = 10  # lower, since a good candidate that is lost costs only size


@record
class CrashRate:
    crashes: int = 0
    runs: int = 0

    def after(self, *, crashed: bool) -> CrashRate:
        return CrashRate(self.crashes + crashed, self.runs + 1)

    def __str__(self) -> str:
        return f"{self.crashes} of {self.runs} runs"

    def matches(self, original: CrashRate) -> bool | None:
        """Runs Wald's sequential test of the original's rate against a quarter of it. None asks for another run.

        Every candidate is compared with the original, so small losses cannot add up to a rate near zero.
        """
        good = min(original.crashes / original.runs, _HIGHEST_RATE)
        poor = good / _POOR_RATE_DIVISOR
        log_odds = self.crashes * math.log(good / poor) + (self.runs - self.crashes) * math.log((1 - good) / (1 - poor))
        if log_odds >= math.log(_ODDS_TO_ACCEPT):
            return True
        return False if log_odds <= -math.log(_ODDS_TO_REJECT) else None


_CRASHES_TO_SEE = 12
_MOST_RUNS = 100
_LEAST_RUNS = 3
_CALIBRATION_SECONDS = 60
_CHANCE_OF_MISSING = 1e-6  # the chance that the report's script sees no crash


class Crash:
    def __init__(self, ptxas: Ptxas, arch: str, level: int, options: Sequence[str] = ()) -> None:
        self._ptxas = ptxas
        self._arch = arch
        self._level = level
        self._options = options
        self._signature: str | None = None
        self._original = CrashRate()

    def calibrate(self, testcase: TestCase, budget: Budget) -> Reproduction:
        rate, enough = CrashRate(), Deadline.after(_CALIBRATION_SECONDS)
        while rate.crashes < _CRASHES_TO_SEE and rate.runs < (_MOST_RUNS if enough.seconds_left else _LEAST_RUNS):
            assembly = self._assemble(testcase, budget)
            if assembly.outcome is AssemblyOutcome.REFUSED:
                raise ConditionError(f"{self._assembler} does not crash but refuses it: {assembly.cause}")
            self._signature = self._signature or _crash_signature(assembly)
            rate = rate.after(crashed=self._is_same_crash(assembly))
        if not rate.crashes:
            raise ConditionError(f"{self._assembler} did not crash in {rate.runs} runs")
        self._original = rate
        return self._reproduction(rate)

    def check(self, candidate: TestCase, limit: CancellableBudget) -> Reproduction | None:
        rate = CrashRate()
        while (matches := rate.matches(self._original)) is None:
            limit.check()
            assembly = self._assemble(candidate, limit.budget)
            if assembly.outcome is AssemblyOutcome.REFUSED:
                return None
            rate = rate.after(crashed=self._is_same_crash(assembly))
        return self._reproduction(rate) if matches else None

    def _assemble(self, testcase: TestCase, budget: Budget) -> Assembly:
        return self._ptxas.assemble(testcase.text, self._arch, self._level, options=self._options, budget=budget)

    def _is_same_crash(self, assembly: Assembly) -> bool:
        return assembly.outcome is AssemblyOutcome.CRASHED and _crash_signature(assembly) == self._signature

    @property
    def _arguments(self) -> str:
        return shlex.join([f"-arch={self._arch}", f"-O{self._level}", *self._options])

    @property
    def _assembler(self) -> str:
        return f"{self._ptxas} {self._arguments}"

    def _reproduction(self, rate: CrashRate) -> Reproduction:
        # Assume half of the measured rate, since it comes from few runs.
        runs = math.ceil(math.log(_CHANCE_OF_MISSING) / math.log(1 - rate.crashes / rate.runs / 2))
        return Reproduction(
            title=f"{self._assembler} crashes",
            expected="ptxas assembles the module, or refuses it with a message.",
            seen=f"{self._signature}, in {rate}.",
            versions={"ptxas": str(self._ptxas.release), "system": f"{platform.system()} {platform.machine()}"},
            recipe=f"run `sh reproduce.sh`. {CHOICE_OF_PTXAS}",
            files=lambda: crash_script(self._ptxas, self._arguments, runs),
        )


def _crash_signature(assembly: Assembly) -> str | None:
    if assembly.outcome is not AssemblyOutcome.CRASHED:
        return None
    if -assembly.status in list(Signals):
        return f"ptxas is killed by {Signals(-assembly.status).name}"
    return f"ptxas fails with `{assembly.cause}`"
