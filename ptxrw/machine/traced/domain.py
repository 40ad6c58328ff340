"""The domain in which an instruction on unknowns adds one node to a trace."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial

import numpy as np

from ptxrw.analysis.address_flow import Placement, placement_of
from ptxrw.ir.spaces import WINDOW_SIZE
from ptxrw.ir.steps import Atomic
from ptxrw.launch import Pointer
from ptxrw.launch.contents import Contents
from ptxrw.launch.parameters import Filled, Known
from ptxrw.machine.concrete import ConcreteDomain
from ptxrw.machine.domain import Domain, NewValues, Purpose, Storage
from ptxrw.machine.lanes import Indices, broadcast, distinct, grouped
from ptxrw.machine.memory.layout import Layout
from ptxrw.machine.memory.regions import LaunchValue, Region
from ptxrw.machine.settings import Choices
from ptxrw.machine.symbolic.inputs import FreeScalar, maps_held_by
from ptxrw.machine.traced.memory import Reader, TracedCells, assembled
from ptxrw.machine.traced.values import (
    NUMBER,
    Column,
    Trace,
    TracedTerm,
    Unknowns,
    are_known,
    are_numbers,
    values_with,
)
from ptxrw.terms.evaluation import WORD, Formula, Lanes
from ptxrw.terms.floats.bits import is_nan
from ptxrw.terms.floats.cores import OpenNan
from ptxrw.terms.free import is_free_application
from ptxrw.terms.operators import Operator
from ptxrw.terms.term import Term, any_of, symbol
from ptxrw.terms.walk import is_input, subterms
from ptxrw.undecided import UndecidedError

_UNDEFINED_UNIT = 4  # bytes
_TERM_WORK, _LANE_WORK = 20, 0.02  # for each term that is evaluated, and for each lane of each of its inputs


class _Prepared:
    """A term, with a formula for its value and for whether a NaN of unknown bits arises on the way."""

    def __init__(self, root: Term) -> None:
        terms = subterms([root])
        self.inputs = list(filter(is_input, terms))
        unfixed = [each for each in terms if each.operator is Operator.APPLY and not _is_fixed(each)]
        is_open = any_of(is_nan(each.attribute.format, each.operands[0]) for each in terms if _opens_nan(each))
        is_computable = not unfixed and all(each.width <= WORD for each in (root, *self.inputs))
        self.formula = Formula([root, is_open]) if is_computable else None


def _is_fixed(application: Term) -> bool:
    return not is_free_application(application) and (application.attribute.exact or _opens_nan(application))


def _opens_nan(term: Term) -> bool:
    return isinstance(term.attribute, OpenNan)


class TracedDomain(Domain):
    """`argument_names` maps each parameter to its name in the launch."""

    layout: Layout  # which is made after the domain

    def __init__(self, trace: Trace, argument_names: Mapping[str, str]) -> None:
        self._trace, self._argument_names = trace, argument_names
        self._prepared = cache(_Prepared)
        self._tags: dict[Region, int] = {}

    def evaluate(self, terms: Sequence[Term], value_of: Callable[[Term], Lanes]) -> list[Lanes]:
        value_of = cache(value_of)
        return [self._value(term, value_of) for term in terms]

    def _value(self, term: Term, value_of: Callable[[Term], Lanes]) -> Lanes:
        if is_input(term):
            return value_of(term)
        if term.operator is Operator.SELECT and are_numbers(condition := self._value(term.operands[0], value_of)):
            return np.where(condition["bits"], *(self._value(each, value_of) for each in term.operands[1:]))
        given = {leaf: value_of(leaf) for leaf in self._prepared(term).inputs}
        self.work += _TERM_WORK + _LANE_WORK * sum(map(len, given.values()))
        if all(map(are_known, given.values())) and (known := self._computed(term, given)) is not None:
            return known
        node = self._trace.add(TracedTerm(term, {leaf: Column.of(values) for leaf, values in given.items()}))
        return values_with(node, np.arange(max(map(len, given.values()), default=1)))

    def _computed(self, term: Term, given: Mapping[Term, Lanes]) -> Lanes | None:
        """Returns None if the result is not a number that the ISA fixes, nor one address plus such a number."""
        addresses = [leaf for leaf, values in given.items() if not are_numbers(values)]
        if (formula := self._prepared(term).formula) is None or len(addresses) > 1:
            return None
        if addresses and placement_of(term, lambda leaf: _placement(leaf in addresses)) is Placement.ANY:
            return None
        bits, is_open = formula(np.ascontiguousarray(given[leaf]["bits"]) for leaf in formula.inputs)
        return None if is_open.any() else values_with(given[addresses[0]]["node"] if addresses else NUMBER, bits)

    def of_numbers(self, numbers: Lanes, width: int) -> Lanes:
        return values_with(NUMBER, numbers)

    def addresses(self, region: Region, offsets: Indices, width: int) -> Lanes:
        return values_with(self._tag_of(region), region.base + offsets)

    def _tag_of(self, region: Region) -> int:
        return self._tags.setdefault(region, NUMBER - 1 - len(self._tags))

    def handle(self, number: int, width: int, purpose: Purpose) -> Lanes:
        raise UndecidedError("an opaque value is not traced")

    def numbers(self, values: Lanes, purpose: Purpose) -> Lanes:
        bits = np.ascontiguousarray(values["bits"])
        if purpose is not Purpose.ADDRESS and are_numbers(values):
            return bits
        if purpose is not Purpose.ADDRESS or (values["node"] >= NUMBER).any():
            raise UndecidedError(f"this {purpose} depends on the data, or on where a variable lies")
        regions = list(self._tags)
        for tag, rows in grouped(values["node"]):
            region = regions[NUMBER - 1 - tag]
            distances = bits[rows] - np.uint64(region.base)
            if ((distances if region.space == "global" else distances % WINDOW_SIZE) >= region.size).any():
                raise UndecidedError(f"this address leaves {region}")
        return bits

    def undefined(self, width: int, count: int) -> Lanes:
        return values_with(self._trace.add(Unknowns()), np.arange(count))

    def update(self, storage: Storage, offsets: Indices, step: Atomic, new_values: NewValues) -> Lanes:
        assert isinstance(storage, TracedCells)
        if len(distinct(offsets)) < len(offsets) or storage.has_written(offsets, step.access.size):
            raise UndecidedError("the order of these atomics may matter")
        return super().update(storage, offsets, step, new_values)

    def storage(self, region: Region, size: int) -> TracedCells:
        return TracedCells(self.evaluate, size, self._initial(region, size))

    def _initial(self, region: Region, size: int) -> Reader:
        if region.initial is None:
            undefined = partial(values_with, self._trace.add(Unknowns()))
            return partial(assembled, self.evaluate, undefined, _UNDEFINED_UNIT)
        concrete = ConcreteDomain(Choices()).storage(region, size)
        match region.initial:
            case _ if maps_held_by(region):
                raise UndecidedError("a tensor map is not traced")
            case Contents() as contents:
                elements = partial(self._elements, contents, concrete)
                return partial(assembled, self.evaluate, elements, contents.buffer.type.size)
            case LaunchValue(filled):
                owner = self._argument_names[region.name] if region.space == "param" else region.name
                return partial(self._fields, owner, filled, concrete)
            case image if any(image):
                return partial(_numbers_at, concrete)
        raise UndecidedError(f"what the host has put in {region} is not traced")

    def _elements(self, contents: Contents, concrete: Storage, indices: Indices) -> Lanes:
        values, size = values_with(self._trace.input(contents.name), indices), contents.buffer.type.size
        for given in contents.buffer.given_ranges:
            if (is_given := (given.start <= indices * size) & (indices * size < given.stop)).any():
                values[is_given] = _numbers_at(concrete, indices[is_given] * size, size)
        return values

    def _fields(self, owner: str, filled: Filled, concrete: Storage, offsets: Indices, size: int) -> Lanes:
        values = _numbers_at(concrete, offsets, size)
        for piece in (each for each in filled.pieces if not isinstance(each.content, Known)):
            is_met = (piece.offset - size < offsets) & (offsets < piece.offset + piece.size)
            if is_met.any() and (size != piece.size or (offsets[is_met] != piece.offset).any()):
                raise UndecidedError("a part of a pointer or of a free scalar is not traced")
            if isinstance(piece.content, Pointer):
                values["node"][is_met] = self._tag_of(self.layout.buffers[piece.content.buffer])
            else:
                values["node"][is_met] = self._trace.input(symbol(FreeScalar(owner, piece.offset), 8 * piece.size))
        return values


def _placement(is_address: bool) -> Placement:
    return Placement.OFFSET if is_address else Placement.NONE


def _numbers_at(storage: Storage, offsets: Indices, size: int) -> Lanes:
    if 8 * size > WORD:
        raise UndecidedError("a number of more than 64 bits is not traced")
    return values_with(NUMBER, broadcast(storage.load(offsets, size), len(offsets)))
