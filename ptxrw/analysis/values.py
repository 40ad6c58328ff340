"""What one thread computes, as terms that are built on demand (gated single assignment).

The terms describe a path through the routine in which each loop is seen in just one iteration: the current one for
an operation inside it, the last one for an operation after it. Where paths join, a select chooses by the branches
taken. A term means something only where the operation that it was asked for is reached. The inputs are:

    symbol(OperationResult)      what a load, an exchange, a call or an opaque operation gave
    undefined(OperationResult)   bits that an operation leaves undefined
    symbol(LoopPhi)              a register at the start of a loop's iteration
    symbol(Register)             a register that is a parameter
    undefined(Register)          any other register before its first write
    and, as in `ir.steps`, special registers, addresses of variables and windows.
"""

from collections.abc import Callable, Generator, Hashable
from functools import lru_cache
from typing import Any, Generic, TypeAlias, TypeVar

from ptxrw.analysis.control_flow import Block
from ptxrw.analysis.definitions import Definition, Definitions
from ptxrw.ir.effects import Trait
from ptxrw.ir.program import Op, Operation
from ptxrw.ir.steps import Access, Assign, Atomic, Copy, Jump, MemoryLoad, MemoryStore, Result, Step, TensorCopy
from ptxrw.ir.structure import Part, flattened, map_terms
from ptxrw.ir.symbols import Register
from ptxrw.records import record
from ptxrw.terms.operators import Operator
from ptxrw.terms.term import FALSE, TRUE, Term, all_of, any_of, select, symbol, undefined
from ptxrw.terms.walk import rebuilt, subterms
from ptxrw.undecided import UndecidedError

_STEPS_CACHED = 2048
_DEPTH_BETWEEN_CYCLE_CHECKS = 2**14  # a cycle among the queries would otherwise fill the memory


@record
class OperationResult:
    operation: Operation
    part: Result | Register  # a step's result, or the destination of an opaque operation


@record
class LoopPhi:
    header: Block
    register: Register


Answer = TypeVar("Answer")
# A query is a generator method with its arguments. It yields the queries that it depends on and is sent their answers,
# which keeps a dependency chain as long as the kernel off Python's stack.
_Query: TypeAlias = tuple[Callable[..., Any], *tuple[Hashable, ...]]
Computation: TypeAlias = Generator[_Query, Any, Answer]


