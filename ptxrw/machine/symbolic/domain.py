"""The domains in which values are terms. Their lanes are arrays of objects."""

import itertools
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import cache, reduce

import numpy as np

from ptxrw.ir.arithmetic import ones_in
from ptxrw.ir.spaces import ADDRESS_WIDTH, BLOCK_SHARED_STRIDE, WINDOW_SIZE
from ptxrw.launch import Launch
from ptxrw.launch.contents import Contents
from ptxrw.machine.concrete import ConcreteDomain
from ptxrw.machine.domain import Domain, Purpose
from ptxrw.machine.lanes import Indices, broadcast
from ptxrw.machine.memory.layout import Layout
from ptxrw.machine.memory.regions import AREAS, LaunchValue, Region
from ptxrw.machine.settings import Choices
from ptxrw.machine.symbolic.inputs import (
    OpaqueAddress,
    SymbolicInputs,
    element_at,
    elements_of,
    is_input_slice,
    pieces_of,
    tensors_named_in,
)
from ptxrw.machine.symbolic.paths import PathConditions
from ptxrw.machine.symbolic.values import (
    PrivateBytes,
    TermBytes,
    Value,
    as_numbers,
    as_term,
    as_value,
    choose,
    lanes_from,
    split_constant,
)
from ptxrw.terms.evaluation import WORD, Evaluation, Formula, Lanes
from ptxrw.terms.free import is_unknown
from ptxrw.terms.normal import Normaliser
from ptxrw.terms.operators import Operator
from ptxrw.terms.term import Term, concat, constant, symbol, undefined
from ptxrw.terms.walk import is_input, rebuilt, replaced, subterms
from ptxrw.undecided import UndecidedError

_LONGEST_SELECT_CHAIN = 16  # a lookup in a longer table becomes an uninterpreted function
_UNKNOWN_UNIT = 4  # memory of no known type has one unknown for this many bytes
_CONCRETE_UNIT = 8  # bytes that are fetched at once from concrete storage
_NODE_WORK = 6  # for one node of an operation's terms, in all lanes
_TERM_WORK = 10  # for building one term; with its normal form, each takes about 1 kB

_FREE_BITS = {"shared": 23, "global": 61, "const": 31, "param": 31, "local": 31}  # of a variable's address
_PERIODS = {"shared": BLOCK_SHARED_STRIDE, "global": 1 << ADDRESS_WIDTH}  # above which only ranks and windows are added
_NULL_PAGE = 1 << 12
_HALF = ADDRESS_WIDTH // 2


class _CompiledTerms:
    """An operation's terms, prepared for evaluation."""

    def __init__(self, roots: tuple[Term, ...]) -> None:
        self.formula = Formula(roots)
        self.terms = subterms(roots)
        self.popcounts = {ones_in(term): term for term in self.formula.inputs if term.width in (32, 64)}
        self.inexact = {term for term in self.terms if term.operator is Operator.APPLY and not term.attribute.exact}


