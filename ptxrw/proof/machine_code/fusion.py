"""Runs A with the fusion that the machine code has. Each sum takes the result that is found among those of B."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import islice
from random import Random

import numpy as np

from ptxrw.analysis.contraction import Contractions
from ptxrw.analysis.control_flow import ControlFlow
from ptxrw.analysis.definitions import Definitions
from ptxrw.analysis.fusion import ProductFlow, cores_in
from ptxrw.budget import SECOND
from ptxrw.ir.ghosts import RoutineRewrite
from ptxrw.ir.program import Operation, Routine
from ptxrw.launch import Buffer, Launch
from ptxrw.launch.elements import FloatType
from ptxrw.launch.model import with_buffers
from ptxrw.machine.observer import InstructionView, Observer
from ptxrw.proof.counterexample.candidates import runs_of
from ptxrw.proof.counterexample.trials import TrialInputs
from ptxrw.proof.problem import Candidate, Problem
from ptxrw.sanitizer.execution import Execution, KernelRuns
from ptxrw.terms.evaluation import Lanes
from ptxrw.terms.floats.formats import F32, Format
from ptxrw.terms.term import Primitive, Term, apply
from ptxrw.terms.walk import replaced
from ptxrw.undecided import UndecidedError

_MOST_RECORDED = 1 << 22  # results
_MOST_TEMPLATES = 2
_PERIOD = 4093
_WORK = 2 * SECOND


class _Results(Observer):
    """Records the magnitudes of the sums and fmas of a run. The assembler is free to move a sign."""

    def __init__(self) -> None:
        self._seen: dict[Format, list[Lanes]] = defaultdict(list)
        self._cores: dict[Operation, list[Term]] = {}
        self._count = 0

    def issued(self, view: InstructionView) -> None:
        if (operation := view.operation).types and self._count < _MOST_RECORDED:
            if operation not in self._cores:
                self._cores[operation] = cores_in(operation)
            for core in self._cores[operation]:
                self._seen[core.attribute.format].append(_magnitudes(core.attribute.format, view.value(core)))
                self._count += len(view.lanes)

    @cached_property
    def _sorted(self) -> dict[Format, Lanes]:
        return {form: np.unique(np.concatenate(parts)) for form, parts in self._seen.items()}

    def count_among(self, form: Format, values: Lanes) -> int:
        if (known := self._sorted.get(form)) is None:
            return 0
        wanted = _magnitudes(form, values)
        return int(np.count_nonzero(known[np.searchsorted(known, wanted) % len(known)] == wanted))


def _magnitudes(form: Format, values: Lanes) -> Lanes:
    return values & np.uint64(form.sign_bit - 1)


@dataclass(frozen=True, eq=False)
class _Likeliest(Primitive):
    """Its operands are the results of one sum: fused with each of the `products`, where None stands for none."""

    format: Format
    products: tuple[Operation | None, ...]
    results: _Results
    votes: Counter[Operation | None] = field(repr=False)

    def on_lanes(self, operands: Sequence[Lanes]) -> Lanes:
        options = dict(zip(self.products, np.broadcast_arrays(*operands), strict=True))
        counts = {product: self.results.count_among(self.format, values) for product, values in options.items()}
        self.votes.update(counts)
        chosen: Lanes = options[max(options, key=lambda product: (counts[product], self.votes[product]))].copy()
        return chosen


def observed_reading(problem: Problem) -> dict[Operation, Operation | None]:
    """Returns the fusion that the first inputs show on which both kernels run."""
    trials, reading = TrialInputs(problem), dict[Operation, Operation | None]()
    limited = replace(problem, budget=problem.budget.part(_WORK))
    with suppress(UndecidedError):
        for template in islice(trials.templates(), _MOST_TEMPLATES):
            for candidate in _inputs(trials, template):
                observed = ObservedFusion(*runs_of(limited, candidate, ones=False))
                reading = observed.reading | reading
                if observed.is_complete:
                    return reading
    return reading


def _inputs(trials: TrialInputs, template: Launch) -> Iterator[Candidate]:
    for launch in dict.fromkeys([template, with_buffers(template, _with_plain_floats)]):
        yield from trials.draws(launch)[:1]


def _with_plain_floats(name: str, buffer: Buffer) -> Buffer:
    """Fills untyped words with floats near one. Random bits are so far apart that fusion seldom changes a sum."""
    if not buffer.is_free or isinstance(buffer.type, FloatType) or buffer.type.width != F32.width:
        return buffer
    random = Random(name)
    floats = (random.getrandbits(F32.width) & ~F32.infinity | F32.one for _ in range(min(buffer.count, _PERIOD)))
    return replace(buffer, repeated=tuple(floats))


class ObservedFusion:
    """Holds a run of A that the ISA allows, and that is as near to a run of B as fusion can bring it."""

    def __init__(self, first: KernelRuns, second: KernelRuns) -> None:
        second.run(results := _Results())
        self._results = results
        self._votes: dict[Operation, Counter[Operation | None]] = defaultdict(Counter)
        routines = {each.name: self._guided(each) for each in first.program.routines_of(first.kernel)}
        guided = replace(first, program=first.program.with_routines(routines), kernel=routines[first.kernel.name])
        self.execution: Execution = guided.run()

    @property
    def reading(self) -> dict[Operation, Operation | None]:
        """Maps each sum whose options the run has told apart to the product that it is fused with, if any."""
        ranked = {total: votes.most_common(2) for total, votes in self._votes.items() if votes}
        return {total: best[0] for total, (best, second) in ranked.items() if best[1] > second[1]}

    @property
    def is_complete(self) -> bool:
        return len(self.reading) == len(self._votes)

    def _guided(self, routine: Routine) -> Routine:
        flow, rewrite = ProductFlow(Definitions(ControlFlow(routine)), elsewhere=False), RoutineRewrite(routine)
        contractions = Contractions(flow)
        for total in flow.open_sums:
            choices = {
                core: apply(
                    _Likeliest(core.attribute.format, (*fmas, None), self._results, self._votes[total]),
                    core.width,
                    *fmas.values(),
                    core,
                )
                for core, fmas in contractions.alternatives(rewrite, total).items()
            }
            rewrite.change(total, partial(replaced, replacements=choices))
        return rewrite.routine()
