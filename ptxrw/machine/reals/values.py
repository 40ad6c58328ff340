"""The values of the domain: arrays of lanes in which each run of bytes is either known bits or a piece of an unknown.

A value is cut into equally wide *pieces*. In each lane a piece has a residue modulo p, a tag, and in a kernel with
exponentials a residue modulo q. The tag says what kind of unknown it is a piece of, at which byte of that it starts,
and which bounds hold for it. Known bits have the tag zero, and stand in the place of the first residue. So packing,
permuting and copying move a float in pieces of any size, and it is whole again once they lie side by side.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from enum import IntEnum
from math import gcd
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from ptxrw.machine.lanes import Flags
from ptxrw.terms.evaluation import WORD, Lanes, lanes_of
from ptxrw.terms.floats import FORMATS, Format
from ptxrw.terms.operators import mask
from ptxrw.undecided import UndecidedError

RESIDUE, TAG, EXPONENT = range(3)  # the fields of a piece

KIND_MASK = 0xFF  # the bits of a tag that hold the kind and the byte
BOUNDS_SHIFT = 8  # the bits from here on number the bounds


class Kind(IntEnum):
    """What an unknown is. Beside these, each float format is the kind of the real numbers that are held in it."""

    KNOWN = 0
    UNDEFINED = 8  # equal to nothing, not even to itself
    OPAQUE = 16  # any bits, an infinity or a NaN too, so no law of arithmetic holds for it
    FINITE = 24  # bits that are a real number in whichever format they are read
    CONDITION = 32  # a real number that is 0 or 1
    UNIT = 40  # an f32 that lies between 0 and 1
    SCALE = 48  # the f32 in whose last bits `expf` keeps the power of two that it splits off


KIND_OF: dict[Format, int] = {form: Kind.SCALE + 8 * place for place, form in enumerate(FORMATS.values(), 1)}
FORMAT_OF = {kind: form for form, kind in KIND_OF.items()}


class Pieces:
    """Acts as the array of lanes that the executor takes it for. `data` has the axes piece, field and those of lanes.

    A value that is known in all lanes may have a single piece with a single field.
    """

    __slots__ = ("data", "width")

    def __init__(self, data: NDArray[Any], width: int) -> None:
        self.data = data
        self.width = width

    @classmethod
    def known(cls, numbers: Lanes, width: int) -> Pieces:
        return cls((numbers.view(np.int64) if width <= WORD else numbers.astype(object))[None, None], width)

    @property
    def grain(self) -> int:
        """The width of a piece."""
        return self.width // len(self.data)

    def numbers(self) -> Lanes | None:
        """Returns the bits, if they are known in every lane."""
        data = self.data
        if data.shape[1] > 1 and np.count_nonzero(data[:, TAG]):
            return None
        return self.known_bits()

    def known_bits(self) -> Lanes:
        """Returns the bits, which mean nothing in the lanes where they are not known."""
        data = self.data
        if len(data) == 1:
            return data[0, 0].view(np.uint64) if self.width <= WORD else data[0, 0]  # type: ignore[no-any-return]
        parts = (
            data[:, RESIDUE].view(np.uint64) if self.width <= WORD else data[:, RESIDUE].view(np.uint64).astype(object)
        )
        bits: Lanes = parts[0]
        for index in range(1, len(parts)):
            bits = bits | parts[index] << index * self.grain
        return bits

    def trimmed(self) -> Pieces:
        """Returns the value in its cheapest form."""
        numbers = None if self.data.shape[1] == 1 else self.numbers()
        return self if numbers is None else Pieces.known(numbers, self.width)

    def row(self, index: int) -> Pieces:
        return Pieces(self.data[:, :, index], self.width)

    def cut(self, grain: int, fields: int = 1) -> NDArray[np.int64]:
        """Returns the data with pieces of that width, which divides the present one, and with at least those fields."""
        data, own = self.data, self.grain
        if own > WORD:
            if grain > WORD:
                return data
            words = [(data[0] >> low & mask(WORD)).astype(np.uint64) for low in range(0, own, WORD)]
            return Pieces(np.stack(words).view(np.int64), self.width).cut(grain, fields)
        if grain < own:
            lows = np.arange(0, own, grain).reshape(-1, *[1] * (data.ndim - 2))
            finer = data[:, None].repeat(len(lows), axis=1)
            bits = data[:, None, RESIDUE] >> lows & mask(grain)
            if data.shape[1] == 1:
                finer[:, :, RESIDUE] = bits
            else:
                is_known = data[:, None, TAG] == 0
                np.copyto(finer[:, :, RESIDUE], bits, where=is_known)
                finer[:, :, TAG] += lows // 8 * ~is_known
            data = finer.reshape(-1, *data.shape[1:])
        if data.shape[1] < fields:
            padded = np.zeros((len(data), fields, *data.shape[2:]), np.int64)
            padded[:, : data.shape[1]] = data
            return padded
        return data

    def bits(self, low: int, width: int) -> Pieces:
        """Returns some whole bytes."""
        grain = gcd(low, width, self.grain, WORD)
        return Pieces(self.cut(grain)[low // grain : (low + width) // grain], width)

    def elements(self, width: int) -> Pieces:
        """Splits each lane into neighbouring lanes of that width, along the last axis."""
        if width == self.width:
            return self
        data = self.cut(gcd(width, self.grain))
        data = np.moveaxis(data.reshape(self.width // width, -1, *data.shape[1:]), 0, -1)
        return Pieces(data.reshape(*data.shape[:-2], -1), width)

    # The rest is as much of an array's interface as the executor uses.

    @property
    def shape(self) -> tuple[int, ...]:
        return self.data.shape[2:]

    @property
    def size(self) -> int:
        return int(self.data[0, 0].size)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.data.dtype

    def __len__(self) -> int:
        return self.data.shape[2]  # type: ignore[no-any-return]

    def __getitem__(self, index: Any) -> Pieces:
        if isinstance(index, np.ndarray) and index.dtype != np.bool_:
            return Pieces(self.data.take(index, axis=2), self.width)
        return Pieces(self.data[:, :, *(index if isinstance(index, tuple) else (index,))], self.width)

    def __setitem__(self, index: Any, values: Pieces) -> None:
        self.data, given = aligned([self, values])
        self.data[:, :, *(index if isinstance(index, tuple) else (index,))] = given

    def __iter__(self) -> Any:
        return map(self.row, range(len(self)))

    def __ne__(self, other: Pieces) -> Flags:  # type: ignore[override]
        ours, theirs = aligned([self, other])
        differs: Flags = (ours != theirs).any(axis=(0, 1))
        return differs

    def copy(self) -> Pieces:
        return Pieces(self.data.copy(), self.width)

    def repeat(self, count: Any, axis: int = 0) -> Pieces:
        return Pieces(self.data.repeat(count, axis=_axis(axis)), self.width)

    def reshape(self, *shape: Any) -> Pieces:
        lanes = shape[0] if isinstance(shape[0], tuple) else shape
        return Pieces(self.data.reshape(*self.data.shape[:2], *lanes), self.width)

    def ravel(self) -> Pieces:
        return self.reshape(-1)

    def take(self, indices: NDArray[np.int64]) -> Pieces:
        return self.ravel()[indices]

    def swapaxes(self, first: int, second: int) -> Pieces:
        return Pieces(self.data.swapaxes(_axis(first), _axis(second)), self.width)

    def transpose(self, *axes: int) -> Pieces:
        return Pieces(self.data.transpose(0, 1, *map(_axis, axes)), self.width)

    def tobytes(self) -> bytes:
        return self.data.tobytes()

    def tolist(self) -> list[Any]:
        return list(self.data.ravel())

    def __array__(self, *_: object, **__: object) -> Lanes:
        raise UndecidedError("this way of moving data is not modelled over the reals")

    def __array_function__(self, function: Callable[..., Any], _: object, args: Any, kwargs: Any) -> Pieces:
        return _ARRAY_FUNCTIONS.get(function, self.__array__)(*args, **kwargs)  # type: ignore[return-value]


def known(number: int, width: int) -> Pieces:
    return Pieces.known(lanes_of([number], width), width)


def uniform(value: Pieces) -> int | None:
    """Returns the bits, if they are known and the same in all lanes."""
    numbers = value.numbers()
    return None if numbers is None or np.count_nonzero(numbers != numbers.flat[0]) else int(numbers.flat[0])


def _axis(of_lanes: int) -> int:
    return of_lanes if of_lanes < 0 else of_lanes + 2


def aligned(values: Sequence[Pieces]) -> list[NDArray[np.int64]]:
    """Returns the data of equally wide values, with the same pieces and fields."""
    layouts = {value.data.shape[:2] for value in values}
    if len(layouts) == 1:
        return [value.data for value in values]
    grain, fields = gcd(*(value.grain for value in values)), max(fields for _, fields in layouts)
    return [value.cut(grain, fields) for value in values]


def side_by_side(parts: Sequence[Pieces]) -> Pieces:
    """Concatenates the bytes of values, the lowest first."""
    grain, fields = gcd(WORD, *(part.grain for part in parts)), max(part.data.shape[1] for part in parts)
    lanes = np.broadcast_shapes(*(part.shape for part in parts))
    data = [np.broadcast_to(each := part.cut(grain, fields), each.shape[:2] + lanes) for part in parts]
    return Pieces(np.concatenate(data), sum(part.width for part in parts))


def where(holds: Flags, if_true: Pieces, otherwise: Pieces) -> Pieces:
    rank = max(holds.ndim + 2, if_true.data.ndim, otherwise.data.ndim)
    arms = (each[:, :, *[None] * (rank - each.ndim)] for each in aligned([if_true, otherwise]))
    return Pieces(np.where(holds, *arms), if_true.width)


def _joining(join: Callable[..., Lanes]) -> Callable[..., Pieces]:
    return lambda values, axis=0: Pieces(join(aligned(values), axis=_axis(axis)), values[0].width)


def _broadcast_to(value: Pieces, shape: tuple[int, ...]) -> Pieces:
    return Pieces(np.broadcast_to(value.data, value.data.shape[:2] + shape), value.width)


def _empty_like(value: Pieces, shape: tuple[int, ...]) -> Pieces:
    return Pieces(np.zeros(value.data.shape[:2] + shape, np.int64), value.width)


_ARRAY_FUNCTIONS: dict[object, Callable[..., Pieces]] = {
    np.concatenate: _joining(np.concatenate),
    np.stack: _joining(np.stack),
    np.where: where,
    np.broadcast_to: _broadcast_to,
    np.empty_like: _empty_like,
}


def as_lanes(value: Pieces) -> Lanes:
    """Hands a value to the executor."""
    return cast("Lanes", value)


def as_pieces(values: Lanes) -> Pieces:
    """Takes a value back from the executor."""
    return cast("Pieces", values)
