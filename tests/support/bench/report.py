"""Prints how long ptxrw takes, as ratios to yardsticks that run in turn with it. It fails if one is over its limit."""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tarfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from support.bench import launches, modules
from support.kernels import CORPUS

from ptxrw.toolchain import require_ptxas

PROGRAMS = Path(sys.executable).parent
PARTS = ("lint", "start", "wrapper", "build", "growth", "executor", "reals")
SHORT_FUNCTION = 10_000
LINES_OF_SMALL_KERNELS = 30_000
FEW_FINDINGS = 16
GROWTH = 10
TRITON_KERNELS = 50
MOST_GROWTH = 1.5  # of the cost of a line; quadratic work would show as 10
MOST_KB_PER_LINE = 1.0
LEAST_QUICK_RUNS = 21  # a run of milliseconds is noisy, and cheap to repeat
CLEAN, FINDINGS, UNKNOWN = 0, 1, 3
MATMUL_SIZES = (256, 1024)
RELEASE = "efe8f65"
MOST_SECONDS, MOST_GB = 30, 2  # for a kernel at its real size


@dataclass(frozen=True)
class Cost:
    wall: float
    cpu: float
    peak_kb: float
    status: int


def cost_of(command, statuses=(CLEAN,), environment=None):
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, env=environment)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode not in statuses:
        sys.exit(f"bench: {' '.join(map(str, command))} ended with status {process.returncode}")
    seconds = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
    return Cost(*seconds, usage.ru_maxrss * 1.024, process.returncode)


def ptxrw(command, path, *options):
    return cost_of([PROGRAMS / "ptxrw", command, path, "--no-cache", "--no-config", *options], (CLEAN, FINDINGS))


def measured(mode, module, launch, environment=None):
    command = [sys.executable, Path(__file__).with_name("one_run.py"), mode, module, launch]
    return float(subprocess.check_output(command, env=environment))


