"""What a proof of equivalence assumes: as terms for the provers, and as sentences for the report.

The assumptions come from the hardware's limits, the kernels' launch bounds, the launch and the user's `--assume`. They
are checked to be satisfiable, so that no proof is vacuous.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations

from ptxrw.analysis.launch_facts import launch_facts
from ptxrw.dimensions import Dimensions
from ptxrw.errors import UsageError
from ptxrw.ir.effects import Effect, Trait
from ptxrw.ir.program import LaunchBounds, Operation, Routine, parameters_of
from ptxrw.ir.specials import axes, special
from ptxrw.ir.steps import AsynchronousStep, MemoryStep
from ptxrw.launch import ELEMENT_TYPES, Array, Buffer, Launch, Pointer, Scalar, TensorMap
from ptxrw.launch.assumptions import COMPARISONS, Assumption, Parameter, Quantity, resolve
from ptxrw.launch.elements import FloatType
from ptxrw.launch.model import Field, argument_name
from ptxrw.launch.parameters import ParameterSlot, fill_parameters
from ptxrw.machine.kernels import slots_of
from ptxrw.proof.ladder import Prover, find_example
from ptxrw.proof.outcomes import Outcome, Proved
from ptxrw.proof.problem import Problem, Side, own_positions
from ptxrw.records import record
from ptxrw.terms import floats
from ptxrw.terms.floats import bits as float_bits
from ptxrw.terms.term import Term, all_of, any_of, concat, constant, select, symbol
from ptxrw.terms.walk import Substitution, inputs
from ptxrw.undecided import Cause, Undecided, UndecidedError

_WORD_SIZE = 8
_INDEPENDENT_LANES = 70  # the first architecture on which the lanes of a warp can wait for each other
_DEVICE_ASSUMPTIONS = {  # the ISA leaves these to the device
    Trait.ELECTS: "elect.sync picks the lowest lane, as on sm_90",
    Trait.FRAGMENT_LAYOUT: "wmma fragments are laid out as on sm_90",
    Trait.CLUSTER_ADDRESS: "a shared address holds the rank of its block as on sm_90",
}


@record
class Word:
    """The key of a symbol for up to eight bytes of a parameter, with no launch. Any eight may be an address."""

    position: int
    offset: int
    may_be_address: bool

    def __repr__(self) -> str:
        return argument_name(self.position) + (f"+{self.offset}" if self.offset else "")


class ProblemInputs:
    """Holds the kernels' arguments as terms, and gives the facts that are known about them and about the launch."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self.slots = slots_of(parameters_of(problem.first.kernel))
        launch = problem.first.launch
        if launch is None:
            self.arguments = [_any_value(position, slot) for position, slot in enumerate(self.slots)]
        else:
            from ptxrw.machine.symbolic.inputs import scalar_of  # it needs numpy, and a proof of identity does not

            filled = fill_parameters(launch, self.slots)
            self.arguments = [scalar_of(argument_name(position), each) for position, each in enumerate(filled)]

    def shape_facts(self, side: Side) -> list[Term]:
        """Returns the facts about thread indices and dimensions that hold in every launch of that side."""
        return [*launch_facts(side.kernel), *(_launch_shape_facts(side.launch) if side.launch else ())]

    @property
    def relevant_shape_facts(self) -> list[Term]:
        """The shape facts of both sides, less those about unread axes and lanes, whose products slow every query."""
        facts = dict.fromkeys(fact for side in self._problem.sides for fact in self.shape_facts(side))
        read = self._problem.first.specials | self._problem.second.specials
        if self._problem.is_launched or "%laneid" in read:
            return list(facts)
        indices = (f"{kind}.{axis}" for kind in ("tid", "ctaid") for axis in "yz")
        unread = [index for index in indices if not any(name.endswith(index) for name in read)]
        irrelevant = {special("%laneid"), *(special(prefix + index) for index in unread for prefix in ("%", "%n"))}
        return [fact for fact in facts if irrelevant.isdisjoint(inputs([fact]))]

    @property
    def assumed(self) -> list[Term]:
        return [assumption_term(each, self._value_of, self.slots) for each in self._problem.assumptions]

    def _value_of(self, quantity: Quantity) -> Term:
        return self.arguments[int(quantity.key)] if isinstance(quantity, Parameter) else special(quantity.name)


def _any_value(position: int, slot: ParameterSlot) -> Term:
    sizes = {offset: min(_WORD_SIZE, slot.size - offset) for offset in range(0, slot.size, _WORD_SIZE)}
    words = (symbol(Word(position, offset, size == _WORD_SIZE), 8 * size) for offset, size in sizes.items())
    return concat([constant(0, 0), *words]) if slot.size else constant(0, 0)


