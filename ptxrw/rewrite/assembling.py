"""Assembles a module, and validates the machine code of each kernel against its PTX."""

import json
from collections.abc import Mapping
from dataclasses import asdict, replace

from ptxrw.budget import UNLIMITED, Budget
from ptxrw.cache import Store, code_key, key_of
from ptxrw.errors import InputError, UnavailableError
from ptxrw.findings import Report, Verdict
from ptxrw.isa.program import PtxProgram
from ptxrw.launch import Launch
from ptxrw.machine.kernels import kernel_named
from ptxrw.proof.problem import Problem, Side, check_sides
from ptxrw.proof.strategies import decide
from ptxrw.records import record
from ptxrw.restoring import from_json
from ptxrw.sass.binding import read_cubin
from ptxrw.toolchain import AssemblyOutcome, Ptxas
from ptxrw.toolchain.flags import PtxasFlags
from ptxrw.undecided import Cause, Undecided, UndecidedError


@record
class AssemblerSetup:
    """How a module is assembled. With no `arch`, it is assembled for its own target."""

    ptxas: Ptxas
    flags: PtxasFlags = PtxasFlags()
    arch: str | None = None


def validate_build(
    program: PtxProgram,
    build: AssemblerSetup,
    launch: Launch | None = None,
    budget: Budget = UNLIMITED,
    cache: Store | None = None,
) -> Mapping[str, Report]:
    """Returns the verdict on each kernel by its name, for every launch, or else on the kernel of the given launch.

    A kernel is "different" where ptxas has miscompiled it. It is "unknown" also where ptxas refuses the module or there
    is no nvdisasm. ptxas gets exactly the build's flags, since any other, even `-lineinfo`, may change the code.
    """
    names = [kernel_named(program, launch.kernel).name] if launch else program.kernel_names
    # A launch's data files can hold gigabytes, which are not worth hashing.
    store = None if launch and any(buffer.file for buffer in launch.buffers.values()) else cache
    key = _key(program, build, launch) if store else ""
    if store and (kept := store.get(key)):
        return {name: from_json(Report, report) for name, report in json.loads(kept).items()}
    try:
        cubin = read_cubin(_assembled(program, build, budget), f"{program.path}.cubin", cache, budget)
    except (UndecidedError, UnavailableError, InputError) as error:
        reason = error.undecided if isinstance(error, UndecidedError) else Undecided(str(error), Cause.UNAVAILABLE)
        return dict.fromkeys(names, Report(Verdict.UNKNOWN, undecided=(reason,)))
    reports = {}
    for number, name in enumerate(names):
        own = launch and replace(launch, kernel=name)
        first, second = Side("A", program, program.routines[name], own), Side("B", cubin, cubin.routines[name], own)
        check_sides(first, second)
        reports[name] = decide(Problem(first, second, budget=budget.share(1 / (len(names) - number))))
    is_repeatable = all(gap.kind.is_repeatable for report in reports.values() for gap in report.undecided)
    if store and is_repeatable:
        store.put(key, json.dumps({name: asdict(report) for name, report in reports.items()}).encode())
    return reports


def _assembled(program: PtxProgram, build: AssemblerSetup, budget: Budget) -> bytes:
    ptxas, flags = build.ptxas, build.flags
    assembly = ptxas.assemble(
        program.source.text, build.arch or program.target, flags.effective_level, options=flags.words, budget=budget
    )
    if assembly.outcome is not AssemblyOutcome.ASSEMBLED:
        raise UndecidedError(f"{ptxas} has {assembly.outcome.value}: {assembly.cause}", assembly.line)
    return assembly.cubin


def _key(program: PtxProgram, build: AssemblerSetup, launch: Launch | None) -> str:
    status = build.ptxas.path.stat()
    conditions = build, status.st_size, status.st_mtime_ns, launch
    return key_of(code_key(), repr(conditions), program.path, program.source.text)
