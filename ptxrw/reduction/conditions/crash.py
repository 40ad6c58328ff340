"""`--crash`: ptxas dies, in the same way and about as often."""

import math
import platform
import shlex
from collections.abc import Sequence
from signal import Signals

from ptxrw.budget import Budget
from ptxrw.deadline import Deadline
from ptxrw.reduction.conditions import Allowance, ConditionError, Reproduction
from ptxrw.reduction.conditions.repetition import Tally
from ptxrw.reduction.scripts import CHOICE_OF_PTXAS, crash_script
from ptxrw.reduction.specimen import Specimen
from ptxrw.toolchain import Assembly, AssemblyOutcome, Ptxas

_CRASHES_TO_SEE = 12
_MOST_RUNS = 100
_LEAST_RUNS = 3
_SECONDS_TO_STUDY = 60
_CHANCE_OF_MISSING = 1e-6  # for the script


class Crash:
    def __init__(self, ptxas: Ptxas, arch: str, level: int, options: Sequence[str] = ()) -> None:
        self._ptxas = ptxas
        self._arch = arch
        self._level = level
        self._options = options
        self._manner: str | None = None
        self._original = Tally()

    def study(self, specimen: Specimen, budget: Budget) -> Reproduction:
        tally, enough = Tally(), Deadline.after(_SECONDS_TO_STUDY)
        while tally.hits < _CRASHES_TO_SEE and tally.runs < (_MOST_RUNS if enough.seconds_left else _LEAST_RUNS):
            assembly = self._assemble(specimen, budget)
            if assembly.outcome is AssemblyOutcome.REFUSED:
                raise ConditionError(f"{self._assembler} does not crash but refuses it: {assembly.cause}")
            self._manner = self._manner or _manner_of_crash(assembly)
            tally = tally.after(hit=self._is_the_crash(assembly))
        if not tally.hits:
            raise ConditionError(f"{self._assembler} did not crash in {tally.runs} runs")
        self._original = tally
        return self._evidence(tally)

    def examine(self, candidate: Specimen, allowance: Allowance) -> Reproduction | None:
        tally = Tally()
        while (keeps_up := tally.keeps_up_with(self._original)) is None:
            allowance.check()
            assembly = self._assemble(candidate, allowance.budget)
            if assembly.outcome is AssemblyOutcome.REFUSED:
                return None
            tally = tally.after(hit=self._is_the_crash(assembly))
        return self._evidence(tally) if keeps_up else None

    def _assemble(self, specimen: Specimen, budget: Budget) -> Assembly:
        return self._ptxas.assemble(specimen.text, self._arch, self._level, options=self._options, budget=budget)

    def _is_the_crash(self, assembly: Assembly) -> bool:
        return assembly.outcome is AssemblyOutcome.CRASHED and _manner_of_crash(assembly) == self._manner

    @property
    def _arguments(self) -> str:
        return shlex.join([f"-arch={self._arch}", f"-O{self._level}", *self._options])

    @property
    def _assembler(self) -> str:
        return f"{self._ptxas} {self._arguments}"

    def _evidence(self, tally: Tally) -> Reproduction:
        # The rate is taken for half of what was measured, since that was on few runs.
        runs = math.ceil(math.log(_CHANCE_OF_MISSING) / math.log(1 - tally.hits / tally.runs / 2))
        return Reproduction(
            title=f"{self._assembler} crashes",
            expected="ptxas assembles the module, or refuses it with a message.",
            seen=f"{self._manner}, in {tally}.",
            versions={"ptxas": str(self._ptxas.release), "system": f"{platform.system()} {platform.machine()}"},
            recipe=f"run `sh reproduce.sh`. {CHOICE_OF_PTXAS}",
            files=lambda: crash_script(self._ptxas, self._arguments, runs),
        )


def _manner_of_crash(assembly: Assembly) -> str | None:
    if assembly.outcome is not AssemblyOutcome.CRASHED:
        return None
    if -assembly.status in list(Signals):
        return f"ptxas is killed by {Signals(-assembly.status).name}"
    return f"ptxas fails with `{assembly.cause}`"