def _launch_shape_facts(launch: Launch) -> Iterator[Term]:
    for name, shape in (("%ntid", launch.block), ("%nctaid", launch.grid)):
        yield from (size.equals(count) for size, count in zip(axes(name), shape, strict=True))


def assumption_term(
    assumption: Assumption, value_of: Callable[[Quantity], Term], slots: Sequence[ParameterSlot]
) -> Term:
    """Returns the condition that a resolved assumption states."""
    left, right = value_of(assumption.left), assumption.right
    other = value_of(right) if isinstance(right, Quantity) else right
    element = slots[int(assumption.left.key)].element if isinstance(assumption.left, Parameter) else None
    if isinstance(element, FloatType):
        below, equal, above = _order_of_floats(left, other, element)
        if assumption.comparison == "!=":
            return ~equal
    else:
        below, equal, above = _order_of_integers(assumption, left, other if isinstance(other, Term) else int(other))
        if assumption.comparison in (opposites := {"<=": above, ">=": below, "!=": equal}):
            return ~opposites[assumption.comparison]
    holds = COMPARISONS[assumption.comparison]
    return any_of(case for case, order in ((below, -1), (equal, 0), (above, 1)) if holds(order, 0))


def _order_of_integers(assumption: Assumption, left: Term, right: Term | int) -> tuple[Term, Term, Term]:
    """Returns the conditions that the left side is below, equal to and above the right."""
    signed, modulus = assumption.signed, assumption.modulus
    numbers = [number for number in (modulus, right) if isinstance(number, int)]
    needed = [number.bit_length() + signed for number in numbers]
    width = max(left.width, *needed, right.width if isinstance(right, Term) else 0)
    left = left.resized(width, signed=signed)
    if modulus is not None and modulus.bit_count() == 1:
        left &= modulus - 1
    elif modulus is not None:
        remainder = left.remainder(modulus, signed=signed)
        left = select(remainder.sign, remainder + modulus, remainder) if signed else remainder
    right = right.resized(width, signed=signed) if isinstance(right, Term) else constant(right, width)
    return left.less(right, signed=signed), left.equals(right), right.less(left, signed=signed)


def _order_of_floats(left: Term, right: Term | float, element: FloatType) -> tuple[Term, Term, Term]:
    """Orders two floats as doubles, so that a constant need not be rounded."""

    def widened(value: Term) -> Term:
        name = element.name if value.width == element.width else f"f{value.width}"
        return value if name == "f64" else floats.convert(floats.FORMATS[name], floats.F64, value)

    wide = widened(left)
    bound = widened(right) if isinstance(right, Term) else constant(ELEMENT_TYPES["f64"].encode(right), 64)
    less = float_bits.less
    return less(floats.F64, wide, bound), float_bits.equal(floats.F64, wide, bound), less(floats.F64, bound, wide)


def resolve_assumptions(assumptions: Sequence[Assumption], kernel: Routine) -> tuple[Assumption, ...]:
    """Binds the assumptions to the kernel's parameters.

    A parameter that one assumption reads as signed is read so by all, or `-1 <= n <= 9` would exclude -1.
    """
    about_kernel = [resolve(assumption, slots_of(parameters_of(kernel))) for assumption in assumptions]
    signed = {assumption.left for assumption in about_kernel if assumption.signed}
    return tuple(replace(each, signed=True) if each.left in signed else each for each in about_kernel)


def check_assumptions(problem: Problem) -> None:
    """Raises unless some input satisfies the user's assumptions, since anything follows from a contradiction."""
    if not problem.assumptions:
        return
    given = ProblemInputs(problem)
    for side in problem.sides:
        assumed = _in_first_and_last_thread(all_of(given.assumed), side.launch)
        outcome = find_example(assumed, given=given.shape_facts(side), deadline=problem.budget)
        _check_satisfiable(
            outcome, problem, "the launch" if problem.is_launched else f"any launch of {side.kernel.name}"
        )


def _in_first_and_last_thread(condition: Term, launch: Launch | None) -> Term:
    """Instantiates a condition for both ends of the grid: it must hold in every thread, as `tid.x == 5` cannot."""
    sizes = dict(zip((*axes("%tid"), *axes("%ctaid")), (*axes("%ntid"), *axes("%nctaid")), strict=True))
    first = {index: constant(0, index.width) for index in sizes}
    last = {index: size - 1 for index, size in sizes.items()}
    if launch is not None and launch.only_blocks:
        for index, positions in zip(axes("%ctaid"), zip(*launch.only_blocks, strict=True), strict=True):
            first[index], last[index] = constant(min(positions), index.width), constant(max(positions), index.width)
    in_first = Substitution(lambda leaf: first.get(leaf, leaf))
    in_last = Substitution(lambda leaf: last.get(leaf, leaf))
    return in_first(condition) & in_last(condition)


