"""One iteration of one side's loop, from a state of which little is known. It suggests a proof, and is none."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import islice

from ptxrw.proof.per_thread.code import Place
from ptxrw.proof.per_thread.contents import VERSION_WIDTH
from ptxrw.proof.per_thread.footprint import Footprint, Location, value_at, with_values
from ptxrw.proof.per_thread.frontier import CutPoint, Worklist
from ptxrw.proof.per_thread.regions import made_since
from ptxrw.proof.per_thread.state import Path, ThreadState, beyond
from ptxrw.proof.per_thread.thread import Log
from ptxrw.terms.normal import conjuncts
from ptxrw.terms.term import FALSE, Term, all_of
from ptxrw.terms.walk import Substitution, subterms

_LARGEST_COUNTING_CONE = 80  # terms, in a condition and in all that feeds it from one iteration to the next
_COUNTER_WIDTHS = range(8, 65)


def substituted(values: Mapping[Term, Term]) -> Substitution:
    return Substitution(lambda leaf: values.get(leaf, leaf))


class LoopSummary:
    """`symbols` stand for the locations as an iteration starts; `firsts` and `nexts` are keyed by them."""

    def __init__(self, stop: CutPoint, most_passes: int) -> None:
        self.stop, self._thread, self._most_passes = stop, stop.thread, most_passes
        self._normalise = stop.thread.world.normalise
        self.entry = self._with_live_registers(stop)
        self.mark = stop.thread.world.names.count
        self.footprint = Footprint(self._thread, self.entry)
        for register in self._thread.code_at(stop.place).written_in(stop.place[-1]):
            if register in self.entry.registers:
                self.footprint.add(register)
        while True:
            self.log = Log()
            self.symbols, start = self._any_start()
            frontier = self._iterate(start.on(start.path))
            back = frontier.take(stop.place)
            if back is None or not self.footprint.widen(start, back, self.mark):
                break
        self.exits: dict[Place, list[ThreadState]] = frontier.waiting
        self.again: Path = (FALSE,) if back is None else beyond(back.path, start.path)
        self.firsts = {name: value_at(self._thread, self.entry, each) for each, name in self.symbols.items()}
        self.nexts = {name: value_at(self._thread, back or start, each) for each, name in self.symbols.items()}

    def _with_live_registers(self, stop: CutPoint) -> ThreadState:
        entry = stop.state.on(stop.state.path)
        live = sorted(self._thread.code_at(stop.place).live_at(stop.place[-1]) or (), key=lambda each: each.index)
        entry.registers = {register: self._thread.content(entry, register) for register in live}
        return entry

    def _any_start(self) -> tuple[dict[Location, Term], ThreadState]:
        names = self._thread.world.names
        widths = {location: value_at(self._thread, self.entry, location).width for location in self.footprint.origins}
        symbols = {each: names.symbol(widths[each], origin) for each, origin in self.footprint.origins.items()}
        versions = {region: names.symbol(VERSION_WIDTH) for region in self.footprint.swept}
        return symbols, with_values(self._thread, self.entry, symbols, versions)

    def _iterate(self, start: ThreadState) -> Worklist:
        frontier = self.stop.frontier.around(self.stop.place, start, 1, self.log)
        while (stop := frontier.first_stop()) is not None:
            if not stop.is_loop:
                frontier.arrive(*stop.event.completed(stop.leave(), {}))
                continue
            inner = LoopSummary(stop, self._most_passes)
            if not stop.visit.passes_granted and (passes := inner.passes_needed(self._most_passes)):
                stop.unroll(passes)
                continue
            stop.leave()
            for place, states in inner.exits.items():
                for state in states:
                    frontier.arrive(place, state)
        return frontier

    def is_steady(self, *terms: Term) -> bool:
        """Whether they are the same in every iteration."""
        return not made_since(self.mark, *terms)

    @cached_property
    def strides(self) -> dict[Term, Term]:
        """What each iteration adds to the symbols that are counters."""
        wide = (name for name in self.nexts if name.width in _COUNTER_WIDTHS and name.width != VERSION_WIDTH)
        steps = {name: self._normalise(self.nexts[name] - name) for name in wide}
        return {name: step for name, step in steps.items() if self.is_steady(step)}

    def counters_at(self, iteration: Term) -> dict[Term, Term]:
        return {name: self.firsts[name] + iteration.resized(name.width) * step for name, step in self.strides.items()}

    def rests_on_counters(self, term: Term) -> bool:
        return made_since(self.mark, term) <= self.strides.keys()

    @cached_property
    def exit_tests(self) -> list[Term]:
        """The conditions of the branches that decide whether the loop goes on, as the code computes them."""
        deciding = set(subterms(self.again))
        forms = {branch.condition: self._normalise(branch.condition) for branch in self.log.branches}
        return [condition for condition, form in forms.items() if form in deciding or ~form in deciding]

    def passes_needed(self, limit: int) -> int | None:
        """How often the body can start, if ranges alone show that to be within the limit."""
        tests = [test for literal in self.again for test in conjuncts(literal)]
        counting = [test for test in tests if len(subterms([test, *self._feeding([test])])) <= _LARGEST_COUNTING_CONE]
        verdicts = islice(self.goes_round(counting), limit if counting else 0)
        return next((number for number, verdict in enumerate(verdicts, 1) if verdict is FALSE), None)

    def goes_round(self, tests: Sequence[Term]) -> Iterator[Term]:
        """For each iteration in turn, whether the tests let another follow."""
        feeding = set(subterms([*tests, *self._feeding(tests)]))
        values = {name: first for name, first in self.firsts.items() if name in feeding}
        while True:
            self.stop.frontier.budget.check()
            now = substituted(values)
            yield self._normalise(now(all_of(tests)))
            values = {name: self._normalise(now(self.nexts[name])) for name in values}

    def _feeding(self, roots: Sequence[Term]) -> list[Term]:
        """The next values of the symbols that the terms depend on, in this iteration or a later one."""
        found: dict[Term, Term] = {}
        while news := {name for name in subterms(roots) if name in self.nexts} - found.keys():
            roots = [self.nexts[name] for name in news]
            found.update((name, self.nexts[name]) for name in news)
        return list(found.values())
