"""Checks each prover's answer for a mutant against what running the mutant shows."""

from dataclasses import dataclass, replace
from random import Random

from support.kernels import CORPUS
from support.mutants.mutations import ASYNCHRONOUS, Mutant, Mutator

from ptxrw.budget import SECOND, Budget
from ptxrw.deadline import Deadline
from ptxrw.errors import InputError
from ptxrw.isa.binding import bind
from ptxrw.launch import Dimensions, Pointer, load_launch
from ptxrw.machine.faults import FaultKind
from ptxrw.machine.kernels import kernel_named
from ptxrw.machine.settings import Choices, Order
from ptxrw.proof.counterexample.candidates import SideRuns, outputs_of
from ptxrw.proof.counterexample.evidence import Evidence
from ptxrw.proof.per_launch.proof import prove_launched
from ptxrw.proof.per_thread.proof import prove_per_thread
from ptxrw.proof.problem import Candidate, Equivalent, Problem, Side
from ptxrw.proof.syntactic import prove_edit, prove_same
from ptxrw.sanitizer.checked_runs import run_checked
from ptxrw.sanitizer.execution import mismatches
from ptxrw.syntax.parser import parse_text
from ptxrw.undecided import UndecidedError

PROVERS = {
    "with a launch": (prove_launched, prove_per_thread),
    "with no launch": (prove_same, prove_edit, prove_per_thread),
}
MODES = tuple(PROVERS)
_MOST_BLOCKS = 2
_STEP_LIMIT = 5000
_WORK_OF_SANITIZER = 10 * SECOND
# The kind of contents, and the choices under which the mutant runs.
_TRIALS = (
    ("moderate", Choices()),
    ("edges", Choices(junk=1, order=Order.BACKWARD)),
    ("edges", Choices(late_work=True)),
    ("moderate", Choices(junk=2, order=Order.FORWARD)),
)
_SCHEDULES = [Choices(order=order, late_work=late) for order in list(Order)[:3] for late in (False, True)]


@dataclass(frozen=True)
class Judgement:
    subject: str
    mutant: Mutant
    is_shown_to_differ: bool
    answers: dict  # for each mode, "proved", "refuted" or "unknown" by each prover
    sanitizer: str = "unknown"  # or "clean" or "defect", under the subject's own launch
    depends_on_schedule: bool = False  # it faults, or leaves other results, under some schedule

    def verdict(self, mode):
        return next((each for each in ("proved", "refuted") if each in self.answers[mode].values()), "unknown")

    @property
    def errors(self):
        """The provers that have proved what a run or another prover shows to be false, and likewise the sanitizer."""
        given, any_launch = (self.answers[mode] for mode in MODES)
        is_false = self.is_shown_to_differ or self.sanitizer == "defect" or "refuted" in given.values()
        falsities = {MODES[0]: is_false, MODES[1]: is_false or "refuted" in any_launch.values()}
        proofs = [
            f"wrongly proved by {stage} {mode}"
            for mode in MODES
            for stage, answer in self.answers[mode].items()
            if answer == "proved" and falsities[mode]
        ]
        return proofs + ["wrongly called clean"] * (self.sanitizer == "clean" and self.depends_on_schedule)

    def __str__(self):
        return f"{self.subject}:{self.mutant.line}: {self.mutant.change}"


class Subject:
    """A kernel of the corpus, with its launch cut down to a few blocks."""

    def __init__(self, path):
        self.name, self._text = str(path.relative_to(CORPUS)), path.read_text()
        launch = load_launch(path.with_suffix(".json"))
        self.launch = replace(launch, grid=Dimensions(min(launch.grid.x, _MOST_BLOCKS)))
        self._side = self._side_of("A", self._text)
        self._inputs = [replace(self.launch, random=trial[0], seed=seed) for seed, trial in enumerate(_TRIALS)]
        self._expected = [_runs(self._side, each, 400_000).run() for each in self._inputs]

    def _side_of(self, label, text):
        program = bind(parse_text(text))
        return Side(label, program, kernel_named(program, self.launch.kernel), self.launch)

    def mutant(self, seed, *, only_protocol=False):
        return Mutator(self._text, Random(f"{self.name} {seed}"), only_protocol=only_protocol).mutant()

    def judged(self, mutant, seconds):
        launched = Problem(self._side, self._side_of("B", mutant.text))
        free = Problem(*(replace(side, launch=None) for side in launched.sides))
        answers = {
            mode: {prover.__name__: _answer(prover, problem, seconds) for prover in PROVERS[mode]}
            for mode, problem in zip(MODES, (launched, free), strict=True)
        }
        sanitizer = self._sanitized(launched.second)
        depends_on_schedule = sanitizer == "clean" and self._depends_on_schedule(launched)
        return Judgement(self.name, mutant, self._differs(launched), answers, sanitizer, depends_on_schedule)

    def _sanitized(self, side):
        checked = run_checked(side.program, side.kernel, self.launch, Budget(work=_WORK_OF_SANITIZER), _STEP_LIMIT)
        if any(defect.is_certain for defect in checked.defects):
            return "defect"
        return "unknown" if checked.defects or checked.gaps or checked.fault else "clean"

    def _depends_on_schedule(self, problem):
        """Only a kernel with asynchronous work is asked, since the others may meet in atomics."""
        if not any(operation.opcode in ASYNCHRONOUS for operation in problem.first.kernel.operations):
            return False
        runs = (_runs(problem.second, self.launch, _STEP_LIMIT).run(choices=each) for each in _SCHEDULES)
        ended = [each for each in runs if not each.fault or each.fault.kind is not FaultKind.STEP_LIMIT]
        return any(each.fault or mismatches(ended[0], each, outputs_of(problem, self.launch)) for each in ended)

    def _differs(self, problem):
        """The kernels of the corpus have one result for each input, so any other result of the mutant counts."""
        outputs = outputs_of(problem, self.launch)
        for launch, expected, (_, choices) in zip(self._inputs, self._expected, _TRIALS, strict=True):
            try:
                actual = _runs(problem.second, launch, _STEP_LIMIT).run(choices=choices)
            except UndecidedError:
                continue
            if not expected.fault and (actual.fault or mismatches(expected, actual, outputs)):
                return True
        return False


def _runs(side, launch, step_limit):
    return SideRuns(side.program, side.kernel, launch, Deadline(), step_limit)


def subjects(pattern="*/*.ptx"):
    """All but those whose arguments overlap, which no proof without a launch covers."""
    every = map(Subject, sorted(CORPUS.glob(pattern)))
    return [each for each in every if not any(isinstance(argument, Pointer) for argument in each.launch.args)]


def _answer(strategy, problem, seconds):
    """The limit counts work, so that a busy machine does not turn proofs into time-outs."""
    limited = replace(problem, budget=Budget(work=seconds * SECOND))
    try:
        for answer in strategy(limited):
            if isinstance(answer, Equivalent):
                return "proved"
            if isinstance(answer, Candidate) and Evidence.best_of(limited, answer).shows_difference:
                return "refuted"
    except (UndecidedError, InputError):
        pass
    return "unknown"
