"""Symbolic loads, stores and atomics.

A store or atomic at an unknown address happens at every possible address, under the condition that it is that one. A
load is a lookup in the table of possible values. An access that may fault adds a side condition, and otherwise goes
ahead as if it did not.
"""

from collections.abc import Hashable, Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ptxrw.ir.effects import Trait
from ptxrw.ir.program import Routine
from ptxrw.ir.spaces import ADDRESS_WIDTH
from ptxrw.ir.steps import Access, Atomic, MbarrierInit, MemoryLoad, MemoryStore
from ptxrw.ir.symbols import Register, registers_of
from ptxrw.ir.types import TypeKind
from ptxrw.launch.contents import Contents
from ptxrw.launch.tensor_maps import MAP_SIZE
from ptxrw.machine.context import InstructionContext
from ptxrw.machine.domain import Purpose
from ptxrw.machine.faults import FaultError
from ptxrw.machine.memory.access import AccessRequest, ResolvedAccess
from ptxrw.machine.memory.regions import AREAS, Region
from ptxrw.machine.symbolic.context import UNORDERED, SymbolicContext, order_for_other_grids, values_of
from ptxrw.machine.symbolic.inputs import element_at, maps_held_by
from ptxrw.machine.symbolic.races import READ, AccessRecord, CommutingClass, StoredValue
from ptxrw.machine.symbolic.values import TermBytes, Value, as_term, as_value, choose, lanes_from
from ptxrw.terms.evaluation import Evaluation, lanes_of
from ptxrw.terms.operators import Operator
from ptxrw.terms.term import FALSE, TRUE, Term, concat, select
from ptxrw.terms.walk import Substitution, rebuilt
from ptxrw.undecided import UndecidedError

_DEEPEST_SELECT = 4  # that is split off an address
_MOST_OFFSETS = 1 << 12  # that one access may go to
_TERMS_PER_OFFSET = 8
_TARGET_WORK = 40
_TABLE_ENTRY_WORK = 30
_COMMUTING = frozenset({"add", "and", "or", "xor", "min", "max"})


class _Target(NamedTuple):
    """A lane's access goes to `origin + offset` in the storage, if `selected` holds."""

    row: int
    selected: Term
    region: Region
    storage: TermBytes
    origin: int
    offset: Value
    span: range = range(0)  # the values of an unknown offset at which the access does not fault


