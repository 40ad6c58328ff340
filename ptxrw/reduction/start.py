"""Prepares the user's module and launch for the search."""

from collections.abc import Iterator

from ptxrw.budget import Budget
from ptxrw.confirmation.assemblers import newest_version_in
from ptxrw.confirmation.launches import infer_launches
from ptxrw.gpu.images import Assembler
from ptxrw.gpu.outcomes import Failed
from ptxrw.inputs.triton import with_triton_metadata
from ptxrw.inputs.variation import tamed, varied
from ptxrw.isa.program import PtxProgram
from ptxrw.launch import Launch
from ptxrw.machine.kernels import kernel_named
from ptxrw.reduction.changes import explicit_launch
from ptxrw.reduction.testcase import TestCase
from ptxrw.rewrite.variants import with_version_at_most


def initial_testcase(program: PtxProgram, launch: Launch | None = None) -> TestCase:
    """Returns the case in canonical layout and without comments, as every candidate will be."""
    return TestCase.of(program.module.statements, launch and explicit_launch(program, launch))


def with_supported_version(assembler: Assembler, program: PtxProgram, arch: str, budget: Budget) -> PtxProgram:
    """Returns the module with a lower `.version`, if the assembler needs that and the module allows it."""
    built = assembler.build(program.source.text, arch, budget)
    newest = newest_version_in(built) if isinstance(built, Failed) else None
    return program if newest is None else with_version_at_most(program, newest)


def launches_to_try(program: PtxProgram, name: str | None, given: Launch | None, budget: Budget) -> Iterator[Launch]:
    """Yields the launches that `confirm` tries: the given or inferred ones, each followed by its variations."""
    if given:
        given = with_triton_metadata(given, program.path, kernel_named(program, given.kernel).name)
    for launch in [given] if given else (each.reference.launch for each in infer_launches(program, name, budget)):
        yield launch
        yield from varied(launch, is_checked_on_cpu=True)
        yield from tamed(launch, is_checked_on_cpu=True)
