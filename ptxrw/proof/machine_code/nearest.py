"""Runs PTX and its machine code as near to each other as the PTX's open choices can bring them."""

from dataclasses import replace

from ptxrw.proof.machine_code.fusion import ObservedFusion
from ptxrw.proof.machine_code.sequences import summarised
from ptxrw.proof.open_floats import may_fuse
from ptxrw.proof.problem import Problem
from ptxrw.sanitizer.execution import Execution, KernelRuns


def nearest_runs(problem: Problem, first: KernelRuns, second: KernelRuns) -> tuple[Execution, Execution]:
    """A fuses as B does. Where A has approximations, each sequence of B that stands for one gives what A's does."""
    if first.is_inexact:
        side = summarised(problem)[0].second
        second = replace(second, program=side.program, kernel=side.kernel, observers=())
    return ObservedFusion(first, second).execution if may_fuse(problem.first) else first.plain, second.plain
