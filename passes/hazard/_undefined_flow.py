"""A walk that threads really take: through the first iteration of loops, where undefined registers are met."""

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
from ptxrw.budget import Budget
from ptxrw.dimensions import WARP_SIZE
from ptxrw.ir.spaces import ADDRESS_WIDTH
from ptxrw.ir.specials import axes, special
from ptxrw.ir.steps import Exchange, MemoryLoad
from ptxrw.ir.symbols import Register, Special, Variable
from ptxrw.isa.lanes import LANE_BITS
from ptxrw.isa.program import PtxOperation, PtxRoutine
from ptxrw.proof.ladder import Prover
from ptxrw.proof.model import Model
from ptxrw.proof.outcomes import Outcome, Proved, Refuted, Rung
from ptxrw.rewrite.passes import Subject
from ptxrw.terms.free import is_free_application, memory_read
from ptxrw.terms.operators import Operator
from ptxrw.terms.term import FALSE, TRUE, Term, concat, constant, select, symbol, undefined
from ptxrw.terms.walk import Substitution, inputs, is_input, rebuilt, subterms
from ptxrw.undecided import Undecided, UndecidedError

from ._executed import own_launch
from ._sinks import ObservableUse, Use
from ._undefined import chosen_where

if TYPE_CHECKING:
    from ptxrw.launch.model import Launch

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

    def _at_header(self, header: Block, register: Register) -> Computation[Term]:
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

    def _written(self, operation: PtxOperation, register: Register) -> Computation[Term]:
        written = yield from super()._written(operation, register)
        return written if self._tampering is None else self._tampering(self, operation, written)

    def _result(self, operation: PtxOperation, result: Term) -> Computation[Term]:
        unknown = yield from super()._result(operation, result)
        for step in self._steps_of(operation) or ():
            if isinstance(step, MemoryLoad) and result in step.results and step.access.order == "weak":
                address = yield self._instantiated, operation, step.access.address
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

    def _exchanged(self, operation: PtxOperation, exchange: Exchange, result: Term, unknown: Term) -> Computation[Term]:
        """Another lane's value is this one's with another thread id. Only undefined bits are worth following there."""
        if exchange.members is None or not exchange.reads or operation not in self._touched:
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


# Small enough that sums and products of sizes and indices do not wrap: that is another fault, with a rule of its own.
_LARGEST_SIZE = 1 << 15
_CHOSEN_BY_THE_LAUNCH = ("%tid", "%ntid", "%ctaid", "%nctaid", "%laneid")
_USUAL_BLOCK = (256, 1, 1)
_MASKING = (Operator.AND, Operator.OR, Operator.MULTIPLY)

Witness: TypeAlias = tuple[tuple[str, int], ...]
# Gives the facts that narrow a search to some launches of a routine, knowing the terms that are searched.
Launches: TypeAlias = Callable[[PtxRoutine, Sequence[Term]], Iterable[Term]]


def modest_launches(routine: PtxRoutine, terms: Sequence[Term]) -> Iterator[Term]:
    """Modest sizes, and the block that the kernel was compiled for or else a usual one."""
    names = {term.attribute.name for term in terms if isinstance(term.attribute, Special)}
    yield from (special(name).less(_LARGEST_SIZE) for name in sorted(names) if "ctaid" in name)
    yield from (term.less(_LARGEST_SIZE) for term in terms if term.width == 32 and _argument_of(term) is not None)
    declared = _declared_block(routine)
    if declared is not None or not any(name.endswith(("tid.y", "tid.z")) for name in names):
        yield from map(Term.equals, axes("%ntid"), declared or _USUAL_BLOCK)


def cautious_launches(routine: PtxRoutine, terms: Sequence[Term]) -> Iterator[Term]:
    """The first block, no empty sizes, and no count below zero: callers often promise these without saying so."""
    yield from modest_launches(routine, terms)
    yield from (index.equals(0) for index in axes("%ctaid"))
    if _declared_block(routine) is None:
        yield special("%tid.x").less(WARP_SIZE)
    comparisons = [term for term in terms if term.operator in (Operator.LESS, Operator.SIGNED_LESS)]
    compared = [operand for comparison in comparisons for operand in comparison.operands]
    yield from (~size.equals(0) for size in subterms(compared) if _argument_of(size) is not None)
    for comparison in comparisons:
        if comparison.operator is Operator.LESS and comparison.operands[1].operator is Operator.SUBTRACT:
            yield ~comparison.operands[1].sign


