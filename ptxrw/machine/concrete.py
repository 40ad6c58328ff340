"""The domain in which values are numbers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from ptxrw.ir.steps import Atomic
from ptxrw.launch.contents import Contents
from ptxrw.machine.atomics import update_quickly
from ptxrw.machine.domain import Domain, NewValues, Purpose, Storage
from ptxrw.machine.pages import Bytes, PagedBytes
from ptxrw.machine.regions import Given, Region
from ptxrw.machine.threads import Indices
from ptxrw.terms.evaluation import WORD, Formula, Lanes, lanes_of
from ptxrw.terms.operators import mask
from ptxrw.terms.term import Term

if TYPE_CHECKING:
    from ptxrw.machine.frames import InstructionContext


class ConcreteDomain(Domain):
    """Undefined bits are zero, or seeded junk."""

    def __init__(self, junk: int | None = None) -> None:
        self._junk = None if junk is None else np.random.default_rng(junk)
        self._formula_of = cache(Formula)

    def evaluate(self, terms: Sequence[Term], value_of: Callable[[Term], Lanes]) -> list[Lanes]:
        formula = self._formula_of(tuple(terms))
        return formula(map(value_of, formula.inputs))

    def of_numbers(self, numbers: Lanes, width: int) -> Lanes:
        return numbers if width <= WORD else numbers.astype(object)

    def numbers(self, values: Lanes, need: Purpose, context: InstructionContext) -> Lanes:
        return values

    def undefined(self, width: int, count: int) -> Lanes:
        if self._junk is None:
            return lanes_of([0], width)
        if width > WORD:
            low, high = self.undefined(WORD, count), self.undefined(width - WORD, count)
            return np.asarray(low.astype(object) | high.astype(object) << WORD)
        return self._junk.integers(0, mask(width), count, np.uint64, endpoint=True)

    def storage(self, region: Region, size: int) -> PagedBytes:
        match region.initial:
            case None:
                return PagedBytes(size, self._junk_bytes)
            case Contents() as contents:
                return PagedBytes(size, contents.read)
            case Given(filled, addresses):
                image = filled.to_bytes(addresses)
            case image:
                pass
        return PagedBytes(size, lambda start, stop: np.frombuffer(image[start:stop], np.uint8))

    def _junk_bytes(self, start: int, stop: int) -> Bytes:
        return np.frombuffer(self._junk.bytes(stop - start) if self._junk else b"", np.uint8)

    def update(self, storage: Storage, offsets: Indices, step: Atomic, new_values: NewValues) -> Lanes:
        return update_quickly(storage, offsets, step, new_values)
