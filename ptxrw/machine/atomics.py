"""Atomic accesses on numbers, in few rounds even when thousands of lanes hit one address.

This is speculation with validation, so nothing here needs to know what an operation computes. A round guesses what each
lane will read, and runs the instruction's own meaning on all the guesses at once. It commits the leading accesses to
each address whose guesses match what the access before has written.
"""

from collections.abc import Iterator

import numpy as np

from ptxrw.ir.steps import Atomic
from ptxrw.machine.domain import NewValues, Storage
from ptxrw.machine.lanes import Flags, Indices, collisions
from ptxrw.records import record
from ptxrw.terms.evaluation import WORD, Lanes

_LANES_PER_RUN = 256  # guessing along one run of collisions costs about as much as this many lanes in a round
_LANES_PER_ROUND = 2048  # and a round's fixed cost, as much as this many


@record
class _Fold:
    """A guess at an operation: `new` is `combine(old, operand)`, on numbers of this numpy kind."""

    combine: np.ufunc
    kind: str


_SUMS = (_Fold(np.add, "u"), _Fold(np.add, "f"))
_FOLDS = {
    "add": _SUMS,
    "inc": _SUMS[:1],
    "dec": _SUMS[:1],
    "xor": (_Fold(np.bitwise_xor, "u"),),
    "or": (_Fold(np.bitwise_or, "u"),),
    "and": (_Fold(np.bitwise_and, "u"),),
    "min": (_Fold(np.minimum, "u"), _Fold(np.minimum, "i")),
    "max": (_Fold(np.maximum, "u"), _Fold(np.maximum, "i")),
}


@record
class _Queue:
    """The accesses that are still to happen, in runs of equal offsets."""

    accesses: Indices
    starts: Indices

    def leading(self, holds: Flags) -> Flags:
        """Marks the accesses for which the condition holds, and holds for all before them in their run."""
        failures = np.cumsum(~holds)
        before: Indices = (failures - ~holds)[self.starts]
        leading: Flags = failures == np.repeat(before, np.diff(self.starts, append=len(holds)))
        return leading

    def forwarded(self, stored: Lanes, written: Lanes) -> Lanes:
        """Returns what each access reads, if memory holds `stored` at first and the accesses write `written`."""
        read = np.roll(written, 1)
        read[self.starts] = stored[self.starts]
        return read


def update_quickly(storage: Storage, offsets: Indices, step: Atomic, new_values: NewValues) -> Lanes:
    size = step.access.size
    read = storage.load(offsets, size)
    pending = np.arange(len(offsets))
    while len(pending):
        order, starts = collisions(offsets[pending])
        queue = _Queue(pending[order], starts)
        stored = storage.load(offsets[queue.accesses], size)
        old, new, done = max(_rounds(queue, stored, step, new_values), key=lambda outcome: int(outcome[2].sum()))
        read[queue.accesses[done]] = old[done]
        storage.store(offsets[queue.accesses[done]], size, new[done])
        # A compare-and-swap that fails on the present contents may as well happen now.
        rest = queue.accesses[~done]
        if step.operation == "cas" and len(rest):
            read[rest] = storage.load(offsets[rest], size)
            rest = rest[new_values(rest, read[rest]) != read[rest]]
        pending = rest
    return read


def _rounds(queue: _Queue, stored: Lanes, step: Atomic, new_values: NewValues) -> Iterator[tuple[Lanes, Lanes, Flags]]:
    """Yields each guess at what is read, with what is then written and which accesses are validated."""
    for old in _guesses(queue, stored, step, new_values):
        new = new_values(queue.accesses, old)
        done = queue.leading(old == queue.forwarded(stored, new))
        yield old, new, done
        if done.all():
            return


def _guesses(queue: _Queue, stored: Lanes, step: Atomic, new_values: NewValues) -> Iterator[Lanes]:
    yield stored
    if step.operation == "exch":
        yield queue.forwarded(stored, new_values(queue.accesses, stored))
    longest = int(np.diff(queue.starts, append=len(stored)).max())
    worthwhile = len(queue.starts) * _LANES_PER_RUN < longest * (_LANES_PER_ROUND + len(stored))
    if worthwhile and step.old.width <= WORD:
        for fold in _FOLDS.get(step.operation, ()):
            yield _folded(fold, queue, stored, step.access.size, new_values)


def _folded(fold: _Fold, queue: _Queue, stored: Lanes, size: int, new_values: NewValues) -> Lanes:
    bits, numbers = np.dtype(f"u{size}"), np.dtype(f"{fold.kind}{size}")
    present = stored.astype(bits).view(numbers)
    with np.errstate(all="ignore"):
        # A lane's operand shows in what it would make of the present contents; for floats exactly only from zero.
        probe = np.zeros_like(stored) if fold.kind == "f" else stored
        operands = new_values(queue.accesses, probe).astype(bits).view(numbers)
        if fold.kind != "f" and fold.combine in (np.add, np.bitwise_xor):
            operands = operands - present if fold.combine is np.add else operands ^ present
        runs = np.split(queue.forwarded(present, operands), queue.starts[1:])
        folded = np.concatenate([fold.combine.accumulate(run, dtype=numbers) for run in runs])
    return folded.view(bits).astype(np.uint64)
