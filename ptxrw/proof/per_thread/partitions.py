"""Narrows a set of guesses down to those that can be proved. Each counterexample rules out many at once."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import partial
from typing import TypeVar

from ptxrw.proof.outcomes import Proved, Refuted
from ptxrw.proof.per_thread.context import ProofContext
from ptxrw.proof.per_thread.state import Path
from ptxrw.proof.solver.queries import Query
from ptxrw.proof.solver.sampling import Samples
from ptxrw.terms.term import TRUE, Term, all_of

Item = TypeVar("Item", bound=Hashable)


def grouped(items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    groups: dict[Hashable, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


def true_ones(
    judge: ProofContext, claims: Mapping[Item, Term], path: Path, *, are_long_shots: bool = False
) -> list[Item]:
    kept, guess = dict(claims), partial(judge.guess, path=path, is_long_shot=are_long_shots)
    while not isinstance(outcome := guess(all_of(kept.values())), Proved):
        if not isinstance(outcome, Refuted):
            return [item for item, claim in kept.items() if isinstance(guess(claim), Proved)]
        kept = {item: claim for item, claim in kept.items() if outcome.model.value(claim)}
    return list(kept)


def equal_ones(
    judge: ProofContext, classes: Sequence[list[Item]], values: Mapping[Item, Term], path: Path
) -> list[list[Item]]:
    """Splits the classes until the members of each have equal values."""

    def split(key: Callable[[Term], Hashable]) -> list[list[Item]]:
        return [part for members in classes for part in grouped(members, lambda item: key(values[item]))]

    def claim() -> Term:
        return all_of(values[item].equals(values[members[0]]) for members in classes for item in members)

    if claim() is not TRUE:
        classes = split(_fingerprint(judge, path))
    while not isinstance(outcome := judge.guess(claim(), path), Proved):
        if not isinstance(outcome, Refuted):
            return [part for members in classes for part in _one_by_one(judge, members, values, path)]
        classes = split(outcome.model.value)
    return list(classes)


def _fingerprint(judge: ProofContext, path: Path) -> Callable[[Term], Hashable]:
    """A term's values on the random inputs that meet the facts."""
    normalise = judge.normaliser(path)
    facts = all_of(normalise.literals)
    samples = Samples(Query(facts, normalise.known_bounds), judge.budget)
    meets = samples(facts) != 0
    return lambda term: tuple(samples(normalise(term))[meets].tolist())


def _one_by_one(judge: ProofContext, members: list[Item], values: Mapping[Item, Term], path: Path) -> list[list[Item]]:
    parts: list[list[Item]] = []
    for item in members:
        home = next((part for part in parts if judge.holds(values[item].equals(values[part[0]]), path)), None)
        if home is None:
            parts.append([item])
        else:
            home.append(item)
    return parts
