"""Validates the machine code of a kernel, and holds the verdict against the code of -O0 and, if there is one, a GPU."""

from dataclasses import dataclass, replace

import numpy as np
from support.programs import program_of
from support.random_kernels.generation import LAUNCH, WORDS, joined

from ptxrw.budget import SECOND, UNLIMITED, Budget
from ptxrw.dimensions import MAX_BLOCK_THREADS
from ptxrw.findings import Report, Verdict
from ptxrw.gpu.images import Assembler
from ptxrw.gpu.outcomes import Finished
from ptxrw.launch import launch_from_json
from ptxrw.launch.differences import differences
from ptxrw.launch.model import with_buffers
from ptxrw.rewrite.assembling import AssemblerSetup, validate_build
from ptxrw.sanitizer.execution import KernelRuns
from ptxrw.sass.binding import read_cubin

_STEP_LIMIT = 10_000
_GPU_SEEDS = range(4)
_USED_BYTES = 4 * WORDS * MAX_BLOCK_THREADS


@dataclass(frozen=True)
class KernelJudgement:
    report: Report
    error: str | None = None  # how another witness contradicts the verdict


def judged(modules, build: AssemblerSetup, seconds, gpu=None):
    """Judges modules by their names. They are assembled as one, since each call of nvdisasm is slow.

    The limit counts work, so that the verdicts do not depend on the machine.
    """
    budget = Budget(work=len(modules) * seconds * SECOND)
    reports = validate_build(program_of(joined(modules)), build, budget=budget)
    return {name: _judgement(reports[name], text, build, gpu) for name, text in modules.items()}


def _judgement(report, text, build, gpu):
    if report.verdict is Verdict.DIFFERENT:
        return KernelJudgement(report, _doubt_about_difference(text, build, report.counterexample, gpu))
    if report.verdict is Verdict.EQUIVALENT and gpu:
        return KernelJudgement(report, _doubt_about_proof(_code(text, build, build.flags.effective_level), gpu))
    return KernelJudgement(report)


def _doubt_about_difference(text, build, example, gpu):
    if "buffer" not in example.details:
        return f"the difference is no value: {example.summary}"
    launch = with_buffers(launch_from_json({**example.launches[0], "kernel": "k"}), _cut_to_use)
    name, index, wrong = example.details["buffer"], example.details["index"], int(example.details["values"][1], 16)

    def is_wrong(buffers):
        return buffers[name].at(np.array([index]))[0] == wrong

    if is_wrong(_on_cpu(_code(text, build, 0), launch)):
        return "the code of -O0 gives the same"
    if gpu and not is_wrong(_on_gpu(_code(text, build, build.flags.effective_level), launch, gpu)):
        return "the GPU does not show it"
    return None


def _doubt_about_proof(code, gpu):
    """The proof is about the code as the executor runs it, so the GPU must leave the same."""
    for launch in (replace(LAUNCH, seed=seed) for seed in _GPU_SEEDS):
        for difference in differences(_on_cpu(code, launch), _on_gpu(code, launch, gpu)):
            return f"the GPU leaves another {difference.name}[{difference.indices[0]}] with seed {launch.seed}"
    return None


def _cut_to_use(_, buffer):
    return replace(buffer, count=min(buffer.count, _USED_BYTES // buffer.type.size))


def _code(text, build, level):
    assembly = build.ptxas.assemble(text, build.arch or "sm_90", level, options=build.flags.words)
    return read_cubin(assembly.cubin, "k.cubin")


def _on_cpu(code, launch):
    return KernelRuns(code, code.kernels[0], launch, UNLIMITED, _STEP_LIMIT).plain.buffers


def _on_gpu(code, launch, gpu):
    outcome = gpu.run(code, replace(launch, only_blocks=None), Assembler())
    assert isinstance(outcome, Finished), outcome
    return outcome.buffers
