"""Shows that the tiles of products and of tensor copies hold the same elements wherever a variable lies.

A matrix descriptor holds bits of an address, and a swizzle permutes by bits of one. Both work as in the executor's
layout if the descriptor moves with its variable, and the variable is aligned to the period of the swizzle.
"""

from dataclasses import replace
from functools import cache, partial

import numpy as np

from ptxrw.ir.matrices import DESCRIPTOR_REACH, TILE_UNIT, Factor, MatMul, SharedTile
from ptxrw.ir.spaces import ADDRESS_WIDTH
from ptxrw.ir.steps import Result, TensorCopy
from ptxrw.machine import matrices
from ptxrw.machine.context import InstructionContext
from ptxrw.machine.lanes import grouped
from ptxrw.machine.memory.regions import Region
from ptxrw.machine.observer import InstructionView
from ptxrw.machine.symbolic.context import values_of
from ptxrw.machine.symbolic.domain import RelocatableDomain
from ptxrw.machine.symbolic.paths import CachedOracle
from ptxrw.machine.symbolic.values import Value, as_term, lanes_from
from ptxrw.machine.tensors.copies import copy_tensor
from ptxrw.machine.tensors.requests import requests_of
from ptxrw.machine.tiles import unit_addresses
from ptxrw.terms.term import Term, symbol
from ptxrw.undecided import UndecidedError

_LINES_PER_PERIOD = 8
_STARTS = symbol(Result(-1), ADDRESS_WIDTH), symbol(Result(-2), ADDRESS_WIDTH)


class TilePlacement:
    """Checks the tiles of one run."""

    def __init__(self, domain: RelocatableDomain, oracle: CachedOracle) -> None:
        self._domain, self._oracle = domain, oracle
        self._placed = cache(self._placed_field)

    def copy(self, context: InstructionContext, step: TensorCopy) -> bool:
        copy_tensor(context, step)
        swizzle = max(request.layout.swizzle for request in requests_of(context, step))
        for address in set(values_of(context, step.tile.address)):
            _check_swizzle(self._region_of(address), swizzle)
        return True

    def multiply(self, context: InstructionContext, step: MatMul) -> bool:
        """Runs a product warpgroup by warpgroup, each with its descriptors as they are in the executor's layout."""
        if not step.shared_tiles:
            return matrices.multiply(context, step)
        parts = [context.narrowed(rows) for _, rows in grouped(context.threads.warpgroup[context.lanes])]
        for part in parts:
            _only_value(part, step.accumulates)
            left, right = map(partial(self._factor, part), (step.left, step.right), _STARTS)
            matrices.multiply(part, replace(step, left=left, right=right))
        for result in step.result.values:
            context.results[result] = np.concatenate([part.results[result] for part in parts])
        return True

    def _factor(self, context: InstructionContext, tile: Factor, result: Term) -> Factor:
        if not isinstance(tile, SharedTile):
            return tile
        start = _only_value(context, tile.start)
        region = self._region_of(start)
        leading, stride, swizzle, base_offset = (
            self._placed(_only_value(context, field), region, moves=False)
            for field in (tile.leading, tile.stride, tile.swizzle, tile.base_offset)
        )
        distance = self._placed(start, region, moves=True) - region.base
        context.results[result] = lanes_from([self._domain.base_of(region) + distance.resized(ADDRESS_WIDTH)])
        placed = replace(tile, start=result, leading=leading, stride=stride, swizzle=swizzle, base_offset=base_offset)
        _check_swizzle(region, swizzle.value or 0)
        offsets = unit_addresses(context.narrowed(np.zeros(1, np.int64)), placed) - region.base
        if offsets.min() < 0 or offsets.max() + TILE_UNIT > region.size:
            raise UndecidedError(f"this tile reaches out of {region}")
        return placed

    def _placed_field(self, field: Term, region: Region, *, moves: bool) -> Term:
        """Proves that the field is a constant, or else the region's address plus one."""
        if field.value is not None:
            return field
        placed, base = self._domain.in_layout(field, region), self._domain.base_of(region).resized(field.width)
        expected = placed + (base - region.base) if moves else placed
        is_in_reach = ~base.greater(DESCRIPTOR_REACH - region.size)
        if placed.value is None or self._oracle.is_possible(is_in_reach & ~field.equals(expected)):
            raise UndecidedError("this descriptor is not the address of one variable plus constants")
        return placed

    def _region_of(self, address: Value) -> Region:
        match self._domain.regions_in(address):
            case [region] if region.space == "shared":
                return region
        raise UndecidedError("the address of this tile is not derived from that of one variable")


def _only_value(view: InstructionView, term: Term) -> Term:
    first, *others = set(values_of(view, term))
    if others:
        raise UndecidedError("the threads of a warpgroup may differ in the descriptors or flags of this product")
    return as_term(first, term.width)


def _check_swizzle(region: Region, swizzle: int) -> None:
    if swizzle <= TILE_UNIT:
        return
    period = _LINES_PER_PERIOD << (swizzle - 1).bit_length()
    if region.alignment < period:
        raise UndecidedError(f"this swizzle depends on where {region} lies, unless that is aligned to {period}")
