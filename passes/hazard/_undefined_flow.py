"""Searches for an ordinary launch on which undefined bits change what a thread does.

The search is bounded model checking of one thread, with each loop cut off in its first iteration. For each sink it asks
the prover whether the sink's value stays the same when the undefined bits change. A counterexample is certain only if
it depends on nothing that the model leaves free, such as shared memory.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from ptxrw.analysis.bit_sources import MAY_BE_ONE, BitSources, union
from ptxrw.analysis.control_flow import Block
from ptxrw.analysis.definedness import taint_of
from ptxrw.analysis.definitions import Definitions
from ptxrw.analysis.launch_facts import launch_facts
from ptxrw.analysis.values import Computation, Values
from ptxrw.budget import SECOND, Budget
from ptxrw.dimensions import WARP_SIZE
from ptxrw.ir.effects import Effect
from ptxrw.ir.program import Operation, Routine, parameters_of
from ptxrw.ir.spaces import ADDRESS_WIDTH
from ptxrw.ir.specials import axes, special
from ptxrw.ir.steps import Exchange, MemoryLoad, Step
from ptxrw.ir.symbols import Register, Special, Variable
from ptxrw.isa.lanes import LANE_BITS
from ptxrw.isa.program import PtxOperation, as_ptx
from ptxrw.proof.ladder import Prover
from ptxrw.proof.model import Model
from ptxrw.proof.outcomes import Outcome, Proved, Refuted, Rung
from ptxrw.rewrite.passes import Subject
from ptxrw.terms.free import is_free_application, memory_read
from ptxrw.terms.operators import Operator
from ptxrw.terms.term import FALSE, TRUE, Term, concat, constant, select, symbol, undefined
from ptxrw.terms.walk import Substitution, inputs, is_input, rebuilt, subterms
from ptxrw.undecided import Cause, Undecided, UndecidedError

from ._executed import own_launch
from ._sinks import ObservableUse, Use
from ._tile_reads import with_lane_reads
from ._undefined import simplified_under

if TYPE_CHECKING:
    from ptxrw.launch.model import Launch

_Block: TypeAlias = Block[PtxOperation]
# Changes what an operation writes, to model what a faulty assembler makes of it.
FaultInjection: TypeAlias = Callable[[Values, PtxOperation, Term], Term]
_Witness: TypeAlias = tuple[tuple[str, int], ...]
# Gives the facts that narrow a search to some launches of a routine, knowing the terms that are searched.
LaunchConstraints: TypeAlias = Callable[[Routine, Sequence[Term]], Iterable[Term]]

# A value is followed into other lanes while it has at most this many terms; each lane needs a copy of them.
_LARGEST_EXCHANGED = 1500
# Small enough that sums and products of sizes and indices do not wrap: that is another fault, with a rule of its own.
_LARGEST_SIZE = 1 << 15
_LAUNCH_SPECIALS = ("%tid", "%ntid", "%ctaid", "%nctaid", "%laneid")
_USUAL_BLOCK = (256, 1, 1)
_MASKING = (Operator.AND, Operator.OR, Operator.MULTIPLY)
# Effort is the number of terms in the queries that found nothing.
_EFFORT_PER_FUNCTION = 6_000
_SOLVER_COST_FACTOR = 10
_LARGE_QUERY = 600
_WORK_PER_QUERY = 3 * SECOND  # for the rare query that is small but hard


class _FirstIteration(Values[PtxOperation]):
    """Values with the `peeled` loops in their first iteration. With `loops_end`, a loop exits whatever its test says.

    Arguments and plain global loads are reads of the free memories "param" and "global", so that reading twice agrees.
    """

    def __init__(
        self,
        definitions: Definitions[PtxOperation],
        peeled: frozenset[_Block],
        *,
        loops_end: bool,
        inject_fault: FaultInjection | None = None,
    ) -> None:
        super().__init__(definitions, self._followed_steps)
        self._peeled = peeled
        self._loops_end = loops_end
        self._inject_fault = inject_fault

    def _followed_steps(self, operation: Operation) -> tuple[Step, ...] | None:
        steps = operation.steps()
        is_followed = steps and Effect.EXCHANGES in operation.effects and operation in self._tainted
        return with_lane_reads(steps) if steps and is_followed else steps

    def _at_header(self, header: _Block, register: Register) -> Computation[Term]:
        if header in self._peeled:
            return (yield from self._merged(header, register))
        return (yield from super()._at_header(header, register))

    def _always_follows(self, dominator: _Block, block: _Block) -> bool:
        ends_a_loop = self._loops_end and dominator in self._loops_ending_in.get(block, ())
        return ends_a_loop or super()._always_follows(dominator, block)

    @cached_property
    def _loops_ending_in(self) -> dict[_Block, frozenset[_Block]]:
        endings: dict[_Block, frozenset[_Block]] = {}
        for loop in self.flow.loops.values():
            onwards = {target for block in loop.blocks for target in self.flow.graph.successors(block)} - loop.blocks
            if len(onwards) == 1:
                (ending,) = onwards
                endings[ending] = endings.get(ending, frozenset()) | loop.blocks
        return endings

    def _written(self, operation: Operation, register: Register) -> Computation[Term]:
        written = yield from super()._written(operation, register)
        return written if self._inject_fault is None else self._inject_fault(self, as_ptx(operation), written)

    def _result(self, operation: Operation, result: Term) -> Computation[Term]:
        unknown = yield from super()._result(operation, result)
        for step in self._steps_of(operation) or ():
            if isinstance(step, MemoryLoad) and result in step.results and step.access.order == "weak":
                address = yield self._instantiated, operation, step.access.address
                if step.access.space == "global" or (step.access.space == "param" and self._is_argument(address)):
                    offset = step.results.index(result) * result.width // 8
                    return memory_read(step.access.space, address + offset, result.width)
            elif isinstance(step, Exchange) and result in (step.present, *(read.result for read in step.reads)):
                return (yield from self._exchanged(operation, step, result, unknown))
        return unknown

    @cached_property
    def _tainted(self) -> set[PtxOperation]:
        return taint_of(self.definitions).operations

    def _is_argument(self, address: Term) -> bool:
        variables = [leaf.attribute for leaf in inputs([address]) if isinstance(leaf.attribute, Variable)]
        routine = self.flow.routine
        return routine.is_kernel and len(variables) == 1 and variables[0] in routine.parameters

    def _exchanged(self, operation: Operation, exchange: Exchange, result: Term, unknown: Term) -> Computation[Term]:
        """Gives another lane's value as this one's with another thread id, if it has undefined bits."""
        if exchange.members is None or not exchange.reads or operation not in self._tainted:
            return unknown
        read = next((read for read in exchange.reads if read.result is result), exchange.reads[0])
        value = yield self._instantiated, operation, read.value
        reached = yield self._reached_from, self.flow.entry, self.flow.block_of(operation)
        runs = reached & (yield self._instantiated, operation, operation.condition())
        terms = subterms([value, runs])
        if len(terms) > _LARGEST_EXCHANGED or all(term.operator is not Operator.UNDEFINED for term in terms):
            return unknown
        whole_warps = special("%ntid.x").bits(0, LANE_BITS).equals(0)
        if result is exchange.present:
            members = yield self._instantiated, operation, exchange.members
            running = concat(_in_lane(constant(lane, LANE_BITS))(runs) for lane in range(WARP_SIZE))
            return select(whole_warps, members & running, unknown)
        if result is not read.result:
            return unknown
        there = _in_lane((yield self._instantiated, operation, read.lane))
        return select(whole_warps & there(runs), there(value), unknown)


def _in_lane(lane: Term) -> Substitution:
    def moved(leaf: Term) -> Term:
        if isinstance(leaf.attribute, Special) and leaf.attribute.name in ("%tid.x", "%laneid"):
            return concat([lane, leaf.bits(LANE_BITS, leaf.width - LANE_BITS)])
        return leaf

    return Substitution(moved)


def small_launches(routine: Routine, terms: Sequence[Term]) -> Iterator[Term]:
    """Allows small sizes, and the block that the kernel was compiled for or else a usual one."""
    names = {term.attribute.name for term in terms if isinstance(term.attribute, Special)}
    yield from (special(name).less(_LARGEST_SIZE) for name in sorted(names) if "ctaid" in name)
    yield from (term.less(_LARGEST_SIZE) for term in terms if term.width == 32 and _argument_of(term) is not None)
    declared = _declared_block(routine)
    if declared is not None or not any(name.endswith(("tid.y", "tid.z")) for name in names):
        yield from map(Term.equals, axes("%ntid"), declared or _USUAL_BLOCK)


def typical_launches(routine: Routine, terms: Sequence[Term]) -> Iterator[Term]:
    """Allows only the first block, no empty sizes and no negative counts, as callers often ensure tacitly."""
    yield from small_launches(routine, terms)
    yield from (index.equals(0) for index in axes("%ctaid"))
    if _declared_block(routine) is None:
        yield special("%tid.x").less(WARP_SIZE)
    comparisons = [term for term in terms if term.operator in (Operator.LESS, Operator.SIGNED_LESS)]
    compared = [operand for comparison in comparisons for operand in comparison.operands]
    yield from (~size.equals(0) for size in subterms(compared) if _argument_of(size) is not None)
    for comparison in comparisons:
        if comparison.operator is Operator.LESS and comparison.operands[1].operator is Operator.SUBTRACT:
            yield ~comparison.operands[1].sign


def _given_launch(launch: Launch, routine: Routine, _: Sequence[Term]) -> Iterator[Term]:
    # Most checks have no launch, and need not pay for these.
    from ptxrw.launch.parameters import Known, fill_parameters
    from ptxrw.machine.kernels import slots_of

    yield from map(Term.equals, [*axes("%ntid"), *axes("%nctaid")], [*launch.block, *launch.grid])
    parameters = parameters_of(routine)
    for parameter, filled in zip(parameters, fill_parameters(launch, slots_of(parameters)), strict=True):
        for piece in filled.pieces:
            if isinstance(piece.content, Known):
                address = symbol(parameter, ADDRESS_WIDTH) + piece.offset
                yield memory_read("param", address, 8 * piece.size).equals(piece.content.bits)


def _declared_block(routine: Routine) -> tuple[int, ...] | None:
    return routine.bounds.required_block or routine.bounds.largest_block


def _argument_of(term: Term) -> Variable | None:
    if not is_free_application(term) or term.attribute.key != "param":
        return None
    return next(leaf.attribute for leaf in inputs(term.operands) if isinstance(leaf.attribute, Variable))


def _is_launch_input(leaf: Term) -> bool:
    """Whether whoever launches the kernel can give the input the value that a model has for it."""
    key = leaf.attribute
    if isinstance(key, Special):
        return key.name.partition(".")[0] in _LAUNCH_SPECIALS
    return leaf.operator is Operator.UNDEFINED or (isinstance(key, Variable) and key.space == "param")


def _is_certain_flow(sink: ObservableUse, source: Term, model: Model) -> bool:
    """Whether `source` reaches the sink whatever shared memory, other threads and earlier loops have given.

    A model takes those for free inputs, but the kernel may keep them consistent with each other.
    """
    settled: dict[Term, Term] = {}
    certain: set[Term] = set()
    for term in subterms([sink.value, sink.when]):
        operands = [settled[operand] for operand in term.operands]
        if _is_launch_input(term) if is_input(term) else all(operand.value is not None for operand in operands):
            settled[term] = constant(model.value(term), term.width)
        else:
            settled[term] = rebuilt(term, operands)
        if term is source or _passes_on(term, operands, [operand in certain for operand in term.operands]):
            certain.add(term)
    return settled[sink.when] is TRUE and sink.value in certain


def _passes_on(term: Term, operands: list[Term], reached: list[bool]) -> bool:
    if term.operator is Operator.SELECT and not reached[0]:
        return all(reached[1:]) if operands[0].value is None else reached[1 if operands[0] is TRUE else 2]
    if term.operator in _MASKING:
        return any(reached) and all(
            hit or other.value is not None for hit, other in zip(reached, operands, strict=True)
        )
    return any(reached)


def _witness(sink: ObservableUse, model: Model) -> _Witness:
    """Returns the ids and arguments that decide the thread's path. Those that only form addresses are left out."""
    conditions = [term.operands[0] for term in subterms([sink.value]) if term.operator is Operator.SELECT]
    reads = {term for term in subterms([sink.when, *conditions]) if is_free_application(term)}
    deciding = subterms([sink.when, *conditions], known={read for read in reads if _argument_of(read) is None})
    named = {}
    for term in deciding:
        if isinstance(term.attribute, Special) and _is_launch_input(term):
            named[term.attribute.name] = model.value(term)
        elif (argument := _argument_of(term)) and argument.size == term.width // 8:
            named[argument.name] = model.value(term)
    return tuple(sorted(named.items()))


