"""Summarises one side's loop by running one iteration from an arbitrary state. A summary only guides the proof."""

from collections.abc import Iterator, Mapping, Sequence
from enum import Enum, auto
from functools import cached_property
from itertools import islice
from typing import NamedTuple, TypeAlias

from ptxrw.ir.program import Operation
from ptxrw.ir.symbols import Register
from ptxrw.proof.per_thread.code import ProgramPoint
from ptxrw.proof.per_thread.contents import VERSION_WIDTH, Offset, RegionContents, Write
from ptxrw.proof.per_thread.regions import AbstractRegion, NoRegion, Provenance, joined, made_since
from ptxrw.proof.per_thread.state import Path, ThreadState, without
from ptxrw.proof.per_thread.thread import SymbolicThread, ThreadLog
from ptxrw.proof.per_thread.worklist import CutPoint, Worklist
from ptxrw.terms.carries import with_carries_joined
from ptxrw.terms.normal import conjuncts
from ptxrw.terms.operators import Operator
from ptxrw.terms.term import FALSE, Term, all_of, concat
from ptxrw.terms.walk import Substitution, subterms

_LARGEST_COUNTING_CONE = 80  # terms, in a condition and in all that feeds it from one iteration to the next
_COUNTER_WIDTHS = range(8, 65)
_WORK_PER_TERM = 5
_WORD = 32


class MemoryCell(NamedTuple):
    """Memory that every iteration writes at the same address, such as a spill slot. It is treated as a register."""

    region: AbstractRegion
    offset: Offset
    size: int


class RegisterPair(NamedTuple):
    """Two registers that hold one value, as machine code holds a pointer. Only whole is that a counter."""

    low: Register
    high: Register


class Epoch(Enum):
    EPOCH = auto()


LoopLocation: TypeAlias = Register | RegisterPair | MemoryCell | Epoch


def value_at(thread: SymbolicThread, state: ThreadState, location: LoopLocation) -> Term:
    match location:
        case Register():
            return thread.content(state, location)
        case RegisterPair():
            return with_carries_joined(concat(thread.content(state, half) for half in location))
        case MemoryCell(region, offset, size):
            return thread.env.reader.read(region, thread.env.contents(state, region), offset, size, state.path)
    return state.epoch


