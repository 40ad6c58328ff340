"""Observers that make a run on the CPU round, or spell its NaNs, as an assembler's code rightly might."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ptxrw.confirmation.freedoms import is_fusible
from ptxrw.ir.program import Operation
from ptxrw.ir.types import lane_type
from ptxrw.launch.comparison import Elements, is_nan
from ptxrw.launch.elements import ELEMENT_TYPES, FloatType
from ptxrw.machine.frames import InstructionContext
from ptxrw.machine.observer import Observer

_MAKING_NANS = frozenset(
    "add sub mul fma mad div rcp sqrt rsqrt neg abs min max cvt sin cos lg2 ex2 tanh mma".split()  # noqa: SIM905
)
_REGISTER_WIDTHS = (16, 32, 64)


@dataclass(frozen=True)
class Disturbance(Observer):
    """Changes the float results of some operations."""

    applies_to: Callable[[Operation], bool]
    change: Callable[[FloatType, Elements], Elements]

    def completed(self, context: InstructionContext) -> None:
        operation, registers = context.operation, context.frame.registers
        if not operation.spelling.types or not self.applies_to(operation):
            return
        element = ELEMENT_TYPES.get(lane_type(operation.spelling.types[0]).name)
        for register in operation.writes:
            if isinstance(element, FloatType) and register.type.width in _REGISTER_WIDTHS:
                words = registers.read(register, context.lanes).astype(f"<u{register.type.size}")
                changed = self.change(element, words.view(element.bits_dtype)).astype(element.bits_dtype)
                registers.write(register, context.lanes, changed.view(words.dtype).astype(np.uint64))


def _makes_nans(operation: Operation) -> bool:
    return operation.opcode in _MAKING_NANS


def _is_fusible_product(operation: Operation) -> bool:
    return operation.opcode == "mul" and is_fusible(operation)


def _is_fusible_sum(operation: Operation) -> bool:
    return operation.opcode != "mul" and is_fusible(operation)


def _is_approximate(operation: Operation) -> bool:
    return operation.opcode == "mma" or operation.spelling.choice("approx|full") is not None


def _negative_quiet_nans(element: FloatType, bits: Elements) -> Elements:
    quiet = element.last_number | 1 << element.fraction_width - 1
    return np.where(is_nan(element, bits), np.array(element.sign_bit | quiet, bits.dtype), bits)


def _least_nans(element: FloatType, bits: Elements) -> Elements:
    return np.where(is_nan(element, bits), np.array(element.last_number + 1, bits.dtype), bits)


def _larger(element: FloatType, bits: Elements) -> Elements:
    return np.where(bits & (element.sign_bit - 1) < element.largest, bits + 1, bits)


def _smaller(element: FloatType, bits: Elements) -> Elements:
    """An infinite product becomes finite, as it is inside an `fma`."""
    return np.where((bits & (element.sign_bit - 1) > 0) & ~is_nan(element, bits), bits - 1, bits)


def _other_last_bit(element: FloatType, bits: Elements) -> Elements:
    return np.where(bits & (element.sign_bit - 1) <= element.largest, bits ^ 1, bits)


# Results that are off by several ulp, up or down, keep their last bit half of the time.
OTHER_LAST_BITS = Disturbance(_is_approximate, _other_last_bit)
OTHER_NANS = (Disturbance(_makes_nans, _negative_quiet_nans), Disturbance(_makes_nans, _least_nans))
OTHER_PRODUCTS = (
    Disturbance(_is_fusible_product, _larger),
    Disturbance(_is_fusible_product, _smaller),
    Disturbance(_is_fusible_sum, _other_last_bit),
)
