"""Sets of lanes, as flags. None stands for the empty set, so that the usual case costs nothing."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from ptxrw.machine.lanes import Flags

EVERYWHERE, NOWHERE = np.ones(1, np.bool_), np.zeros(1, np.bool_)


def in_all(sets: Sequence[Flags | None]) -> Flags:
    present = [each for each in sets if each is not None]
    return reduce(np.logical_and, present) if len(present) == len(sets) else NOWHERE


def in_any(sets: Sequence[Flags | None]) -> Flags:
    present = [each for each in sets if each is not None]
    return reduce(np.logical_or, present) if present else NOWHERE


def unless_empty(flags: Flags) -> Flags | None:
    return flags if flags.any() else None
