"""Makes a launch smaller and more explicit, so that it can be read and saved."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import groupby

from ptxrw.ir.program import Routine, parameters_of
from ptxrw.launch import AnyValue, Bits, Buffer, Launch, Patch, Scalar
from ptxrw.launch.contents import contents_of
from ptxrw.launch.model import with_buffers
from ptxrw.launch.parameters import Free, fill_parameters
from ptxrw.machine.kernels import slots_of


def fitted(launch: Launch, used_size: Callable[[str | None], int], step: int) -> Launch:
    """Cuts each buffer to the next multiple of `step` bytes above its used size. None names dynamic shared memory."""

    def cut(name: str, buffer: Buffer) -> Buffer:
        count = (used_size(name) // step + 1) * step // buffer.type.size
        return replace(buffer, count=count, repeated=buffer.repeated[:count])

    return replace(with_buffers(launch, cut), shared=used_size(None))


def with_explicit_scalars(launch: Launch, kernel: Routine) -> Launch:
    """Replaces each argument that may have any value by the value that a run draws for it."""
    filled = fill_parameters(launch, slots_of(parameters_of(kernel)))
    args = list(launch.args)
    for position, (argument, each) in enumerate(zip(launch.args, filled, strict=False)):
        match argument, [piece.content for piece in each.pieces]:
            case AnyValue(element), [Free(bits)]:
                whole = element or each.slot.whole
                args[position] = Scalar(whole.value_of(bits) if whole else Bits(bits), element)
    return replace(launch, args=tuple(args))


def zeroed_except(launch: Launch, kept: Mapping[str, Sequence[int]]) -> Launch:
    """Zeroes the buffers that `kept` names, but for the elements at its ascending indices."""
    contents = contents_of(launch)

    def sparse(name: str, buffer: Buffer) -> Buffer:
        if name not in kept:
            return buffer
        groups = groupby(enumerate(kept[name]), lambda pair: pair[1] - pair[0])
        runs = ([index for _, index in group] for _, group in groups)
        patches = (Patch(run[0], tuple(contents[name].elements(run[0], run[-1] + 1).tolist())) for run in runs)
        return Buffer(buffer.type, buffer.count, repeated=(0,), patches=tuple(patches), byte_offset=buffer.byte_offset)

    return with_buffers(launch, sparse)
