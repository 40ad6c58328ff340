"""Addresses in shared and local memory that a thread's id alone decides."""

from __future__ import annotations

from functools import partial

from ptxrw.analysis.values import Values
from ptxrw.dimensions import WARP_SIZE
from ptxrw.ir.spaces import Window
from ptxrw.ir.symbols import Special, Variable
from ptxrw.terms.term import Term, constant
from ptxrw.terms.walk import Substitution

_VARIABLE_ALIGNMENT = 1024
_WINDOW_START = 1 << 40


class FixedAddresses:
    """Evaluates terms for a thread of the first block, with the variables laid out one after another."""

    def __init__(self, values: Values) -> None:
        self.values = values
        self.shape = values.flow.routine.bounds.required_block
        self._threads: dict[int, Substitution] = {}
        self._starts: dict[Variable, int] = {}
        self._next_start = _VARIABLE_ALIGNMENT

    def value(self, term: Term, thread: int) -> int | None:
        """None if it depends on more than the thread's id."""
        if thread not in self._threads:
            self._threads[thread] = Substitution(partial(self._input, thread))
        return self._threads[thread](term).value

    def start_of(self, variable: Variable) -> int:
        if variable not in self._starts:
            self._starts[variable] = self._next_start
            self._next_start += (variable.size or 0) // _VARIABLE_ALIGNMENT * _VARIABLE_ALIGNMENT + _VARIABLE_ALIGNMENT
        return self._starts[variable]

    def _input(self, thread: int, leaf: Term) -> Term:
        key = leaf.attribute
        if isinstance(key, Variable) and key.space in ("shared", "local"):
            return constant(self.start_of(key), leaf.width)
        if isinstance(key, Window):
            return constant(_WINDOW_START, leaf.width)
        value = self._specials(thread).get(key.name) if isinstance(key, Special) else None
        return leaf if value is None else constant(value, leaf.width)

    def _specials(self, thread: int) -> dict[str, int]:
        known = {"%laneid": thread % WARP_SIZE}
        for axis, size in zip("xyz", self.shape or (thread + 1, 1, 1), strict=True):
            thread, known[f"%tid.{axis}"] = divmod(thread, size)
            known[f"%ctaid.{axis}"] = 0
            if self.shape:
                known[f"%ntid.{axis}"] = size
        return known
