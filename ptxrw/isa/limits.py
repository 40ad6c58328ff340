"""Checks for `Form.check` that hold constant operands to the values that an instruction takes."""

from collections.abc import Callable, Mapping
from typing import TypeAlias

from ptxrw.isa.forms import BoundInstruction
from ptxrw.syntax.tree import Integer

Check: TypeAlias = Callable[[BoundInstruction], str | None]


def constant_within(operation: BoundInstruction, index: int, noun: str, allowed: range) -> str | None:
    """Returns the error for that operand, if it is there and is a constant outside the range."""
    operand = operation.operands[index] if index < len(operation.operands) else None
    if not isinstance(operand, Integer) or operand.value in allowed:
        return None
    if len(allowed) == 1:
        return f"{noun} must be {allowed[0]}, not {operand.value}"
    if operand.value % allowed.step:
        return f"{noun} must be a multiple of {allowed.step}, not {operand.value}"
    return f"{noun} must be from {allowed[0]} to {allowed[-1]}, not {operand.value}"


def limits(by_index: Mapping[int, tuple[str, range]]) -> Check:
    def check(operation: BoundInstruction) -> str | None:
        causes = (constant_within(operation, index, *limit) for index, limit in by_index.items())
        return next(filter(None, causes), None)

    return check