class Values(Generic[Op]):
    """Gives any register at any operation as a term. The control flow must be reducible."""

    def __init__(
        self,
        definitions: Definitions[Op],
        steps_of: Callable[[Operation], tuple[Step, ...] | None] = lambda operation: operation.steps(),
    ) -> None:
        """`steps_of` can replace an operation's meaning by an abstraction of it."""
        self.definitions = definitions
        self.flow = definitions.flow
        if not self.flow.is_reducible:
            raise UndecidedError(f"{self.flow.routine.name} has a loop with more than one way in")
        self._answers: dict[_Query, Any] = {}
        self._steps_of: Callable[[Operation], tuple[Step, ...] | None] = lru_cache(_STEPS_CACHED)(steps_of)

    def before(self, operation: Operation, register: Register) -> Term:
        return self._answer(self._content, self.definitions.before(operation, register), register)

    def after(self, operation: Operation, register: Register) -> Term:
        """Returns the content of a register that the operation writes, whether or not its guard holds."""
        return self._answer(self._content, operation, register)

    def at_end(self, block: Block[Op], register: Register) -> Term:
        return self._answer(self._content, self.definitions.at_end(block, register), register)

    def entering(self, phi: LoopPhi) -> Term:
        """Returns the content of the register when the loop's first iteration begins."""
        return self._answer(self._merged, phi.header, phi.register)

    def steps(self, operation: Operation) -> tuple[Step, ...] | None:
        """Returns the operation's steps over the inputs of these terms, or None if it is opaque."""
        if (steps := self._steps_of(operation)) is None:
            return None
        return self._instantiate(operation, steps)

    def accesses(self, operation: Operation) -> tuple[Access, ...]:
        """Returns the accesses of the operation's loads, stores and copies, without working out the data."""
        steps = list(flattened(self._steps_of(operation)))
        plain = [step.access for step in steps if isinstance(step, MemoryLoad | MemoryStore | Atomic)]
        copying = [access for step in steps if isinstance(step, Copy) for access in (step.source, step.target)]
        tiles = [step.tile for step in steps if isinstance(step, TensorCopy)]
        return self._instantiate(operation, (*plain, *copying, *tiles))

    def precondition(self, operation: Operation) -> Term:
        """Returns what the operation requires of the thread that runs it. What it requires of the warp is left out."""
        own = all_of(each.condition for each in operation.requirements() if not each.is_about_lanes)
        return self._answer(self._instantiated, operation, own)

    def guard(self, operation: Operation) -> Term:
        return self._answer(self._instantiated, operation, operation.condition())

    def reaches(self, block: Block[Op]) -> Term:
        """Returns the condition under which the thread reaches the block."""
        return self._answer(self._reached_from, self.flow.entry, block)

    def runs(self, operation: Operation) -> Term:
        """Returns the condition under which the thread reaches the operation and its guard holds."""
        return self.reaches(self.flow.block_of(operation)) & self.guard(operation)

    def takes(self, source: Block[Op], target: Block[Op]) -> Term:
        """Returns the condition under which the thread follows this edge, once it is in `source`."""
        return self._answer(self._taken, source, target)

    def _instantiate(self, operation: Operation, parts: Part) -> Part:
        return map_terms(parts, lambda term: self._answer(self._instantiated, operation, term))

    def _answer(self, method: Callable[..., Computation[Term]], *arguments: Hashable) -> Term:
        answers = self._answers
        root: _Query = (method, *arguments)
        stack = [] if root in answers else [(root, method(*arguments))]
        reply = None
        while stack:
            query, computation = stack[-1]
            try:
                needed = computation.send(reply)
            except StopIteration as finished:
                reply = answers[query] = finished.value
                stack.pop()
            else:
                if (reply := answers.get(needed)) is None:
                    if len(stack) % _DEPTH_BETWEEN_CYCLE_CHECKS == 0 and any(needed == asked for asked, _ in stack):
                        raise UndecidedError(f"a value in {self.flow.routine.name} is defined in terms of itself")
                    stack.append((needed, needed[0](*needed[1:])))
        answer: Term = answers[root]
        return answer

    def _content(self, definition: Definition[Op], register: Register) -> Computation[Term]:
        if definition is self.flow.entry:
            return (symbol if register in self.definitions.parameters else undefined)(register, register.type.width)
        if isinstance(definition, Block):
            join = self._at_header if definition in self.flow.loops else self._merged
            return (yield from join(definition, register))
        content = yield from self._written(definition, register)
        guard = TRUE if definition.guard is None else (yield self._instantiated, definition, definition.condition())
        if guard is TRUE:
            return content
        earlier = yield self._content, self.definitions.before(definition, register), register
        return select(guard, content, earlier)

    def _written(self, operation: Operation, register: Register) -> Computation[Term]:
        for step in reversed(self._steps_of(operation) or ()):
            if isinstance(step, Assign) and step.register is register:
                return (yield from self._instantiated(operation, step.value))
        return symbol(OperationResult(operation, register), register.type.width)

    def _instantiated(self, operation: Operation, term: Term) -> Computation[Term]:
        """Replaces the registers and results in a term of the operation's steps by their values."""
        terms: dict[Term, Term] = {}
        for part in subterms([term]):
            key = part.attribute
            if isinstance(key, Register):
                terms[part] = yield self._content, self.definitions.before(operation, key), key
            elif isinstance(key, Result):
                terms[part] = yield self._result, operation, part
            else:
                terms[part] = rebuilt(part, [terms[operand] for operand in part.operands])
        return terms[term]

    def _result(self, operation: Operation, result: Term) -> Computation[Term]:
        yield from ()
        leaf = undefined if result.operator is Operator.UNDEFINED else symbol
        return leaf(OperationResult(operation, result.attribute), result.width)

    def _at_header(self, header: Block[Op], register: Register) -> Computation[Term]:
        yield from ()
        return symbol(LoopPhi(header, register), register.type.width)

    def _merged(self, block: Block[Op], register: Register) -> Computation[Term]:
        *others, last = self.flow.forward_predecessors(block)
        merged: Term = yield self._content, self.definitions.at_end(last, register), register
        for source in others:
            content = yield self._content, self.definitions.at_end(source, register), register
            if content is not merged:
                merged = select((yield self._arrives, source, block), content, merged)
        return merged

    def _arrives(self, source: Block[Op], block: Block[Op]) -> Computation[Term]:
        """Whether the thread enters the block from `source`, once it is in the block's immediate dominator."""
        reached: Term = yield self._reached_from, self.flow.immediate_dominator[block], source
        taken: Term = yield self._taken, source, block
        return reached & taken

    def _reached_from(self, dominator: Block[Op], block: Block[Op]) -> Computation[Term]:
        if block is dominator:
            return TRUE
        reached: Term = yield self._reached_from, dominator, self.flow.immediate_dominator[block]
        onwards: Term = yield self._reached_from_parent, block
        return reached & onwards

    def _reached_from_parent(self, block: Block[Op]) -> Computation[Term]:
        if self._always_follows(self.flow.immediate_dominator[block], block):
            return TRUE
        arrivals = []
        for source in self.flow.forward_predecessors(block):
            arrivals.append((yield self._arrives, source, block))
        return any_of(arrivals)

    def _always_follows(self, dominator: Block[Op], block: Block[Op]) -> bool:
        return self.flow.post_dominator_within_iteration.get(dominator) is block

    def _taken(self, source: Block[Op], target: Block[Op]) -> Computation[Term]:
        if self.flow.graph.out_degree(source) == 1:
            return TRUE
        last = source.operations[-1]
        guard: Term = yield self._instantiated, last, last.condition()
        skipped = ~guard if last.falls_through and self.flow.block_at(last.position + 1) is target else FALSE
        if Trait.LEAVES in last.traits:
            return skipped | (guard if target is self.flow.exit else FALSE)
        jumps = [step for step in self._steps_of(last) or () if isinstance(step, Jump)]
        if not jumps:
            raise UndecidedError(f"where {last.kind} branches to is not modelled", last.line)
        chosen = [self.flow.block_at(position) is target for position in last.targets]
        if all(chosen):
            return skipped | guard
        index = yield self._instantiated, last, jumps[0].index
        return skipped | guard & any_of(index.equals(number) for number, hit in enumerate(chosen) if hit)