def with_values(
    thread: SymbolicThread,
    entry: ThreadState,
    values: Mapping[LoopLocation, Term],
    versions: Mapping[AbstractRegion, Term],
) -> ThreadState:
    """Returns the state on entry to a loop, with those values in its locations and those versions in its regions."""
    state = entry.on(entry.path)
    state.epoch = values.get(Epoch.EPOCH, entry.epoch)
    state.memory.update({region: RegionContents(version) for region, version in versions.items()})
    for location, value in values.items():
        if isinstance(location, Register):
            state.registers[location] = value
        elif isinstance(location, RegisterPair):
            state.registers.update(zip(location, value.split(value.width // 2), strict=True))
        elif isinstance(location, MemoryCell) and location.region not in versions:
            contents = thread.env.contents(state, location.region)
            state.memory[location.region] = contents.after(Write(location.offset, value))
    return state


class Footprint:
    """Collects the locations and regions that an iteration of a loop may change."""

    def __init__(self, thread: SymbolicThread, entry: ThreadState) -> None:
        self.locations: dict[LoopLocation, Provenance] = {}  # each with the provenance of all its values
        self.havocked: dict[AbstractRegion, None] = {}  # regions written at moving addresses, or by other threads
        self._thread = thread
        self._entry = entry
        self._pairs: dict[Register, RegisterPair] = {}

    def add_registers(self, body: Sequence[Operation]) -> None:
        """Adds the live registers that the body writes. Which of them are taken in pairs is only a guess."""
        written = [each for each in dict.fromkeys(r for op in body for r in op.writes) if each in self._entry.registers]
        for pair in self._likely_pairs(body, written) if self._thread.side.program.is_machine_code else ():
            if self._pairs.keys().isdisjoint(pair):
                self._pairs.update(dict.fromkeys(pair, pair))
        for register in written:
            self.add(self._pairs.get(register, register))

    def _likely_pairs(self, body: Sequence[Operation], written: Sequence[Register]) -> list[RegisterPair]:
        """Returns those that a carry links in the body, or that are the halves of one value on entry; best both."""
        words = [each for each in written if each.type.width == _WORD]
        lows = [each for each in words if self._entry.registers[each].operator is Operator.EXTRACT]
        pairs = (RegisterPair(low, high) for low in lows for high in words if high is not low)
        whole = [each for each in pairs if value_at(self._thread, self._entry, each).operator is not Operator.CONCAT]
        linked = [pair for pair in _linked_by_carries(body) if set(pair) <= set(words)]
        return [*(pair for pair in linked if pair in whole), *linked, *whole]

    def add(self, location: LoopLocation, value: Term | None = None) -> None:
        if location not in self.locations:
            self.locations[location] = self._provenance_of(value_at(self._thread, self._entry, location))
        if value is not None:
            self.locations[location] = joined(self.locations[location], self._provenance_of(value))

    def _provenance_of(self, value: Term) -> Provenance:
        provenance = self._thread.env.memory_model.provenance_of(value)
        return NoRegion.NUMBER if provenance is NoRegion.UNKNOWN and value.width < 64 else provenance

    def widen(self, start: ThreadState, back: ThreadState, mark: int) -> bool:
        """Adds what differs between the start of an iteration and its end, and says whether any of it is new."""
        before = dict(self.locations), dict(self.havocked)
        for location in self.changes(start, back, mark):
            if isinstance(location, AbstractRegion):
                self.havocked[location] = None
            else:
                self.add(location)
        for location in list(self.locations):
            if isinstance(location, MemoryCell) and location.region in self.havocked:
                del self.locations[location]
            else:
                self.add(location, value_at(self._thread, back, location))
        return before != (self.locations, self.havocked)

    def changes(self, start: ThreadState, back: ThreadState, mark: int) -> list[LoopLocation | AbstractRegion]:
        """Lists what an iteration has changed. `mark` is the count of fresh symbols before the loop."""
        found: list[LoopLocation | AbstractRegion] = [Epoch.EPOCH] if back.epoch is not start.epoch else []
        changed = (register for register, value in start.registers.items() if back.registers.get(register) is not value)
        found += [self._pairs.get(register, register) for register in changed]
        for region in start.memory | back.memory:
            old, new = (self._thread.env.contents(state, region) for state in (start, back))
            added = new.writes[len(old.writes) :]
            is_extended = old.version is new.version and old.shared_length(new) == len(old.writes)
            if is_extended and not made_since(mark, *(write.offset.term for write in added)):
                found += [MemoryCell(region, write.offset, write.size) for write in added]
            else:
                found.append(region)
        return found


def _linked_by_carries(body: Sequence[Operation]) -> Iterator[RegisterPair]:
    carried_from: dict[Register, Register] = {}
    for operation in body:
        words = [each for each in operation.writes if each.type.width == _WORD]
        lows = (carried_from[each] for each in operation.sources if each in carried_from)
        yield from (RegisterPair(low, high) for low in lows for high in words if low is not high)
        for flag in (each for each in operation.writes if each.type.width == 1):
            carried_from.pop(flag, None)
            carried_from.update((flag, low) for low in words)


def substituted(values: Mapping[Term, Term]) -> Substitution:
    return Substitution(lambda leaf: values.get(leaf, leaf))


class LoopSummary:
    """Describes one iteration of a loop.

    `symbols` stand for the locations of the footprint as the iteration starts. `initial` and `updated` map each symbol
    to its value on entry and after the iteration. `continues` is the condition under which another iteration follows.
    """

    def __init__(self, cut: CutPoint, unroll_limit: int) -> None:
        self.cut, self._thread, self._unroll_limit = cut, cut.thread, unroll_limit
        self._normalise = cut.thread.env.normalise
        self.entry = self._with_live_registers(cut)
        self.mark = cut.thread.env.fresh.count
        self.footprint = Footprint(self._thread, self.entry)
        self.footprint.add_registers(self._thread.code_at(cut.point).body_of(cut.point[-1]))
        while True:
            self.log = ThreadLog()
            self.symbols, start = self._any_start()
            worklist = self._iterate(start.on(start.path))
            back = worklist.take(cut.point)
            if back is None or not self.footprint.widen(start, back, self.mark):
                break
        self.exits: dict[ProgramPoint, list[ThreadState]] = worklist.waiting
        self.continues: Path = (FALSE,) if back is None else without(back.path, start.path)
        self.initial = {symbol: value_at(self._thread, self.entry, each) for each, symbol in self.symbols.items()}
        self.updated = {symbol: value_at(self._thread, back or start, each) for each, symbol in self.symbols.items()}

    def _with_live_registers(self, cut: CutPoint) -> ThreadState:
        entry = cut.state.on(cut.state.path)
        live = sorted(self._thread.code_at(cut.point).live_at(cut.point[-1]) or (), key=lambda each: each.index)
        entry.registers = {register: self._thread.content(entry, register) for register in live}
        return entry

    def _any_start(self) -> tuple[dict[LoopLocation, Term], ThreadState]:
        fresh = self._thread.env.fresh
        widths = {location: value_at(self._thread, self.entry, location).width for location in self.footprint.locations}
        symbols = {
            each: fresh.symbol(widths[each], provenance) for each, provenance in self.footprint.locations.items()
        }
        versions = {region: fresh.symbol(VERSION_WIDTH) for region in self.footprint.havocked}
        return symbols, with_values(self._thread, self.entry, symbols, versions)

    def _iterate(self, start: ThreadState) -> Worklist:
        worklist = self.cut.worklist.for_loop(self.cut.point, start, 1, self.log)
        while (cut := worklist.first_cut()) is not None:
            if not cut.is_loop:
                worklist.arrive(*cut.event.completed(cut.leave(), {}))
                continue
            inner = LoopSummary(cut, self._unroll_limit)
            if not cut.progress.iterations_unrolled and (iterations := inner.trip_count(self._unroll_limit)):
                cut.unroll(iterations)
                continue
            cut.leave()
            for point, states in inner.exits.items():
                for state in states:
                    worklist.arrive(point, state)
        return worklist

    def is_invariant(self, *terms: Term) -> bool:
        """Says whether the terms are the same in every iteration."""
        return not made_since(self.mark, *terms)

    @cached_property
    def strides(self) -> dict[Term, Term]:
        """What each iteration adds to each symbol that is a counter."""
        wide = (symbol for symbol in self.updated if symbol.width in _COUNTER_WIDTHS and symbol.width != VERSION_WIDTH)
        steps = {symbol: self._normalise(self.updated[symbol] - symbol) for symbol in wide}
        return {symbol: step for symbol, step in steps.items() if self.is_invariant(step)}

    def counters_at(self, iteration: Term) -> dict[Term, Term]:
        return {
            symbol: self.initial[symbol] + iteration.resized(symbol.width) * step
            for symbol, step in self.strides.items()
        }

    def has_closed_form(self, term: Term) -> bool:
        """Says whether the term changes only with the loop's counters."""
        return made_since(self.mark, term) <= self.strides.keys()

    @cached_property
    def exit_tests(self) -> list[Term]:
        """The conditions of the branches that decide whether the loop goes on, as the code computes them."""
        deciding = set(subterms(self.continues))
        forms = {branch.condition: self._normalise(branch.condition) for branch in self.log.branches}
        return [condition for condition, form in forms.items() if form in deciding or ~form in deciding]

    def trip_count(self, limit: int) -> int | None:
        """Returns a bound on the trip count, if value ranges alone show one within the limit."""
        tests = [test for literal in self.continues for test in conjuncts(literal)]
        counting = [test for test in tests if len(subterms([test, *self._feeding([test])])) <= _LARGEST_COUNTING_CONE]
        verdicts = islice(self.continuation_conditions(counting), limit if counting else 0)
        return next((number for number, verdict in enumerate(verdicts, 1) if verdict is FALSE), None)

    def continuation_conditions(self, tests: Sequence[Term]) -> Iterator[Term]:
        """Yields for each iteration in turn the condition under which the tests let another follow."""
        feeding = set(subterms([*tests, *self._feeding(tests)]))
        values = {symbol: first for symbol, first in self.initial.items() if symbol in feeding}
        while True:
            self._thread.env.budget.check(work=_WORK_PER_TERM * len(feeding))
            now = substituted(values)
            yield self._normalise(now(all_of(tests)))
            values = {symbol: self._normalise(now(self.updated[symbol])) for symbol in values}

    def _feeding(self, roots: Sequence[Term]) -> list[Term]:
        """Returns the next values of the symbols that the terms depend on, in this iteration or a later one."""
        found: dict[Term, Term] = {}
        while added := {symbol for symbol in subterms(roots) if symbol in self.updated} - found.keys():
            roots = [self.updated[symbol] for symbol in added]
            found.update((symbol, self.updated[symbol]) for symbol in added)
        return list(found.values())
