"""The domain in which values are terms. Its lanes are arrays of objects."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import cache, reduce

import numpy as np

from ptxrw.ir.arithmetic import ones_in
from ptxrw.launch.contents import Contents
from ptxrw.machine.domain import Domain, Purpose
from ptxrw.machine.lanes import broadcast
from ptxrw.machine.memory.regions import LaunchValue, Region
from ptxrw.machine.symbolic.inputs import ADDRESS_WIDTH, SymbolicInputs, element_at, elements_of, pieces_of
from ptxrw.machine.symbolic.paths import Paths
from ptxrw.machine.symbolic.storage import PrivateBytes, TermBytes
from ptxrw.machine.symbolic.values import Value, as_numbers, as_term, as_value, choose, lanes_from, split_constant
from ptxrw.terms.evaluation import WORD, Evaluation, Formula, Lanes
from ptxrw.terms.normal import Normaliser
from ptxrw.terms.operators import Operator
from ptxrw.terms.term import Term, constant, undefined
from ptxrw.terms.walk import is_input, rebuilt, subterms
from ptxrw.undecided import UndecidedError

_MOST_TERMS = 600_000  # that one run may build; with its normal form, each takes about 1 kB
_LONGEST_CHAIN = 16  # of choices that spell out a table
_UNIT = 4  # bytes, in which memory of no known type is taken to be unknown


class _Recipe:
    """An instruction's terms, prepared."""

    def __init__(self, roots: tuple[Term, ...]) -> None:
        self.formula = Formula(roots)
        self.terms = subterms(roots)
        self.counts = {ones_in(term): term for term in self.formula.inputs if term.width in (32, 64)}
        self.inexact = {term for term in self.terms if term.operator is Operator.APPLY and not term.attribute.exact}


