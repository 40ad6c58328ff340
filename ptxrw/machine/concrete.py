"""The domain in which values are numbers."""

from collections.abc import Callable, Sequence
from functools import cache
from weakref import WeakKeyDictionary

import numpy as np

from ptxrw.ir.matrices import FmaChain
from ptxrw.ir.steps import Atomic
from ptxrw.launch.contents import Contents
from ptxrw.machine.atomics import update_quickly
from ptxrw.machine.domain import Domain, NewValues, Purpose, Storage
from ptxrw.machine.lanes import Indices
from ptxrw.machine.memory.pages import Bytes, PagedBytes
from ptxrw.machine.memory.regions import LaunchValue, Region
from ptxrw.machine.perturbation import with_summation_error
from ptxrw.machine.products import TileProduct, on_numbers, without_signs
from ptxrw.machine.settings import Choices
from ptxrw.terms.dot_products import DotProduct
from ptxrw.terms.evaluation import WORD, Formula, Lanes, lanes_of
from ptxrw.terms.operators import mask
from ptxrw.terms.term import Term

# The work of evaluating one node in one lane. Each is doubled by so many more lanes.
_NODE_WORK = 1.5
_PRIMITIVE_WORK = 30
_DOUBLING_LANES = 2500
_PRODUCT_WORK, _MULTIPLICATION_WORK = 100, 0.002

# Later runs use these again. A formula refers to its inputs alone, so it does not keep its term alive.
_formulas: WeakKeyDictionary[Term, Formula] = WeakKeyDictionary()


class ConcreteDomain(Domain):
    """The choices say what undefined bits are, and in which order atomics happen."""

    def __init__(self, choices: Choices) -> None:
        self._choices = choices
        self._junk = None if choices.junk is None else np.random.default_rng(choices.junk)
        self._absent_junk = np.random.default_rng(0) if choices.poisons_absent_lanes else None
        self._shuffler = None if choices.atomic_order is None else np.random.default_rng(choices.atomic_order)
        self._compiled = cache(_compiled)

    def evaluate(self, terms: Sequence[Term], value_of: Callable[[Term], Lanes]) -> list[Lanes]:
        formula, work = self._compiled(tuple(terms))
        values = formula(map(value_of, formula.inputs))
        self.work += work + work * len(values[0]) / _DOUBLING_LANES
        return values

    def of_numbers(self, numbers: Lanes, width: int) -> Lanes:
        return numbers if width <= WORD else numbers.astype(object)

    def numbers(self, values: Lanes, purpose: Purpose) -> Lanes:
        return values

    def undefined(self, width: int, count: int) -> Lanes:
        if self._choices.ones or self._junk is None:
            return lanes_of([mask(width) * self._choices.ones], width)
        return random_bits(self._junk, width, count)

    def absent(self, width: int, count: int) -> Lanes:
        return random_bits(self._absent_junk, width, count) if self._absent_junk else self.undefined(width, count)

    def storage(self, region: Region, size: int) -> PagedBytes:
        match region.initial:
            case None if region.name in self._choices.poisoned_memory:
                return PagedBytes(size, self._poisoned_bytes)
            case None:
                return PagedBytes(size, self._undefined_bytes)
            case Contents() as contents:
                return PagedBytes(size, contents.read)
            case LaunchValue(filled, addresses, encode):
                image = filled.to_bytes(addresses, encode)
            case image:
                pass
        return PagedBytes(size, lambda start, stop: np.frombuffer(image[start:stop], np.uint8))

    def _poisoned_bytes(self, start: int, stop: int) -> Bytes:
        if (pattern := self._choices.poison) is not None:
            return np.resize(np.roll(np.frombuffer(pattern, np.uint8), -start), stop - start)
        return np.frombuffer(np.random.default_rng(start).bytes(stop - start), np.uint8)

    def _undefined_bytes(self, start: int, stop: int) -> Bytes:
        if self._choices.ones:
            return np.full(stop - start, mask(8), np.uint8)
        return np.frombuffer(self._junk.bytes(stop - start) if self._junk else b"", np.uint8)

    def matmul(self, product: TileProduct) -> Lanes:
        if isinstance(product.dot, FmaChain):
            return super().matmul(product)
        self.work += _PRODUCT_WORK + _MULTIPLICATION_WORK * product.multiplications
        if self._choices.error is None or not isinstance(product.dot, DotProduct):
            return on_numbers(product)
        sizes = on_numbers(without_signs(product))
        return with_summation_error(on_numbers(product), sizes, product.dot, self._choices.error)

    def update(self, storage: Storage, offsets: Indices, step: Atomic, new_values: NewValues) -> Lanes:
        if self._shuffler is None:
            return update_quickly(storage, offsets, step, new_values)
        order = self._shuffler.permutation(len(offsets))
        read = update_quickly(storage, offsets[order], step, lambda rows, old: new_values(order[rows], old))
        return read[np.argsort(order)]


def random_bits(generator: np.random.Generator, width: int, count: int) -> Lanes:
    if width > WORD:
        low, high = random_bits(generator, WORD, count), random_bits(generator, width - WORD, count)
        return np.asarray(low.astype(object) | high.astype(object) << WORD)
    return generator.integers(0, mask(width), count, np.uint64, endpoint=True)


def _compiled(roots: tuple[Term, ...]) -> tuple[Formula, float]:
    """Returns the formula and the work of evaluating it."""
    if len(roots) == 1 and roots[0].operands:
        formula = _formulas.get(roots[0]) or _formulas.setdefault(roots[0], Formula(roots))
    else:
        formula = Formula(roots)
    return formula, _NODE_WORK * (len(formula.inputs) + formula.step_count) + _PRIMITIVE_WORK * formula.primitive_count
