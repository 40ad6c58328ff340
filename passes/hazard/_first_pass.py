"""A walk that threads really take: through the first iteration of loops, where undefined registers are met."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import TypeAlias

from ptxrw.analysis.control_flow import Block
from ptxrw.analysis.definedness import taint_of
from ptxrw.analysis.definitions import Definitions
from ptxrw.analysis.values import Asking, Values
from ptxrw.dimensions import WARP_SIZE
from ptxrw.ir.specials import special
from ptxrw.ir.steps import Exchange, MemoryLoad
from ptxrw.ir.symbols import Register, Special, Variable
from ptxrw.isa.lanes import LANE_BITS
from ptxrw.isa.program import PtxOperation
from ptxrw.terms.free import memory_read
from ptxrw.terms.operators import Operator
from ptxrw.terms.term import Term, concat, constant, select
from ptxrw.terms.walk import Substitution, inputs, subterms

# Changes what an operation writes, to ask what would follow if an assembler got it wrong.
Tampering: TypeAlias = Callable[[Values, PtxOperation, Term], Term]

# A value is followed into other lanes while it has at most this many terms; each lane needs a copy of them.
_LARGEST_EXCHANGED = 1500


class FirstPass(Values):
    """The `peeled` loops are in their first iteration. With `loops_end`, a loop is left whatever its test says.

    Arguments and plain global loads are reads of the free memories "param" and "global", so that reading twice agrees.
    """

    def __init__(
        self, definitions: Definitions, peeled: frozenset[Block], *, loops_end: bool, tampering: Tampering | None = None
    ) -> None:
        super().__init__(definitions)
        self._peeled = peeled
        self._loops_end = loops_end
        self._tampering = tampering

    def _at_header(self, header: Block, register: Register) -> Asking[Term]:
        if header in self._peeled:
            return (yield from self._merged(header, register))
        return (yield from super()._at_header(header, register))

    def _always_follows(self, dominator: Block, block: Block) -> bool:
        ends_a_loop = self._loops_end and dominator in self._loops_ending_in.get(block, ())
        return ends_a_loop or super()._always_follows(dominator, block)

    @cached_property
    def _loops_ending_in(self) -> dict[Block, frozenset[Block]]:
        endings: dict[Block, frozenset[Block]] = {}
        for loop in self.flow.loops.values():
            onwards = {target for block in loop.blocks for target in self.flow.graph.successors(block)} - loop.blocks
            if len(onwards) == 1:
                (ending,) = onwards
                endings[ending] = endings.get(ending, frozenset()) | loop.blocks
        return endings

    def _written(self, operation: PtxOperation, register: Register) -> Asking[Term]:
        written = yield from super()._written(operation, register)
        return written if self._tampering is None else self._tampering(self, operation, written)

    def _outcome(self, operation: PtxOperation, result: Term) -> Asking[Term]:
        unknown = yield from super()._outcome(operation, result)
        for step in self._meaning(operation) or ():
            if isinstance(step, MemoryLoad) and result in step.results and step.access.order == "weak":
                address = yield self._placed, operation, step.access.address
                if step.access.space == "global" or (step.access.space == "param" and self._is_argument(address)):
                    offset = step.results.index(result) * result.width // 8
                    return memory_read(step.access.space, address + offset, result.width)
            elif isinstance(step, Exchange):
                return (yield from self._exchanged(operation, step, result, unknown))
        return unknown

    @cached_property
    def _touched(self) -> set[PtxOperation]:
        return taint_of(self.definitions).operations

    def _is_argument(self, address: Term) -> bool:
        variables = [leaf.attribute for leaf in inputs([address]) if isinstance(leaf.attribute, Variable)]
        routine = self.flow.routine
        return routine.is_kernel and len(variables) == 1 and variables[0] in routine.parameters

    def _exchanged(self, operation: PtxOperation, exchange: Exchange, result: Term, unknown: Term) -> Asking[Term]:
        """Another lane's value is this one's with another thread id. Only undefined bits are worth following there."""
        if exchange.members is None or not exchange.reads or operation not in self._touched:
            return unknown
        read = next((read for read in exchange.reads if read.result is result), exchange.reads[0])
        value = yield self._placed, operation, read.value
        reached = yield self._reached_from, self.flow.entry, self.flow.block_of(operation)
        runs = reached & (yield self._placed, operation, operation.condition())
        terms = subterms([value, runs])
        if len(terms) > _LARGEST_EXCHANGED or all(term.operator is not Operator.UNDEFINED for term in terms):
            return unknown
        whole_warps = special("%ntid.x").bits(0, LANE_BITS).equals(0)
        if result is exchange.present:
            members = yield self._placed, operation, exchange.members
            running = concat(_in_lane(constant(lane, LANE_BITS))(runs) for lane in range(WARP_SIZE))
            return select(whole_warps, members & running, unknown)
        if result is not read.result:
            return unknown
        there = _in_lane((yield self._placed, operation, read.lane))
        return select(whole_warps & there(runs), there(value), unknown)


def _in_lane(lane: Term) -> Substitution:
    def moved(leaf: Term) -> Term:
        if isinstance(leaf.attribute, Special) and leaf.attribute.name in ("%tid.x", "%laneid"):
            return concat([lane, leaf.bits(LANE_BITS, leaf.width - LANE_BITS)])
        return leaf

    return Substitution(moved)
