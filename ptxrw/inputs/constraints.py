"""Checks a launch against the user's assumptions, and repairs it by local search until it meets them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from random import Random

from ptxrw.ir.program import Routine, parameters_of
from ptxrw.launch import AnyValue, Bits, ElementType, Launch, Scalar
from ptxrw.launch.assumptions import Assumption, Parameter, Quantity, SpecialQuantity
from ptxrw.launch.elements import FloatType
from ptxrw.launch.parameters import Free, Known, fill_parameters
from ptxrw.machine.kernels import slots_of
from ptxrw.terms.operators import to_signed

_LARGEST_BLOCK = 1024
_LARGEST_GRID = 65535
_REPAIRS = 200
_AXES = "xyz"

Number = int | float


class LaunchConstraints:
    """The assumptions on the launches of a kernel. `given` is the user's launch, if there is one."""

    def __init__(self, kernel: Routine, assumptions: Sequence[Assumption], given: Launch | None) -> None:
        self._assumptions = assumptions
        self._slots = slots_of(parameters_of(kernel))
        self._given = given

    def broken_by(self, launch: Launch) -> Assumption | None:
        return next((each for each in self._assumptions if not self._holds(each, launch)), None)

    def repaired(self, launch: Launch) -> Launch | None:
        """Returns a similar launch that meets the assumptions, and keeps whatever the user's launch fixes."""
        random = Random(0)
        for _ in range(_REPAIRS):
            if (broken := self.broken_by(launch)) is None:
                return launch
            quantity = random.choice([side for side in (broken.left, broken.right) if isinstance(side, Quantity)])
            if not self._values(launch, quantity, signed=False):  # an address, which no launch chooses
                return None
            repairs = [self._with(launch, quantity, value) for value in self._values_to_try(launch, quantity)]
            fixes = [repair for repair in repairs if repair is not None and self._holds(broken, repair)]
            launch = max(fixes, key=lambda fix: self._score(fix) + random.random() / 2, default=launch)
        return None

    def _score(self, launch: Launch) -> int:
        return sum(self._holds(each, launch) for each in self._assumptions)

    def _holds(self, assumption: Assumption, launch: Launch) -> bool:
        quantities = [side for side in (assumption.left, assumption.right) if isinstance(side, Quantity)]
        ranges = [self._values(launch, quantity, signed=assumption.signed) for quantity in quantities]
        choices = (dict(zip(quantities, values, strict=True)) for values in product(*ranges))
        return all(ranges) and all(assumption.holds(choice.__getitem__) for choice in choices)

    def _values(self, launch: Launch, quantity: Quantity, *, signed: bool) -> list[Number]:
        """Returns the extreme values of a quantity among the threads that run, or none if it is an address."""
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
        """Yields the values and the required multiples next to a quantity's bounds and to its present value."""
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
