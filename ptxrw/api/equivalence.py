"""`ptxrw verify A B`: is B equivalent to A, bit for bit or over the reals?"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from ptxrw.api.calls import KernelCall, launches_of, named_apart
from ptxrw.api.citations import with_citations
from ptxrw.api.inputs import PtxInput, as_source, cubin_path
from ptxrw.api.reports import ComparisonReport
from ptxrw.budget import Budget
from ptxrw.cache import Store
from ptxrw.deadline import Deadline
from ptxrw.errors import UsageError
from ptxrw.findings import Report
from ptxrw.inputs.triton import with_triton_metadata
from ptxrw.ir.program import Program, Routine, parameters_of
from ptxrw.isa.binding import bind
from ptxrw.launch import Launch
from ptxrw.launch.assumptions import parse_assumptions
from ptxrw.launch.model import without_samples
from ptxrw.launch.reading import LaunchInput, as_launch, listed_launches
from ptxrw.proof.assumptions import resolve_assumptions
from ptxrw.proof.problem import Problem, Side, check_sides, paired_kernels
from ptxrw.proof.strategies import decide_kernel, decide_modules
from ptxrw.syntax.parser import parse


def compare(
    first: PtxInput | KernelCall,
    second: PtxInput | KernelCall,
    *,
    kernel: str | None = None,
    launches: LaunchInput | Sequence[LaunchInput] = (),
    assumptions: Sequence[str] = (),
    may_alias: bool = False,
    reals: bool = False,
    outputs: Sequence[str] | None = None,
    timeout: float | None = None,
    progress: Callable[[str], None] = lambda stage: None,
    cache: Store | None = None,
) -> Report:
    """Proves that `second` leaves the same bits in memory as `first`, or finds an input on which it does not.

    `kernel` is one name, or one for each module with a comma between them; without it, namesakes are compared,
    and so is all else that `first` exports. One launch serves both modules. With none, the verdict covers every launch.
    With `reals`, floats are real numbers, so rounding is no difference. `outputs` names the only buffers to compare.
    Either side may be a cubin, whose disassembly `cache` keeps.
    """
    loaded = [without_samples(as_launch(each)) for each in listed_launches(launches) or launches_of(first, second)]
    first, second = named_apart(first, second)
    if len(loaded) > 2:
        raise UsageError("a comparison takes one launch, or one for each module")
    chosen = None if outputs is None else _output_names(outputs, loaded)
    budget, parsed = Deadline.after(timeout), parse_assumptions(assumptions)
    given = (loaded[0], loaded[-1]) if loaded else (None, None)
    programs = _program(first, cache, budget), _program(second, cache, budget)
    pairs, missing = paired_kernels(*programs, _wanted_names(kernel, given))
    if loaded and len(pairs) > 1:
        raise UsageError("a launch is for one kernel; name it in the launch file or with --kernel")
    problems = []
    for pair in pairs:
        sides = list(map(_side, "AB", programs, pair, given))
        if chosen and len(loaded) == 1:
            sides = _with_own_arguments(sides)
        check_sides(sides[0], sides[1], chosen)
        shown = progress if len(pairs) == 1 else partial(_show_with_name, progress, pair[0].name)
        assumed = resolve_assumptions(parsed, pair[0])
        problems.append(Problem(sides[0], sides[1], assumed, may_alias, budget, shown, reals, chosen))
    has_several = any(len(program.kernel_names) > 1 for program in programs)
    is_picked = kernel is not None or (has_several and any(launch.kernel for launch in loaded))
    report = decide_kernel(problems[0]) if is_picked else decide_modules(problems, missing)
    report = with_citations(replace(report, outputs=chosen, reals=reals), programs)
    return ComparisonReport.of(report, *(each.path for each in programs))


def _program(given: PtxInput, cache: Store | None, budget: Budget) -> Program:
    if (path := cubin_path(given)) is None:
        return bind(parse(as_source(given)))
    from ptxrw.api.machine_code import load_cubin

    return load_cubin(path, cache, budget)


def _output_names(outputs: Sequence[str], launches: Sequence[Launch]) -> tuple[str, ...]:
    """One string may name several, with commas between them. A tensor's name stands for its whole buffer."""
    names = tuple(dict.fromkeys(map(str.strip, outputs.split(",") if isinstance(outputs, str) else outputs)))
    if not names or "" in names:
        raise UsageError("--outputs needs the names of buffers, such as arg2,arg3")
    homes = {view.name: name for launch in launches[:1] for name in launch.buffers for view in launch.views_of(name)}
    return tuple(dict.fromkeys(homes.get(name, name) for name in names))


def _wanted_names(kernel: str | None, launches: tuple[Launch | None, Launch | None]) -> tuple[str | None, str | None]:
    if kernel is not None:
        first, _, second = kernel.partition(",")
        return first, second or first
    ours, theirs = (launch.kernel if launch else None for launch in launches)
    return ours or theirs, theirs or ours


def _side(label: str, program: Program, kernel: Routine, launch: Launch | None) -> Side:
    launch = launch and with_triton_metadata(replace(launch, kernel=kernel.name), program.path, kernel.name)
    return Side(label, program, kernel, launch)


def _with_own_arguments(sides: Sequence[Side]) -> list[Side]:
    """Cuts a launch that serves both kernels to the parameters of the one that has fewer."""
    counts = [len(parameters_of(side.kernel)) for side in sides]
    return [
        replace(side, launch=replace(side.launch, args=side.launch.args[:count]))
        if side.launch and count < max(counts)
        else side
        for side, count in zip(sides, counts, strict=True)
    ]


def _show_with_name(progress: Callable[[str], None], name: str, stage: str) -> None:
    progress(f"{stage}: {name}")
