"""Runs every block of a launch once, and prints the CPU time that takes. It works with the release too.

usage: one_run.py plain|checked|count MODULE LAUNCH

`checked` runs under all the checkers. `count` prints the number of thread-instructions instead.
"""

import math
import os
import sys
import time
from dataclasses import replace
from importlib.util import find_spec
from itertools import product

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # as the command sets it

from ptxrw import as_source, load_launch
from ptxrw.isa.binding import bind
from ptxrw.launch import Dimensions
from ptxrw.machine.grid import run_grid
from ptxrw.machine.observer import Observer
from ptxrw.machine.settings import Settings
from ptxrw.syntax.parser import parse


class Counter(Observer):
    count = 0

    def issued(self, view):
        self.count += len(view.lanes)


def plain(program, launch):
    kernel = program.kernels[0]  # it is bound here, and not in the run
    return lambda: not run_grid(program, launch, kernel=kernel).fault


def checked(program, launch):
    """Each block is named, so that neither version takes a sample of them."""
    blocks = tuple(Dimensions(*place) for place in product(*map(range, launch.grid)))
    arguments = program, program.kernels[0], replace(launch, only_blocks=blocks)
    if find_spec("ptxrw.machine.frames"):  # only the release has it
        from ptxrw.deadline import Deadline
        from ptxrw.machine.hazards.trial_runs import Outcome, Trial  # isort: skip

        return lambda: Trial(*arguments, Deadline(math.inf), sys.maxsize).watch() == Outcome()
    from ptxrw.sanitizer.runner import CheckedRun, CheckedRunner

    return lambda: CheckedRunner(*arguments, Settings()).check(arguments[2]) == CheckedRun()


def main(mode, module, launch_file):
    program, launch = bind(parse(as_source(module))), load_launch(launch_file)
    if mode == "count":
        run_grid(program, launch, Settings(observers=(counter := Counter(),)))
        return counter.count
    is_clean, start = {"plain": plain, "checked": checked}[mode](program, launch), time.process_time()
    if not is_clean():
        sys.exit(f"bench: the run of {module} is not clean")
    return time.process_time() - start


if __name__ == "__main__":
    print(main(*sys.argv[1:]))
