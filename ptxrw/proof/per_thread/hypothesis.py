"""What is supposed to hold whenever both sides are back at the heads of their loops.

It starts as all that the sketches suggest and that holds on entry, and loses whatever a round does not keep.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ptxrw.proof.per_thread.bounds import COUNT_WIDTH, Ladder, guessed_invariants
from ptxrw.proof.per_thread.comparison import Comparison
from ptxrw.proof.per_thread.contents import VERSION_WIDTH
from ptxrw.proof.per_thread.context import ProofContext
from ptxrw.proof.per_thread.footprint import value_at, with_values
from ptxrw.proof.per_thread.partitions import equal_ones, grouped, true_ones
from ptxrw.proof.per_thread.regions import AbstractRegion, Unplaced
from ptxrw.proof.per_thread.sketch import LoopSummary, substituted
from ptxrw.proof.per_thread.state import Path, ThreadState
from ptxrw.terms.normal import conjuncts
from ptxrw.terms.term import Term, all_of, concat, constant

_NARROWEST_PIECE = 16


class BitSlice(NamedTuple):
    """Some bits of a sketch's symbol, since one side may pack what the other keeps apart."""

    name: Term
    low: int
    width: int

    def of(self, values: Mapping[Term, Term]) -> Term:
        return values[self.name].bits(self.low, self.width)


def _represented(classes: list[list[BitSlice]], values: Mapping[Term, Term]) -> dict[Term, Term]:
    """Each symbol's value, put together from those of the first members of its pieces' classes."""
    parts: dict[Term, dict[int, Term]] = {}
    for members in classes:
        for piece in members:
            parts.setdefault(piece.name, {})[piece.low] = members[0].of(values)
    return {name: concat(pieces[low] for low in sorted(pieces)) for name, pieces in parts.items()}


