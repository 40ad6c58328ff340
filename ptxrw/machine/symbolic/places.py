"""Where accesses go, when addresses and conditions may depend on the data."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ptxrw.ir.steps import Access
from ptxrw.launch.contents import Contents
from ptxrw.machine.context import InstructionContext
from ptxrw.machine.domain import Purpose
from ptxrw.machine.faults import FaultError
from ptxrw.machine.memory.access import AccessRequest, ResolvedAccess
from ptxrw.machine.memory.regions import AREAS, Region
from ptxrw.machine.symbolic.addresses import Relocatable
from ptxrw.machine.symbolic.ledger import SideConditions
from ptxrw.machine.symbolic.questions import CachedOracle
from ptxrw.machine.symbolic.storage import TermBytes
from ptxrw.machine.symbolic.values import Value, as_value
from ptxrw.terms.evaluation import Evaluation, lanes_of
from ptxrw.terms.operators import Operator
from ptxrw.terms.term import FALSE, TRUE, Term
from ptxrw.terms.walk import rebuilt
from ptxrw.undecided import UndecidedError

_DEEPEST_CHOICE = 4


class AccessTarget(NamedTuple):
    """A lane's access goes to `origin + offset` in the storage, if `choice` holds."""

    row: int
    choice: Term
    region: Region
    storage: TermBytes
    origin: int
    offset: Value
    span: range = range(0)  # of an offset that is not known: its values, where it does not fault