class _AddressResolver:
    """Finds the targets of one access, and records when it faults."""

    def __init__(
        self,
        symbolic: SymbolicContext,
        context: InstructionContext,
        access: Access,
        conditions: list[Term],
        *,
        writes: bool,
    ) -> None:
        self._symbolic, self._domain = symbolic, symbolic.domain
        self._context = context
        self._access = access
        self._conditions = conditions  # under which each lane takes part
        self._writes = writes

    def targets(self) -> list[_Target]:
        known: list[tuple[int, Term, int]] = []
        unknown = []
        for row, address in enumerate(values_of(self._context, self._access.address)):
            for selected, case in self._cases(address) if self._conditions[row] is not FALSE else ():
                if isinstance(case, Term):
                    unknown.append(self._unknown_target(row, selected, case))
                else:
                    known.append((row, selected, case))
        return [*self._known_targets(known), *unknown]

    def _cases(self, address: Value, selected: Term = TRUE, depth: int = 0) -> Iterator[tuple[Term, Value]]:
        """Splits an address at its selects, and yields each case with its condition."""
        address = self._domain.number_of(address, Purpose.ADDRESS)
        if not isinstance(address, Term) or depth == _DEEPEST_SELECT or (parts := self._as_select(address)) is None:
            yield selected, address
            return
        condition, if_true, if_false = parts
        yield from self._cases(as_value(if_true), selected & condition, depth + 1)
        yield from self._cases(as_value(if_false), selected & ~condition, depth + 1)

    def _as_select(self, address: Term, depth: int = 0) -> tuple[Term, ...] | None:
        """Hoists a select out of address arithmetic, and returns its condition and its two values."""
        if address.operator is Operator.SELECT:
            return address.operands
        if depth == _DEEPEST_SELECT or address.operator not in (Operator.ADD, Operator.CONCAT, Operator.EXTRACT):
            return None
        candidates = list(filter(self._domain.depends_on_data, address.operands))
        if len(candidates) > 1:
            candidates = [each for each in candidates if len(self._domain.inputs.addresses_in(each)) > 1]
        if not candidates or (parts := self._as_select(candidates[0], depth + 1)) is None:
            return None
        cases = ([value if each is candidates[0] else each for each in address.operands] for value in parts[1:])
        return parts[0], *(rebuilt(address, operands) for operands in cases)

    def _resolve(self, rows: list[int], addresses: list[int]) -> list[ResolvedAccess]:
        access, numbers = self._access, np.array(addresses, np.uint64)
        request = AccessRequest(access.space, numbers, access.size, access.alignment, self._writes)
        return self._context.narrowed(np.array(rows)).resolve(request)

    def _known_targets(self, cases: list[tuple[int, Term, int]]) -> Iterator[_Target]:
        try:
            accesses = self._resolve([case[0] for case in cases], [case[2] for case in cases]) if cases else []
        except FaultError:
            if len(cases) == 1:
                row, selected, _ = cases[0]
                self._symbolic.side_conditions.add_fault(self._conditions[row] & selected, self._context.operation)
            else:
                yield from (target for case in cases for target in self._known_targets([case]))
            return
        for resolved in accesses:
            assert isinstance(resolved.storage, TermBytes)
            own = cases if resolved.rows is None else [cases[index] for index in resolved.rows]
            for (row, selected, _), offset in zip(own, resolved.offsets.tolist(), strict=True):
                yield _Target(row, selected, resolved.region, resolved.storage, 0, offset)

    def _unknown_target(self, row: int, selected: Term, address: Term) -> _Target:
        region, offset = self._domain.region_and_offset(address)
        if region is None:
            self._domain.check_absolute_address(address)
        if region is None or not isinstance(region.initial, Contents):
            in_layout = offset + (region.base if region else 0)
            return self._bounded(self._target_in_variable(row, selected, in_layout, region), is_in_a_buffer=False)
        if self._access.space not in ("global", "generic"):
            raise UndecidedError(f"this address of {region} is used for .{self._access.space} memory")
        storage = self._context.memory.storage(region)
        assert isinstance(storage, TermBytes)
        return self._bounded(_Target(row, selected, region, storage, 0, offset), is_in_a_buffer=True)

    def _bounded(self, target: _Target, *, is_in_a_buffer: bool) -> _Target:
        """Records when the access is out of bounds or misaligned, and gives the target its span."""
        offset, last, step = target.offset, target.region.size - self._access.size, self._access.alignment
        assert isinstance(offset, Term)
        values = self._symbolic.oracle.range_of(offset, last)
        is_outside = FALSE if values is not None else offset.greater(last) if last >= 0 else TRUE
        is_invalid = self._domain.normaliser(is_outside | ~(offset & step - 1).equals(0))
        happens = self._conditions[target.row] & target.selected & is_invalid
        if is_in_a_buffer or values is not None or self._is_isolated(target.region, offset):
            self._symbolic.side_conditions.add_fault(happens, self._context.operation)
        elif happens is not FALSE:
            self._symbolic.side_conditions.overruns.setdefault(happens, self._context.operation)
        if values is None:
            values = range(self._domain.normaliser.bounds(offset).unsigned.low, last + 1)
        return target._replace(span=range(values.start + -values.start % step, values.stop, step))

    def _target_in_variable(self, row: int, selected: Term, address: Term, owner: Region | None) -> _Target:
        """Finds which copy of a variable is meant, by probing the address with all-zero data and at its bounds."""
        zero = Evaluation(lambda term: lanes_of([0], term.width), lambda term, _: lanes_of([0], term.width))
        for guess in (int(zero(address)[0]), *self._domain.normaliser.bounds(address).unsigned):
            probe = guess - guess % self._access.alignment
            try:
                (resolved,) = self._resolve([row], [probe])
            except FaultError:
                continue
            region, found = resolved.region, int(resolved.offsets[0])
            is_meant = region is owner if owner else not isinstance(region.initial, Contents)
            if is_meant and isinstance(resolved.storage, TermBytes):
                within = found % region.stride
                offset = self._domain.normaliser(address - (probe - within))
                return _Target(row, selected, region, resolved.storage, found - within, offset)
        raise UndecidedError("this address depends on the data, and it is not clear what it points into")

    def _is_isolated(self, region: Region, offset: Term) -> bool:
        """Says whether an access that leaves the variable can only fault, and cannot reach another."""
        shared = self._context.memory.grid.layout.spaces["shared"]
        bounds = self._domain.normaliser.bounds(offset).signed
        gap = (shared.area if region.space == "shared" else AREAS[region.space]).gap
        if -gap < bounds.low and bounds.high + self._access.size < region.size + gap:
            return True
        is_alone = shared.regions == [region]
        return is_alone and self._access.space == "shared" and self._context.threads.block_count == 1


