"""Checks machine code. The rules read PTX, so this reports what the sanitizer shows, under the names of the rules."""

from collections.abc import Iterator
from typing import NamedTuple

from ptxrw.analysis.control_flow import ControlFlow
from ptxrw.analysis.definedness import early_reads
from ptxrw.analysis.definitions import Definitions
from ptxrw.analysis.widened_loads import with_narrowed_loads
from ptxrw.budget import SECOND, Budget
from ptxrw.findings import Category, Finding, Related, Report, Severity, Verdict
from ptxrw.inputs.guessing import candidate_launches, fitted_launches
from ptxrw.inputs.triton import with_triton_metadata
from ptxrw.ir.program import Operation, Program, Routine
from ptxrw.launch import Launch
from ptxrw.machine.kernels import kernel_named
from ptxrw.rewrite.catalogue import selected_rules
from ptxrw.rewrite.options import Options
from ptxrw.sanitizer.defects import DefectKind
from ptxrw.sanitizer.driver import sanitize
from ptxrw.sanitizer.undefined_registers import UndefinedRegisterSearch
from ptxrw.undecided import Cause, Undecided, UndecidedError

UNDEFINED_VALUE = "undefined-value"
RULE_NAMES = {
    DefectKind.SHARED_RACE: "shared-race",
    DefectKind.GLOBAL_RACE: "global-race",
    DefectKind.COPY_RACE: "async-copy-race",
    DefectKind.TILE_IN_USE: "missing-async-wait",
    DefectKind.REGISTER_IN_USE: "missing-async-wait",
    DefectKind.MISSING_REGISTER_FENCE: "missing-wgmma-fence",
    DefectKind.REGISTER_POOL: "register-pool-mismatch",
    DefectKind.MISSING_PROXY_FENCE: "missing-proxy-fence",
    DefectKind.EARLY_READ: "read-before-grid-wait",
    DefectKind.MIXED_PHASES: "mixed-barrier-phases",
    DefectKind.DIVERGENT_BARRIER: "divergent-barrier",
    DefectKind.MEMBER_MASK: "member-mask-mismatch",
    DefectKind.MBARRIER: "mbarrier-count-mismatch",
    DefectKind.MBARRIER_PARITY: "wrong-mbarrier-parity",
    DefectKind.DEADLOCK: "endless-loop",
    DefectKind.OUT_OF_BOUNDS: "out-of-bounds-access",
    DefectKind.MISALIGNED: "misaligned-access",
    DefectKind.WRONG_SPACE: "wrong-state-space",
    DefectKind.INDEX_OVERFLOW: "index-overflow",
    DefectKind.UNINITIALISED_READ: "uninitialised-read",
    DefectKind.BAD_TARGET: "invalid-target",
    DefectKind.BAD_TENSOR_COPY: "invalid-tensor-copy",
    DefectKind.TENSOR_OVERHANG: "tensor-store-overhang",
    DefectKind.MISSING_MAP_FENCE: "missing-tensormap-fence",
    DefectKind.TENSOR_MEMORY: "tensor-memory-misuse",
    DefectKind.TENSOR_MEMORY_RACE: "tensor-memory-race",
    DefectKind.MISSING_TMEM_FENCE: "missing-tcgen05-fence",
    DefectKind.LOST_WORK: "lost-cluster-work",
    DefectKind.PRECONDITION: "broken-precondition",
}

_WORK_UNDER_A_LAUNCH = 60 * SECOND
_WORK_UNDER_GUESSES = 20 * SECOND  # shared by the kernels that are checked
_ASSUMPTIONS = (
    "the bits that schedule the machine code are right",
    "no access strays from one static shared or local variable into the next, which a cubin does not tell apart",
)


class _Shown(NamedTuple):
    rule: str
    severity: Severity
    operation: Operation
    message: str
    related: tuple[tuple[Operation, str], ...] = ()


