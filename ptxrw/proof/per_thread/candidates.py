"""Turns the model of a failed goal into launches on which the kernels may really differ."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from ptxrw.inputs.guessing import candidate_launches
from ptxrw.ir.specials import axes
from ptxrw.launch import Argument, Buffer, Dimensions, Launch, Scalar, Struct
from ptxrw.launch.elements import Bits, FloatType
from ptxrw.launch.model import AnyValue, Field, Patch, Pointer, argument_name, fields_of, with_buffers
from ptxrw.launch.parameters import fill_parameters
from ptxrw.proof.assumptions import ProblemInputs
from ptxrw.proof.outcomes import Refuted
from ptxrw.proof.per_thread.context import ProofContext, implies
from ptxrw.proof.per_thread.failures import Witness
from ptxrw.proof.per_thread.regions import AbstractRegion
from ptxrw.proof.per_thread.thread import ThreadAccess
from ptxrw.proof.problem import Candidate, Problem, with_bits_of_first
from ptxrw.terms.operators import DIVISIONS
from ptxrw.terms.term import TRUE, Term, all_of
from ptxrw.terms.walk import inputs, subterms

_LARGE_BUFFER = 1 << 36  # bytes; only those that are touched cost anything
_BUFFER_SPACING = 1 << 40
_FARTHEST_ALIAS = 1 << 12
_ALIAS_ALIGNMENT = 16
_SIZES = (1 << 2, 1 << 6, 1 << 9, 1 << 12, 1 << 16, 1 << 24)
_MOST_BLOCKS_RUN = 64
_MOST_DIVERGENCES = 2


def candidates(
    problem: Problem, problem_inputs: ProblemInputs, context: ProofContext, witness: Witness
) -> Iterator[Candidate]:
    """Yields launches from the goal that failed, and then from the iterations in which values diverge."""
    yield from _LaunchBuilder(problem, problem_inputs, context, witness).candidates(context.first_iterations)
    for conditions in context.divergences[-_MOST_DIVERGENCES:]:
        if isinstance(outcome := context.prover.find_example(TRUE, given=conditions, effort=2), Refuted):
            yield from _LaunchBuilder(problem, problem_inputs, context, Witness(conditions, outcome.model)).candidates(
                ()
            )


class _LaunchBuilder:
    """Steers a model towards a launch that can be replayed: it must be small, and A must not fault in it."""

    def __init__(
        self, problem: Problem, problem_inputs: ProblemInputs, context: ProofContext, witness: Witness
    ) -> None:
        self._problem, self._context = problem, context
        self._conditions, self._model = [*problem_inputs.assumed, *witness.conditions], witness.model
        self._shapes = [fact for side in problem.sides for fact in problem_inputs.shape_facts(side)]
        self._template = problem.first.launch or next(candidate_launches(problem.first.program, problem.first.kernel))
        self._fields = list(_fields_with_terms(self._template, problem_inputs))
        self._bases = {name: term for name, part, term in self._fields if isinstance(part, Buffer)}

    def candidates(self, reachable: Sequence[Term]) -> Iterator[Candidate]:
        flat = all_of(size.equals(1) for size in (*axes("%ntid")[1:], *axes("%nctaid")[1:]))
        if not (self._prefer(all_of(self._shapes) & flat) or self._prefer(all_of(self._shapes))):
            return
        self._prefer(all_of(reachable))
        divisors = (term.operands[1] for term in subterms(self._conditions) if term.operator in DIVISIONS)
        self._prefer(all_of(~divisor.equals(0) for divisor in divisors))
        self._prefer_plain_memory()
        self._prefer_small_numbers()
        launch = with_buffers(_with_fields(self._shaped(), self._chosen_fields()), self._filled)
        yield self._for_both(launch)
        if not self._problem.is_launched and (tight := with_buffers(launch, self._tightened)) != launch:
            yield self._for_both(tight)

    def _for_both(self, launch: Launch) -> Candidate:
        second = self._problem.second
        other = replace(launch, kernel=second.kernel.name, shared=(second.launch or launch).shared)
        return Candidate(launch, with_bits_of_first(other, *self._problem.sides))

    def _prefer(self, condition: Term, effort: int = 2) -> bool:
        """Adds a condition to the model if the solver finds that possible, and says whether it did."""
        if not self._model.value(condition):
            outcome = self._context.prover.find_example(condition, given=self._conditions, effort=effort)
            self._context.budget.check()
            if not isinstance(outcome, Refuted):
                return False
            self._model = outcome.model
        self._conditions.append(condition)
        return True

    def _prefer_plain_memory(self) -> None:
        accesses = [access for access in self._context.logs[0].accesses if access.region.is_buffer]
        limits = (access.offset.term.less(access.region.size or _LARGE_BUFFER // 2) for access in accesses)
        self._prefer(all_of(implies(access.path, limit) for access, limit in zip(accesses, limits, strict=True)))
        bases = list(self._bases.values())
        if not self._prefer(all_of(base.equals(number * _BUFFER_SPACING) for number, base in enumerate(bases, 1))):
            near = ((base - _BUFFER_SPACING).less(_FARTHEST_ALIAS) for base in bases)
            self._prefer(all_of(near) & all_of((base & _ALIAS_ALIGNMENT - 1).equals(0) for base in bases))

    def _prefer_small_numbers(self) -> None:
        ids, sizes = axes("%tid") + axes("%ctaid"), axes("%ntid") + axes("%nctaid")
        for index, size in zip(ids, sizes, strict=True):
            self._prefer(size.equals(index + 1), effort=1)
        numbers = [term for _, part, term in self._fields if _is_integer(part)]
        for term in (*numbers, *sizes):
            any(self._prefer(term.less(limit), effort=1) for limit in _SIZES if limit >> term.width == 0)

    def _shaped(self) -> Launch:
        block, grid, index = (
            Dimensions(*map(self._model.value, axes(name))) for name in ("%ntid", "%nctaid", "%ctaid")
        )
        only_blocks = self._template.only_blocks or ((index,) if grid.volume > _MOST_BLOCKS_RUN else None)
        return replace(self._template, block=block, grid=grid, only_blocks=only_blocks)

    def _chosen_fields(self) -> dict[str, Field]:
        """Returns the scalars that the model constrains, and the pointers that it puts close behind another."""
        constrained = set(inputs(self._conditions))
        chosen: dict[str, Field] = {}
        for name, part, term in self._fields:
            if isinstance(part, Scalar | AnyValue) and not constrained.isdisjoint(inputs([term])):
                bits = self._model.value(term)
                chosen[name] = Scalar(part.type.value_of(bits) if part.type else Bits(bits), part.type)
        addresses = {name: self._model.value(base) for name, base in self._bases.items()}
        if self._problem.may_alias and not self._problem.is_launched and addresses:
            lowest = min(addresses, key=addresses.__getitem__)
            distances = {name: address - addresses[lowest] for name, address in addresses.items() if name != lowest}
            chosen.update({name: Pointer(lowest, far) for name, far in distances.items() if far < _FARTHEST_ALIAS})
        return chosen

    def _filled(self, name: str, buffer: Buffer) -> Buffer:
        if not self._problem.is_launched:
            buffer = Buffer(buffer.type, _LARGE_BUFFER // buffer.type.size)
        if name not in self._bases or not buffer.is_free or buffer.patches:
            return buffer
        elements: dict[int, int] = {}
        for offset, byte in self._bytes_at(self._bases[name]):
            index, within = divmod(offset, buffer.type.size)
            if 0 <= index < buffer.count:
                elements[index] = elements.get(index, 0) | byte << 8 * within
        return replace(buffer, patches=tuple(Patch(index, (elements[index],)) for index in sorted(elements)))

    def _bytes_at(self, base: Term) -> Iterator[tuple[int, int]]:
        """Yields the offsets and values of the bytes that the model gives for a buffer's initial contents."""
        for entry in self._model.entries:
            region = entry.function.key
            if isinstance(region, AbstractRegion) and region.space == "global" and entry.operands[0] == 0:
                start = entry.operands[1] + self._model.value(region.base) - self._model.value(base)
                if region.base is base or not region.is_buffer:
                    yield from enumerate(entry.value.to_bytes(entry.function.width // 8, "little"), start)

    def _tightened(self, name: str, buffer: Buffer) -> Buffer:
        """Shrinks a buffer to what the thread of A accesses, if that of B goes further."""
        ours, theirs = (max(self._ends(log.accesses, self._bases.get(name)), default=0) for log in self._context.logs)
        if theirs <= ours:
            return buffer
        count = max(-(-ours // buffer.type.size), 1)
        return replace(buffer, count=count, patches=tuple(patch for patch in buffer.patches if patch.index < count))

    def _ends(self, accesses: list[ThreadAccess], base: Term | None) -> Iterator[int]:
        for access in accesses:
            if access.region.base is base and self._model.value(all_of(access.path)):
                yield min(self._model.value(access.offset.term) + access.size, _LARGE_BUFFER)


def _is_integer(part: Field) -> bool:
    return isinstance(part, Scalar | AnyValue) and not isinstance(part.type, FloatType)


def _fields_with_terms(launch: Launch, problem_inputs: ProblemInputs) -> Iterator[tuple[str, Field, Term]]:
    filled = fill_parameters(launch, problem_inputs.slots)
    for position, (argument, slot) in enumerate(zip(launch.args, filled, strict=False)):
        fields = list(fields_of(argument, argument_name(position), ()))
        if len(fields) == len(slot.pieces):
            for (name, _, part), piece in zip(fields, slot.pieces, strict=True):
                yield name, part, problem_inputs.arguments[position].bits(8 * piece.offset, 8 * piece.size)


def _with_fields(launch: Launch, chosen: Mapping[str, Field]) -> Launch:
    def changed(position: int, argument: Argument) -> Argument:
        fields = [chosen.get(name, part) for name, _, part in fields_of(argument, argument_name(position), ())]
        return Struct(tuple(fields)) if isinstance(argument, Struct) else fields[0]

    return replace(launch, args=tuple(changed(*each) for each in enumerate(launch.args)))
