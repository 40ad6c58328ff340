"""Finds reads of shared, local and tensor memory that was never written, whose bits change what the kernel does.

Shadow memory gives the suspects. Most are harmless: padding, or lanes that a mask drops later. So the launch is run
again with junk in the memory that they read, and only a change in its results is a defect.
"""

import math
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from ptxrw.ir.program import Operation
from ptxrw.ir.steps import MemoryLoad
from ptxrw.ir.tensor_memory import TmemFree
from ptxrw.machine.faults import FaultKind
from ptxrw.machine.grid import Run
from ptxrw.machine.lanes import Flags, lowest
from ptxrw.machine.memory.layout import RESERVED_NAME
from ptxrw.machine.memory.regions import Region
from ptxrw.machine.observer import InstructionView, MemoryAccess, Observer
from ptxrw.machine.settings import Settings
from ptxrw.machine.sync.mbarrier import Mbarrier
from ptxrw.machine.tensor_memory.cells import cell_name
from ptxrw.machine.threads import Threads
from ptxrw.sanitizer.comparisons import ComparisonLog, Site, is_test_for_equality
from ptxrw.sanitizer.defects import Defect, DefectKind
from ptxrw.terms.operators import mask
from ptxrw.undecided import UndecidedError

# A NaN survives a product with zero, and a large number survives a maximum. Random bits do not cancel.
_POISONS = (b"\xff", b"\x7b", None)
_MOST_COMPARED_VALUES = 12
_WORD_SIZE = 4
_SLOWDOWN, _SPARE_STEPS = 10, 10_000  # junk may send dropped lanes down a slow path, but not for longer than this
_UNDEFINED_SPACES = ("shared", "local", "tensor")
_MOST_RELATED = 4
_WRITTEN = bytes([True] * 8)  # the flags of the widest word