def given_launch(launch: Launch, routine: PtxRoutine, _: Sequence[Term]) -> Iterator[Term]:
    # Most checks have no launch, and need not pay for these.
    from ptxrw.ir.program import parameters_of
    from ptxrw.launch.parameters import Known, fill_parameters
    from ptxrw.machine.kernels import slots_of

    yield from map(Term.equals, [*axes("%ntid"), *axes("%nctaid")], [*launch.block, *launch.grid])
    parameters = parameters_of(routine)
    for parameter, filled in zip(parameters, fill_parameters(launch, slots_of(parameters)), strict=True):
        for piece in filled.pieces:
            if isinstance(piece.content, Known):
                address = symbol(parameter, ADDRESS_WIDTH) + piece.offset
                yield memory_read("param", address, 8 * piece.size).equals(piece.content.bits)


def _declared_block(routine: PtxRoutine) -> tuple[int, ...] | None:
    return routine.bounds.required_block or routine.bounds.largest_block


def _argument_of(term: Term) -> Variable | None:
    if not is_free_application(term) or term.attribute.key != "param":
        return None
    return next(leaf.attribute for leaf in inputs(term.operands) if isinstance(leaf.attribute, Variable))


def _is_chosen(leaf: Term) -> bool:
    """Whether whoever launches the kernel can make the input what a model says."""
    key = leaf.attribute
    if isinstance(key, Special):
        return key.name.partition(".")[0] in _CHOSEN_BY_THE_LAUNCH
    return leaf.operator is Operator.UNDEFINED or (isinstance(key, Variable) and key.space == "param")


def holds_regardless(sink: ObservableUse, source: Term, model: Model) -> bool:
    """Whether `source` reaches the sink whatever shared memory, other threads and earlier loops have given.

    A model takes those for free inputs, but the kernel may keep them in step with each other.
    """
    settled: dict[Term, Term] = {}
    certain: set[Term] = set()
    for term in subterms([sink.value, sink.when]):
        operands = [settled[operand] for operand in term.operands]
        if _is_chosen(term) if is_input(term) else all(operand.value is not None for operand in operands):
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


def steering_inputs(sink: ObservableUse, model: Model) -> Witness:
    """The ids and arguments that steer the thread. Addresses steer nothing."""
    conditions = [term.operands[0] for term in subterms([sink.value]) if term.operator is Operator.SELECT]
    reads = {term for term in subterms([sink.when, *conditions]) if is_free_application(term)}
    steering = subterms([sink.when, *conditions], known={read for read in reads if _argument_of(read) is None})
    named = {}
    for term in steering:
        if isinstance(term.attribute, Special) and _is_chosen(term):
            named[term.attribute.name] = model.value(term)
        elif (argument := _argument_of(term)) and argument.size == term.width // 8:
            named[argument.name] = model.value(term)
    return tuple(sorted(named.items()))


def users_launch(subject: Subject) -> list[Launches]:
    launch = own_launch(subject)
    return [] if launch is None else [partial(given_launch, launch)]


# Effort is counted in the terms of fruitless queries, not in seconds, so that every run gives the same findings.
_EFFORT_PER_FUNCTION = 6_000
_SOLVER_SURCHARGE = 10
_LARGE_QUERY = 600
_SECONDS_PER_QUERY = 3  # a backstop, for the rare one whose size belies its cost


class Influence(NamedTuple):
    source: Term  # the undefined bits
    operation: PtxOperation
    use: Use
    shown: bool  # on an input that rests on nothing that the analysis cannot see
    witness: Witness

    @property
    def example(self) -> str:
        """A sentence to end a message with, if the witness has anything to say."""
        values = ", ".join(f"{name} = {value}" for name, value in self.witness)
        return f" That happens with {values}." if values else ""


