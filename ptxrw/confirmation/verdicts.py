"""What a judgement says."""

from enum import StrEnum

from ptxrw.gpu.images import Assembler
from ptxrw.launch.comparison import BufferComparison
from ptxrw.records import record


class Blame(StrEnum):
    """From the weakest conclusion to the one that overrides all others."""

    NOBODY = "agree"
    INCONCLUSIVE = "inconclusive"
    CRASH = "crash"
    MISCOMPILE = "miscompile"
    PTX = "ptx-at-fault"

    @property
    def weight(self) -> int:
        return list(Blame).index(self)


class Agreement(StrEnum):
    """How the code of one assembler did, from best to worst."""

    AGREES = "agrees"
    ASSEMBLES = "assembles"  # and there was no run
    NOT_RUN = "not run"
    DIFFERS = "differs"  # and nothing shows that the assembler is to blame
    CRASHES = "crashes"  # the assembler itself
    WRONG = "wrong"

    @property
    def weight(self) -> int:
        return list(Agreement).index(self)


_BLAMES = {Agreement.AGREES: Blame.NOBODY, Agreement.CRASHES: Blame.CRASH, Agreement.WRONG: Blame.MISCOMPILE}


@record
class Row:
    assembler: Assembler
    conduct: Agreement
    detail: str = ""
    buffers: tuple[BufferComparison, ...] = ()  # those that differ

    @property
    def blame(self) -> Blame:
        return _BLAMES.get(self.conduct, Blame.INCONCLUSIVE)


@record
class OwnFault:
    """What is wrong with the PTX itself, under one launch."""

    message: str
    line: int | None = None
    is_safe_to_launch: bool = False  # it only spoils results: it can neither hang nor fault

    def __str__(self) -> str:
        return self.message if self.line is None else f"line {self.line}: {self.message}"


@record
class Judgement:
    """Of one kernel under one launch."""

    rows: tuple[Row, ...] = ()
    own_fault: OwnFault | None = None
    doubt: str | None = None  # why rows that agree show nothing
    without_executor: str | None = None  # why the levels were compared with each other and not with the CPU

    @property
    def blame(self) -> Blame:
        if self.own_fault:
            return Blame.PTX
        least = Blame.INCONCLUSIVE if self.doubt else Blame.NOBODY
        return max([least, *(row.blame for row in self.rows)], key=lambda blame: blame.weight)

    @property
    def culprits(self) -> tuple[Assembler, ...]:
        """The assemblers that miscompile the kernel."""
        return tuple(row.assembler for row in self.rows if row.conduct is Agreement.WRONG)
