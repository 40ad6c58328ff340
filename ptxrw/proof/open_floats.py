"""Hands the provers kernels in which NaN payloads and fusion are open, so that none of them need know of either.

B must be shown right under all its choices, and A may make whichever suit the proof.

- Each NaN of arithmetic becomes an `OpenNan`: one unknown NaN for each format. A takes the one that B has, or any other
  where `comparable` meets it in a result. NaNs whose bits may meet in integer arithmetic, where they could cancel, are
  unknown each by itself.
- Each register that may hold a product gets a ghost for its residue, and a sum that a residue reaches becomes an
  unknown function of its operands and their residues. It equals only the like sum of A, which can be fused alike.
- A sum of A may instead be left unfused, or become an fma. A *reading* of A makes that choice for each sum. The
  likeliest is tried in full and a few others briefly; any one that is proved is enough.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain, islice, product

from ptxrw.analysis.contraction import Contractions
from ptxrw.analysis.control_flow import ControlFlow
from ptxrw.analysis.definitions import Definitions
from ptxrw.analysis.fusion import PRODUCTS, ProductFlow, cores_in, has_trait
from ptxrw.budget import SECOND
from ptxrw.ir.effects import Trait
from ptxrw.ir.ghosts import RoutineRewrite
from ptxrw.ir.program import Operation
from ptxrw.ir.symbols import Register
from ptxrw.proof.open_results import Reading, open_all_nans, open_nans_beside_machine_code, open_products, open_sums
from ptxrw.proof.problem import Answer, Equivalent, Problem, Side, Strategy
from ptxrw.undecided import Undecided, UndecidedError

_MOST_READINGS = 16
_WORK_OF_OTHER_READINGS = 6 * SECOND


def with_open_floats(strategy: Strategy) -> Strategy:
    return partial(_answers, strategy)


def _answers(strategy: Strategy, problem: Problem) -> Iterator[Answer]:
    first, second = (_SideFloats(side, is_translation=problem.is_translation) for side in problem.sides)
    opened = replace(problem, second=second.opened({}))
    readings = _distinct(chain(_observed_readings(problem, first), _readings(first, second)))
    yield from strategy(replace(opened, first=first.opened(next(readings))))
    budget = problem.budget.part(_WORK_OF_OTHER_READINGS)
    with suppress(UndecidedError):
        for reading in readings:
            budget.check()
            answers = strategy(replace(opened, first=first.opened(reading), budget=budget))
            yield from (answer for answer in islice(answers, 1) if isinstance(answer, Equivalent))


def may_fuse(side: Side) -> bool:
    return bool(_SideFloats(side).sums)


def unmatched_fusion(problem: Problem) -> Iterator[Undecided]:
    """Names a sum of B that may be fused, if A has fewer such sums. That is a likely reason for having no proof."""
    first, second = map(_SideFloats, problem.sides)
    if len(second.sums) > len(first.sums):
        lines = {total.line for total in first.sums}
        total = next((each for each in second.sums if each.line not in lines), next(iter(second.sums)))
        reason = "ptxas may fuse this sum with a product or not, and A was not shown to allow both; `.rn` forbids it"
        yield problem.second.undecided(reason, total.line)


class _SideFloats:
    """Knows the sums of a side that may be fused, in all the routines that it reaches."""

    def __init__(self, side: Side, *, is_translation: bool = False) -> None:
        self._side = side
        self._is_translation = is_translation
        self._flows = self._flows_of_products()
        self._contractions = {flow: Contractions(flow) for flow in self._flows}
        self.sums = {total: self._contractions[flow] for flow in self._flows for total in flow.open_sums}

    def _flows_of_products(self) -> list[ProductFlow]:
        routines = self._side.routines
        if not all(any(has_trait(routine, trait) for routine in routines) for trait in (PRODUCTS, Trait.FUSIBLE_SUM)):
            return []
        definitions = [Definitions(ControlFlow(routine)) for routine in routines]
        flows = [ProductFlow(each, elsewhere=False) for each in definitions]
        is_escaping = len(flows) > 1 and any(flow.escaping for flow in flows)
        return [ProductFlow(each, elsewhere=True) for each in definitions] if is_escaping else flows

    def products_of(self, total: Operation) -> list[Operation]:
        return self.sums[total].products_of(total)

    @cached_property
    def products(self) -> dict[Operation, list[Operation]]:
        return {total: self.products_of(total) for total in self.sums}

    @cached_property
    def additions(self) -> list[Operation]:
        """The float sums and fmas, with or without a rounding."""
        routines = self._side.routines
        floats = (each for routine in routines for each in routine.operations_where(_computes_float))
        return [
            each for each in floats if Trait.FUSIBLE_PRODUCT not in each.traits and _cores_of(each) & {"add", "fma"}
        ]

    def opened(self, reading: Reading) -> Side:
        side = self._side
        rewrites = {routine: RoutineRewrite(routine) for routine in side.routines}
        sums_after_escapes = (flow.sums_of(origin) for flow in self._flows for origin in flow.bringing_back)
        is_brought_back = any(sums - reading.keys() for sums in sums_after_escapes)
        for flow in self._flows:
            rewrite = rewrites[flow.definitions.flow.routine]
            fused = {total: chosen for total in flow.open_sums if (chosen := reading.get(total)) is not None}
            self._contractions[flow].contract(rewrite, fused)
            open_sums(rewrite, flow, [total for total in flow.open_sums if total not in reading])
            if is_brought_back:
                open_products(rewrite, flow)
        (open_nans_beside_machine_code if self._is_translation else open_all_nans)(rewrites)
        routines = {routine.name: rewrite.routine() for routine, rewrite in rewrites.items()}
        program = side.program.with_routines(routines)
        return replace(side, program=program, kernel=routines[side.kernel.name])


def _computes_float(operation: Operation) -> bool:
    return Trait.COMPUTES_FLOAT in operation.traits and Trait.MATRIX_PRODUCT not in operation.traits


def _cores_of(operation: Operation) -> set[str]:
    return {core.attribute.operation for core in cores_in(operation)}


def _distinct(readings: Iterator[Reading]) -> Iterator[Reading]:
    seen: list[Reading] = []
    for reading in islice(readings, 2 * _MOST_READINGS):
        if reading not in seen and len(seen) < _MOST_READINGS:
            seen.append(reading)
            yield reading


def _observed_readings(problem: Problem, first: _SideFloats) -> Iterator[Reading]:
    """Yields the fusion that a run of machine code shows, with the sums that it says nothing of fused and unfused."""
    if problem.is_translation and first.sums:
        from ptxrw.proof.machine_code.fusion import observed_reading

        seen = observed_reading(problem)
        for place in (0, None, -1):
            guessed = {
                total: own[place] if own and place is not None else None for total, own in first.products.items()
            }
            yield guessed | {total: product for total, product in seen.items() if total in guessed}


def _readings(first: _SideFloats, second: _SideFloats) -> Iterator[Reading]:
    """Yields the readings of A, from the likeliest down."""
    unfused: Reading = dict.fromkeys(first.sums)
    like_second = {} if second.sums else unfused
    if not first.sums:
        yield like_second
        return
    fmas = [sum("fma" in _cores_of(each) for each in side.additions) for side in (first, second)]
    if partners := _partners(first.additions, second.additions):
        yield from (_like_partners(first, second, partners, place) for place in (0, -1))
    if fmas[1] <= fmas[0]:
        yield like_second
    products = {total: own for total, own in first.products.items() if own}
    if fmas[1]:
        yield from ({**like_second, **{total: own[place] for total, own in products.items()}} for place in (0, -1))
    yield like_second
    options: list[list[Reading]] = [
        [
            *([{}] if second.sums else []),
            {total: None},
            *({total: each} for each in products.get(total, ()) if fmas[1]),
        ]
        for total in first.sums
    ]
    for choices in product(*options):
        yield {total: chosen for choice in choices for total, chosen in choice.items()}


def _partners(ours: Sequence[Operation], theirs: Sequence[Operation]) -> dict[Operation, Operation]:
    """Pairs the additions by the names of their results if those agree, and else in order if there are as many."""
    if len(ours) != len(theirs):
        return {}
    by_name = [sorted(each, key=lambda operation: _names(operation.writes)) for each in (ours, theirs)]
    pairs = dict(zip(*by_name, strict=True))
    is_named_alike = all(_names(one.writes) == _names(other.writes) for one, other in pairs.items())
    return pairs if is_named_alike else dict(zip(ours, theirs, strict=True))


def _like_partners(
    first: _SideFloats, second: _SideFloats, partners: Mapping[Operation, Operation], place: int
) -> Reading:
    """Treats each sum as B treats its partner. Of two products, it takes that with B's factors, or that at `place`."""
    reading: dict[Operation, Operation | None] = {}
    for total in first.sums:
        if (partner := partners.get(total, total)) not in second.sums:
            products = first.products_of(total) if "fma" in _cores_of(partner) else []
            named = [each for each in products if set(_names(each.sources)) <= set(_names(partner.sources))]
            reading[total] = (named or products)[place] if products else None
    return reading


def _names(registers: Sequence[Register]) -> list[str]:
    return [register.name for register in registers]
