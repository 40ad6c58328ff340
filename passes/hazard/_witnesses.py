"""When a solver's model of one thread is good enough to be shown to a user as a fault."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, TypeAlias

from ptxrw.analysis.sinks import ObservableUse
from ptxrw.dimensions import WARP_SIZE
from ptxrw.ir.spaces import ADDRESS_WIDTH
from ptxrw.ir.specials import axes, special
from ptxrw.ir.symbols import Special, Variable
from ptxrw.isa.program import PtxRoutine
from ptxrw.proof.model import Model
from ptxrw.terms.free import is_free_application, memory_read
from ptxrw.terms.operators import Operator
from ptxrw.terms.term import TRUE, Term, constant, symbol
from ptxrw.terms.walk import inputs, is_input, rebuilt, subterms

if TYPE_CHECKING:
    from ptxrw.launch.model import Launch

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