class Tracer:
    """Follows the undefined inputs that `is_traced` accepts, under each set of `launches` in turn.

    What it cannot decide is listed in `undecided`.
    """

    def __init__(
        self,
        definitions: Definitions,
        is_traced: Callable[[Term], bool],
        launches: Sequence[Launches],
        budget: Budget,
        tampering: Tampering | None = None,
    ) -> None:
        self._definitions = definitions
        self._is_traced = is_traced
        self._budget = budget
        self._facts = launch_facts(definitions.flow.routine)
        self._tampering = tampering
        self._launches = launches
        self._effort_left = _EFFORT_PER_FUNCTION
        self._walks: dict[tuple[frozenset[Block], bool], FirstPass] = {}
        self._traced: list[Term] = []
        self._sources = BitSources(self._numbered)
        self.undecided: list[str] = []

    @cached_property
    def widest_walk(self) -> Values:
        """Every loop in its first iteration, and then left."""
        return self._walk(frozenset(self._definitions.flow.loops), loops_end=True)

    def influences(
        self,
        operation: PtxOperation,
        sinks_of: Callable[[Values], Iterable[ObservableUse]],
        wanted: Callable[[Term], bool],
    ) -> Iterator[Influence]:
        """`wanted` is asked anew after each result, so that the caller can drop a source."""
        asked = set()
        for walk, real in self._walks_to(operation):
            for sink in sinks_of(walk):
                if sink not in asked and sink.when is not FALSE:
                    asked.add(sink)
                    for launches in self._launches:
                        yield from self._influences_on(operation, sink, launches, wanted, real=real)

    def _walks_to(self, operation: PtxOperation) -> Iterator[tuple[Values, bool]]:
        """Each with whether a thread can really take it."""
        flow = self._definitions.flow
        yield self._walk(frozenset(flow.loops), loops_end=False), True
        around = frozenset(loop.header for loop in flow.loops_around(flow.block_of(operation)))
        if len(around) < len(flow.loops):
            yield self._walk(around, loops_end=True), True
            yield self.widest_walk, False

    def _walk(self, peeled: frozenset[Block], *, loops_end: bool) -> FirstPass:
        key = (peeled, loops_end and bool(self._definitions.flow.loops))
        if key not in self._walks:
            self._walks[key] = FirstPass(self._definitions, peeled, loops_end=loops_end, tampering=self._tampering)
        return self._walks[key]

    def _numbered(self, leaf: Term) -> Sequence[int]:
        if leaf.operator is not Operator.UNDEFINED or not self._is_traced(leaf):
            return [MAY_BE_ONE] * leaf.width
        self._traced.append(leaf)
        return [MAY_BE_ONE | 1 << len(self._traced)] * leaf.width

    def _influences_on(
        self,
        operation: PtxOperation,
        sink: ObservableUse,
        launches: Launches,
        wanted: Callable[[Term], bool],
        *,
        real: bool,
    ) -> Iterator[Influence]:
        if union(self._sources(sink.value)) <= MAY_BE_ONE:
            return
        numbers = union(self._sources(chosen_where(sink.value, sink.when)))
        suspects = [leaf for number, leaf in enumerate(self._traced, 1) if numbers >> number & 1]
        while suspects := [leaf for leaf in suspects if wanted(leaf)]:
            self._budget.check(operation.line)
            outcome = self._decide(sink, launches, suspects, operation.line)
            if not isinstance(outcome, Refuted):
                return
            culprits = _culprits(sink.value, suspects, outcome.model)
            for source in culprits:
                shown = real and not outcome.approximate and holds_regardless(sink, source, outcome.model)
                yield Influence(source, operation, sink.use, shown, steering_inputs(sink, outcome.model))
            suspects = [leaf for leaf in suspects if leaf not in culprits]

    def _decide(self, sink: ObservableUse, launches: Launches, suspects: Sequence[Term], line: int) -> Outcome:
        terms = subterms([sink.value, sink.when])
        if self._effort_left <= 0:
            raise UndecidedError("undefined bits take too many ways to follow them all", line)
        facts = [*self._facts, sink.when, *launches(self._definitions.flow.routine, terms)]
        prover = Prover(facts, self._budget.within(_SECONDS_PER_QUERY))
        effort = 2 if len(terms) < _LARGE_QUERY else 1
        outcome = prover.prove(sink.value.equals(_changed(sink.value, suspects)), effort=effort)
        if isinstance(outcome, Undecided):
            self.undecided.append(f"line {line}: whether undefined bits reach it: {outcome.reason}")
        if not isinstance(outcome, Refuted):
            self._effort_left -= len(terms) * (1 if outcome == Proved(Rung.NORMAL_FORM) else _SOLVER_SURCHARGE)
        return outcome


def _changed(value: Term, sources: Iterable[Term]) -> Term:
    others = {leaf: undefined(("other", leaf.attribute), leaf.width) for leaf in sources}
    return Substitution(lambda leaf: others.get(leaf, leaf))(value)


def _culprits(value: Term, suspects: Sequence[Term], model: Model) -> list[Term]:
    """Changes the suspects one after another, and keeps those at which the value moves."""
    values = [model.value(_changed(value, suspects[:count])) for count in range(len(suspects) + 1)]
    return [leaf for leaf, before, after in zip(suspects, values, values[1:], strict=False) if before != after]
