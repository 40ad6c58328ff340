"""Words what the sanitizer finds in one side. A comparison means by "well defined" what `verify K` means by it."""

from collections.abc import Iterable, Sequence

from ptxrw.findings import Category, Finding, Related, Severity
from ptxrw.proof.problem import RaceFound, Side
from ptxrw.sanitizer.defects import Defect, DefectKind
from ptxrw.undecided import Undecided

_RACE_RULES = {
    DefectKind.SHARED_RACE: "shared-race",
    DefectKind.GLOBAL_RACE: "global-race",
    DefectKind.COPY_RACE: "async-copy-race",
    DefectKind.TILE_IN_USE: "missing-async-wait",
    DefectKind.TENSOR_MEMORY_RACE: "tensor-memory-race",
    DefectKind.MISSING_PROXY_FENCE: "missing-proxy-fence",
}
# These are races only where they name the accesses. Otherwise they are hangs.
_CAUSE_RULES = {DefectKind.MBARRIER: "mbarrier-count-mismatch", DefectKind.MBARRIER_PARITY: "wrong-mbarrier-parity"}
_HELD_RULES = {DefectKind.REGISTER_IN_USE: "missing-async-wait"}


def races_among(defects: Iterable[Defect]) -> list[Defect]:
    return [defect for defect in defects if defect.is_certain and (defect.kind in _RACE_RULES or _is_cause(defect))]


def _is_cause(defect: Defect) -> bool:
    return defect.kind in _CAUSE_RULES and bool(defect.conflicts)


def _races_on_registers(side: Side, defects: Iterable[Defect]) -> list[Defect]:
    """No assembler is left to mend machine code that uses a register of a running product."""
    return [each for each in defects if side.program.is_machine_code and each.is_certain and each.kind in _HELD_RULES]


def ill_defined(side: Side, defects: Sequence[Defect]) -> RaceFound | Undecided:
    """Says why a side with these defects cannot be compared. A race is a finding only under the user's launch."""
    races = races_among(defects) or _races_on_registers(side, defects)
    if races and side.launch:
        return racing(side, races)
    circumstance = "" if side.launch else " under a guessed launch"
    if races:
        return side.undecided(f"{side.label} has a data race{circumstance}", races[0].operation.line)
    reason = f"{side.label} is not well defined{circumstance}: {defects[0].message.removesuffix('.')}"
    return side.undecided(reason, defects[0].operation.line)


def racing(side: Side, races: Iterable[Defect]) -> RaceFound:
    findings = tuple(_finding(side, defect) for defect in races)
    return RaceFound(side.undecided(f"{side.label} has a data race", findings[0].line), findings)


def _finding(side: Side, defect: Defect) -> Finding:
    program, operation = side.program, defect.operation
    return Finding(
        (_RACE_RULES | _CAUSE_RULES | _HELD_RULES)[defect.kind],
        Category.HAZARD,
        Severity.ERROR,
        program.path,
        operation.line,
        operation.column,
        defect.message,
        program.line_text(operation.line),
        side.kernel.name,
        related=tuple(Related(place.line, message, program.line_text(place.line)) for place, message in defect.related),
    )
