"""Recognises results on which a right and a wrong kernel would agree, so that comparing them shows nothing."""

import numpy as np
from numpy.typing import NDArray

from ptxrw.ir.effects import Effect
from ptxrw.ir.program import Routine
from ptxrw.ir.structure import accesses_in
from ptxrw.launch import ElementType
from ptxrw.launch.differences import Buffers, Flags, has_changes
from ptxrw.launch.elements import FloatType

NOTHING_WRITTEN = "the kernel changes no buffer under this launch, so there is nothing to compare"
# The NaNs that arithmetic gives, as they lie in a buffer of integers: one f32, or a pair of f16 or bf16.
_PACKED_NANS = (0x7FFF_FFFF, 0x7FFF_7FFF)
_FEWEST_PACKED_NANS = 2  # one alone may be the greatest integer


def why_degenerate(kernel: Routine, buffers: Buffers) -> str | None:
    """A kernel that reads no buffer has only the one result, so that is degenerate only if it writes nothing."""
    if not has_changes(buffers):
        return NOTHING_WRITTEN
    if not _reads_buffers(kernel):
        return None
    has_numbers = False
    for name, buffer in buffers.items():
        bits = buffer.changes()[1].view(buffer.type.bits_dtype)
        is_zero, is_lost = _zeros_and_non_numbers(buffer.type, bits)
        if is_lost.any() and (is_zero | is_lost).all():
            return f"the kernel leaves only NaN, infinity or zero in {name} under this launch, which hides any fault"
        has_numbers |= not is_zero.all()
    return None if has_numbers else "the kernel writes only zeros under this launch, which hides most faults"


def _zeros_and_non_numbers(element: ElementType, bits: NDArray[np.unsignedinteger]) -> tuple[Flags, Flags]:
    if isinstance(element, FloatType):
        magnitudes = bits & (element.sign_bit - 1)
        return magnitudes == 0, magnitudes > element.largest
    is_nan = np.isin(bits, _PACKED_NANS) & (element.width == 32)
    return bits == 0, is_nan & (np.count_nonzero(is_nan) >= _FEWEST_PACKED_NANS)


def _reads_buffers(kernel: Routine) -> bool:
    for operation in kernel.operations_where(lambda each: Effect.READS_MEMORY in each.effects):
        spaces = {access.space for step in operation.steps() or () for access in accesses_in(step)}
        if not spaces or spaces - {"param", "local", "shared"}:
            return True
    return False
