"""The domain in which addresses are unknowns too, so that a run stands for every way to lay memory out.

An access is made where the executor has put the region, once its address is shown to be that region's plus an offset.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache

from ptxrw.ir.spaces import BLOCK_SHARED_STRIDE, WINDOW_SIZE
from ptxrw.machine.domain import Purpose
from ptxrw.machine.lanes import Indices
from ptxrw.machine.memory.layout import Layout
from ptxrw.machine.memory.regions import AREAS, Region
from ptxrw.machine.symbolic.domain import SymbolicDomain
from ptxrw.machine.symbolic.inputs import ADDRESS_WIDTH, OpaqueAddress, SymbolicInputs
from ptxrw.machine.symbolic.values import Value, lanes_from, split_constant
from ptxrw.terms.evaluation import Lanes
from ptxrw.terms.free import is_unknown
from ptxrw.terms.normal import Normaliser
from ptxrw.terms.term import Term, concat, constant, symbol
from ptxrw.terms.walk import subterms
from ptxrw.undecided import UndecidedError

_FREE_BITS = {"shared": 23, "global": 61, "const": 31, "param": 31, "local": 31}  # of a variable's address
_PERIODS = {"shared": BLOCK_SHARED_STRIDE, "global": 1 << ADDRESS_WIDTH}  # above which only ranks and windows are added
_NULL_PAGE = 1 << 12
_HALF = ADDRESS_WIDTH // 2


class Relocatable(SymbolicDomain):
    def __init__(self, inputs: SymbolicInputs, normaliser: Normaliser, owners: Mapping[str, str]) -> None:
        super().__init__(inputs, normaliser, owners)
        self.taken_apart = cache(self._taken_apart)
        self._regions: dict[Term, Region] = {}  # by the symbol in the base
        self._bases: dict[Region, Term] = {}
        self._handles: dict[tuple[Value, Purpose], int] = {}
        self._settled: dict[Term, bool] = {}

    def adopt(self, layout: Layout) -> None:
        self._layout = layout
        for start, name in self.inputs.starts.items():
            self._regions[start], self._bases[layout.buffers[name]] = layout.buffers[name], start

    def addresses(self, region: Region, offsets: Indices, width: int) -> Lanes:
        if region not in self._bases:
            self._bases[region] = self._new_base(region)
        base = self._bases[region].resized(width)
        return lanes_from(base + offset for offset in offsets.tolist())

    def _new_base(self, region: Region) -> Term:
        """A variable that the host can name has one address for both modules."""
        owner = region.name if self._layout.variables.get(region.name) is region else region
        aligned_bits = min((region.alignment - 1).bit_length(), _FREE_BITS[region.space] - 1)
        spot = symbol(OpaqueAddress(owner), _FREE_BITS[region.space] - aligned_bits)
        self._regions[spot] = region
        base = concat([constant(0, aligned_bits), spot]).resized(ADDRESS_WIDTH)
        return base + AREAS["global"].addresses.start if region.space == "global" else base

    def handle(self, number: int, width: int, purpose: Purpose) -> Lanes:
        handle = symbol(OpaqueAddress((self, purpose, number)), width)
        self._handles[handle, purpose] = number
        return lanes_from([handle])

    def regions_in(self, value: Value) -> list[Region]:
        """Those whose addresses it is made from."""
        starts = self.inputs.starts_in(value) if isinstance(value, Term) else ()
        return [self._regions[start] for start in starts if start in self._regions]

    def is_settled(self, root: Term) -> bool:
        """Whether it is known once the assembler has made its choices."""
        known = self._settled
        for term in subterms([root], known=known):
            is_free = is_unknown(term) and not isinstance(term.attribute, OpaqueAddress)
            known[term] = not is_free and all(known[operand] for operand in term.operands)
        return known[root]

    def _is_costly(self, sample: Value) -> bool:
        """The same few addresses are built again and again, and share their terms."""
        return isinstance(sample, Term) and not self.is_settled(sample)

    def _taken_apart(self, address: Term) -> tuple[Region | None, Term]:
        """The region that the address is relative to, if any, and the rest of it."""
        for region in self.regions_in(address):
            distance = address - self._bases[region]
            if not self.inputs.starts_in(rest := self.normaliser(distance)):
                return region, rest
            # A sum of 32 bits may wrap, but not for an offset that lies within the region.
            rest = self.normaliser(concat([distance.bits(0, _HALF), address.bits(_HALF, _HALF)]))
            if region.space != "global" and not self.inputs.starts_in(rest):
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
                self.check_may_be_a_number(value)
            return value
        start, offset = split_constant(value)
        if start in self.inputs.starts:
            return _pinned(self._regions[start], offset)
        region, rest = self.taken_apart(value)
        if rest.value is None:
            return value
        return _pinned(region, rest.value) if region else self.number_of(rest.value, purpose)

    def check_may_be_a_number(self, address: Value) -> None:
        """Of an address that is relative to no region. Only an initialiser can give one that leads anywhere."""
        if isinstance(address, Term) and self.inputs.starts_in(self.normaliser(address)):
            raise UndecidedError("this address is not that of one buffer or variable plus an offset")
        is_null = not isinstance(address, Term) and address < _NULL_PAGE
        if not (is_null or self._layout.has_addresses_in_initialisers):
            raise UndecidedError("this address is not derived from that of a buffer or variable")


def _pinned(region: Region, distance: int) -> int:
    """The address in the executor. A wild offset must not reach another region."""
    offset = distance % _PERIODS.get(region.space, WINDOW_SIZE)
    return distance - offset + region.base + min(offset, region.size) & (1 << ADDRESS_WIDTH) - 1