class SymbolicDomain(Domain):
    """Undefined bits are numbered as they arise. A proof may take B's numbers for A's, as A may hold any bits there.

    `owners` gives each parameter's name in the launch.
    """

    computes_inexact_results = False  # as the executor does, where their operands are known

    def __init__(self, inputs: SymbolicInputs, normaliser: Normaliser, owners: Mapping[str, str]) -> None:
        self.inputs = inputs
        self.normaliser = normaliser
        self.paths = Paths()  # of the batch that is running
        self._owners = owners
        self._recipe_of = cache(_Recipe)
        self._serials = itertools.count()
        self._spent = 0

    def spend(self, terms: int) -> None:
        self._spent += terms
        if self._spent > _MOST_TERMS:
            raise UndecidedError(f"running the launch over terms takes more than the budget of {_MOST_TERMS:,} of them")

    def evaluate(self, terms: Sequence[Term], value_of: Callable[[Term], Lanes]) -> list[Lanes]:
        recipe = self._recipe_of(tuple(terms))
        given = {term: value_of(term) for term in recipe.formula.inputs}
        known = {term: numbers for term, values in given.items() if (numbers := _known(values, term.width)) is not None}
        inexact = set() if self.computes_inexact_results else recipe.inexact
        if len(known) == len(given) and not inexact:
            return [values.astype(object) for values in recipe.formula(known.values())]
        unknown = {term: values for term, values in given.items() if term not in known}
        evaluation = Evaluation(known.__getitem__)

        def lanes_of(term: Term) -> Lanes:
            return unknown[term] if term in unknown else evaluation(term).astype(object)

        for term in recipe.terms:
            if not is_input(term) and (term in inexact or not unknown.keys().isdisjoint(term.operands)):
                unknown[term] = self._built(term, list(map(lanes_of, term.operands)))
        for count in recipe.counts.keys() & unknown.keys():
            unknown[count] = lanes_from(map(_as_sum_of_votes, lanes_of(recipe.counts[count]), unknown[count]))
        return list(map(lanes_of, terms))

    def _built(self, term: Term, operands: list[Lanes]) -> Lanes:
        count, widths = max(map(len, operands), default=1), [operand.width for operand in term.operands]
        rows = list(zip(*(broadcast(operand, count).tolist() for operand in operands), strict=True)) or [()]
        build = _sum if term.operator is Operator.ADD else rebuilt
        built = {row: as_value(build(term, list(map(as_term, row, widths)))) for row in dict.fromkeys(rows)}
        self.spend(len(built) if self._is_costly(built[rows[0]]) else 0)
        return lanes_from(map(built.__getitem__, rows))

    def _is_costly(self, sample: Value) -> bool:
        return True

    def entry(self, table: tuple[Value, ...], index: Term, width: int) -> Value:
        """The index must lie within the table."""
        if index.value is not None:
            return table[min(index.value, len(table) - 1)]
        if len(table) > _LONGEST_CHAIN or self.inputs.is_copy(table):
            return self.inputs.lookup(table, index.resized(ADDRESS_WIDTH), width)
        value = table[0]
        for number, other in enumerate(table[1:], 1):
            value = choose(index.equals(number), other, value, width)
        return value

    def of_numbers(self, numbers: Lanes, width: int) -> Lanes:
        return numbers.astype(object)

    def numbers(self, values: Lanes, purpose: Purpose) -> Lanes:
        numbers = as_numbers(values)
        if numbers is None:
            numbers = as_numbers(lanes_from(self.number_of(value, purpose) for value in values))
        if numbers is None:
            raise UndecidedError(f"this {purpose} depends on the data")
        return numbers

    def number_of(self, value: Value, purpose: Purpose) -> Value:
        """The value as a number, if it is one after all."""
        if not isinstance(value, Term):
            return value
        number = self.normaliser(value).value
        return value if number is None else number

    def undefined(self, width: int, count: int) -> Lanes:
        return lanes_from(self._undefined(width) for _ in range(count))

    def _undefined(self, width: int) -> Term:
        return undefined(("run", next(self._serials)), width)

    def _undefined_unit(self, index: int) -> Term:
        return self._undefined(8 * _UNIT)

    def storage(self, region: Region, size: int) -> TermBytes:
        match region.initial:
            case None if region.space == "local":
                return PrivateBytes(_UNIT, self._undefined_unit, lambda offset: self.paths.of(offset // region.stride))
            case None:
                return TermBytes(_UNIT, self._undefined_unit)
            case Contents() as contents:
                return TermBytes(contents.buffer.type.size, elements_of(contents))
            case LaunchValue(filled):
                storage = TermBytes(1, lambda _: 0)
                for offset, term in pieces_of(
                    self._owners[region.name] if region.space == "param" else region.name, filled
                ):
                    storage.put(offset, term.width // 8, as_value(term))
                return storage
            case image if any(image):
                return TermBytes(1, lambda index: image[index] if index < len(image) else 0)
        # A variable with no initial value is there to be set by the host.
        return TermBytes(_UNIT, lambda index: element_at(str(region), index, 8 * _UNIT))


def _known(values: Lanes, width: int) -> Lanes | None:
    if width <= WORD:
        return as_numbers(values)
    return None if any(isinstance(value, Term) for value in values) else np.asarray(values)


def _as_sum_of_votes(bits: Value, count: Value) -> Value:
    """The ones in a ballot are a sum of its votes, which has the normal form of any other way to add them up."""
    if not isinstance(bits, Term) or not isinstance(count, Term):
        return count
    ballot, chosen = bits.operands if bits.operator is Operator.AND else (bits, constant(-1, bits.width))
    if (
        chosen.value is None
        or ballot.operator is not Operator.CONCAT
        or min(part.width for part in ballot.operands) > 1
    ):
        return count
    votes = (ballot.bit(lane).resized(count.width) for lane in range(bits.width) if chosen.value >> lane & 1)
    return as_value(reduce(operator.add, votes, constant(0, count.width)))


def _sum(_: Term, operands: Sequence[Term]) -> Term:
    """Constants are gathered, so that an address stays a buffer's start plus a number."""
    left, right = sorted(operands, key=lambda operand: operand.value is not None)
    if right.value is None or left.value is not None:
        return left + right
    rest, number = split_constant(left)
    return rest + (number + right.value)
