"""Proves a large launch with one query for each way in which its elements are computed.

`machine.traced` runs both sides on all data at once, and the sanitizer shows that the one schedule stands for all. A
template that is not proved may be too general, so one of its elements is tried alone. If that holds, the template's
elements are cut into parts that have more in common, down to single ones.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial

import numpy as np

from ptxrw.budget import SECOND
from ptxrw.machine.faults import FaultError
from ptxrw.machine.lanes import distinct
from ptxrw.machine.symbolic.inputs import BUFFER_ALIGNMENT, element_at
from ptxrw.machine.traced.execution import TracedGrid
from ptxrw.machine.traced.memory import TracedCells
from ptxrw.machine.traced.templates import ElementTemplate, templates_of
from ptxrw.machine.traced.values import Column, Trace, Unknowns
from ptxrw.proof.assumptions import check_buffers
from ptxrw.proof.counterexample.candidates import outputs_of
from ptxrw.proof.model import Entry, Model
from ptxrw.proof.outcomes import Outcome, Proved, Refuted
from ptxrw.proof.per_launch.proof import LaunchOracle, candidate_of
from ptxrw.proof.per_launch.requirements import answer_to_equal_results
from ptxrw.proof.problem import Answer, Problem, Side, with_bits_of_first
from ptxrw.proof.solver.search import EFFORTS
from ptxrw.sanitizer.class_check import is_clean_for_all_data
from ptxrw.sanitizer.execution import Output, region_of
from ptxrw.terms.floats.open_nans import comparable
from ptxrw.terms.term import Term
from ptxrw.undecided import UndecidedError

_WORK = 60 * SECOND
_EFFORT_FOR_MANY = 2  # of the ladder, before a single element is tried


def prove_by_templates(problem: Problem) -> Iterator[Answer]:
    """Yields nothing where it does not apply, since `prove_launched` covers more and says why it fails."""
    if problem.may_alias:
        return
    try:
        answer = _TemplateProof(replace(problem, budget=problem.budget.unless_timed(_WORK))).answer()
    except (UndecidedError, FaultError):
        problem.budget.check()
    else:
        yield answer


class _TemplateProof:
    def __init__(self, problem: Problem) -> None:
        assert problem.first.launch is not None
        self._problem, self._trace = problem, Trace()
        self._oracle = LaunchOracle(problem, problem.first.launch)
        self._outputs = outputs_of(problem, problem.first.launch)
        self._proved = cache(self._oracle.prover.prove)

    def answer(self) -> Answer:
        problem, oracle = self._problem, self._oracle
        check_buffers(problem, oracle.prover, dict.fromkeys(oracle.inputs.buffer_addresses, BUFFER_ALIGNMENT))
        first, second = map(self._run, problem.sides)
        problem.progress("comparing what the kernels leave")
        for output in self._outputs:
            if model := self._counterexample(output, first, second):
                return candidate_of(problem, model)
        for grid in (first, second):
            if not is_clean_for_all_data(grid.program, grid.kernel, grid.geometry.launch, problem.budget):
                raise UndecidedError("the sanitizer suspects a defect")
        return answer_to_equal_results(problem, first, second)

    def _run(self, side: Side) -> TracedGrid:
        assert side.launch is not None
        launch = with_bits_of_first(side.launch, self._problem.first, side)
        self._problem.progress(f"tracing {side.label}")
        grid = TracedGrid(side.program, side.kernel, launch, self._trace, self._problem.budget)
        grid.run()
        if any(name not in launch.buffers for name, _ in grid.requirements.writes):
            raise UndecidedError(f"{side.label} writes a variable")
        compared = {output.name for output in self._outputs}
        if any(self._problem.compares(name) and name not in compared for name, _ in grid.requirements.writes):
            raise UndecidedError(f"{side.label} writes a buffer that the other side does not have")
        return grid

    def _counterexample(self, output: Output, *grids: TracedGrid) -> Model | None:
        """Returns None if the sides are proved to leave the same in the output."""
        if not any(name == output.name for grid in grids for name, _ in grid.requirements.writes):
            return None
        size, storages = output.type.size, [_storage(grid, output) for grid in grids]
        offsets = size * distinct(np.concatenate([storage.written(size) for storage in storages]))
        columns = [Column.of(storage.load(offsets, size)) for storage in storages]
        templates = partial(templates_of, self._trace, columns, output.type.width, budget=self._problem.budget)
        pending = [templates([np.arange(len(offsets))])]
        while pending:
            for template in pending.pop():
                if isinstance(self._outcome(template, _EFFORT_FOR_MANY), Proved):
                    continue
                (single,) = templates([template.elements[:1]])
                if isinstance(outcome := self._outcome(single, len(EFFORTS)), Refuted):
                    return self._on_buffers(outcome.model, single)
                if not isinstance(outcome, Proved):
                    raise outcome.as_error()
                if len(template.elements) > 1:
                    pending.append(templates(template.finer_parts()))
        return None

    def _outcome(self, template: ElementTemplate, effort: int) -> Outcome:
        ours, theirs = template.terms
        return self._proved(Term.equals(*comparable(ours, theirs)), effort=effort)

    def _on_buffers(self, model: Model, single: ElementTemplate) -> Model:
        """Puts the values of the parameters of a single element's template into the buffers that they come from."""
        entries = []
        for parameter, use in single.parameters.items():
            if isinstance(node := self._trace.nodes[use.node], Unknowns) and node.buffer:
                index = int(use.numbers[0])
                function = element_at(node.buffer, index, parameter.width).attribute
                entries.append(Entry(function, (index,), model.value(parameter)))
        return Model(model, entries)


def _storage(grid: TracedGrid, output: Output) -> TracedCells:
    storage = grid.memory.storage(region_of(grid, output))
    assert isinstance(storage, TracedCells)
    return storage