class SymbolicAccess:
    """Performs one load, store or atomic in all its lanes."""

    def __init__(self, symbolic: SymbolicContext, context: InstructionContext, access: Access, *, writes: bool) -> None:
        self._symbolic, self._domain = symbolic, symbolic.domain
        self._context = context
        self._access = access
        self._lanes: list[int] = context.lanes.tolist()
        self._enabled = symbolic.conditions(context, access.when)
        self._conditions = [symbolic.paths.of(lane) & on for lane, on in zip(self._lanes, self._enabled, strict=True)]
        self._targets = _AddressResolver(symbolic, context, access, self._conditions, writes=writes).targets()
        self._domain.work += _TARGET_WORK * len(self._targets)
        for region in dict.fromkeys(target.region for target in self._targets):
            symbolic.requirements.add(context, access, region, context.current_step, writes=writes)
        for target in self._targets if order_for_other_grids(access) != UNORDERED else ():
            if target.region.space == "global":
                symbolic.requirements.add_ordered(context, self._lanes[target.row], target.region, target.offset)

    def load(self, step: MemoryLoad) -> None:
        size = self._access.size // len(step.results)
        loaded: list[list[Value | None]] = [[None] * len(self._lanes) for _ in step.results]
        for target in self._targets:
            self._check_maps(target)
            for values, value in zip(loaded, self._read(target, size), strict=True):
                _add_case(values, target, self._symbolic.paths.simplified(self._lanes[target.row], value), 8 * size)
        for result, values in zip(step.results, loaded, strict=True):
            self._set_result(result, values)

    def _check_maps(self, target: _Target) -> None:
        """The bytes of a tensor map are opaque, so only a copy may load them, and it may load no others."""
        offset, starts = target.offset, maps_held_by(target.region)
        if Trait.USES_TENSOR_MAP in self._context.operation.traits:
            if offset not in starts:
                raise UndecidedError("the proof under a launch covers only the tensor maps that the launch gives")
        elif any(isinstance(offset, Term) or -self._access.size < offset - start < MAP_SIZE for start in starts):
            raise UndecidedError("this may read the bytes of a tensor map, which are opaque")

    def store(self, step: MemoryStore) -> None:
        size = self._access.size // len(step.values)
        for number, term in enumerate(step.values):
            values = values_of(self._context, term)
            for target in self._targets:
                for condition, start in self._offsets(target):
                    offset, value = start + number * size, values[target.row]
                    self._record(target, StoredValue(value, offset, size), condition, offset, size)
                    target.storage.put_if(condition, offset, size, value)
        self._context.note_change()

    def reserve(self, step: MbarrierInit) -> None:
        """Keeps other accesses off the bytes of an mbarrier, from its initialisation until it is invalidated."""
        for target in self._targets:
            if isinstance(target.offset, int) and (history := self._symbolic.history_of(target.region)):
                history.mbarriers.discard(target.offset)
                self._record(target, object(), TRUE, target.offset, self._access.size)
                if step.count is not None:
                    history.mbarriers.add(target.offset)

    def update(self, step: Atomic) -> None:
        context, size, kind = self._context, self._access.size, self._commuting_class(step)
        operands = {
            term: values_of(context, term) for term in context.state.inputs_of(step.new) if term is not step.old
        }
        read: list[Value | None] = [None] * len(self._lanes)
        for target in self._targets:
            given = {term: as_term(values[target.row], term.width) for term, values in operands.items()}
            for condition, offset in self._offsets(target):
                own_kind = object() if kind is None else (kind, self._scope_of(target))
                self._record(target, own_kind, condition, offset, size)
                old = as_term(target.storage.get(offset, size), 8 * size)
                substitute = Substitution((given | {step.old: old}).__getitem__)
                target.storage.put(offset, size, as_value(_updated(step, old, substitute, condition)))
                if kind is None:
                    _add_case(read, target._replace(selected=condition), as_value(old), 8 * size)
        self._set_result(step.old, read)
        context.note_change()

    def _commuting_class(self, step: Atomic) -> CommutingClass | None:
        """Returns a key if such atomics leave the same value in any order, and nothing reads what they return."""
        operation = self._context.operation
        is_used = not _registers_read(self._context.flow.routine).isdisjoint(operation.writes)
        is_exact = operation.types[0].kind is not TypeKind.FLOAT and step.operation in _COMMUTING
        has_no_operands = self._context.state.inputs_of(step.new) == [step.old]
        if is_used or not (is_exact or has_no_operands):
            return None
        is_signed = operation.types[0].signed if step.operation in ("min", "max") else None
        return (step.operation, step.access.size, is_signed) if is_exact else step.new

    def _scope_of(self, target: _Target) -> Hashable:
        """Identifies the threads for which an atomic is indivisible. A batch is one cluster."""
        threads = self._context.threads
        if self._access.scope == "cta":
            return threads, threads.block[self._lanes[target.row]]
        return threads if self._access.scope == "cluster" else None

    def _set_result(self, result: Term, values: list[Value | None]) -> None:
        """Sets a result of the step. A lane that takes no part, or faults, gets undefined bits."""
        if None in values or any(on is not TRUE for on in self._enabled):
            values = [
                undefined if value is None else choose(on, value, undefined, result.width)
                for value, undefined, on in zip(values, values_of(self._context, result), self._enabled, strict=True)
            ]
        self._context.results[result] = lanes_from(value for value in values if value is not None)

    def _read(self, target: _Target, size: int) -> list[Value]:
        """Returns the value of each element of a load."""
        parts, whole = range(0, self._access.size, size), self._access.size
        offset, span, written = target.offset, target.span, target.storage.written
        condition = self._conditions[target.row] & target.selected
        may_be_stale = written and not self._access.is_coherent
        if may_be_stale and (isinstance(offset, Term) or not written.isdisjoint(range(offset, offset + whole))):
            raise UndecidedError("this load is not coherent, so it may miss what the kernel has stored there")
        if not isinstance(offset, Term):
            self._record(target, READ, condition, offset, whole)
            return [target.storage.get(offset + part, size) for part in parts]
        if not span:
            return list(self._domain.undefined(8 * size, len(parts)))
        self._record(target, READ, condition, target.origin + span[0], span[-1] + whole - span[0])
        return [self._looked_up(target, offset, part, size) for part in parts]

    def _looked_up(self, target: _Target, offset: Term, part: int, size: int) -> Value:
        contents = target.region.initial
        if isinstance(contents, Contents) and size >= (element := contents.buffer.type).size:
            is_free_input = not (contents.buffer.given_ranges or target.storage.written)
            if is_free_input:
                first = (offset + part) >> element.size.bit_length() - 1
                indices = (self._domain.normaliser(first + step) for step in range(size // element.size))
                return concat(element_at(contents.name, index, element.width) for index in indices)
        index = self._index_in_span(target)
        self._domain.work += _TABLE_ENTRY_WORK * len(target.span)
        table = tuple(target.storage.get(target.origin + start + part, size) for start in target.span)
        return self._domain.entry(table, index, 8 * size)

    def _index_in_span(self, target: _Target) -> Term:
        """Returns an index no wider than the span needs, so that it is one term however the address was formed."""
        span = target.span
        if len(span) > _MOST_OFFSETS:
            raise UndecidedError(f"this address depends on the data, and has over {_MOST_OFFSETS:,} possible values")
        self._context.state.settings.deadline.check()
        distance = as_term(target.offset, ADDRESS_WIDTH) - span.start
        width = max(len(span) - 1, 1).bit_length()
        return self._domain.normaliser(distance.bits(span.step.bit_length() - 1, width))

    def _offsets(self, target: _Target) -> Iterator[tuple[Term, int]]:
        """Yields each offset that a write may go to, with the condition under which it does."""
        condition = self._conditions[target.row] & target.selected
        if not isinstance(target.offset, Term):
            yield condition, target.offset
            return
        index = self._index_in_span(target)
        self._domain.charge_terms(_TERMS_PER_OFFSET * len(target.span))
        for number, offset in enumerate(target.span):
            yield condition & index.equals(number), target.origin + offset

    def _record(self, target: _Target, kind: CommutingClass, condition: Term, offset: int, size: int) -> None:
        """Hands the access to the race checker."""
        context, order, lane = self._context, self._symbolic.order, self._lanes[target.row]
        if target.region.space == "shared" and context.threads.block_count > 1:
            order.note_shared_access(context, self._access, lane, offset // target.region.stride, context.time)
        if (history := self._symbolic.history_of(target.region)) is not None:
            is_plain = self._access.order == "weak" and not isinstance(context.current_step, MbarrierInit)
            history.add(
                AccessRecord(order, lane, context.time, kind, condition, context.operation, is_plain), offset, size
            )


def _add_case(values: list[Value | None], target: _Target, value: Value, width: int) -> None:
    """Adds a case to what a lane reads. The first needs no condition, as it remains when no other is selected."""
    other = values[target.row]
    values[target.row] = value if other is None else choose(target.selected, value, other, width)


def _updated(step: Atomic, old: Term, substitute: Substitution, condition: Term) -> Term:
    """Returns what memory holds after an atomic that happens under a condition."""
    if condition is TRUE:
        return substitute(step.new)
    if step.new.operator is Operator.ADD and step.old in step.new.operands:
        # With the condition inside the addend, every order of the additions has one normal form.
        addends = [operand for operand in step.new.operands if operand is not step.old]
        return old + select(condition, substitute(addends[0]), 0)
    return select(condition, substitute(step.new), old)


@lru_cache(maxsize=8)
def _registers_read(routine: Routine) -> frozenset[Register]:
    return frozenset(registers_of(routine.results)).union(*(operation.reads for operation in routine.operations))
