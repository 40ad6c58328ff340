"""The domain in which the input is that of a plain run, and only undefined bits are terms."""

from __future__ import annotations

import numpy as np

from ptxrw.launch import Launch
from ptxrw.machine.concrete import ConcreteDomain
from ptxrw.machine.domain import Purpose
from ptxrw.machine.memory.regions import Region
from ptxrw.machine.settings import Choices
from ptxrw.machine.symbolic.domain import SymbolicDomain
from ptxrw.machine.symbolic.inputs import SymbolicInputs
from ptxrw.machine.symbolic.storage import TermBytes
from ptxrw.terms.evaluation import Lanes
from ptxrw.terms.normal import Normaliser
from ptxrw.undecided import UndecidedError

_UNIT = 8  # bytes


class UndefinedBits(SymbolicDomain):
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
        plain = ConcreteDomain(Choices()).storage(region, size)
        return TermBytes(_UNIT, lambda index: int(plain.load(np.array([index * _UNIT]), _UNIT)[0]))