class CandidateInvariants:
    """Each symbol of the sketches has a closed form in `count`, or else its pieces belong to classes of equals."""

    def __init__(
        self,
        judge: ProofContext,
        comparison: Comparison,
        sketches: Sequence[LoopSummary],
        passes: Sequence[int],
        path: Path,
    ) -> None:
        self._judge, self._comparison, self._sketches, self._path = judge, comparison, sketches, path
        names = judge.world.names
        self.count = names.symbol(COUNT_WIDTH)
        self._firsts = {name: first for sketch in sketches for name, first in sketch.firsts.items()}
        self._unknowns = {name: names.symbol(name.width, name.attribute.origin) for name in self._firsts}
        self._forms = self._closed_forms(passes)
        self._classes: list[list[BitSlice]] = []
        normalise = judge.normaliser(path)
        pairs = zip(sketches, passes, strict=True)
        self._invariants = [
            guess for sketch, each in pairs for guess in guessed_invariants(sketch, self.count, each, normalise)
        ]
        self._true_on_entry: list[Ladder] = []
        self.swept = list(sketches[0].footprint.swept | sketches[1].footprint.swept)
        self._versions = {region: [names.symbol(VERSION_WIDTH) for _ in sketches] for region in self.swept}
        self._apart = {region for region in self.swept if region.is_private}
        self._apart.difference_update(self._equal_regions(self._apart, [each.entry for each in sketches], path))

    def _closed_forms(self, passes: Sequence[int]) -> dict[Term, Term]:
        """Counters, and what an iteration computes from counters alone and leaves for the next."""
        forms: dict[Term, Term] = {}
        echoes: dict[Term, Term] = {}
        for sketch, each in zip(self._sketches, passes, strict=True):
            forms.update(sketch.counters_at(self.count * each))
            before = substituted(sketch.counters_at(self.count * each - 1))
            computed = (name for name in sketch.nexts if name not in forms)
            echoes.update(
                {name: before(sketch.nexts[name]) for name in computed if sketch.rests_on_counters(sketch.nexts[name])}
            )
        at_first = substituted({self.count: constant(0, COUNT_WIDTH)})
        fitting = {name: at_first(form).equals(self._firsts[name]) for name, form in echoes.items()}
        forms = self._with_twins_shared(forms)
        return forms | {name: echoes[name] for name in true_ones(self._judge, fitting, self._path)}

    def _with_twins_shared(self, counters: Mapping[Term, Term]) -> dict[Term, Term]:
        """Counters that start equal and move alike get one term, which spares the solver all that follows from them."""
        normalise = self._judge.world.normalise
        alike = grouped(counters, lambda name: normalise(counters[name] - self._firsts[name]))
        twins = equal_ones(self._judge, alike, self._firsts, self._path)
        return {name: counters[members[0]] for members in twins for name in members}

    @property
    def _free(self) -> list[Term]:
        return [name for name in self._firsts if name not in self._forms]

    def _classes_on_entry(self) -> list[list[BitSlice]]:
        free = self._free
        numbers = [name for name in free if name.attribute.origin in (Unplaced.NUMBER, Unplaced.ANYWHERE)]
        divisible = [name for name in numbers if name.width % _NARROWEST_PIECE == 0]
        grain = min((name.width for name in divisible), default=0)
        widths = {name: grain if name in divisible else name.width for name in free}
        pieces = [BitSlice(name, low, width) for name, width in widths.items() for low in range(0, name.width, width)]
        return self._refined(grouped(pieces, lambda piece: piece.width), self._firsts, self._path)

    def _refined(self, classes: list[list[BitSlice]], values: Mapping[Term, Term], path: Path) -> list[list[BitSlice]]:
        return equal_ones(self._judge, classes, {piece: piece.of(values) for each in classes for piece in each}, path)

    def _holding(self, ladders: Sequence[Ladder], values: Mapping[Term, Term], count: Term, path: Path) -> list[Ladder]:
        """Each ladder from its first guess that holds."""
        then, kept = substituted({**values, self.count: count}), []
        while ladders:
            true = true_ones(self._judge, {ladder: then(ladder[0]) for ladder in ladders}, path, are_long_shots=True)
            kept += true
            ladders = [ladder[1:] for ladder in ladders if ladder not in true and ladder[1:]]
        return kept

    def _equal_regions(
        self, regions: set[AbstractRegion], states: Sequence[ThreadState], path: Path
    ) -> list[AbstractRegion]:
        claims = {region: self._comparison.equal_region(region, *states) for region in self.swept if region in regions}
        return true_ones(self._judge, claims, path)

    @property
    def _values(self) -> dict[Term, Term]:
        return self._forms | _represented(self._classes, self._unknowns)

    @property
    def invariants(self) -> list[Term]:
        now = substituted(self._values)
        return [part for ladder in self._invariants for part in conjuncts(now(ladder[0]))]

    @property
    def is_first_round(self) -> Term:
        """Where this holds, the states are those on entry, but for what memory holds."""
        values = self._values
        unchanged = (values[name].equals(self._firsts[name]) for name in self._free if name.width != VERSION_WIDTH)
        return self.count.equals(0) & all_of(unchanged)

    def start(self, side: int) -> ThreadState:
        sketch, values = self._sketches[side], self._values
        versions = {region: each[side if region in self._apart else 0] for region, each in self._versions.items()}
        swept_here = {
            region: version
            for region, version in versions.items()
            if region in sketch.footprint.swept or region not in self._apart
        }
        located = {location: values[name] for location, name in sketch.symbols.items()}
        return with_values(sketch.stop.thread, sketch.entry.on(self._path), located, swept_here)

    def weaken_counting(self, backs: Sequence[ThreadState], path: Path) -> bool:
        """Drops the closed forms and the bounds that the states after a round do not keep. Says if there were any."""
        nexts, later = self._nexts(backs), substituted({self.count: self.count + 1})
        claims = {name: later(form).equals(nexts[name]) for name, form in self._forms.items()}
        forms = {name: self._forms[name] for name in true_ones(self._judge, claims, path)}
        invariants = self._holding(self._invariants, nexts, self.count + 1, path)
        is_weaker = len(forms) < len(self._forms) or set(invariants) != set(self._invariants)
        self._forms, self._invariants = forms, invariants
        return is_weaker

    def hold_on_entry(self) -> None:
        """Checks what is new in the hypothesis against the states on entry. No fact of a round may be in force."""
        if sum(piece.width for members in self._classes for piece in members) < sum(name.width for name in self._free):
            self._classes = self._classes_on_entry()
        unchecked = [ladder for ladder in self._invariants if ladder not in self._true_on_entry]
        self._true_on_entry = [ladder for ladder in self._invariants if ladder in self._true_on_entry]
        self._true_on_entry += self._holding(unchecked, self._firsts, constant(0, COUNT_WIDTH), self._path)
        self._invariants = self._true_on_entry

    def weaken_equalities(self, backs: Sequence[ThreadState], path: Path) -> bool:
        """The same for the classes, and for the local memory that both sides were supposed to keep equal."""
        nexts, before = self._nexts(backs), self._classes
        self._classes = self._refined(before, nexts, path)
        self._note_partings(before, nexts, path)
        together = {region for region in self.swept if region.is_private} - self._apart
        parted = together.difference(self._equal_regions(together, backs, path))
        self._apart |= parted
        return bool(parted) or len(self._classes) > len(before)

    def shared_results(self, backs: Sequence[ThreadState]) -> dict[Term, Term]:
        """One term for results that are equal in the last round too, so that nothing later has to show that again."""
        nexts = self._nexts(backs)
        shared = _represented(self._refined(self._classes, nexts, self._path), nexts)
        return {nexts[name]: value for name, value in shared.items()}

    def _nexts(self, backs: Sequence[ThreadState]) -> dict[Term, Term]:
        return {
            name: value_at(sketch.stop.thread, back, location)
            for sketch, back in zip(self._sketches, backs, strict=True)
            for location, name in sketch.symbols.items()
        }

    def _note_partings(self, before: list[list[BitSlice]], nexts: Mapping[Term, Term], path: Path) -> None:
        """A value that has lost its only partner may show in which iteration the sides begin to differ."""
        ours = self._sketches[0].firsts
        alone = {members[0] for members in self._classes if len(members) == 1}
        for members in before:
            lost = grouped((piece for piece in members if piece in alone), lambda piece: piece.name in ours)
            if len(lost) == 2:
                differs = ~lost[0][0].of(nexts).equals(lost[1][0].of(nexts))
                self._judge.partings.append((*self._judge.given(path), differs))
