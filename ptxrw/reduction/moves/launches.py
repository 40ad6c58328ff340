"""Moves on the launch: fewer threads, smaller numbers, shorter buffers."""

from collections.abc import Iterator
from dataclasses import replace

from ptxrw.launch import Argument, Buffer, Dimensions, Launch, Patch, Scalar
from ptxrw.reduction.changes import Change
from ptxrw.reduction.specimen import Specimen

_DIVISORS = (1024, 32, 2)


def smaller_launches(specimen: Specimen) -> Iterator[Change]:
    if specimen.launch is not None:
        yield from (Change(launch=launch) for launch in _smaller(specimen.launch))


def _smaller(launch: Launch) -> Iterator[Launch]:
    if launch.only_blocks is None:
        yield from (replace(launch, grid=grid) for grid in _smaller_shapes(launch.grid))
    else:
        yield replace(launch, grid=launch.cluster or Dimensions(1), only_blocks=None)
        yield from (replace(launch, only_blocks=(block,)) for block in launch.only_blocks)
    yield from (replace(launch, block=block) for block in _smaller_shapes(launch.block))
    yield from (replace(launch, shared=size) for size in (0, launch.shared // 2))
    for position, argument in enumerate(launch.args):
        before, after = launch.args[:position], launch.args[position + 1 :]
        yield from (replace(launch, args=(*before, smaller, *after)) for smaller in _smaller_arguments(argument))


def _fractions(number: int) -> list[int]:
    """Always as many, so that after a success the search goes on with the same divisor."""
    return [1, *(max(1, number // divisor) for divisor in _DIVISORS)]


def _smaller_shapes(shape: Dimensions) -> Iterator[Dimensions]:
    for axis, length in shape._asdict().items():
        yield from (shape._replace(**{axis: shorter}) for shorter in _fractions(length))


def _smaller_arguments(argument: Argument) -> Iterator[Argument]:
    match argument:
        case Scalar(int(value)) if value > 1:
            yield from (replace(argument, value=smaller) for smaller in _fractions(value))
        case Buffer(count=count):
            yield from (_cut(argument, shorter) for shorter in _fractions(count) if shorter < count)


def _cut(buffer: Buffer, count: int) -> Buffer:
    patches = (Patch(each.index, each.elements[: count - each.index]) for each in buffer.patches if each.index < count)
    return replace(buffer, count=count, repeated=buffer.repeated[:count], patches=tuple(patches))
