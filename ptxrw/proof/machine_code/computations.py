"""Writes what the instructions of a routine compute as terms, across branches that only choose among values."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

from ptxrw.analysis.control_flow import Block, ControlFlow
from ptxrw.analysis.dataflow import reachable
from ptxrw.analysis.liveness import liveness_of
from ptxrw.ir.program import Operation
from ptxrw.ir.steps import Access, Assign, Jump, MemoryLoad, Result, Step
from ptxrw.ir.symbols import Register, Variable, content
from ptxrw.terms.operators import Operator
from ptxrw.terms.term import FALSE, TRUE, Term, any_of, select, symbol
from ptxrw.terms.walk import Substitution, inputs, subterms

_LARGEST_REGION = 400  # operations


@dataclass(frozen=True, eq=False)
class Computation:
    """One operation, or a region: a branch and all that lies between it and its `join`.

    The values are over the registers before `start`. A symbol whose key is an `Access` stands for a constant in memory.
    """

    start: Operation
    values: Mapping[Register, Term]
    join: Block | None = None
    inside: frozenset[Operation] = frozenset()

    @cached_property
    def is_approximate(self) -> bool:
        return has_approximation(list(self.values.values()))


def has_approximation(roots: Sequence[Term]) -> bool:
    return any(term.operator is Operator.APPLY and not term.attribute.exact for term in subterms(roots))


def computations(flow: ControlFlow) -> Iterator[Computation]:
    """Yields them in the order in which they end, so an inner region comes before an outer one."""
    branches: dict[Block, list[Block]] = {}
    for block in flow.order:
        yield from filter(None, (_region(flow, each, block) for each in reversed(branches.get(block, ()))))
        for operation in block.operations:
            if values := _values_after(operation, {}):
                yield Computation(operation, values)
        if flow.graph.out_degree(block) > 1 and (join := flow.immediate_post_dominator.get(block)):
            branches.setdefault(join, []).append(block)


def steps_assigning(values: Mapping[Register, Term]) -> list[Step]:
    """Returns the assignments, after a load for each constant in memory that they use."""
    constants = [leaf for leaf in inputs(values.values()) if isinstance(leaf.attribute, Access)]
    results = {leaf: symbol(Result(-number), leaf.width) for number, leaf in enumerate(constants, 1)}
    loaded = Substitution(lambda leaf: results.get(leaf, leaf))
    loads = (MemoryLoad(leaf.attribute, (result,)) for leaf, result in results.items())
    return [*loads, *(Assign(register, loaded(value)) for register, value in values.items())]


def _value_in(state: Mapping[Register, Term], results: Mapping[Term, Term], leaf: Term) -> Term:
    return state.get(leaf.attribute, leaf) if isinstance(leaf.attribute, Register) else results.get(leaf, leaf)


def _values_after(operation: Operation, state: Mapping[Register, Term]) -> dict[Register, Term] | None:
    """Returns what the operation assigns, or None if it does more than to compute and to jump."""
    if (steps := operation.steps()) is None:
        return None
    results: dict[Term, Term] = {}
    for step in steps:
        if isinstance(step, MemoryLoad) and _is_constant(step.access):
            whole = symbol(step.access, 8 * step.access.size)
            results.update(zip(step.results, whole.split(step.results[0].width), strict=True))
        elif not isinstance(step, Assign | Jump):
            return None
    value = Substitution(partial(_value_in, state, results))
    if any(each.is_about_lanes or value(each.condition) is not TRUE for each in operation.requirements()):
        return None
    guard = value(operation.condition())
    assigned = {step.register: value(step.value) for step in steps if isinstance(step, Assign)}
    if any(leaf.operator is Operator.UNDEFINED for leaf in inputs(assigned.values())):
        return None
    return {register: select(guard, new, value(content(register))) for register, new in assigned.items()}


def _is_constant(access: Access) -> bool:
    is_fixed = all(isinstance(leaf.attribute, Variable) for leaf in inputs([access.address]))
    return access.space in ("param", "const") and access.when is TRUE and is_fixed


def _region(flow: ControlFlow, branch: Block, join: Block) -> Computation | None:
    """If-converts the blocks between a branch and its join, if they have no loop, no other way in and no effect."""
    following = reachable(flow.graph.successors(branch), lambda each: () if each is join else flow.graph[each])
    blocks = sorted(set(following) - {join}, key=flow.rank.__getitem__)
    inside = frozenset(operation for block in blocks for operation in block.operations)
    if join is flow.exit or len(inside) > _LARGEST_REGION or not all(flow.dominates(branch, each) for each in blocks):
        return None
    arrivals: dict[Block, list[tuple[Term, dict[Register, Term]]]] = {branch: [(TRUE, {})]}
    for block in (branch, *blocks):
        path, state = _merged(arrivals.pop(block, []))
        for operation in block.operations[-1:] if block is branch else block.operations:
            if (values := _values_after(operation, state)) is None:
                return None
            before, state = state, state | values
        if (ways := _ways_out(flow, block, before)) is None:
            return None
        for successor, condition in ways:
            arrivals.setdefault(successor, []).append((path & condition, state))
    live, (_, state) = liveness_of(flow).live_in(join), _merged(arrivals[join])
    return Computation(branch.operations[-1], {each: state[each] for each in state if each in live}, join, inside)


def _ways_out(flow: ControlFlow, block: Block, state: Mapping[Register, Term]) -> list[tuple[Block, Term]] | None:
    """Returns each successor with its condition, or None if one lies backwards or is chosen by an index."""
    last, value = block.operations[-1], Substitution(partial(_value_in, state, {}))
    ways, taken = [], FALSE
    for jump in (step for step in last.steps() or () if isinstance(step, Jump)):
        if (index := value(jump.index).value) is None or index >= len(jump.positions):
            return None
        ways.append((flow.block_at(jump.positions[index]), taken := value(last.condition())))
    if taken is not TRUE:
        ways.append((flow.block_at(last.position + 1), ~taken))
    return None if any(flow.is_back_edge(block, successor) for successor, _ in ways) else ways


def _merged(arrivals: Sequence[tuple[Term, dict[Register, Term]]]) -> tuple[Term, dict[Register, Term]]:
    state = dict(arrivals[0][1]) if arrivals else {}
    for path, other in arrivals[1:]:
        state = {
            each: select(path, *(side.get(each, content(each)) for side in (other, state))) for each in state | other
        }
    return any_of(path for path, _ in arrivals), state
