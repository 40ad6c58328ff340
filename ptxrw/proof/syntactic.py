"""Short proofs for kernels that are the same, or nearly: they hold whatever instructions the kernels use."""

from collections import Counter
from collections.abc import Iterator
from itertools import zip_longest

from ptxrw.ir.program import Operation, Routine
from ptxrw.isa.accesses import space_of
from ptxrw.proof.equivalence.listing import Listing
from ptxrw.proof.equivalence.problem import Answer, Equivalent, Problem
from ptxrw.proof.equivalence.shapes import shape_assumptions
from ptxrw.proof.outcomes import Proved
from ptxrw.syntax.tree import Instruction

_LEAST_SHARED = 0.7  # of the instructions of a routine, for it to count as an edit of another
_SECONDS_FOR_AN_EDIT = 2
_SECONDS_PER_INSTRUCTION = 0.005


def prove_same(problem: Problem) -> Iterator[Answer]:
    """The kernels differ only in names, comments and layout."""
    ours, theirs = (Listing(side.program, side.kernel).lines() for side in problem.sides)
    if all(one == other for one, other in zip_longest(ours, theirs)):
        yield Equivalent(tuple(shape_assumptions(problem)))


def prove_edit(problem: Problem) -> Iterator[Answer]:
    """B is A after a few local edits, as `fix` makes them. Each routine then refines its namesake."""
    first, second = problem.first.program, problem.second.program
    listing = Listing(second, problem.second.kernel)
    size = sum(1 for _ in listing.lines())
    if problem.first.kernel.name != problem.second.kernel.name:
        return
    if any(name not in second.routines for name in first.routines.keys() & listing.called):
        return
    if not all(
        each.name in first.routines and _are_alike(first.routines[each.name], each) for each in listing.routines
    ):
        return
    from ptxrw.proof.edit import check_refinement

    budget = problem.budget.within(_SECONDS_FOR_AN_EDIT + size * _SECONDS_PER_INSTRUCTION)
    if all(isinstance(check_refinement(first, second, each.name, budget), Proved) for each in listing.routines):
        yield Equivalent(tuple(shape_assumptions(problem)))


def _around_doubtful_conversions(routine: Routine) -> list[Instruction]:
    """The proof of an edit takes `cvta` for a sum. Where its address may be of another space, nothing may change."""
    from ptxrw.analysis.control_flow import ControlFlow
    from ptxrw.analysis.definitions import Definitions

    spaces = {each: space_of(each.spelling) for each in routine.operations if each.opcode == "cvta"}
    if set(spaces.values()) <= {"global"}:
        return []
    downstream = Definitions(ControlFlow(routine)).downstream
    loads = [each for each in routine.operations if each.opcode == "ld" and space_of(each.spelling) != "param"]
    doubtful: set[Operation] = set()
    for space in set(spaces.values()):
        sources = [*loads, *(each for each in spaces if spaces[each] != space)]
        doubtful.update(each for each in downstream(sources) if spaces.get(each) == space)
    results, users = {register for each in doubtful for register in each.writes}, downstream(doubtful)
    return [each.instruction for each in routine.operations if each in users or not results.isdisjoint(each.writes)]


def _are_alike(one: Routine, other: Routine) -> bool:
    ours, theirs = (Counter(operation.instruction for operation in each.operations) for each in (one, other))
    is_mostly_shared = (ours & theirs).total() >= _LEAST_SHARED * min(ours.total(), theirs.total())
    return is_mostly_shared and _around_doubtful_conversions(one) == _around_doubtful_conversions(other)