@dataclass(frozen=True)
class Locator:
    """For one step. An access that may fault is entered in the ledger, and otherwise taken to go well."""

    context: InstructionContext
    access: Access
    writes: bool
    conditions: list[Term]  # under which each lane takes part
    domain: Relocatable
    ledger: SideConditions
    questions: CachedOracle

    def places(self, addresses: list[Value]) -> list[AccessTarget]:
        known: list[tuple[int, Term, int]] = []
        places = []
        for row, address in enumerate(addresses):
            for choice, case in self._cases(address) if self.conditions[row] is not FALSE else ():
                if isinstance(case, Term):
                    places.append(self._anywhere(row, choice, case))
                else:
                    known.append((row, choice, case))
        return [*self._known(known), *places]

    def _cases(self, address: Value, choice: Term = TRUE, depth: int = 0) -> Iterator[tuple[Term, Value]]:
        """Takes choices between addresses apart."""
        address = self.domain.number_of(address, Purpose.ADDRESS)
        if not isinstance(address, Term) or depth == _DEEPEST_CHOICE or (fork := self._fork_in(address)) is None:
            yield choice, address
            return
        condition, if_true, if_false = fork
        yield from self._cases(as_value(if_true), choice & condition, depth + 1)
        yield from self._cases(as_value(if_false), choice & ~condition, depth + 1)

    def _fork_in(self, address: Term, depth: int = 0) -> tuple[Term, ...] | None:
        if address.operator is Operator.SELECT:
            return address.operands
        if depth == _DEEPEST_CHOICE or address.operator not in (Operator.ADD, Operator.CONCAT, Operator.EXTRACT):
            return None
        unknown = [operand for operand in address.operands if not self.domain.is_settled(operand)]
        chosen = (
            unknown if len(unknown) == 1 else [each for each in unknown if len(self.domain.inputs.starts_in(each)) > 1]
        )
        if not chosen or (fork := self._fork_in(chosen[0], depth + 1)) is None:
            return None
        arms = ([arm if each is chosen[0] else each for each in address.operands] for arm in fork[1:])
        return fork[0], *(rebuilt(address, operands) for operands in arms)

    def _resolve(self, rows: list[int], addresses: list[int]) -> list[ResolvedAccess]:
        access = self.access
        request = AccessRequest(
            access.space, np.array(addresses, np.uint64), access.size, access.alignment, self.writes
        )
        return self.context.narrowed(np.array(rows)).resolve(request)

    def _known(self, cases: list[tuple[int, Term, int]]) -> Iterator[AccessTarget]:
        try:
            reaches = self._resolve([case[0] for case in cases], [case[2] for case in cases]) if cases else []
        except FaultError:
            if len(cases) == 1:
                self.ledger.fault(self.conditions[cases[0][0]] & cases[0][1], self.context.operation)
            else:
                yield from (place for case in cases for place in self._known([case]))
            return
        for reach in reaches:
            assert isinstance(reach.storage, TermBytes)
            chosen = cases if reach.rows is None else [cases[index] for index in reach.rows]
            for (row, choice, _), offset in zip(chosen, reach.offsets.tolist(), strict=True):
                yield AccessTarget(row, choice, reach.region, reach.storage, 0, offset)

    def _anywhere(self, row: int, choice: Term, address: Term) -> AccessTarget:
        region, offset = self.domain.taken_apart(address)
        if region is None:
            self.domain.check_may_be_a_number(address)
        if region is None or not isinstance(region.initial, Contents):
            pinned = offset + (region.base if region else 0)
            return self._checked(self._in_a_variable(row, choice, pinned, region), is_in_a_buffer=False)
        if self.access.space not in ("global", "generic"):
            raise UndecidedError(f"this address of {region} is used for .{self.access.space} memory")
        storage = self.context.memory.storage(region)
        assert isinstance(storage, TermBytes)
        return self._checked(AccessTarget(row, choice, region, storage, 0, offset), is_in_a_buffer=True)

    def _checked(self, place: AccessTarget, *, is_in_a_buffer: bool) -> AccessTarget:
        """Notes when the access faults, and gives the place its span."""
        offset, last, step = place.offset, place.region.size - self.access.size, self.access.alignment
        assert isinstance(offset, Term)
        values = self.questions.range_of(offset, last)
        is_outside = FALSE if values is not None else offset.greater(last) if last >= 0 else TRUE
        is_bad = self.domain.normaliser(is_outside | ~(offset & step - 1).equals(0))
        happens = self.conditions[place.row] & place.choice & is_bad
        if is_in_a_buffer or values is not None or self._is_isolated(place.region, offset):
            self.ledger.fault(happens, self.context.operation)
        elif happens is not FALSE:
            self.ledger.strays.setdefault(happens, self.context.operation)
        if values is None:
            values = range(self.domain.normaliser.bounds(offset).unsigned.low, last + 1)
        return place._replace(span=range(values.start + -values.start % step, values.stop, step))

    def _in_a_variable(self, row: int, choice: Term, address: Term, owner: Region | None) -> AccessTarget:
        """In that block's copy which the address points into when the data is all zero, or at its extremes."""
        zero = Evaluation(lambda term: lanes_of([0], term.width), lambda term, _: lanes_of([0], term.width))
        for guess in (int(zero(address)[0]), *self.domain.normaliser.bounds(address).unsigned):
            probe = guess - guess % self.access.alignment
            try:
                (reach,) = self._resolve([row], [probe])
            except FaultError:
                continue
            is_meant = reach.region is owner if owner else not isinstance(reach.region.initial, Contents)
            if is_meant and isinstance(reach.storage, TermBytes):
                within = int(reach.offsets[0]) % reach.region.stride
                offset = self.domain.normaliser(address - (probe - within))
                return AccessTarget(row, choice, reach.region, reach.storage, int(reach.offsets[0]) - within, offset)
        raise UndecidedError("this address depends on the data, and it is not clear what it points into")

    def _is_isolated(self, region: Region, offset: Term) -> bool:
        """Whether an access that leaves the variable can only fault."""
        reach, gap = self.domain.normaliser.bounds(offset).signed, AREAS[region.space].gap
        if -gap < reach.low and reach.high + self.access.size < region.size + gap:
            return True
        batch = self.context
        is_alone = batch.memory.grid.layout.spaces["shared"].regions == [region]
        return is_alone and self.access.space == "shared" and batch.threads.block_count == 1
