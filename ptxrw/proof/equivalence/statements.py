"""The assumptions under which a verdict holds: that they can hold at all, and how they are printed."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations

from ptxrw.errors import UsageError
from ptxrw.ir.program import Routine, parameters_of
from ptxrw.ir.specials import axes
from ptxrw.launch import Launch
from ptxrw.launch.assumptions import Assumption, Parameter, resolve
from ptxrw.launch.elements import FloatType
from ptxrw.machine.kernels import slots_of
from ptxrw.proof.equivalence.premises import Premises
from ptxrw.proof.equivalence.problem import Problem
from ptxrw.proof.ladder import Prover, find_example
from ptxrw.proof.outcomes import Outcome, Proved
from ptxrw.terms.term import Term, all_of, constant
from ptxrw.terms.walk import Substitution
from ptxrw.undecided import Undecided, UndecidedError

_OF_LAYOUTS = (  # that the ISA leaves to the device, each with the words that may rest on it
    (("wmma.",), "wmma fragments are laid out as on sm_90"),
    (("mapa", "getctarank", "shared::cluster"), "a shared address holds the rank of its block as on sm_90"),
)
_OF_FLOATS = (
    "NaN results have the bits that sm_90 gives them",
    "mul and add with no rounding modifier round as .rn and are not fused, although ptxas may fuse them",
)
_FLOAT_TYPES = frozenset({"f16", "f16x2", "bf16", "bf16x2", "tf32", "f32", "f32x2", "f64"})


def resolved(assumptions: Sequence[Assumption], kernel: Routine) -> tuple[Assumption, ...]:
    """A parameter that one assumption reads as signed is read so by all, or `-1 <= n <= 9` would exclude -1."""
    about_kernel = [resolve(assumption, slots_of(parameters_of(kernel))) for assumption in assumptions]
    signed = {assumption.left for assumption in about_kernel if assumption.signed}
    return tuple(replace(each, signed=True) if each.left in signed else each for each in about_kernel)


def check_assumptions(problem: Problem) -> None:
    """Anything follows from a contradiction, so a proof starts only once an input is known to exist."""
    if not problem.assumptions:
        return
    premises = Premises(problem)
    for side in problem.sides:
        assumed = _in_first_and_last_thread(all_of(premises.assumed), side.launch)
        outcome = find_example(assumed, given=premises.of_shape(side), deadline=problem.budget)
        _check_found(outcome, problem, "the launch" if problem.is_launched else f"any launch of {side.kernel.name}")


def _in_first_and_last_thread(condition: Term, launch: Launch | None) -> Term:
    """An assumption is about every thread that runs, so `tid.x == 5` holds in no launch."""
    sizes = dict(zip((*axes("%tid"), *axes("%ctaid")), (*axes("%ntid"), *axes("%nctaid")), strict=True))
    first = {index: constant(0, index.width) for index in sizes}
    last = {index: size - 1 for index, size in sizes.items()}
    if launch is not None and launch.only_blocks:
        for index, places in zip(axes("%ctaid"), zip(*launch.only_blocks, strict=True), strict=True):
            first[index], last[index] = constant(min(places), index.width), constant(max(places), index.width)
    in_first = Substitution(lambda leaf: first.get(leaf, leaf))
    in_last = Substitution(lambda leaf: last.get(leaf, leaf))
    return in_first(condition) & in_last(condition)


def check_buffers(problem: Problem, prover: Prover, alignments: Mapping[Term, int]) -> None:
    """Nor may the assumptions, which are the prover's facts, contradict what a proof takes these addresses for."""
    if not (problem.assumptions and alignments):
        return
    distinct = (~one.equals(other) for one, other in combinations(alignments, 2))
    aligned = ((start & alignment - 1).equals(0) for start, alignment in alignments.items())
    outcome = prover.find_example(all_of([*distinct, *aligned]))
    _check_found(outcome, problem, "a launch with distinct, aligned buffers; --may-alias drops that")


def _check_found(outcome: Outcome, problem: Problem, scope: str) -> None:
    texts = " and ".join(map(str, problem.assumptions))
    if isinstance(outcome, Proved):
        raise UsageError(f"--assume: '{texts}' cannot hold in {scope}")
    if isinstance(outcome, Undecided):
        raise UndecidedError(f"no input was found on which '{texts}' holds: {outcome.reason}")


def standing_assumptions(problem: Problem) -> Iterator[str]:
    """Those of every proof, whichever strategy gives it."""
    first, second = problem.first.launch, problem.second.launch
    if first and second:
        shapes = _shape(first) if problem.has_one_shape else f"{_shape(first)} for A, and {_shape(second)} for B"
        yield f"the launch is the one given: {shapes}"
    yield from (f"{assumption}{_reading(assumption, problem)}" for assumption in problem.assumptions)
    yield "A ends without a fault or a data race"
    texts = [side.program.source.text for side in problem.sides]
    if any(map(_computes_with_floats, texts)):
        yield from _OF_FLOATS
    yield from (layout for words, layout in _OF_LAYOUTS if any(word in text for word in words for text in texts))


def _shape(launch: Launch) -> str:
    grid, block = (
        "x".join(map(str, shape)).removesuffix("x1").removesuffix("x1") for shape in (launch.grid, launch.block)
    )
    chosen = "" if launch.only_blocks is None else f" (only the {len(launch.only_blocks):,} that `only_blocks` lists)"
    return f"a grid of {grid} and blocks of {block}{chosen}"


def _reading(assumption: Assumption, problem: Problem) -> str:
    """PTX declares an `int` as `.u32`, so it matters how the bits are read."""
    if not isinstance(assumption.left, Parameter) or assumption.comparison in ("==", "!="):
        return ""
    if isinstance(slots_of(parameters_of(problem.first.kernel))[int(assumption.left.key)].element, FloatType):
        return ""
    return ", read as signed" if assumption.signed else ", read as unsigned"


def _computes_with_floats(text: str) -> bool:
    return any(f".{name}" in text for name in _FLOAT_TYPES)
