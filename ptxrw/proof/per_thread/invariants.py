"""Infers loop invariants with Houdini.

The candidates are closed forms, bounds and equalities that the loop summaries suggest and that hold on entry. Each
round of the induction drops those that it does not preserve, until the rest are inductive.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from fractions import Fraction
from functools import partial
from itertools import product
from typing import NamedTuple, TypeAlias, TypeVar

from ptxrw.proof.model import Model
from ptxrw.proof.outcomes import Proved, Refuted
from ptxrw.proof.per_thread.comparison import StateComparison
from ptxrw.proof.per_thread.contents import VERSION_WIDTH
from ptxrw.proof.per_thread.context import ProofContext
from ptxrw.proof.per_thread.regions import AbstractRegion, NoRegion, made_since
from ptxrw.proof.per_thread.state import Path, ThreadState
from ptxrw.proof.per_thread.summary import LoopSummary, substituted, value_at, with_values
from ptxrw.proof.solver.queries import Query
from ptxrw.proof.solver.sampling import Samples
from ptxrw.terms.normal import Normaliser, conjuncts
from ptxrw.terms.operators import COMPARISONS, Operator, mask, to_signed
from ptxrw.terms.term import TRUE, Term, all_of, concat, constant
from ptxrw.terms.walk import inputs, rebuilt, subterms

_NARROWEST_PIECE = 16

Item = TypeVar("Item", bound=Hashable)
COUNT_WIDTH = 64
_MOST_ITERATIONS_PER_ROUND = 64
_SAMPLE_INPUT = 768

Alternatives: TypeAlias = tuple[Term, ...]
"""Alternative candidates for one invariant, the strongest first."""


class BitSlice(NamedTuple):
    """Some bits of a summary's symbol. One side may pack into one register what the other keeps in several."""

    symbol: Term
    low: int
    width: int

    def of(self, values: Mapping[Term, Term]) -> Term:
        return values[self.symbol].bits(self.low, self.width)


def _represented(classes: list[list[BitSlice]], values: Mapping[Term, Term]) -> dict[Term, Term]:
    """Returns each symbol's value, with each of its slices replaced by the first member of the slice's class."""
    parts: dict[Term, dict[int, Term]] = {}
    for members in classes:
        for piece in members:
            parts.setdefault(piece.symbol, {})[piece.low] = members[0].of(values)
    return {symbol: concat(pieces[low] for low in sorted(pieces)) for symbol, pieces in parts.items()}