def check_buffers(problem: Problem, prover: Prover, alignments: Mapping[Term, int]) -> None:
    """Raises unless the user's assumptions, which are the prover's facts, allow distinct and aligned buffers."""
    if not (problem.assumptions and alignments):
        return
    distinct = (~one.equals(other) for one, other in combinations(alignments, 2))
    aligned = ((start & alignment - 1).equals(0) for start, alignment in alignments.items())
    outcome = prover.find_example(all_of([*distinct, *aligned]))
    _check_satisfiable(outcome, problem, "a launch with distinct, aligned buffers; --may-alias drops that")


def _check_satisfiable(outcome: Outcome, problem: Problem, scope: str) -> None:
    texts = " and ".join(map(str, problem.assumptions))
    if isinstance(outcome, Proved):
        raise UsageError(f"--assume: '{texts}' cannot hold in {scope}")
    if isinstance(outcome, Undecided):
        raise UndecidedError(f"no input was found on which '{texts}' holds: {outcome.reason}", kind=outcome.kind)


def standing_assumptions(problem: Problem) -> Iterator[str]:
    """Yields the assumptions of every proof, whichever strategy gives it."""
    first, second = problem.first.launch, problem.second.launch
    if first and second:
        shapes = (
            _describe_shape(first)
            if problem.has_one_shape
            else f"{_describe_shape(first)} for A, and {_describe_shape(second)} for B"
        )
        yield f"the launch is the one given: {shapes}"
        if fixed := [words for name, _, part in first.fields() if (words := _describe_field(first, name, part))]:
            yield f"as the launch has it, {'; '.join(fixed)}"
        if any(isinstance(theirs, TensorMap) and theirs not in first.args for theirs in second.args):
            yield "B has the tensor maps of its own launch"
        if own := own_positions(*problem.sides):
            yield f"B has {', '.join(map(argument_name, own))} as its own launch has it, if at all"
    yield from (f"{assumption}{_signedness(assumption, problem)}" for assumption in problem.assumptions)
    yield "A ends without a fault or a data race"
    if problem.has_machine_code:
        yield "machine code does what nvdisasm lists; the bits that schedule its instructions are not checked"
    if any(side.program.is_machine_code and side.has_operation(_exchanges) for side in problem.sides):
        yield "in machine code, the lanes of a warp run together again at the first instruction that they share"
    yield from (words for trait, words in _DEVICE_ASSUMPTIONS.items() if problem.has_trait(trait))


def _exchanges(operation: Operation) -> bool:
    return Effect.EXCHANGES in operation.effects


def _describe_shape(launch: Launch) -> str:
    grid, block = (
        "x".join(map(str, shape)).removesuffix("x1").removesuffix("x1") for shape in (launch.grid, launch.block)
    )
    chosen = "" if launch.only_blocks is None else f" (only the {len(launch.only_blocks):,} that `only_blocks` lists)"
    cluster = f", in clusters of {launch.cluster.volume}" if launch.cluster else ""
    shared = f", with {launch.shared:,} bytes of dynamic shared memory" if launch.shared else ""
    return f"a grid of {grid} and blocks of {block}{chosen}{cluster}{shared}"


def _describe_field(launch: Launch, key: str, part: Field) -> str | None:
    """Says what a launch fixes of an argument or a variable, if anything."""
    name = launch.label_of(key)
    match part:
        case Scalar(value):
            return f"{name} = {value}"
        case Array():
            return f"{name} has the values given"
        case Pointer(buffer, byte_offset):
            return f"{name} points {byte_offset:,} bytes into {launch.label_of(buffer)}"
        case TensorMap(_, layout):
            return f"{name} is the given map of a tensor of {'x'.join(map(str, layout.shape))}"
        case Buffer(element, count):
            where = f" points {part.byte_offset:,} bytes into a buffer that" if part.byte_offset else ""
            return f"{name}{where} has {count:,} x {element.name}{_describe_contents(part)}"
    return None


def _describe_contents(buffer: Buffer) -> str:
    if buffer.is_free:
        return f", {sum(len(patch.elements) for patch in buffer.patches):,} of them given" if buffer.patches else ""
    if len(buffer.repeated) == 1 and not buffer.patches:
        return f", filled with {buffer.type.decode(buffer.repeated[0])}"
    return ", with the contents given"


def _signedness(assumption: Assumption, problem: Problem) -> str:
    """Says whether an integer is read as signed. PTX declares an `int` as `.u32`, so its type does not tell."""
    if not isinstance(assumption.left, Parameter) or assumption.comparison in ("==", "!="):
        return ""
    if isinstance(slots_of(parameters_of(problem.first.kernel))[int(assumption.left.key)].element, FloatType):
        return ""
    return ", read as signed" if assumption.signed else ", read as unsigned"