def users_launch(subject: Subject) -> list[LaunchConstraints]:
    launch = own_launch(subject)
    return [] if launch is None else [partial(_given_launch, launch)]


class UndefinedFlow(NamedTuple):
    source: Term  # the undefined bits
    operation: PtxOperation
    use: Use
    is_certain: bool  # the witness depends on nothing that the analysis cannot see
    witness: _Witness

    @property
    def example(self) -> str:
        """A sentence that gives the witness, to end a message with. It is empty if the witness is."""
        values = ", ".join(f"{name} = {value}" for name, value in self.witness)
        return f" That happens with {values}." if values else ""


class UndefinedFlowSearch:
    """Follows the undefined inputs that `is_traced` accepts, under each of the `launches` in turn.

    What it cannot decide is listed in `undecided`.
    """

    def __init__(
        self,
        definitions: Definitions[PtxOperation],
        is_traced: Callable[[Term], bool],
        launches: Sequence[LaunchConstraints],
        budget: Budget,
        inject_fault: FaultInjection | None = None,
    ) -> None:
        self._definitions = definitions
        self._is_traced = is_traced
        self._budget = budget
        self._facts = launch_facts(definitions.flow.routine)
        self._inject_fault = inject_fault
        self._launches = launches
        self._effort_left = _EFFORT_PER_FUNCTION
        self._unrollings: dict[tuple[frozenset[_Block], bool], _FirstIteration] = {}
        self._traced: list[Term] = []
        self._sources = BitSources(self._numbered)
        self.undecided: list[Undecided] = []

    @cached_property
    def all_loops_peeled(self) -> Values:
        """The values if every loop exits after its first iteration."""
        return self._unrolling(frozenset(self._definitions.flow.loops), loops_end=True)

    def flows_to(
        self,
        operation: PtxOperation,
        sinks_of: Callable[[Values], Iterable[ObservableUse]],
        wanted: Callable[[Term], bool],
    ) -> Iterator[UndefinedFlow]:
        """Yields the flows to the operation's sinks. `wanted` is asked again after each, so the caller can drop a
        source.
        """
        asked = set()
        for values, is_feasible in self._unrollings_for(operation):
            for sink in sinks_of(values):
                if sink not in asked and sink.when is not FALSE:
                    asked.add(sink)
                    for launches in self._launches:
                        yield from self._flows_to_sink(operation, sink, launches, wanted, is_feasible=is_feasible)

    def _unrollings_for(self, operation: PtxOperation) -> Iterator[tuple[Values, bool]]:
        """Yields the ways of cutting off the loops, each with whether a thread can really run like that."""
        flow = self._definitions.flow
        yield self._unrolling(frozenset(flow.loops), loops_end=False), True
        around = frozenset(loop.header for loop in flow.loops_around(flow.block_of(operation)))
        if len(around) < len(flow.loops):
            yield self._unrolling(around, loops_end=True), True
            yield self.all_loops_peeled, False

    def _unrolling(self, peeled: frozenset[_Block], *, loops_end: bool) -> _FirstIteration:
        key = (peeled, loops_end and bool(self._definitions.flow.loops))
        if key not in self._unrollings:
            self._unrollings[key] = _FirstIteration(
                self._definitions, peeled, loops_end=loops_end, inject_fault=self._inject_fault
            )
        return self._unrollings[key]

    def _numbered(self, leaf: Term) -> Sequence[int]:
        if leaf.operator is not Operator.UNDEFINED or not self._is_traced(leaf):
            return [MAY_BE_ONE] * leaf.width
        self._traced.append(leaf)
        return [MAY_BE_ONE | 1 << len(self._traced)] * leaf.width

    def _flows_to_sink(
        self,
        operation: PtxOperation,
        sink: ObservableUse,
        launches: LaunchConstraints,
        wanted: Callable[[Term], bool],
        *,
        is_feasible: bool,
    ) -> Iterator[UndefinedFlow]:
        if union(self._sources(sink.value)) <= MAY_BE_ONE:
            return
        numbers = union(self._sources(simplified_under(sink.value, sink.when)))
        suspects = [leaf for number, leaf in enumerate(self._traced, 1) if numbers >> number & 1]
        while suspects := [leaf for leaf in suspects if wanted(leaf)]:
            self._budget.check(operation.line)
            outcome = self._decide(sink, launches, suspects, operation.line)
            if not isinstance(outcome, Refuted):
                return
            responsible = _responsible(sink.value, suspects, outcome.model)
            for source in responsible:
                is_certain = is_feasible and not outcome.approximate and _is_certain_flow(sink, source, outcome.model)
                yield UndefinedFlow(source, operation, sink.use, is_certain, _witness(sink, outcome.model))
            suspects = [leaf for leaf in suspects if leaf not in responsible]

    def _decide(self, sink: ObservableUse, launches: LaunchConstraints, suspects: Sequence[Term], line: int) -> Outcome:
        terms = subterms([sink.value, sink.when])
        if self._effort_left <= 0:
            raise UndecidedError("undefined bits take too many paths to follow them all", line, Cause.WORK_LIMIT)
        facts = [*self._facts, sink.when, *launches(self._definitions.flow.routine, terms)]
        prover = Prover(facts, self._budget.part(_WORK_PER_QUERY))
        effort = 2 if len(terms) < _LARGE_QUERY else 1
        outcome = prover.prove(sink.value.equals(_changed(sink.value, suspects)), effort=effort)
        if isinstance(outcome, Undecided):
            self.undecided.append(Undecided(f"whether undefined bits reach it: {outcome.reason}", outcome.kind, line))
        if not isinstance(outcome, Refuted):
            self._effort_left -= len(terms) * (1 if outcome == Proved(Rung.NORMAL_FORM) else _SOLVER_COST_FACTOR)
        return outcome


def _changed(value: Term, sources: Iterable[Term]) -> Term:
    others = {leaf: undefined(("other", leaf.attribute), leaf.width) for leaf in sources}
    return Substitution(lambda leaf: others.get(leaf, leaf))(value)


def _responsible(value: Term, suspects: Sequence[Term], model: Model) -> list[Term]:
    """Changes the suspects one after another, and returns those that change the value."""
    values = [model.value(_changed(value, suspects[:count])) for count in range(len(suspects) + 1)]
    return [leaf for leaf, before, after in zip(suspects, values, values[1:], strict=False) if before != after]