def inspect_cubin(program: Program, options: Options, budget: Budget) -> Report:
    """Checks the kernel that the options or the launch name, or else each one under guessed launches."""
    wanted = {rule.name for rule in selected_rules(options)}
    launch = options.launch
    if launch or options.kernel:
        kernels = [kernel_named(program, (launch and launch.kernel) or options.kernel)]
        launch = launch and with_triton_metadata(launch, program.path, kernels[0].name)
    else:
        kernels = program.kernels
    work = _WORK_UNDER_A_LAUNCH if launch else max(_WORK_UNDER_GUESSES / max(len(kernels), 1), SECOND)
    findings: list[Finding] = []
    undecided = [] if kernels else [Undecided("the cubin has no kernel to run")]
    if wanted.isdisjoint([UNDEFINED_VALUE, *RULE_NAMES.values()]):
        kernels, undecided = [], [Undecided("none of the selected rules applies to machine code")]
    for kernel in kernels:
        gaps: list[Undecided] = []
        try:
            for shown in _check(program, kernel, launch, budget if options.timeout else budget.part(work), gaps):
                findings += [_finding(program, kernel, shown)] if shown.rule in wanted else []
        except UndecidedError as error:
            gaps.append(error.undecided)
        undecided += (gap.within(kernel.name) for gap in dict.fromkeys(gaps))
    # The copies of a function share their lines.
    ordered = sorted({(each.line, each.rule): each for each in findings}.values(), key=lambda each: each.line)
    verdict = Verdict.FINDINGS if any(each.severity is not Severity.NOTE for each in ordered) else Verdict.CLEAN
    return Report(verdict, tuple(ordered), _ASSUMPTIONS, tuple(undecided))


def _check(
    program: Program, kernel: Routine, launch: Launch | None, budget: Budget, gaps: list[Undecided]
) -> Iterator[_Shown]:
    program = with_narrowed_loads(program, kernel)
    kernel = program.routines[kernel.name]
    report = sanitize(program, kernel, launch, budget.share(3 / 4))
    gaps += report.gaps
    for rated in report.defects:
        defect, message = rated.defect, f"{rated.defect.message} {rated.qualification}".rstrip()
        yield _Shown(RULE_NAMES[defect.kind], rated.severity, defect.operation, message, defect.related)
    if not report.gaps and all(rated.severity is Severity.NOTE for rated in report.defects):
        yield from _undefined_registers(program, kernel, launch, budget)


def _undefined_registers(program: Program, kernel: Routine, given: Launch | None, budget: Budget) -> Iterator[_Shown]:
    early = early_reads(Definitions(ControlFlow(kernel)))
    if not early:
        return
    launch = given or next(fitted_launches(program, candidate_launches(program, kernel), budget), None)
    if launch is None:
        raise UndecidedError("give a launch: none was guessed to try undefined registers", kind=Cause.NEEDS_INPUT)
    if use := UndefinedRegisterSearch(program, kernel, launch, budget).among(list(early)):
        message = (
            f"undefined bits reach a global store. {use.register} still holds what an earlier kernel left there. "
            f"That happens under {'the given' if given else 'a guessed'} launch."
        )
        related = ((early[use.register][0], f"{use.register} may be read here before anything has written it"),)
        yield _Shown(UNDEFINED_VALUE, Severity.ERROR if given else Severity.WARNING, use.store, message, related)
    else:
        budget.check()  # a search that was cut short has shown nothing


def _finding(program: Program, kernel: Routine, shown: _Shown) -> Finding:
    line, ptx_line = shown.operation.line, shown.operation.ptx_line
    return Finding(
        shown.rule,
        Category.HAZARD,
        shown.severity,
        program.path,
        line,
        column=1,
        message=shown.message + (f" The instruction comes from line {ptx_line} of the PTX." if ptx_line else ""),
        excerpt=program.line_text(line),
        function=kernel.name,
        related=tuple(Related(each.line, note, program.line_text(each.line)) for each, note in shown.related),
    )