def check_shapes(problem: Problem) -> None:
    """Raises unless each thread of A has a counterpart in B, under some launch that suits both."""
    first, second = problem.first, problem.second
    if first.program.address_size != second.program.address_size:
        raise UndecidedError("the modules have addresses of different sizes")
    ours, theirs = first.kernel.bounds, second.kernel.bounds
    if ours.blocks_are_clusters != theirs.blocks_are_clusters:
        raise UndecidedError("only one kernel has .blocksareclusters, so one grid does not mean the same to both")
    if ours.required_cluster != theirs.required_cluster:
        raise _needs_two_launches("the kernels ask for different clusters")
    if first.launch and second.launch:
        if first.launch.shared != second.launch.shared and _may_notice_less_shared_memory(problem):
            raise UndecidedError("the launches give different amounts of dynamic shared memory")
    elif not (_allows(ours, theirs.required_block) and _allows(theirs, ours.required_block)):
        raise _needs_two_launches("no block suits both kernels")


def _allows(bounds: LaunchBounds, block: Dimensions | None) -> bool:
    return block is None or (bounds.required_block in (None, block) and block.volume <= bounds.most_threads)


def _needs_two_launches(cause: str) -> UndecidedError:
    return UndecidedError(f"{cause}, so a launch is needed for each: give --launch twice", kind=Cause.NEEDS_INPUT)


def declared_demands(problem: Problem) -> Iterator[str]:
    """Yields what the declarations of B ask of a launch or of a GPU, and those of A do not."""
    first, second = problem.sides
    if not (problem.is_translation or _runs_wherever(second.program.target, first.program.target)):
        yield f"the GPU runs {second.program.target}"
    is_older = _architecture(second.program.target) < _INDEPENDENT_LANES <= _architecture(first.program.target)
    if is_older and second.has_operation(
        lambda operation: operation.effects & (Effect.SYNCHRONISES | Effect.EXCHANGES)
    ):
        yield f"the lanes of a warp synchronise only in step, as on {second.program.target}"
    pairs = zip(parameters_of(first.kernel), parameters_of(second.kernel), strict=False)
    for position, (own, other) in enumerate(pairs):
        if other.pointee_alignment > own.pointee_alignment:
            yield alignment_demand(argument_name(position), other.pointee_alignment)
        if other.pointee_space not in (own.pointee_space, "generic", "global"):
            yield f"{argument_name(position)} points into .{other.pointee_space} memory"
    if not problem.has_one_shape:
        return
    ours, theirs = first.kernel.bounds, second.kernel.bounds
    if theirs.required_block and not ours.required_block:
        yield f"blocks have the shape {'x'.join(map(str, theirs.required_block))}"
    elif theirs.most_threads < ours.most_threads:
        yield f"blocks have at most {theirs.most_threads} threads"
    if theirs.needs_cluster and not (ours.needs_cluster or ours.required_cluster):
        yield "the launch names a cluster shape"
    if theirs.largest_cluster and (ours.largest_cluster is None or theirs.largest_cluster < ours.largest_cluster):
        yield f"clusters have at most {theirs.largest_cluster} blocks"


def alignment_demand(name: str, alignment: int) -> str:
    return f"{name} is aligned to {alignment} bytes"


def read_only_demand(name: str) -> str:
    return f"nothing writes what is read from {name} while the kernel runs (ld.global.nc)"


def _runs_wherever(target: str, other: str) -> bool:
    """Says whether code for a target runs on each GPU that code for the other does. A suffix ties code to its GPUs."""
    return target == other or (target[-1:].isdecimal() and _architecture(target) <= _architecture(other))


def _architecture(target: str) -> int:
    return int("".join(filter(str.isdecimal, target)) or 0)


def _may_notice_less_shared_memory(problem: Problem) -> bool:
    ours, theirs = (side.launch.shared if side.launch else 0 for side in problem.sides)
    reads_size = any(name.endswith("_smem_size") for side in problem.sides for name in side.specials)
    return reads_size or (theirs < ours and _may_use_shared_memory(problem.second))


def _may_use_shared_memory(side: Side) -> bool:
    variables = [*side.program.variables.values(), *(each for routine in side.routines for each in routine.variables)]
    return (
        any(variable.space == "shared" for variable in variables)
        or any("shared" in routine.address_conversions.values() for routine in side.routines)
        or any(_may_access_shared_memory(each) for routine in side.routines for each in routine.operations)
    )


def _may_access_shared_memory(operation: Operation) -> bool:
    if (steps := operation.steps()) is None:
        return operation.effects is not Effect.NONE
    spaces = [step.access.space for step in steps if isinstance(step, MemoryStep)]
    is_asynchronous = any(isinstance(step, AsynchronousStep) for step in steps)
    return "shared" in spaces or is_asynchronous or Trait.CLUSTER_ADDRESS in operation.traits
