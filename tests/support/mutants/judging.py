"""Checks each prover's answer for a mutant against what running the mutant shows."""

from dataclasses import dataclass, replace
from random import Random

from support.kernels import CORPUS
from support.mutants.mutations import Mutant, Mutator

from ptxrw.budget import SECOND, Budget
from ptxrw.deadline import Deadline
from ptxrw.errors import InputError
from ptxrw.isa.binding import bind
from ptxrw.launch import Dimensions, Pointer, load_launch
from ptxrw.machine.kernels import kernel_named
from ptxrw.machine.settings import Choices, Order
from ptxrw.proof.counterexample.candidates import SideRuns, outputs_of
from ptxrw.proof.counterexample.evidence import Evidence
from ptxrw.proof.per_launch.proof import prove_launched
from ptxrw.proof.per_thread.proof import prove_per_thread
from ptxrw.proof.problem import Candidate, Equivalent, Problem, Side
from ptxrw.proof.syntactic import prove_edit, prove_same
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
# The kind of contents, what undefined bits hold in the mutant, and the order of its threads.
_TRIALS = (
    ("moderate", None, Order.LOCK_STEP),
    ("edges", 1, Order.BACKWARD),
    ("edges", None, Order.LOCK_STEP),
    ("moderate", 2, Order.FORWARD),
)


@dataclass(frozen=True)
class Judgement:
    subject: str
    mutant: Mutant
    is_shown_to_differ: bool
    answers: dict  # for each mode, "proved", "refuted" or "unknown" by each prover

    def verdict(self, mode):
        return next((each for each in ("proved", "refuted") if each in self.answers[mode].values()), "unknown")

    @property
    def errors(self):
        """The provers that have proved what the executor, or an input from another prover, shows to be false."""
        given, any_launch = (self.answers[mode] for mode in MODES)
        is_false = self.is_shown_to_differ or "refuted" in given.values()
        falsities = {MODES[0]: is_false, MODES[1]: is_false or "refuted" in any_launch.values()}
        return [
            f"{stage} {mode}"
            for mode in MODES
            for stage, answer in self.answers[mode].items()
            if answer == "proved" and falsities[mode]
        ]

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

    def mutant(self, seed):
        return Mutator(self._text, Random(f"{self.name} {seed}")).mutant()

    def judged(self, mutant, seconds):
        launched = Problem(self._side, self._side_of("B", mutant.text))
        free = Problem(*(replace(side, launch=None) for side in launched.sides))
        answers = {
            mode: {prover.__name__: _answer(prover, problem, seconds) for prover in PROVERS[mode]}
            for mode, problem in zip(MODES, (launched, free), strict=True)
        }
        return Judgement(self.name, mutant, self._differs(launched), answers)

    def _differs(self, problem):
        """The kernels of the corpus have one result for each input, so any other result of the mutant counts."""
        outputs = outputs_of(problem, self.launch)
        for launch, expected, (_, junk, order) in zip(self._inputs, self._expected, _TRIALS, strict=True):
            try:
                actual = _runs(problem.second, launch, _STEP_LIMIT).run(choices=Choices(junk=junk, order=order))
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
