"""Checks `verify --reals` on a kernel and a mutant of its retuned twin, against what plain runs of the mutant show."""

from functools import partial
from random import Random

import numpy as np
from support.kernels import CORPUS
from support.mutants.mutations import Mutator

from ptxrw.budget import SECOND, Budget
from ptxrw.findings import Counterexample, Verdict
from ptxrw.isa.binding import bind
from ptxrw.launch import load_launch
from ptxrw.launch.model import with_buffers
from ptxrw.machine.grid import buffers_after, run_grid
from ptxrw.machine.settings import Settings
from ptxrw.proof.counterexample.trials import with_pattern
from ptxrw.proof.problem import Problem, Side
from ptxrw.proof.reals.search import search_over_reals
from ptxrw.proof.strategies import decide
from ptxrw.syntax.parser import parse_text
from ptxrw.undecided import UndecidedError

MODE = "over the reals"
TWINS = {"softmax": "softmax", "layer_norm": "layer_norm", "matmul": "matmul_mma", "attention": "attention"}
_VERDICTS = {Verdict.EQUIVALENT: "proved", Verdict.DIFFERENT: "refuted", Verdict.UNKNOWN: "unknown"}
_STEP_LIMIT = 20_000
_GROSS = 1 / 50  # of the largest result, which is far more than these kernels lose to rounding on these inputs
_PATTERNS = (
    lambda index, random: random.gauss(0, 1),
    lambda index, random: random.gauss(1, 1) + index % 200 / 100,
    lambda index, random: random.gauss(0, 1 / 256),
)


class Twins:
    """Two kernels of the corpus that are equal over the reals. The second is mutated."""

    def __init__(self, reference, mutated):
        self.name, self._text = f"{mutated}.ptx", (CORPUS / f"{mutated}.ptx").read_text()
        self._first = _side("A", (CORPUS / f"{reference}.ptx").read_text(), load_launch(CORPUS / f"{reference}.json"))
        self._launch = load_launch(CORPUS / f"{mutated}.json")
        self._inputs = [with_buffers(self._launch, partial(with_pattern, pattern)) for pattern in _PATTERNS]

    def problem(self, text=None, seconds=60):
        second = _side("B", text or self._text, self._launch)
        return Problem(self._first, second, budget=Budget(work=seconds * SECOND), reals=True)

    def mutant(self, seed, *, only_protocol=False):
        return Mutator(self._text, Random(f"{self.name} {seed}"), only_protocol=only_protocol).mutant()

    def record(self, mutant, seconds):
        """A proof is wrong if plain runs differ grossly, and either it or the search is if both succeed."""
        report, differs = decide(self.problem(mutant.text, seconds)), self._differs(mutant.text)
        errors = []
        if report.verdict is Verdict.EQUIVALENT and (differs or self._is_refuted(mutant.text)):
            errors.append(f"wrongly proved {MODE}" if differs else f"both proved and refuted {MODE}")
        return {
            "executor": "differs" if differs else "no difference seen",
            "verdicts": {MODE: "race found" if report.findings else _VERDICTS[report.verdict]},
            "sanitizer": "defect" if report.findings else "unknown",
            "reasons": report.not_checked,
            "errors": errors,
        }

    def _is_refuted(self, text):
        try:
            return any(isinstance(answer, Counterexample) for answer in search_over_reals(self.problem(text, 1)))
        except UndecidedError:
            return False

    def _differs(self, text):
        for launch in self._inputs:
            try:
                expected, actual = (_results(each, launch) for each in (self._text, text))
            except UndecidedError:
                continue
            if actual is None or any(map(_is_gross, expected, actual)):
                return True
        return False


def _side(label, text, launch):
    program = bind(parse_text(text))
    return Side(label, program, program.kernels[0], launch)


def _results(text, launch):
    run = run_grid(bind(parse_text(text)), launch, Settings(step_limit=_STEP_LIMIT))
    return None if run.fault else [each.to_array().astype(float) for each in buffers_after(run, launch).values()]


@np.errstate(all="ignore")
def _is_gross(expected, actual):
    return not (np.abs(expected - actual) <= _GROSS * np.abs(expected).max()).all()


def twins(pattern="*/*.ptx"):
    """Each pair in both orders, if the kernel to mutate matches the pattern."""
    pairs = [(f"hopper/{tuned}", f"twins/{plain}") for plain, tuned in TWINS.items()]
    chosen = set(CORPUS.glob(pattern))
    return [Twins(*each) for pair in pairs for each in (pair, pair[::-1]) if CORPUS / f"{each[1]}.ptx" in chosen]
