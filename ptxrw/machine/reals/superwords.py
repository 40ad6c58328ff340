"""Superword vectorisation: the like instructions of straight-line code are run as one, with a row of lanes for each.

An instruction costs nearly as much for one lane as for hundreds, so unrolled loops of few threads gain most. A *run*
only computes and loads. Its nodes are scheduled as soon as possible, and those that are alike and at one level form a
*pack*. A chain of `fma` becomes a dot product. Registers are written at the end, and only if they are live.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

import numpy as np

from ptxrw.analysis.liveness import liveness_of
from ptxrw.ir.steps import MemoryLoad, Result
from ptxrw.ir.symbols import Register
from ptxrw.machine import transfers
from ptxrw.machine.context import InstructionContext
from ptxrw.machine.decoding import DecodedOperation, DecodedRoutine
from ptxrw.machine.domain import Purpose
from ptxrw.machine.lanes import Indices
from ptxrw.machine.memory.access import AccessRequest
from ptxrw.machine.reals.domain import RealDomain
from ptxrw.machine.reals.formulas import FormulaNode
from ptxrw.machine.reals.values import Pieces, aligned, as_lanes, as_pieces
from ptxrw.terms.evaluation import WORD, lanes_of
from ptxrw.terms.operators import Operator
from ptxrw.terms.term import TRUE, Term
from ptxrw.terms.walk import inputs

_LONGEST_RUN = 1024  # operations
_INTEGER_WORK = 10
_LEAST_GAIN = 2  # operations for each pack


@dataclass(eq=False)
class _Item:
    """An input or a constant, which is given by its term; or a node or a load, with its operands."""

    action: Term | FormulaNode | MemoryLoad
    operands: list[_Value] = field(default_factory=list)
    line: int = 0
    level: int = 0


_Value: TypeAlias = tuple[_Item, int]  # a load has several results


class _Gather(NamedTuple):
    """Picks rows from the concatenation of earlier results."""

    sources: tuple[int, ...]
    rows: Indices | None  # None for all, in order


class _Pack(NamedTuple):
    action: FormulaNode | MemoryLoad
    size: int
    operands: tuple[_Gather, ...]  # those of a dot product have a row for each product, in order
    line: int


def _is_constant(value: _Value) -> bool:
    return isinstance(value[0].action, Term) and value[0].action.value is not None


def is_straight(decoded: DecodedOperation) -> bool:
    """Says whether the operation may be part of a run."""
    if decoded.guard is not TRUE or decoded.effects is None or len(decoded.effects) > 1:
        return False
    loaded: tuple[Term, ...] = ()
    for step in decoded.effects:
        if not isinstance(step, MemoryLoad) or step.access.when is not TRUE:
            return False
        loaded = step.results
    read = inputs(decoded.assigned_values)
    is_open = any(
        each.operator is Operator.UNDEFINED or type(each.attribute) is Result for each in set(read) - {*loaded}
    )
    return not is_open and all(each.width <= WORD for each in (*read, *decoded.assigned_values))


def end_of_run(code: DecodedRoutine, start: int) -> int:
    block, end = code.flow.block_at(start), start
    while end < min(block.start + len(block.operations), start + _LONGEST_RUN) and is_straight(code.decoded_at(end)):
        end += 1
    return end


class _Graph:
    """The data flow of a run."""

    def __init__(self, domain: RealDomain) -> None:
        self._domain = domain
        self.leaves: dict[Term, _Item] = {}
        self.items: list[_Item] = []  # operands first
        self.registers: dict[Register, _Value] = {}

    def add(self, decoded: DecodedOperation) -> None:
        results: dict[Term, _Value] = {}
        for step in decoded.effects or ():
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

    def _item(self, action: FormulaNode | MemoryLoad, operands: list[_Value], line: int) -> _Item:
        self.items.append(_Item(action, operands, line))
        return self.items[-1]

    def order_operands(self) -> None:
        """Puts the more used of two operands that commute second, so that a pack has its common factor on one side."""
        uses = Counter(value for item in self.items for value in item.operands)
        for item in self.items:
            if isinstance(item.action, FormulaNode) and item.action.commutes:
                item.operands[:2] = sorted(item.operands[:2], key=lambda value: (_is_constant(value), uses[value]))

    def fuse_chains(self, kept: Sequence[_Value]) -> None:
        """Lets an `fma` absorb the one before it, if nothing else uses that. The pairs of factors come first."""
        uses = Counter(item for item, _ in (*kept, *(value for each in self.items for value in each.operands)))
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
                access = action.access
                packs[item.level, (access.space, access.size, access.alignment, len(action.results))].append(item)
            else:
                packs[item.level, (id(action), shape, *map(_is_constant, item.operands))].append(item)
        return [packs[key] for key in sorted(packs, key=lambda key: key[0])]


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
        self.is_worthwhile = end - start >= _LEAST_GAIN * max(len(self._packs), 2)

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
        pack = _Pack(action, len(members), tuple(map(self._gather, columns)), members[0].line)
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

    def run(self, context: InstructionContext) -> None:
        """Changes nothing if it raises."""
        count = len(context.lanes)
        results = [
            _stacked([as_pieces(context.input(term)) for term in terms], count).trimmed() for terms in self._inputs
        ]
        results += [each.repeat(count, axis=1) for each in self._constants]
        for pack in self._packs:
            operands = [_gathered(results, each) for each in pack.operands]
            self._domain.reals.line = pack.line
            if isinstance(pack.action, MemoryLoad):
                results += [each.reshape(pack.size, count) for each in self._loaded(context, pack.action, operands[0])]
            elif pack.action.is_integer and all(each.data.shape[1] == 1 for each in operands):
                self._domain.work += _INTEGER_WORK
                bits = pack.action.on_bits([each.known_bits() for each in operands])
                results.append(Pieces.known(bits, pack.action.width))
            else:
                results.append(self._computed(pack.action, pack.size, operands).reshape(pack.size, count))
        for register, result, row in self._outputs:
            context.frame.registers.write(register, context.lanes, as_lanes(results[result].row(row)))

    def _loaded(self, context: InstructionContext, step: MemoryLoad, addresses: Pieces) -> list[Pieces]:
        access, numbers = step.access, self._domain.numbers(as_lanes(addresses.ravel()), Purpose.ADDRESS)
        lanes = context.narrowed(np.arange(len(numbers)) % len(context.lanes))
        request = AccessRequest(access.space, numbers, access.size, access.alignment, writes=False)
        return [as_pieces(each) for each in transfers.read(lanes, step, access, request, len(step.results))]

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


def _stacked(values: Sequence[Pieces], count: int) -> Pieces:
    data = aligned([each if each.data.shape[2] == count else each.repeat(count) for each in values])
    return Pieces(np.concatenate(data, axis=2), values[0].width).reshape(len(values), count)


def _gathered(results: Sequence[Pieces], gather: _Gather) -> Pieces:
    sources = [results[each] for each in gather.sources]
    whole = sources[0] if len(sources) == 1 else Pieces(np.concatenate(aligned(sources), axis=2), sources[0].width)
    return whole if gather.rows is None else Pieces(whole.data.take(gather.rows, axis=2), whole.width)
