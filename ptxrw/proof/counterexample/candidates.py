"""Which launches a question admits, and how to bend a launch until it is one."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import product
from random import Random

from ptxrw.ir.program import parameters_of
from ptxrw.launch import ELEMENT_TYPES, AnyValue, Bits, ElementType, Launch, Scalar
from ptxrw.launch.assumptions import Assumption, Parameter, Quantity, SpecialQuantity
from ptxrw.launch.elements import FloatType
from ptxrw.launch.parameters import Free, Known, fill_parameters
from ptxrw.machine.kernels import settable_variables, slots_of
from ptxrw.proof.problem import Candidate, Problem, with_bits_of_first
from ptxrw.sanitizer.execution import Output
from ptxrw.terms.operators import to_signed

_LARGEST_BLOCK = 1024
_LARGEST_GRID = 65535
_REPAIRS = 200
_AXES = "xyz"

Number = int | float


def changed(candidate: Candidate, change: Callable[[Launch], Launch]) -> Candidate:
    return Candidate(change(candidate.first), change(candidate.second))


def on_both_sides(problem: Problem, launch: Launch) -> Candidate:
    """The input of a launch of A, with B in its own shape."""
    other = problem.second.launch or replace(launch, kernel=problem.second.kernel.name)
    blocks = launch.only_blocks if problem.has_one_shape else other.only_blocks
    other = replace(other, args=(*launch.args, *other.args[len(launch.args) :]), globals=launch.globals)
    if len(launch.args) > len(parameters_of(problem.second.kernel)):  # unused, so B's list ends before them
        other = replace(other, args=other.args[: len(parameters_of(problem.second.kernel))])
    other = with_bits_of_first(other, *problem.sides)
    return Candidate(launch, replace(other, only_blocks=blocks, seed=launch.seed, random=launch.random))


class Admission:
    """Holds launches of the first kernel against the assumptions."""

    def __init__(self, problem: Problem) -> None:
        self._assumptions = problem.assumptions
        self._slots = slots_of(parameters_of(problem.first.kernel))
        self._given = problem.first.launch

    def broken_by(self, launch: Launch) -> Assumption | None:
        return next((each for each in self._assumptions if not self._holds(each, launch)), None)

    def conformed(self, launch: Launch) -> Launch | None:
        """A launch like this one that meets the assumptions. What the user's launch fixes stays."""
        random = Random(0)
        for _ in range(_REPAIRS):
            if (broken := self.broken_by(launch)) is None:
                return launch
            quantity = random.choice([side for side in (broken.left, broken.right) if isinstance(side, Quantity)])
            if not self._values(launch, quantity, signed=False):  # an address, which no launch chooses
                return None
            repairs = [self._with(launch, quantity, value) for value in self._values_to_try(launch, quantity)]
            cures = [repair for repair in repairs if repair is not None and self._holds(broken, repair)]
            launch = max(cures, key=lambda cure: self._score(cure) + random.random() / 2, default=launch)
        return None

    def _score(self, launch: Launch) -> int:
        return sum(self._holds(each, launch) for each in self._assumptions)

    def _holds(self, assumption: Assumption, launch: Launch) -> bool:
        quantities = [side for side in (assumption.left, assumption.right) if isinstance(side, Quantity)]
        ranges = [self._values(launch, quantity, signed=assumption.signed) for quantity in quantities]
        choices = (dict(zip(quantities, values, strict=True)) for values in product(*ranges))
        return all(ranges) and all(assumption.holds(choice.__getitem__) for choice in choices)

    def _values(self, launch: Launch, quantity: Quantity, *, signed: bool) -> list[Number]:
        """The ends of its range among the threads that run; none if it is an address."""
        if isinstance(quantity, SpecialQuantity):
            axis = _AXES.index(quantity.axis)
            size = (launch.grid if "ctaid" in quantity.register else launch.block)[axis]
            if quantity.register == "ctaid" and launch.only_blocks is not None:
                return [block[axis] for block in launch.only_blocks]
            return [0, size - 1] if quantity.is_index else [size]
        filled = fill_parameters(launch, self._slots)[int(quantity.key)]
        if not all(isinstance(piece.content, Known | Free) for piece in filled.pieces):
            return []
        bits, element = int.from_bytes(filled.to_bytes({}), "little"), self._type_of(quantity)
        if isinstance(element, FloatType):
            return [element.decode(bits)]
        return [to_signed(bits, element.width) if signed else bits]

    def _type_of(self, parameter: Parameter) -> ElementType:
        element = self._slots[int(parameter.key)].whole
        assert element is not None
        return element

    def _values_to_try(self, launch: Launch, quantity: Quantity) -> Iterator[Number]:
        """Those next to the bounds, and the multiples next to them and to its present value."""
        own = [each for each in self._assumptions if quantity in (each.left, each.right)]
        anchors = self._values(launch, quantity, signed=False)[-1:]
        for side in (side for each in own for side in (each.left, each.right)):
            anchors += self._values(launch, side, signed=False)[-1:] if isinstance(side, Quantity) else [side]
        for anchor in dict.fromkeys(anchors):
            yield from (anchor, anchor + 1, anchor - 1)
            if isinstance(anchor, float):
                yield from (anchor * 0.99, anchor * 1.01)
            for each in own:
                if each.modulus is not None and not isinstance(each.right, Quantity):
                    below = anchor - anchor % each.modulus + each.right
                    yield from (below, below + each.modulus)

    def _with(self, launch: Launch, quantity: Quantity, value: Number) -> Launch | None:
        if isinstance(quantity, SpecialQuantity):
            return None if self._given else _reshaped(launch, quantity, int(value))
        position, element = int(quantity.key), self._type_of(quantity)
        template = (self._given or launch).args[position : position + 1]
        if not template or not isinstance(template[0], AnyValue if self._given else Scalar | AnyValue):
            return None
        try:
            scalar = Scalar(Bits(element.encode(value)) if element.name.startswith("b") else value)
            element.encode(scalar.value)
        except ValueError:
            return None
        return replace(launch, args=(*launch.args[:position], scalar, *launch.args[position + 1 :]))


def _reshaped(launch: Launch, special: SpecialQuantity, size: int) -> Launch | None:
    if "ctaid" in special.register:
        grid = launch.grid._replace(**{special.axis: size})
        return replace(launch, grid=grid) if 1 <= size <= _LARGEST_GRID else None
    block = launch.block._replace(**{special.axis: size})
    return replace(launch, block=block) if 1 <= block.volume <= _LARGEST_BLOCK else None


def outputs_of(problem: Problem, launch: Launch) -> list[Output]:
    first, second = (
        slots_of(
            variable
            for variable in settable_variables(side.program)
            if variable.space == "global"
            and (variable.declaration.linkage != "extern" or variable.name in launch.globals)
        )
        for side in problem.sides
    )
    sizes = {slot.name: slot.size for slot in second}
    common = [slot for slot in first if sizes.get(slot.name) == slot.size and slot.name not in launch.buffers]
    return [
        *(Output(name, buffer.type) for name, buffer in launch.buffers.items()),
        *(Output(slot.name, ELEMENT_TYPES.get(slot.type, ELEMENT_TYPES["b8"])) for slot in common),
    ]