class Bench:
    def __init__(self, options, folder):
        self._options, self._folder = options, folder
        self._ptxas = require_ptxas(options.ptxas)
        self.all_hold = True
        print(f"Python {sys.version.split()[0]}, {self._ptxas}, {os.cpu_count()} cores, {options.clock} time")
        ptxrw("verify", options.small)  # compiles the bytecode

    def lint(self):
        self._lint("a large module", self._saved(modules.large_module, self._options.large), 0.5)
        self._lint("small kernels", self._saved(modules.corpus_module, LINES_OF_SMALL_KERNELS), None)

    def _lint(self, kind, path, limit):
        assemble = self._assembling(self._ptxas.path, path)
        title = f"lint of {kind}, {lines_in(path):,} lines, to ptxas -O3"
        self._ratio(title, limit, lambda: self._time(ptxrw("lint", path)), lambda: self._time(cost_of(assemble)))

    def start(self):
        imports = [sys.executable, "-c", "import pyparsing, networkx"]
        for command, limit in (("lint", 2.5), ("verify", 5)):
            self._ratio(
                f"{command} of a small kernel, to importing pyparsing and networkx",
                limit,
                lambda command=command: self._time(ptxrw(command, self._options.small)),
                lambda: self._time(cost_of(imports)),
            )

    def wrapper(self):
        os.environ.update(PTXRW_PTXAS=str(self._ptxas.path), PTXRW_CACHE_DIR=str(self._folder / "cache"))
        alone = self._assembling(self._ptxas.path, self._options.small)
        for name, folder in (("ptxrw-ptxas", PROGRAMS), ("bin/ptxrw-ptxas", CORPUS.parent)):
            wrapped = self._assembling(folder / name, self._options.small)
            cost_of(wrapped)
            self._ratio(
                f"what a repeat call of {name} adds to ptxas, to bare Python",
                2,
                lambda wrapped=wrapped: self._time(cost_of(wrapped)) - self._time(cost_of(alone)),
                lambda: self._time(cost_of([sys.executable, "-c", "pass"])),
                LEAST_QUICK_RUNS,
            )

    def build(self):
        """Counts CPU time whatever the clock. `exec` waits for its workers, so theirs is included."""
        compiling = [sys.executable, Path(__file__).with_name("triton_kernels.py")]

        def cold(*command):
            with TemporaryDirectory(dir=self._folder) as caches:
                log = Path(caches, "log")
                inherited = {name: value for name, value in os.environ.items() if not name.startswith("PTXRW_")}
                own = {"TRITON_CACHE_DIR": caches, "PTXRW_CACHE_DIR": caches, "PTXRW_LOG": str(log)}
                cost = cost_of(command, environment=inherited | own | {"XDG_DATA_HOME": str(self._folder)})
                if "exec" in command and lines_in(log) != TRITON_KERNELS:
                    sys.exit(f"bench: {lines_in(log)} modules were checked, and not {TRITON_KERNELS}")
            return cost.cpu

        self._ratio(
            f"CPU time of {TRITON_KERNELS} cold Triton kernels under exec, to that without",
            1.2,
            lambda: cold(PROGRAMS / "ptxrw", "exec", "--strict", "--", *compiling),
            lambda: cold(*compiling),
        )

    def growth(self):
        idle = ptxrw("lint", self._saved(modules.straight_function, 10), "-j1")
        self._growth("many kernels", idle, partial(modules.large_module, self._options.large), 1)
        self._growth("one straight function", idle, modules.straight_function, SHORT_FUNCTION)
        self._growth("one branching function", idle, modules.branching_function, SHORT_FUNCTION)
        self._growth_of_fixes()

    def executor(self):
        """Both versions run the same instructions, so the ratio of their times is that of their speeds."""
        release = self._release()
        sgemm = self._launched(self._saved(launches.sgemm_module, None), launches.sgemm(128))
        self._speed("SGEMM 128^3 under the sanitizer", 1 / 10, "checked", sgemm, release)
        matmul = self._launched(CORPUS / "hopper/matmul_mma.ptx", launches.matmul("matmul_mma", 256))
        self._speed("Triton's mma matmul 256^3", 1 / 5, "plain", matmul, release)
        self._real_size("wgmma matmul 4096^3", "matmul_wgmma", launches.matmul("matmul_wgmma", 4096), release)
        self._real_size("attention, 32 heads of 4,096", "attention", launches.attention(32, 4096), release)

    def reals(self):
        """Runs each size once. The yardstick is a plain run of the first kernel, on all its blocks."""
        kernels, proofs, runs = ("matmul_mma", "matmul_wgmma"), [], []
        paths = [CORPUS / f"hopper/{kernel}.ptx" for kernel in kernels]
        for size in MATMUL_SIZES:
            saved = [self._saved_launch(launches.matmul(kernel, size), f"{kernel}.json") for kernel in kernels]
            command = [PROGRAMS / "ptxrw", "verify", *paths, "--reals", "--no-cache", "--no-config"]
            proofs.append(cost_of([*command, "--launch", saved[0], "--launch", saved[1]]))
            runs.append(measured("plain", paths[0], saved[0]))
            print(f"mma against wgmma over the reals, {size}^3: {proofs[-1].cpu:.1f} s, and {runs[-1]:.1f} s for a run")
        growth = proofs[1].cpu / proofs[0].cpu
        self._judge("  growth of its CPU time, to that of a run", growth / (runs[1] / runs[0]), 1)
        self._judge("  GB", max(cost.peak_kb for cost in proofs) / 1e6, MOST_GB)

    def _release(self):
        """Returns an environment in which Python imports the release."""
        archive, tree = self._folder / "release.tar", self._folder / "release"
        cost_of(["git", "-C", CORPUS.parent, "archive", "-o", archive, RELEASE, "ptxrw", "passes"])
        with tarfile.open(archive) as files:
            files.extractall(tree, filter="data")
        (tree / "passes").rename(tree / "ptxrw/passes")  # as in a wheel
        return os.environ | {"PYTHONPATH": str(tree)}

    def _launched(self, path, launch):
        return path, self._saved_launch(launch, "launch.json")

    def _saved_launch(self, launch, name):
        (saved := self._folder / name).write_text(json.dumps(launch))
        return saved

    def _speed(self, title, limit, mode, files, release):
        title = f"{title}, {measured('count', *files) / 1e6:.1f} M thread-instructions, to the release"
        self._ratio(title, limit, lambda: measured(mode, *files), lambda: measured(mode, *files, release))

    def _real_size(self, title, kernel, launch, release):
        """Runs each version once. The release's time is for as much as it checks."""
        path, saved = self._launched(CORPUS / f"hopper/{kernel}.ptx", launch)
        command = [sys.executable, "-P", "-m", "ptxrw", "verify", path, "--launch", saved, "--strict"]
        command += ["--ignore", "ptxas", "--no-cache", "--no-config"]
        ours, theirs = (cost_of(command, (CLEAN, FINDINGS, UNKNOWN), each) for each in (None, release))
        outcomes = " to ".join(f"{self._time(cost):.1f} s and status {cost.status}" for cost in (ours, theirs))
        self._judge(f"verify of {title}, to the release ({outcomes})", self._time(ours) / self._time(theirs), None)
        self._judge("  status", ours.status, CLEAN)
        self._judge("  seconds", self._time(ours), MOST_SECONDS)
        self._judge("  GB", ours.peak_kb / 1e6, MOST_GB)

    def _growth_of_fixes(self):
        def seconds(findings):
            path = self._saved(modules.leaking_function, findings)
            return statistics.median(self._time(ptxrw("verify", path, "-j1")) for _ in range(self._options.runs))

        idle = seconds(1)
        rates = [(seconds(count) - idle) / (count - 1) for count in (FEW_FINDINGS, GROWTH * FEW_FINDINGS)]
        print(f"verify, {FEW_FINDINGS} and {GROWTH * FEW_FINDINGS} findings: {rates[0]:.3f} and {rates[1]:.3f} s each")
        self._judge("  time a finding, more to fewer", rates[1] / rates[0], MOST_GROWTH)

    def _growth(self, title, idle, build, size):
        """In one process, so that its peak is all the memory there is, and less the cost of starting."""
        paths = [self._saved(build, factor * size, f"times{factor}.ptx") for factor in (1, GROWTH)]
        rounds = [[ptxrw("lint", path, "-j1") for path in paths] for _ in range(self._options.runs)]
        rates = []
        for path, costs in zip(paths, zip(*rounds, strict=True), strict=True):
            lines = lines_in(path)
            microseconds = (statistics.median(map(self._time, costs)) - self._time(idle)) / lines * 1e6
            rates.append((microseconds, (max(cost.peak_kb for cost in costs) - idle.peak_kb) / lines))
            print(f"{title}, {lines:,} lines: {microseconds:.0f} us and {rates[-1][1]:.2f} kB a line", flush=True)
        (short_time, short_memory), (long_time, long_memory) = rates
        self._judge("  time a line, longer to shorter", long_time / short_time, MOST_GROWTH)
        self._judge("  memory a line, longer to shorter", long_memory / short_memory, MOST_GROWTH)
        self._judge("  GB a million lines, in the longer", long_memory, MOST_KB_PER_LINE)

    def _ratio(self, title, limit, ours, yardstick, least_runs=1):
        pairs = [(ours(), yardstick()) for _ in range(max(self._options.runs, least_runs))]
        seconds = " to ".join(f"{statistics.median(side):.3f} s" for side in zip(*pairs, strict=True))
        self._judge(f"{title} ({seconds})", statistics.median(own / other for own, other in pairs), limit)

    def _judge(self, title, figure, limit):
        if limit is None:
            print(f"{title}: {figure:.2f}", flush=True)
            return
        self.all_hold &= figure <= limit
        print(f"{title}: {figure:.2f}, {'within' if figure <= limit else 'OVER'} the limit of {limit}", flush=True)

    def _time(self, cost):
        return getattr(cost, self._options.clock)

    def _assembling(self, program, path):
        with path.open() as lines:
            target = next(found[1] for line in lines if (found := re.match(r"\s*\.target\s+(\w+)", line)))
        return [program, f"-arch={target}", "-O3", path, "-o", self._folder / "out.cubin"]

    def _saved(self, build, argument, name="input.ptx"):
        """Built in another process, since the peak memory of this one is the least that a child reports."""
        with ProcessPoolExecutor(1) as pool:
            return pool.submit(save, self._folder / name, build, argument).result()


def save(path, build, argument):
    path.write_text(build(argument))
    return path


def lines_in(path):
    with path.open("rb") as lines:
        return sum(1 for _ in lines)


def main():
    parser = argparse.ArgumentParser(prog="bin/bench", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; all, if none is named")
    parser.add_argument("--large", type=Path, help="a large module, in place of one that nvcc compiles from CUB")
    parser.add_argument("--small", type=Path, default=CORPUS / "masked_pack.ptx", help="a small kernel")
    parser.add_argument("--ptxas", help="the assembler; by default the one that is found")
    parser.add_argument("--runs", type=int, default=3, help="how many pairs a ratio is the median of")
    parser.add_argument("--clock", choices=("wall", "cpu"), default="wall", help="cpu suits a busy machine")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()}")
    with TemporaryDirectory(prefix="ptxrw-bench-") as folder:
        bench = Bench(options, Path(folder))
        for part in options.parts or PARTS:
            getattr(bench, part)()
    return not bench.all_hold


if __name__ == "__main__":
    sys.exit(main())