class SymbolicDomain(Domain):
    """Computes with numbers where it can, and builds terms elsewhere.

    Undefined bits are numbered as they arise, so two runs may share some. That is sound for a proof that B refines A,
    since A may hold any bits there. `argument_names` maps each parameter to its name in the launch.
    """

    computes_inexact_results = False  # if not, an approximation stays uninterpreted even where its operands are known

    def __init__(self, inputs: SymbolicInputs, normaliser: Normaliser, argument_names: Mapping[str, str]) -> None:
        self.inputs = inputs
        self.normaliser = normaliser
        self.paths = PathConditions()  # of the batch that is running
        self._argument_names = argument_names
        self._compiled = cache(_CompiledTerms)
        self._serials = itertools.count()

    def charge_terms(self, count: int) -> None:
        self.work += _TERM_WORK * count

    def evaluate(self, terms: Sequence[Term], value_of: Callable[[Term], Lanes]) -> list[Lanes]:
        compiled = self._compiled(tuple(terms))
        self.work += _NODE_WORK * len(compiled.terms)
        given = {term: value_of(term) for term in compiled.formula.inputs}
        known = {term: numbers for term, values in given.items() if (numbers := _known(values, term.width)) is not None}
        inexact = set() if self.computes_inexact_results else compiled.inexact
        if len(known) == len(given) and not inexact:
            return [values.astype(object) for values in compiled.formula(known.values())]
        unknown = {term: values for term, values in given.items() if term not in known}
        evaluation = Evaluation(known.__getitem__)

        def lanes_of(term: Term) -> Lanes:
            return unknown[term] if term in unknown else evaluation(term).astype(object)

        for term in compiled.terms:
            if not is_input(term) and (term in inexact or not unknown.keys().isdisjoint(term.operands)):
                unknown[term] = self._built(term, list(map(lanes_of, term.operands)))
        for count in compiled.popcounts.keys() & unknown.keys():
            unknown[count] = lanes_from(map(_as_sum_of_votes, lanes_of(compiled.popcounts[count]), unknown[count]))
        return list(map(lanes_of, terms))

    def _built(self, term: Term, operands: list[Lanes]) -> Lanes:
        """Applies the term's operator in each lane, once for each distinct row of operands."""
        count, widths = max(map(len, operands), default=1), [operand.width for operand in term.operands]
        rows = list(zip(*(broadcast(operand, count).tolist() for operand in operands), strict=True)) or [()]
        build = _sum if term.operator is Operator.ADD else rebuilt
        built = {row: as_value(build(term, list(map(as_term, row, widths)))) for row in dict.fromkeys(rows)}
        self.charge_terms(len(built))
        return lanes_from(map(built.__getitem__, rows))

    def entry(self, table: tuple[Value, ...], index: Term, width: int) -> Value:
        """Returns `table[index]`, for an index that lies within the table."""
        if index.value is not None:
            return table[min(index.value, len(table) - 1)]
        if len(table) > _LONGEST_SELECT_CHAIN or is_input_slice(table):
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
        """Returns the value as a number if its normal form is one, and otherwise unchanged."""
        if not isinstance(value, Term):
            return value
        number = self.normaliser(value).value
        return value if number is None else number

    def undefined(self, width: int, count: int) -> Lanes:
        self.work += _TERM_WORK * count
        return lanes_from(self._undefined(width) for _ in range(count))

    def _undefined(self, width: int) -> Term:
        return undefined(("run", next(self._serials)), width)

    def _undefined_unit(self, index: int) -> Term:
        return self._undefined(8 * _UNKNOWN_UNIT)

    def storage(self, region: Region, size: int) -> TermBytes:
        match region.initial:
            case None if region.space == "local":
                return PrivateBytes(
                    _UNKNOWN_UNIT, self._undefined_unit, lambda offset: self.paths.of(offset // region.stride)
                )
            case None:
                return TermBytes(_UNKNOWN_UNIT, self._undefined_unit)
            case Contents() as contents:
                storage = TermBytes(contents.buffer.type.size, elements_of(contents))
                for offset, address in tensors_named_in(contents):
                    storage.put(offset, address.width // 8, address)
                storage.written.clear()
                return storage
            case LaunchValue(filled):
                storage = TermBytes(1, lambda _: 0)
                owner = self._argument_names[region.name] if region.space == "param" else region.name
                for offset, term in pieces_of(owner, filled):
                    storage.put(offset, term.width // 8, as_value(term))
                return storage
            case image if any(image):
                return TermBytes(1, lambda index: image[index] if index < len(image) else 0)
        # A variable with no initial value is there to be set by the host.
        return TermBytes(_UNKNOWN_UNIT, lambda index: element_at(str(region), index, 8 * _UNKNOWN_UNIT))


def _known(values: Lanes, width: int) -> Lanes | None:
    if width <= WORD:
        return as_numbers(values)
    return None if any(isinstance(value, Term) for value in values) else np.asarray(values)


def _as_sum_of_votes(bits: Value, count: Value) -> Value:
    """Rewrites the popcount of a ballot as the sum of its votes, which has the normal form of any other such sum."""
    if not isinstance(bits, Term) or not isinstance(count, Term):
        return count
    ballot, mask = bits.operands if bits.operator is Operator.AND else (bits, constant(-1, bits.width))
    if mask.value is None or ballot.operator is not Operator.CONCAT or min(part.width for part in ballot.operands) > 1:
        return count
    votes = (ballot.bit(lane).resized(count.width) for lane in range(bits.width) if mask.value >> lane & 1)
    return as_value(reduce(operator.add, votes, constant(0, count.width)))


def _sum(_: Term, operands: Sequence[Term]) -> Term:
    """Adds two terms and folds their constants, so that an address stays a buffer's address plus a number."""
    left, right = sorted(operands, key=lambda operand: operand.value is not None)
    if right.value is None or left.value is not None:
        return left + right
    rest, number = split_constant(left)
    return rest + (number + right.value)


class UndefinedBits(SymbolicDomain):
    """Takes the inputs and the addresses of a concrete run, so that only undefined bits are unknown."""

    computes_inexact_results = True

    def __init__(self, launch: Launch) -> None:
        super().__init__(SymbolicInputs(launch), Normaliser(), {})

    def numbers(self, values: Lanes, purpose: Purpose) -> Lanes:
        try:
            return super().numbers(values, purpose)
        except UndecidedError:
            raise UndecidedError(f"undefined bits decide this {purpose}") from None

    def storage(self, region: Region, size: int) -> TermBytes:
        if region.initial is None:
            return super().storage(region, size)
        concrete, unit = ConcreteDomain(Choices()).storage(region, size), _CONCRETE_UNIT
        return TermBytes(unit, lambda index: int(concrete.load(np.array([index * unit]), unit)[0]))


class RelocatableDomain(SymbolicDomain):
    """Makes addresses unknowns too, so that a run stands for every layout of memory.

    An access goes to where the executor has put a region, once its address is shown to be that region's plus an offset.
    """

    def __init__(self, inputs: SymbolicInputs, normaliser: Normaliser, argument_names: Mapping[str, str]) -> None:
        super().__init__(inputs, normaliser, argument_names)
        self.region_and_offset = cache(self._region_and_offset)
        self._regions: dict[Term, Region] = {}  # by the symbol in the base address
        self._bases: dict[Region, Term] = {}
        self._handles: dict[tuple[Value, Purpose], int] = {}
        self._depends_on_data: dict[Term, bool] = {}

    def use_layout(self, layout: Layout) -> None:
        self._layout = layout
        for address, name in self.inputs.buffer_addresses.items():
            if name in layout.buffers:  # the other kernel may have more
                self._regions[address], self._bases[layout.buffers[name]] = layout.buffers[name], address

    def addresses(self, region: Region, offsets: Indices, width: int) -> Lanes:
        base = self.base_of(region).resized(width)
        return lanes_from(base + offset for offset in offsets.tolist())

    def base_of(self, region: Region) -> Term:
        if region not in self._bases:
            self._bases[region] = self._new_base(region)
        return self._bases[region]

    def in_layout(self, term: Term, region: Region) -> Term:
        """Returns the term as it is where the executor has put that variable."""
        (free_bits,) = self.inputs.addresses_in(self.base_of(region))
        placed = region.base >> _FREE_BITS[region.space] - free_bits.width
        return self.normaliser(replaced(term, {free_bits: constant(placed, free_bits.width)}))

    def _new_base(self, region: Region) -> Term:
        # A variable that the host can name has the same address in both modules.
        owner = region.name if self._layout.variables.get(region.name) is region else region
        aligned_bits = min((region.alignment - 1).bit_length(), _FREE_BITS[region.space] - 1)
        free_bits = symbol(OpaqueAddress(owner), _FREE_BITS[region.space] - aligned_bits)
        self._regions[free_bits] = region
        base = concat([constant(0, aligned_bits), free_bits]).resized(ADDRESS_WIDTH)
        return base + AREAS["global"].addresses.start if region.space == "global" else base

    def handle(self, number: int, width: int, purpose: Purpose) -> Lanes:
        handle = symbol(OpaqueAddress((self, purpose, number)), width)
        self._handles[handle, purpose] = number
        return lanes_from([handle])

    def regions_in(self, value: Value) -> list[Region]:
        """Returns the value's provenance: the regions whose addresses it is computed from."""
        addresses = self.inputs.addresses_in(value) if isinstance(value, Term) else ()
        return [self._regions[address] for address in addresses if address in self._regions]

    def depends_on_data(self, root: Term) -> bool:
        """Says whether the term has an unknown other than the addresses that the assembler chooses."""
        known = self._depends_on_data
        for term in subterms([root], known=known):
            is_data = is_unknown(term) and not isinstance(term.attribute, OpaqueAddress)
            known[term] = is_data or any(known[operand] for operand in term.operands)
        return known[root]

    def _region_and_offset(self, address: Term) -> tuple[Region | None, Term]:
        """Splits an address into the region that it is relative to, if any, and the rest."""
        for region in self.regions_in(address):
            distance = address - self._bases[region]
            if not self.inputs.addresses_in(rest := self.normaliser(distance)):
                return region, rest
            # A sum of 32 bits may wrap, but not for an offset that lies within the region.
            rest = self.normaliser(concat([distance.bits(0, _HALF), address.bits(_HALF, _HALF)]))
            if region.space != "global" and not self.inputs.addresses_in(rest):
                return region, rest
        return None, self.normaliser(address)

    def numbers(self, values: Lanes, purpose: Purpose) -> Lanes:
        if purpose in (Purpose.ADDRESS, Purpose.ARGUMENT, Purpose.MARK):
            values = lanes_from(self.number_of(value, purpose) for value in values)
        return super().numbers(values, purpose)

    def number_of(self, value: Value, purpose: Purpose) -> Value:
        if (value, purpose) in self._handles:
            return self._handles[value, purpose]
        if purpose is Purpose.MARK:
            raise UndecidedError("this may not be a mark that stacksave has given")
        if purpose not in (Purpose.ADDRESS, Purpose.ARGUMENT):
            return super().number_of(value, purpose)
        if not isinstance(value, Term):
            if purpose is Purpose.ADDRESS:
                self.check_absolute_address(value)
            return value
        base, offset = split_constant(value)
        if base in self.inputs.buffer_addresses:
            return _concrete_address(self._regions[base], offset)
        region, rest = self.region_and_offset(value)
        if rest.value is None:
            return value
        return _concrete_address(region, rest.value) if region else self.number_of(rest.value, purpose)

    def check_absolute_address(self, address: Value) -> None:
        """Rejects an address that is relative to no region, unless it is null or may come from an initialiser."""
        if isinstance(address, Term) and self.inputs.addresses_in(self.normaliser(address)):
            raise UndecidedError("this address is not that of one buffer or variable plus an offset")
        is_null = not isinstance(address, Term) and address < _NULL_PAGE
        if not (is_null or self._layout.has_addresses_in_initialisers):
            raise UndecidedError("this address is not derived from that of a buffer or variable")


def _concrete_address(region: Region, distance: int) -> int:
    """Returns the address in the executor's layout. The offset is clamped, so that it reaches no other region."""
    offset = distance % _PERIODS.get(region.space, WINDOW_SIZE)
    return distance - offset + region.base + min(offset, region.size) & (1 << ADDRESS_WIDTH) - 1
