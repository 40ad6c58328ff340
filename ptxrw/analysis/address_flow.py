"""Follows the addresses of buffers and variables through arithmetic, to find where more than an offset is added."""

from collections.abc import Callable, Collection, Iterable
from enum import IntEnum, auto

from ptxrw.ir.program import Operation
from ptxrw.ir.spaces import ADDRESS_WIDTH
from ptxrw.ir.specials import Varies, entry_of
from ptxrw.ir.steps import Assign, MemoryLoad, Result
from ptxrw.ir.symbols import Register, Special, Variable
from ptxrw.terms.operators import Operator
from ptxrw.terms.term import Term
from ptxrw.terms.walk import inputs, is_input, subterms

_NARROWEST_ADDRESS = 32  # bits


class Placement(IntEnum):
    """How a value depends on where the buffers and variables lie."""

    NONE = auto()
    OFFSET = auto()  # it is one address plus a number that depends on none
    ANY = auto()


def placement_of(root: Term, of_input: Callable[[Term], Placement]) -> Placement:
    known: dict[Term, Placement] = {}
    for term in subterms([root]):
        known[term] = of_input(term) if is_input(term) else _applied(term, [known[each] for each in term.operands])
    return known[root]


def _applied(term: Term, operands: list[Placement]) -> Placement:
    placed = [index for index, each in enumerate(operands) if each is not Placement.NONE]
    if not placed:
        return Placement.NONE
    match term.operator:
        case Operator.ADD:
            keeps_offset = len(placed) == 1
        case Operator.SUBTRACT:
            keeps_offset = placed == [0]
        case Operator.SELECT:
            keeps_offset = 0 not in placed
        case Operator.EXTRACT:
            keeps_offset = term.attribute == 0 and term.width >= _NARROWEST_ADDRESS
        case Operator.CONCAT:
            keeps_offset = all(each.value == 0 for each in term.operands[1:])
        case _:
            keeps_offset = False
    return max(operands) if keeps_offset else Placement.ANY


def mixing_block_index(operations: Iterable[Operation], numbers: Collection[Variable]) -> Operation | None:
    """Returns an operation whose result depends on the block's index, and on an address by more than an offset.

    The analysis is flow-insensitive. `numbers` are the parameters that are known to hold no address.
    """
    assignments = [(each, step) for each in operations for step in each.steps() or () if isinstance(step, Assign)]
    placements: dict[Register, Placement] = {}
    indexed: set[Register] = set()

    def of_input(leaf: Term) -> Placement:
        if isinstance(key := leaf.attribute, Result):
            return _of_result(operation, leaf, numbers, placements)
        return Placement.OFFSET if isinstance(key, Variable) else placements.get(key, Placement.NONE)

    is_settled = False
    while not is_settled:
        before = dict(placements), len(indexed)
        for operation, step in assignments:
            own = placements.get(step.register, Placement.NONE)
            placements[step.register] = max(own, placement_of(step.value, of_input))
            if not indexed.isdisjoint(operation.reads) or any(map(varies_by_block, inputs([step.value]))):
                indexed.add(step.register)
            if placements[step.register] is Placement.ANY and step.register in indexed:
                return operation
        is_settled = before == (placements, len(indexed))
    return None


def _of_result(
    operation: Operation, result: Term, numbers: Collection[Variable], placements: dict[Register, Placement]
) -> Placement:
    for step in operation.steps() or ():
        if isinstance(step, MemoryLoad) and step.access.space == "param":
            is_number = all(leaf.attribute in numbers for leaf in inputs([step.access.address]))
            return Placement.NONE if is_number else Placement.OFFSET
        if isinstance(step, MemoryLoad):
            return Placement.OFFSET if result.width == ADDRESS_WIDTH else Placement.NONE
    is_placed = any(placements.get(each, Placement.NONE) is not Placement.NONE for each in operation.reads)
    return Placement.ANY if is_placed else Placement.NONE


def varies_by_block(leaf: Term) -> bool:
    key = leaf.attribute
    return isinstance(key, Special) and entry_of(key).varies in (Varies.BY_CLUSTER, Varies.BY_BLOCK)
