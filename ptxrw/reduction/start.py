"""From the user's module to the first specimen."""

from collections.abc import Iterator

from ptxrw.confirm.inference import Inference
from ptxrw.confirm.own_faults import lint_findings
from ptxrw.confirm.variants import lowered, newest_version_in
from ptxrw.deadline import Deadline
from ptxrw.findings import Category
from ptxrw.gpu.images import Assembler
from ptxrw.gpu.outcomes import Failed
from ptxrw.inputs.variation import varied
from ptxrw.isa.program import Program
from ptxrw.launch import Launch
from ptxrw.machine.kernels import kernel_named
from ptxrw.reduction.arguments import spelled_out
from ptxrw.reduction.specimen import Specimen
from ptxrw.rewrite.options import Options


def first_specimen(program: Program, launch: Launch | None = None) -> Specimen:
    """In canonical layout and without comments, as every later one will be."""
    return Specimen.of(program.module.statements, launch and spelled_out(program, launch))


def readable_by(assembler: Assembler, program: Program, arch: str, deadline: Deadline) -> Program:
    """With a lower `.version`, if the assembler needs that and the module allows it."""
    built = assembler.build(program.source.text, arch, deadline)
    newest = newest_version_in(built) if isinstance(built, Failed) else None
    return program if newest is None else lowered(program, newest)


def launches_to_try(program: Program, name: str | None, given: Launch | None, deadline: Deadline) -> Iterator[Launch]:
    """Those of `confirm`: the given one or else inferred ones, each followed by itself on other inputs."""
    for launch in [given] if given else _inferred(program, name, deadline):
        yield launch
        yield from varied(launch, is_watched=True)


def _inferred(program: Program, name: str | None, deadline: Deadline) -> Iterator[Launch]:
    kernel = kernel_named(program, name)
    findings = lint_findings(program, Options(select=(Category.HAZARD,), deep=True, kernel=kernel.name), deadline)
    return (each.reference.launch for each in Inference(program, kernel, findings, deadline).launches())
