"""What ptxrw tells its user: findings, their fixes, and the report that holds them."""

from collections.abc import Iterable, Mapping
from dataclasses import field
from enum import StrEnum

from ptxrw.records import record
from ptxrw.undecided import Undecided


class Severity(StrEnum):
    ERROR = "error"  # shown, by a witness or a certainty
    WARNING = "warning"  # very likely a fault
    NOTE = "note"  # advice


class Category(StrEnum):
    ISA = "isa"  # ptxas would refuse it
    HAZARD = "hazard"  # legal PTX that can misbehave
    PTXAS = "ptxas"  # a fault of certain assembler releases
    CLEANUP = "cleanup"  # an optional peephole


class Verdict(StrEnum):
    CLEAN = "clean"
    FINDINGS = "findings"
    EQUIVALENT = "equivalent"
    DIFFERENT = "different"
    UNKNOWN = "unknown"

    @classmethod
    def of_parts(cls, verdicts: Iterable["Verdict"]) -> "Verdict":
        """A finding anywhere counts first, and the whole is clean only if every part is."""
        given = set(verdicts)
        return next((verdict for verdict in (cls.FINDINGS, cls.UNKNOWN) if verdict in given), cls.CLEAN)


@record
class Origin:
    """The place in the kernel's own source that a `.loc` directive names."""

    path: str
    line: int
    column: int


@record
class Related:
    """Another line that takes part in a finding."""

    line: int
    message: str
    excerpt: str = ""
    origin: Origin | None = None


@record
class Fix:
    """An edit that removes a finding. An unsafe one changes behaviour on purpose, so it is never `proved`."""

    description: str
    diff: str
    safe: bool
    proved: bool
    evidence: str  # what was proved or checked, or why that failed


@record
class Finding:
    rule: str
    category: Category
    severity: Severity
    path: str
    line: int
    column: int
    message: str
    excerpt: str = ""  # the text of the line
    function: str | None = None
    origin: Origin | None = None  # the innermost of the `frames` that is not in a library
    related: tuple[Related, ...] = ()
    fix: Fix | None = None
    witness: tuple[tuple[str, int], ...] = ()  # ids and arguments, by name, on which the fault shows
    frames: tuple[Origin, ...] = ()  # the calls that the line was inlined through, from the outermost in


@record
class Citation:
    """A line of one of two modules that takes part in their difference. `origin` and `frames` are as in a finding."""

    side: str  # "A" or "B"
    role: str  # "fault", "divergence" or "store"
    path: str
    line: int
    origin: Origin | None = None
    frames: tuple[Origin, ...] = ()


@record
class Counterexample:
    """An input that tells two kernels apart, or that shows a fault."""

    summary: str
    explanation: tuple[str, ...] = ()
    launches: tuple[Mapping[str, object], ...] = ()  # launch files, as JSON objects, that `run` replays
    details: Mapping[str, object] = field(default_factory=dict)  # the explanation's facts, for programs
    citations: tuple[Citation, ...] = ()  # the first is the nearest to the cause


@record
class Report:
    verdict: Verdict
    findings: tuple[Finding, ...] = ()
    assumptions: tuple[str, ...] = ()
    undecided: tuple[Undecided, ...] = ()  # what was not checked, and what makes a verdict unknown
    counterexample: Counterexample | None = None
    demands: tuple[str, ...] = field(default=(), kw_only=True)  # of an equivalence: the assumptions of B alone
    outputs: tuple[str, ...] | None = field(default=None, kw_only=True)  # of a comparison of only these buffers
    reals: bool = field(default=False, kw_only=True)  # the verdict of a comparison is about real numbers
    over_reals: Verdict | None = field(default=None, kw_only=True)  # where bits differ, the verdict without rounding
    chance_of_error: float | None = field(default=None, kw_only=True)  # of a randomised proof over the reals
    narrowing: tuple[str, ...] = field(default=(), kw_only=True)  # where such a proof finds one side less precise
    subjects: tuple[str, ...] = field(default=(), kw_only=True, compare=False)  # the paths that its text names

    def __post_init__(self) -> None:
        """Clean means checked, so a report that lists an unfinished check is unknown, whoever has put it together."""
        if self.verdict is Verdict.CLEAN and self.undecided:
            object.__setattr__(self, "verdict", Verdict.UNKNOWN)

    @property
    def not_checked(self) -> tuple[str, ...]:
        """`undecided` in words."""
        return tuple(map(str, self.undecided))
