"""`--test`: a shell command of the user's succeeds."""

import os
import re
import signal
import subprocess
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO

from ptxrw.budget import Budget
from ptxrw.reduction.conditions import CancellableBudget, ConditionError, Reproduction
from ptxrw.reduction.report import LAUNCH_FILE, PTX_FILE, write_testcase
from ptxrw.reduction.testcase import TestCase
from ptxrw.toolchain import AssemblyOutcome, Ptxas

# The shell gets the path in a variable, so no character of it can be taken for syntax.
_PATH_VARIABLE = "PTXRW_CANDIDATE"
_LAUNCH_VARIABLE = "PTXRW_LAUNCH"
_PLACEHOLDER = re.compile(r"""(["']?)\{\}\1""")
_SECONDS_BETWEEN_CHECKS = 0.05
_OUTPUT_BYTES_SHOWN = 300


class Command:
    """Holds if the command succeeds. If `ptxas` accepts the original, it must accept each candidate too."""

    def __init__(self, command: str, ptxas: Ptxas | None) -> None:
        self._ptxas = ptxas
        word = f'"${_PATH_VARIABLE}"'
        script = _PLACEHOLDER.sub(word, command)
        self._script = script if _PATH_VARIABLE in script else f"{script.rstrip()} {word}"

    def calibrate(self, testcase: TestCase, budget: Budget) -> Reproduction:
        status, output = self._run(testcase, CancellableBudget(budget))
        if status:
            ending = f"; its output ends: {' '.join(output.split())}" if output.strip() else ""
            raise ConditionError(f"the test exits with status {status}, not 0{ending}")
        if self._is_refused(testcase, budget):
            self._ptxas = None
        return _REPRODUCTION

    def check(self, candidate: TestCase, limit: CancellableBudget) -> Reproduction | None:
        limit.check()
        status, _ = self._run(candidate, limit)
        return None if status or self._is_refused(candidate, limit.budget) else _REPRODUCTION

    def _is_refused(self, testcase: TestCase, budget: Budget) -> bool:
        if self._ptxas is None:
            return False
        assembly = self._ptxas.assemble(testcase.text, testcase.program.target, 0, options=["-c"], budget=budget)
        return assembly.outcome is AssemblyOutcome.REFUSED

    def _run(self, testcase: TestCase, limit: CancellableBudget) -> tuple[int, str]:
        with TemporaryDirectory(prefix="ptxrw-") as folder, Path(folder, "output").open("w+b") as output:
            write_testcase(testcase, Path(folder))
            variables = {_PATH_VARIABLE: str(Path(folder, PTX_FILE)), "TMPDIR": folder}
            if testcase.launch is not None:
                variables[_LAUNCH_VARIABLE] = str(Path(folder, LAUNCH_FILE))
            status = _status_of(self._script, os.environ | variables, output, limit)
            output.seek(max(0, output.seek(0, os.SEEK_END) - _OUTPUT_BYTES_SHOWN))
            return status, output.read().decode(errors="replace")


def _status_of(script: str, environment: dict[str, str], output: IO[bytes], limit: CancellableBudget) -> int:
    """Runs a script in a process group of its own, and kills what is left of the group afterwards."""
    with subprocess.Popen(
        script, shell=True, env=environment, stdin=subprocess.DEVNULL, stdout=output, stderr=output, process_group=0
    ) as process:
        try:
            while True:
                with suppress(subprocess.TimeoutExpired):
                    return process.wait(_SECONDS_BETWEEN_CHECKS)
                limit.check()
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


# The command stays out of the report, since it often holds private paths.
_REPRODUCTION = Reproduction(
    title="A module that passes a test",
    expected="Defined by the test command that the module was reduced with.",
    seen="The test exits with status 0.",
)