class UninitialisedChecker(Observer):
    def __init__(self) -> None:
        # A flag for each byte of a region's storage, or None once all are set.
        self._is_written: dict[Threads, WeakKeyDictionary[Region, Flags | None]] = {}
        self._suspects: dict[str, dict[Operation, str]] = {}  # by region: the reads, each with an example
        self._steps = 0

    @property
    def has_suspects(self) -> bool:
        return bool(self._suspects)

    def started(self, threads: Threads) -> None:
        self._is_written[threads] = WeakKeyDictionary()

    def issued(self, view: InstructionView) -> None:
        self._steps += 1

    def ended(self, threads: Threads, mbarriers: Collection[Mbarrier]) -> None:
        del self._is_written[threads]

    def accessed(self, view: InstructionView, event: MemoryAccess) -> None:
        region, threads = event.region, view.threads
        # A call writes `.param` variables unobserved, and the system sets up its reserved memory.
        if region.space not in _UNDEFINED_SPACES or event.access.space == "param" or region.name == RESERVED_NAME:
            return
        shadows = self._is_written[threads]
        if region not in shadows:
            copies = threads.count if region.space == "local" else threads.block_count
            shadows[region] = np.tile(np.arange(region.stride) >= region.size, copies)
        if (is_written := shadows[region]) is None:
            return
        # The flags of several bytes are taken as one word.
        unit = math.gcd(event.size, int(np.bitwise_or.reduce(event.offsets)), len(_WRITTEN))
        words, all_set = is_written.view(f"u{unit}"), int.from_bytes(_WRITTEN[:unit], "little")
        places = event.offsets >> unit.bit_length() - 1
        places = places if unit == event.size else np.add.outer(np.arange(event.size // unit), places)
        if event.read and lowest(words.take(places)) != all_set:
            self._suspect(view, event, is_written)
        if event.written:
            words[places] = 0 if isinstance(event.step, TmemFree) else all_set
            if region.space != "tensor" and lowest(is_written):
                shadows[region] = None

    def _suspect(self, view: InstructionView, event: MemoryAccess, is_written: Flags) -> None:
        reads = self._suspects.setdefault(event.region.name, {})
        if view.operation not in reads:
            places = np.add.outer(event.offsets, np.arange(event.size))
            row, column = np.argwhere(~is_written[places])[0]
            reader, offset = view.threads.identify(int(event.lanes[row])), places[row, column] % event.region.stride
            place = cell_name(offset) if event.region.space == "tensor" else event.region.place(int(offset), "byte")
            reads[view.operation] = f"For one, {reader} reads {place}"

    def confirmed(self, run: Callable[[Settings], Run], settings: Settings) -> list[Defect]:
        """Reruns the launch, if there are suspects. Raises `UndecidedError` as `run` does."""
        if not self._suspects or (plain := _logged(run, settings)).run.fault:
            return []
        limited = replace(settings, step_limit=_SLOWDOWN * self._steps + _SPARE_STEPS)

        def effect_of(names: Collection[str]) -> str | None:
            poisoned = replace(limited, poisoned_memory=frozenset(names))
            sizes = {size for name in names for read in self._suspects[name] for size in _element_sizes(read)}
            others = _with_junk(lambda poison: _logged(run, replace(poisoned, poison=poison)), plain.log, sizes)
            return next(filter(None, (_change(plain.run, other) for other in others)), None)

        if (joint := effect_of(self._suspects)) is None:
            return []
        apart = {name: effect_of([name]) for name in self._suspects} if len(self._suspects) > 1 else {}
        defects = [_defect(self._suspects[name], effect) for name, effect in apart.items() if effect]
        return defects or [_defect(dict(chain(*(reads.items() for reads in self._suspects.values()))), joint)]


class _LoggedRun(NamedTuple):
    run: Run
    log: ComparisonLog


def _logged(run: Callable[[Settings], Run], settings: Settings) -> _LoggedRun:
    log = ComparisonLog()
    return _LoggedRun(run(replace(settings, observers=(*settings.observers, log))), log)


def _element_sizes(read: Operation) -> list[int]:
    loads = (step for step in read.steps() or () if isinstance(step, MemoryLoad))
    return [step.results[0].width // 8 for step in loads] or [_WORD_SIZE]


def _with_junk(run: Callable[[bytes | None], _LoggedRun], plain: ComparisonLog, sizes: set[int]) -> Iterator[Run]:
    """Yields runs with the usual junk, and then with values that the kernel compares the junk with.

    Raises `UndecidedError` if none of those has passed some test for equality.
    """
    logs, values = [plain], dict[int, None]()
    moved: dict[Site, int] = {}
    for poison in _POISONS:
        yield (other := run(poison)).run
        logs.append(other.log)
        for site, lane in plain.moved_in(other.log):
            if moved.setdefault(site, lane) == lane:
                values |= dict.fromkeys(plain.turning_values(other.log, site, lane))
    patterns = dict.fromkeys(
        (value & mask(8 * size)).to_bytes(size, "little") for value in values for size in sorted(sizes)
    )
    for poison in islice(filter(any, patterns), _MOST_COMPARED_VALUES):
        yield (other := run(poison)).run
        logs.append(other.log)
    for site, lane in moved.items():
        if is_test_for_equality(site) and not any(log.has_met(site, lane) for log in logs):
            raise UndecidedError(f"no junk that was tried passes the test at line {site.operation.line}")


def _change(plain: Run, poisoned: Run) -> str | None:
    """Says what the junk has done, if anything."""
    if (fault := poisoned.fault) is not None:
        if fault.kind is FaultKind.STEP_LIMIT:
            return f"keep the kernel running at line {fault.line}"
        return f"end the run at line {fault.line}: {fault.kind}"
    before, after = ({**each.buffers, **each.variables} for each in (plain, poisoned))
    for name in {**before, **after}:
        if name not in before or name not in after or len(before[name].differences(after[name])):
            return f"change what is stored in {name}"
    return "change what is printed" if plain.printed != poisoned.printed else None


def _defect(reads: dict[Operation, str], effect: str) -> Defect:
    (operation, example), *others = reads.items()
    message = f"this reads memory that was never written. {example}, and other bits there {effect}."
    related = tuple((other, "this reads unwritten bytes too") for other, _ in others[:_MOST_RELATED])
    return Defect(DefectKind.UNINITIALISED_READ, operation, message, related)