class CandidateInvariants:
    """Holds the induction hypothesis: what is assumed whenever both sides are at the heads of their loops.

    Each symbol of the summaries has a closed form in `count`, or else its slices belong to classes of equal values.
    """

    def __init__(
        self,
        context: ProofContext,
        comparison: StateComparison,
        summaries: Sequence[LoopSummary],
        iterations: Sequence[int],
        path: Path,
    ) -> None:
        self._context, self._comparison, self._summaries, self._path = context, comparison, summaries, path
        fresh = context.env.fresh
        self.count = fresh.symbol(COUNT_WIDTH)
        self._initial = {symbol: first for summary in summaries for symbol, first in summary.initial.items()}
        self._unknowns = {symbol: fresh.symbol(symbol.width, symbol.attribute.provenance) for symbol in self._initial}
        self._forms = self._closed_forms(iterations)
        self._classes: list[list[BitSlice]] = []
        normalise = context.normaliser(path)
        pairs = zip(summaries, iterations, strict=True)
        self._invariants = [
            guess for summary, each in pairs for guess in guessed_invariants(summary, self.count, each, normalise)
        ]
        self._true_on_entry: list[Alternatives] = []
        self.havocked = list(summaries[0].footprint.havocked | summaries[1].footprint.havocked)
        self._versions = {region: [fresh.symbol(VERSION_WIDTH) for _ in summaries] for region in self.havocked}
        self._unequal = {region for region in self.havocked if region.is_private}
        self._unequal.difference_update(self._equal_regions(self._unequal, [each.entry for each in summaries], path))

    def _closed_forms(self, iterations: Sequence[int]) -> dict[Term, Term]:
        """Returns closed forms for the counters, and for values that an iteration computes from counters alone."""
        forms: dict[Term, Term] = {}
        derived: dict[Term, Term] = {}
        for summary, each in zip(self._summaries, iterations, strict=True):
            forms.update(summary.counters_at(self.count * each))
            before = substituted(summary.counters_at(self.count * each - 1))
            computed = (symbol for symbol in summary.updated if symbol not in forms)
            derived.update(
                {
                    symbol: before(summary.updated[symbol])
                    for symbol in computed
                    if summary.has_closed_form(summary.updated[symbol])
                }
            )
        at_first = substituted({self.count: constant(0, COUNT_WIDTH)})
        fitting = {symbol: at_first(form).equals(self._initial[symbol]) for symbol, form in derived.items()}
        forms = self._with_equal_counters_shared(forms)
        return forms | {symbol: derived[symbol] for symbol in provable(self._context, fitting, self._path)}

    def _with_equal_counters_shared(self, counters: Mapping[Term, Term]) -> dict[Term, Term]:
        """Gives one term to counters with equal starts and strides, so that the solver need not relate them."""
        normalise = self._context.env.normalise
        alike = grouped(counters, lambda symbol: normalise(counters[symbol] - self._initial[symbol]))
        classes = split_by_value(self._context, alike, self._initial, self._path)
        return {symbol: counters[members[0]] for members in classes for symbol in members}

    @property
    def _free(self) -> list[Term]:
        return [symbol for symbol in self._initial if symbol not in self._forms]

    def _classes_on_entry(self) -> list[list[BitSlice]]:
        free = self._free
        numbers = [symbol for symbol in free if symbol.attribute.provenance in (NoRegion.NUMBER, NoRegion.UNKNOWN)]
        divisible = [symbol for symbol in numbers if symbol.width % _NARROWEST_PIECE == 0]
        grain = min((symbol.width for symbol in divisible), default=0)
        widths = {symbol: grain if symbol in divisible else symbol.width for symbol in free}
        pieces = [
            BitSlice(symbol, low, width) for symbol, width in widths.items() for low in range(0, symbol.width, width)
        ]
        return self._refined(grouped(pieces, lambda piece: piece.width), self._initial, self._path)

    def _refined(self, classes: list[list[BitSlice]], values: Mapping[Term, Term], path: Path) -> list[list[BitSlice]]:
        return split_by_value(
            self._context, classes, {piece: piece.of(values) for each in classes for piece in each}, path
        )

    def _holding(
        self, candidates: Sequence[Alternatives], values: Mapping[Term, Term], count: Term, path: Path
    ) -> list[Alternatives]:
        """Drops from each list of alternatives those before the first that holds."""
        then, kept = substituted({**values, self.count: count}), []
        while candidates:
            true = provable(
                self._context, {options: then(options[0]) for options in candidates}, path, are_unlikely=True
            )
            kept += true
            candidates = [options[1:] for options in candidates if options not in true and options[1:]]
        return kept

    def _equal_regions(
        self, regions: set[AbstractRegion], states: Sequence[ThreadState], path: Path
    ) -> list[AbstractRegion]:
        claims = {
            region: self._comparison.equal_region(region, *states) for region in self.havocked if region in regions
        }
        return provable(self._context, claims, path)

    @property
    def _values(self) -> dict[Term, Term]:
        return self._forms | _represented(self._classes, self._unknowns)

    @property
    def invariants(self) -> list[Term]:
        now = substituted(self._values)
        return [part for options in self._invariants for part in conjuncts(now(options[0]))]

    @property
    def is_first_round(self) -> Term:
        """The condition under which the states are those on entry, apart from the contents of memory."""
        values = self._values
        unchanged = (
            values[symbol].equals(self._initial[symbol]) for symbol in self._free if symbol.width != VERSION_WIDTH
        )
        return self.count.equals(0) & all_of(unchanged)

    def start(self, side: int) -> ThreadState:
        summary, values = self._summaries[side], self._values
        versions = {region: each[side if region in self._unequal else 0] for region, each in self._versions.items()}
        havocked_here = {
            region: version
            for region, version in versions.items()
            if region in summary.footprint.havocked or region not in self._unequal
        }
        located = {location: values[symbol] for location, symbol in summary.symbols.items()}
        return with_values(summary.cut.thread, summary.entry.on(self._path), located, havocked_here)

    def weaken_bounds(self, back_states: Sequence[ThreadState], path: Path) -> bool:
        """Drops the closed forms and the bounds that a round does not preserve, and says whether there were any."""
        updated, later = self._updated(back_states), substituted({self.count: self.count + 1})
        claims = {symbol: later(form).equals(updated[symbol]) for symbol, form in self._forms.items()}
        forms = {symbol: self._forms[symbol] for symbol in provable(self._context, claims, path)}
        invariants = self._holding(self._invariants, updated, self.count + 1, path)
        is_weaker = len(forms) < len(self._forms) or set(invariants) != set(self._invariants)
        self._forms, self._invariants = forms, invariants
        return is_weaker

    def check_on_entry(self) -> None:
        """Drops the new candidates that are false on entry. No fact of a round may be in force."""
        if sum(piece.width for members in self._classes for piece in members) < sum(
            symbol.width for symbol in self._free
        ):
            self._classes = self._classes_on_entry()
        unchecked = [options for options in self._invariants if options not in self._true_on_entry]
        self._true_on_entry = [options for options in self._invariants if options in self._true_on_entry]
        self._true_on_entry += self._holding(unchecked, self._initial, constant(0, COUNT_WIDTH), self._path)
        self._invariants = self._true_on_entry

    def weaken_equalities(self, back_states: Sequence[ThreadState], path: Path) -> bool:
        """Drops the equalities of values and local memory that a round does not preserve. Says if there were any."""
        updated, before = self._updated(back_states), self._classes
        self._classes = self._refined(before, updated, path)
        self._note_divergences(before, updated, path)
        together = {region for region in self.havocked if region.is_private} - self._unequal
        diverged = together.difference(self._equal_regions(together, back_states, path))
        self._unequal |= diverged
        return bool(diverged) or len(self._classes) > len(before)

    def shared_results(self, back_states: Sequence[ThreadState]) -> dict[Term, Term]:
        """Maps results that are equal in the last round too to one term, so that no later goal has to show that."""
        updated = self._updated(back_states)
        shared = _represented(self._refined(self._classes, updated, self._path), updated)
        return {updated[symbol]: value for symbol, value in shared.items()}

    def _updated(self, back_states: Sequence[ThreadState]) -> dict[Term, Term]:
        return {
            symbol: value_at(summary.cut.thread, back, location)
            for summary, back in zip(self._summaries, back_states, strict=True)
            for location, symbol in summary.symbols.items()
        }

    def _note_divergences(self, before: list[list[BitSlice]], updated: Mapping[Term, Term], path: Path) -> None:
        """Records where a value has lost its only partner, which may show the iteration of the first divergence."""
        ours = self._summaries[0].initial
        alone = {members[0] for members in self._classes if len(members) == 1}
        for members in before:
            lost = grouped((piece for piece in members if piece in alone), lambda piece: piece.symbol in ours)
            if len(lost) == 2:
                differs = ~lost[0][0].of(updated).equals(lost[1][0].of(updated))
                self._context.divergences.append((*self._context.given(path), differs))


