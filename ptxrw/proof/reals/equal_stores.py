"""Shows that unordered stores, which the sanitizer excuses for their equal values, are equal for all data.

Where a run without data cannot tell, the race detector watches a run over the reals, and compares fingerprints in the
place of the stored bits.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import count

import numpy as np

from ptxrw.budget import Budget
from ptxrw.launch import Launch
from ptxrw.machine.observer import InstructionView, MemoryAccess
from ptxrw.machine.reals.bounds import chance_of_error
from ptxrw.machine.reals.domain import RealDomain
from ptxrw.machine.reals.field import Trial
from ptxrw.machine.reals.fingerprints import domain_for, fingerprints_of_store, run_watched, trials_needed
from ptxrw.proof.problem import Side
from ptxrw.sanitizer.class_check import is_clean_for_all_data
from ptxrw.sanitizer.races import RaceDetector
from ptxrw.undecided import Undecided

_WORD_SIZE = 8


class _FingerprintRaceDetector(RaceDetector):
    def __init__(self, domain: RealDomain, budget: Budget) -> None:
        super().__init__(budget, store_numbers=lambda _, event: event.written[0])
        self._domain = domain

    def accessed(self, view: InstructionView, event: MemoryAccess) -> None:
        """Every load reads zeros, and every atomic changes its cell."""
        zeros = np.zeros(len(event.lanes), np.uint64)
        words = (zeros,) * max(event.size // _WORD_SIZE, 1)
        if event.read:
            event = replace(event, read=words, written=tuple(word + 1 for word in words if event.written))
        elif event.region.space != "local":
            event = replace(event, written=(zeros + fingerprints_of_store(self._domain, event.written),))
        super().accessed(view, event)


def unequal_stores(side: Side, launch: Launch, seed: str, chance: float, budget: Budget) -> Iterator[Undecided]:
    """Yields why the side may race on other data. It misses stores that differ with at most that `chance`."""
    if is_clean_for_all_data(side.program, side.kernel, launch, budget):
        return
    for trials in count(1):
        domain = domain_for(side.program, side.kernel, Trial(f"{seed} stores {trials}"))
        races = _FingerprintRaceDetector(domain, budget)
        run_watched(side.program, side.kernel, launch, domain, budget, races)
        if racing := [defect for defect in races.defects if defect.is_race]:
            reason = f"{side.label} has a data race here unless the stored values are equal, and they may differ"
            yield side.undecided(reason, racing[0].operation.line)
        yield from races.gaps
        each = chance_of_error([domain.algebra.complexity])
        if racing or races.gaps or (trials >= trials_needed(each) and each**trials <= chance):
            return
