"""Superword vectorisation: the like instructions of straight-line code are run as one, with a row of lanes for each.

An instruction costs nearly as much for one lane as for hundreds, so unrolled loops of few threads gain most. A *run*
only computes, loads and stores. Its nodes are scheduled as soon as possible, and those that are alike and at one level
form a *pack*. A chain of `fma` becomes a dot product. The stores come last and in order, once the addresses have shown
that no load has overtaken one that it depends on. Registers are written at the end, and only if they are live.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple, TypeAlias

import numpy as np

from ptxrw.analysis.liveness import liveness_of
from ptxrw.ir.steps import Access, MemoryLoad, MemoryStore, Result
from ptxrw.ir.symbols import Register
from ptxrw.machine import transfers
from ptxrw.machine.context import InstructionContext
from ptxrw.machine.decoding import DecodedOperation, DecodedRoutine
from ptxrw.machine.domain import Purpose
from ptxrw.machine.faults import FaultError
from ptxrw.machine.lanes import Indices
from ptxrw.machine.memory.access import AccessRequest
from ptxrw.machine.reals.domain import RealDomain
from ptxrw.machine.reals.formulas import FormulaNode
from ptxrw.machine.reals.values import Pieces, aligned, as_lanes, as_pieces
from ptxrw.terms.evaluation import WORD, lanes_of
from ptxrw.terms.operators import Operator
from ptxrw.terms.term import TRUE, Term
from ptxrw.terms.walk import inputs
from ptxrw.undecided import UndecidedError

_LONGEST_RUN = 1024  # operations
_DISJOINT_SPACES = {"global", "shared", "local", "const"}
_INTEGER_WORK = 10
_PACK_COST = 1.2  # in operations; a pack of integer operators costs a quarter of that


_Action: TypeAlias = FormulaNode | MemoryLoad | MemoryStore


@dataclass(eq=False)
class _Item:
    """An input or a constant, which is given by its term; or a node or an access, with its operands."""

    action: Term | _Action
    operands: list[_Value] = field(default_factory=list)
    line: int = 0
    stores_before: int = 0
    level: int = 0


_Value: TypeAlias = tuple[_Item, int]  # a load has several results


_Store: TypeAlias = tuple[MemoryStore, "_Accesses", list[Pieces]]


class _Gather(NamedTuple):
    """Picks rows from the concatenation of earlier results."""

    sources: tuple[int, ...]
    rows: Indices | None  # None for all, in order


class _Pack(NamedTuple):
    action: _Action
    size: int
    operands: tuple[_Gather, ...]  # those of a dot product have a row for each product, in order
    line: int
    stores_before: Indices


def _is_constant(value: _Value) -> bool:
    return isinstance(value[0].action, Term) and value[0].action.value is not None


def _shape_of(action: Term | _Action) -> Hashable:
    assert isinstance(action, MemoryLoad | MemoryStore)
    access, elements = action.access, action.results if isinstance(action, MemoryLoad) else action.values
    return access.space, access.size, access.alignment, len(elements)


class _Accesses(NamedTuple):
    """Those of a pack."""

    request: AccessRequest
    stores_before: Indices  # in the run, for each member

    def may_overtake(self, stores: _Accesses) -> bool:
        """Says whether one of these loads may read what an earlier one of those stores writes."""
        ours, theirs = self.request, stores.request
        if self.stores_before.max() <= stores.stores_before[0]:
            return False
        if ours.space != theirs.space:
            return not {ours.space, theirs.space} <= _DISJOINT_SPACES
        unit, lanes = max(ours.size, theirs.size), len(ours.addresses) // len(self.stores_before)
        read, written = ours.addresses // unit, theirs.addresses // unit  # each is aligned to its size, or faults
        order = np.argsort(written, kind="stable")
        earliest = order.take(np.searchsorted(written[order], read), mode="clip")
        is_earlier = stores.stores_before[earliest // lanes] < self.stores_before.repeat(lanes)
        return bool(np.count_nonzero((written[earliest] == read) & is_earlier))


def _is_straight(decoded: DecodedOperation, *, has_stores: bool) -> bool:
    """Says whether the operation may be part of a run."""
    if decoded.guard is not TRUE or decoded.effects is None or len(decoded.effects) > 1:
        return False
    loaded: tuple[Term, ...] = ()
    terms = decoded.assigned_values
    for step in decoded.effects:
        if not isinstance(step, MemoryLoad | MemoryStore):
            return False
        if step.access.when is not TRUE or step.access.alignment < step.access.size:
            return False
        if isinstance(step, MemoryLoad):
            loaded = step.results
        elif has_stores:
            terms = (*terms, *step.values)
        else:
            return False
    read = inputs(terms)
    is_open = any(
        each.operator is Operator.UNDEFINED or type(each.attribute) is Result for each in set(read) - {*loaded}
    )
    return not is_open and all(each.width <= WORD for each in (*read, *terms))


def end_of_run(code: DecodedRoutine, start: int, *, has_stores: bool) -> int:
    block = code.flow.block_at(start)
    limit = min(block.start + len(block.operations), start + _LONGEST_RUN)
    ends = (each for each in range(start, limit) if not _is_straight(code.decoded_at(each), has_stores=has_stores))
    return next(ends, limit)


class _Graph:
    """The data flow of a run."""

    def __init__(self, domain: RealDomain) -> None:
        self._domain = domain
        self.leaves: dict[Term, _Item] = {}
        self.items: list[_Item] = []  # operands first
        self.stores: list[_Item] = []  # in order
        self.registers: dict[Register, _Value] = {}

    def add(self, decoded: DecodedOperation) -> None:
        results: dict[Term, _Value] = {}
        for step in decoded.effects or ():
            if isinstance(step, MemoryStore):
                operands = self._values((step.access.address, *step.values), results, decoded.line)
                self.stores.append(_Item(step, operands, decoded.line, len(self.stores)))
                continue
            assert isinstance(step, MemoryLoad)
            load = self._item(step, self._values((step.access.address,), results, decoded.line), decoded.line)
            results = {result: (load, index) for index, result in enumerate(step.results)}
        values = self._values(decoded.assigned_values, results, decoded.line)
        self.registers.update(zip((each.register for each in decoded.assignments), values, strict=True))

    def _values(self, terms: tuple[Term, ...], results: dict[Term, _Value], line: int) -> list[_Value]:
        formula = self._domain.formula(terms)
        slots = formula.results
        values = [
            results.get(each) or self.registers.get(each.attribute) or self._leaf(each) for each in formula.inputs
        ]
        for step, operands in formula.steps:
            if isinstance(step, Term):
                values.append(self._leaf(step))
            else:
                values.append((self._item(step, [values[each] for each in operands], line), 0))
        return [values[slot] for slot in slots]

    def _leaf(self, term: Term) -> _Value:
        return self.leaves.setdefault(term, _Item(term)), 0

    def _item(self, action: _Action, operands: list[_Value], line: int) -> _Item:
        self.items.append(_Item(action, operands, line, len(self.stores)))
        return self.items[-1]

    def order_operands(self) -> None:
        """Puts the more used of two operands that commute second, so that a pack has its common factor on one side."""
        uses = Counter(value for item in self.items for value in item.operands)
        for item in self.items:
            if isinstance(item.action, FormulaNode) and item.action.commutes:
                item.operands[:2] = sorted(item.operands[:2], key=lambda value: (_is_constant(value), uses[value]))

    def fuse_chains(self, kept: Sequence[_Value]) -> None:
        """Lets an `fma` absorb the one before it, if nothing else uses that. The pairs of factors come first."""
        uses = Counter(
            item for item, _ in (*kept, *(value for each in (*self.items, *self.stores) for value in each.operands))
        )
        absorbed = set()
        for item in self.items:
            if isinstance(item.action, FormulaNode) and item.action.function and item.action.function.name == "fma":
                earlier, _ = item.operands[-1]
                if earlier.action is item.action and uses[earlier] == 1:
                    item.operands = [*earlier.operands[:-1], *item.operands[:-1], earlier.operands[-1]]
                    absorbed.add(earlier)
        self.items = [item for item in self.items if item not in absorbed]

    def packs(self) -> list[list[_Item]]:
        packs: dict[tuple[int, Hashable], list[_Item]] = defaultdict(list)
        for item in self.items:
            item.level = 1 + max(operand.level for operand, _ in item.operands)
            action, shape = item.action, len(item.operands)
            if isinstance(action, MemoryLoad):
                packs[item.level, _shape_of(action)].append(item)
            else:
                packs[item.level, (id(action), shape, *map(_is_constant, item.operands))].append(item)
        stores = [list(alike) for _, alike in groupby(self.stores, key=lambda item: _shape_of(item.action))]
        return [*(packs[key] for key in sorted(packs, key=lambda key: key[0])), *stores]


class SuperwordRun:
    """The operations from `start` up to `end`, as packs. Each result has a row for each member of its pack."""

    def __init__(self, domain: RealDomain, code: DecodedRoutine, start: int, end: int) -> None:
        graph = _Graph(domain)
        for position in range(start, end):
            graph.add(code.decoded_at(position))
        live = liveness_of(code.flow).live_at(end)
        kept = {register: value for register, value in graph.registers.items() if register in live}
        graph.order_operands()
        if not domain.is_bit_exact:
            graph.fuse_chains(list(kept.values()))
        self.end, self._domain = end, domain
        self._sizes: list[int] = []  # of the results
        self._places: dict[_Value, tuple[int, int]] = {}  # the result and the row
        self._inputs, self._constants = self._place_leaves(graph)
        self._packs = [self._pack(members) for members in graph.packs()]
        self._outputs = [(register, *self._places[value]) for register, value in kept.items()]
        cheap = sum(isinstance(pack.action, FormulaNode) and pack.action.is_integer for pack in self._packs)
        self.is_worthwhile = end - start > _PACK_COST * (1 + len(self._packs) - cheap + cheap / 4)

    def _place(self, values: Sequence[_Value]) -> None:
        self._places.update((value, (len(self._sizes), row)) for row, value in enumerate(values))
        self._sizes.append(len(values))

    def _place_leaves(self, graph: _Graph) -> tuple[list[list[Term]], list[Pieces]]:
        """The inputs, or the constants, that have one width and are used alike make one result."""
        groups: dict[tuple[bool, int, object], list[Term]] = defaultdict(list)
        users = {
            operand: (id(item.action), place == len(item.operands) - 1)
            for item in graph.items
            for place, (operand, _) in enumerate(item.operands)
        }
        for term, item in graph.leaves.items():
            groups[term.value is not None, term.width, users.get(item)].append(term)
        inputs, constants = [], []
        for (is_constant, width, _), terms in sorted(groups.items(), key=lambda group: group[0][0]):
            self._place([(graph.leaves[term], 0) for term in terms])
            if is_constant:
                constants.append(Pieces.known(lanes_of((term.attribute for term in terms), width)[:, None], width))
            else:
                inputs.append(terms)
        return inputs, constants

    def _pack(self, members: list[_Item]) -> _Pack:
        action, operands = members[0].action, [item.operands for item in members]
        assert not isinstance(action, Term)
        if isinstance(action, FormulaNode) and action.function and action.function.name == "fma":
            factors = ([value for each in operands for value in each[side:-1:2]] for side in (0, 1))
            columns = [*factors, [each[-1] for each in operands]]
        else:
            columns = [list(column) for column in zip(*operands, strict=True)]
        pack = _Pack(
            action,
            len(members),
            tuple(map(self._gather, columns)),
            members[0].line,
            np.array([each.stores_before for each in members]),
        )
        for index in range(len(action.results) if isinstance(action, MemoryLoad) else 1):
            self._place([(item, index) for item in members])
        return pack

    def _gather(self, values: Sequence[_Value]) -> _Gather:
        places = [self._places[value] for value in values]
        sources = tuple(dict.fromkeys(source for source, _ in places))
        starts = dict(zip(sources, np.cumsum([0, *(self._sizes[each] for each in sources)]).tolist(), strict=False))
        rows = [starts[source] + row for source, row in places]
        is_whole = rows == list(range(sum(self._sizes[each] for each in sources)))
        return _Gather(sources, None if is_whole else np.array(rows))

    def run(self, context: InstructionContext) -> bool:
        """Returns whether it has run. If not, nothing has changed, and the operations must run one by one."""
        try:
            results, stores = self._computed_results(context)
        except (FaultError, UndecidedError):  # one by one, the operations name the right line
            return False
        if results is None:
            self.is_worthwhile = False
            return False
        for step, (request, _), values in stores:
            elements = [as_lanes(each.ravel()) for each in values]
            transfers.write(_repeated(context, request), step, step.access, request, elements)
        for register, result, row in self._outputs:
            context.frame.registers.write(register, context.lanes, as_lanes(results[result].row(row)))
        return True

    def _computed_results(self, context: InstructionContext) -> tuple[list[Pieces] | None, list[_Store]]:
        """Returns the results, or None if a load may have overtaken a store to its address; and the stores."""
        stores: list[_Store] = []
        loads: list[_Accesses] = []
        count = len(context.lanes)
        results = [
            _stacked([as_pieces(context.input(term)) for term in terms], count).trimmed() for terms in self._inputs
        ]
        results += [each.repeat(count, axis=1) for each in self._constants]
        for pack in self._packs:
            operands = [_gathered(results, each) for each in pack.operands]
            self._domain.reals.line = pack.line
            if isinstance(step := pack.action, MemoryLoad):
                request = self._request(step.access, operands[0], writes=False)
                loads.append(_Accesses(request, pack.stores_before))
                loaded = transfers.read(_repeated(context, request), step, step.access, request, len(step.results))
                results += [as_pieces(each).reshape(pack.size, count) for each in loaded]
            elif isinstance(step, MemoryStore):
                request = self._request(step.access, operands[0], writes=True)
                stores.append((step, _Accesses(request, pack.stores_before), operands[1:]))
            elif step.is_integer and all(each.data.shape[1] == 1 for each in operands):
                self._domain.work += _INTEGER_WORK
                bits = step.on_bits([each.known_bits() for each in operands])
                results.append(Pieces.known(bits, step.width))
            else:
                results.append(self._computed(step, pack.size, operands).reshape(pack.size, count))
        has_overtaken = any(load.may_overtake(store) for _, store, _ in stores for load in loads)
        return None if has_overtaken else results, stores

    def _request(self, access: Access, addresses: Pieces, *, writes: bool) -> AccessRequest:
        numbers = self._domain.numbers(as_lanes(addresses.ravel()), Purpose.ADDRESS)
        return AccessRequest(access.space, numbers, access.size, access.alignment, writes)

    def _computed(self, node: FormulaNode, size: int, operands: list[Pieces]) -> Pieces:
        domain = self._domain
        members = [each.reshape(size, -1, each.data.shape[-1]) for each in operands]
        if size > 1 and node.function is not None and not all(map(domain.algebra.are_alike, members)):
            results = [self._computed(node, 1, [each[row] for each in members]).ravel() for row in range(size)]
            return _stacked(results, operands[-1].shape[1])
        if len(operands[0]) > size:
            return domain.dot(node, members[0], members[1], operands[2])
        result = domain.computed(node, [each.ravel() for each in operands])
        return result if len(result) == operands[0].size else result.repeat(operands[0].size)


def _repeated(context: InstructionContext, request: AccessRequest) -> InstructionContext:
    """Returns the context that has the lanes once for each member of a pack."""
    return context.narrowed(np.arange(len(request.addresses)) % len(context.lanes))


def _stacked(values: Sequence[Pieces], count: int) -> Pieces:
    data = aligned([each if each.data.shape[2] == count else each.repeat(count) for each in values])
    return Pieces(np.concatenate(data, axis=2), values[0].width).reshape(len(values), count)


def _gathered(results: Sequence[Pieces], gather: _Gather) -> Pieces:
    sources = [results[each] for each in gather.sources]
    whole = sources[0] if len(sources) == 1 else Pieces(np.concatenate(aligned(sources), axis=2), sources[0].width)
    return whole if gather.rows is None else Pieces(whole.data.take(gather.rows, axis=2), whole.width)