def grouped(items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    groups: dict[Hashable, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


def provable(
    context: ProofContext, claims: Mapping[Item, Term], path: Path, *, are_unlikely: bool = False
) -> list[Item]:
    """Returns the items whose claims can be proved. Each counterexample rules out many at once."""
    kept, guess = dict(claims), partial(context.guess, path=path, is_unlikely=are_unlikely)
    while not isinstance(outcome := guess(all_of(kept.values())), Proved):
        if not isinstance(outcome, Refuted):
            return [item for item, claim in kept.items() if isinstance(guess(claim), Proved)]
        kept = {item: claim for item, claim in kept.items() if outcome.model.value(claim)}
    return list(kept)


def split_by_value(
    context: ProofContext, classes: Sequence[list[Item]], values: Mapping[Item, Term], path: Path
) -> list[list[Item]]:
    """Splits the classes until the members of each have provably equal values."""

    def split(key: Callable[[Term], Hashable]) -> list[list[Item]]:
        return [part for members in classes for part in grouped(members, lambda item: key(values[item]))]

    def claim() -> Term:
        return all_of(values[item].equals(values[members[0]]) for members in classes for item in members)

    if claim() is not TRUE:
        classes = split(_fingerprint(context, path))
    while not isinstance(outcome := context.guess(claim(), path), Proved):
        if not isinstance(outcome, Refuted):
            return [part for members in classes for part in _one_by_one(context, members, values, path)]
        classes = split(outcome.model.value)
    return list(classes)


def _fingerprint(context: ProofContext, path: Path) -> Callable[[Term], Hashable]:
    """Returns a function that gives a term's values on the random inputs that satisfy the facts."""
    normalise = context.normaliser(path)
    facts = all_of(normalise.literals)
    samples = Samples(Query(facts, normalise.known_bounds), context.budget)
    meets = samples(facts) != 0
    return lambda term: tuple(samples(normalise(term))[meets].tolist())


def _one_by_one(
    context: ProofContext, members: list[Item], values: Mapping[Item, Term], path: Path
) -> list[list[Item]]:
    parts: list[list[Item]] = []
    for item in members:
        found = next((part for part in parts if context.holds(values[item].equals(values[part[0]]), path)), None)
        if found is None:
            parts.append([item])
        else:
            found.append(item)
    return parts


class _CounterTest(NamedTuple):
    """A counter that an exit test compares with a limit."""

    moving: Term
    limit: Term
    step: int


def guessed_invariants(
    summary: LoopSummary, count: Term, iterations: int, normalise: Normaliser
) -> Iterator[Alternatives]:
    """Yields candidate bounds on the summary's symbols, and on `count`, the number of rounds that have gone before."""
    current = {following: symbol for symbol, following in summary.updated.items() if following.value is None}
    for test in summary.exit_tests:
        for part in _parts(test):
            if tests := [each for each in _counter_tests(summary, part) if _moves_by_constants(summary, each.moving)]:
                yield from (_counter_bounds(summary, each, count, iterations, normalise) for each in tests)
            elif made_since(summary.mark, passed := _replaced(part, current)) <= summary.initial.keys():
                yield from ((passed,), (~passed,))
    for symbol, following in summary.updated.items():
        if symbol not in summary.strides and symbol.width > 1:
            greatest = max(normalise.bounds(value).unsigned.high for value in (summary.initial[symbol], following))
            if greatest < mask(symbol.width):
                yield (symbol.less(greatest + 1),)


def _parts(test: Term) -> list[Term]:
    """Returns the comparisons that one branch combines."""
    bare = test.operands[0] if test.operator is Operator.NOT else test
    combines = bare.operator in (Operator.AND, Operator.OR)
    return [part for operand in bare.operands for part in _parts(operand)] if combines else [bare]


def _replaced(root: Term, replacements: Mapping[Term, Term]) -> Term:
    forms = dict(replacements)
    for term in subterms([root], known=replacements):
        forms[term] = rebuilt(term, [forms[operand] for operand in term.operands])
    return forms[root]


def _counter_tests(summary: LoopSummary, test: Term) -> Iterator[_CounterTest]:
    for moving, limit in (test.operands, test.operands[::-1]) if test.operator in COMPARISONS else ():
        if summary.is_invariant(limit) and summary.has_closed_form(moving) and (step := _step(summary, moving)):
            yield _CounterTest(moving, limit, step)


def _moves_by_constants(summary: LoopSummary, term: Term) -> bool:
    return all(summary.strides[symbol].value is not None for symbol in made_since(summary.mark, term))


def _at(summary: LoopSummary, term: Term, iteration: int) -> Term:
    return substituted(summary.counters_at(constant(iteration, COUNT_WIDTH)))(term)


def _step(summary: LoopSummary, term: Term) -> int:
    """Returns how far the term moves from the first iteration to the second, on a sample input."""
    difference = _at(summary, term, 1) - _at(summary, term, 0)
    model = Model({leaf: _SAMPLE_INPUT & mask(leaf.width) for leaf in inputs([difference])})
    return to_signed(model.value(difference), term.width)


def _counter_bounds(
    summary: LoopSummary, test: _CounterTest, count: Term, iterations: int, normalise: Normaliser
) -> Alternatives:
    """Returns the candidates that a counter has not reached its limit, or else not passed it, and has not wrapped."""
    stride, guesses = abs(test.step) * iterations, []
    is_tested_first = set(summary.updated.values()).isdisjoint(subterms([test.moving]))
    for iteration in (0, -1) if is_tested_first else (-1,):
        start = _at(summary, test.moving, iteration)
        distance = test.limit - start if test.step > 0 else start - test.limit
        farthest, covered = normalise.bounds(distance).unsigned.high, count.resized(distance.width) * stride
        below, upto = (~constant(most // stride, COUNT_WIDTH).less(count) for most in (max(farthest - 1, 0), farthest))
        is_short = covered.less(distance)
        guesses.append(is_short & below)
        if not is_tested_first:  # then nothing need guard the first iteration
            guesses.append((is_short | count.equals(0)) & below)
        guesses.append(~distance.less(covered) & upto)
    return tuple(guesses)


def matching_iterations(first: LoopSummary, second: LoopSummary) -> tuple[int, int]:
    """Returns how many iterations of each loop go equally far: through memory, or else towards their limits."""
    ours, theirs = _steps_through_memory(first), _steps_through_memory(second)
    pairs = [(ours[region], theirs[region]) for region in ours if region in theirs]
    pairs += product(_steps_to_limits(first), _steps_to_limits(second))
    for our_step, their_step in pairs:
        ratio = abs(Fraction(their_step, our_step))
        if max(ratio.numerator, ratio.denominator) <= _MOST_ITERATIONS_PER_ROUND:
            return ratio.numerator, ratio.denominator
    return 1, 1


def _steps_to_limits(summary: LoopSummary) -> list[int]:
    return [each.step for test in summary.exit_tests for part in _parts(test) for each in _counter_tests(summary, part)]


def _steps_through_memory(summary: LoopSummary) -> dict[AbstractRegion, int]:
    steps: dict[AbstractRegion, int] = {}
    for access in summary.log.accesses:
        is_new = access.region not in steps and summary.has_closed_form(access.offset.term)
        if is_new and (step := _step(summary, access.offset.term)):
            steps[access.region] = step
    return steps
