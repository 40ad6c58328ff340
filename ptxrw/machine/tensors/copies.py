"""Moves the units of tiles. A unit travels as two 64-bit words."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from math import gcd

import numpy as np

from ptxrw.ir.reductions import reduced
from ptxrw.ir.steps import Access, Atomic, MapUpdate, Result, TensorCopy
from ptxrw.ir.types import TYPES
from ptxrw.launch.tensor_maps import UNIT, TensorLayout, TensorType
from ptxrw.machine import transfers
from ptxrw.machine.context import InstructionContext
from ptxrw.machine.faults import FaultError, FaultKind
from ptxrw.machine.lanes import Flags, Indices, broadcast
from ptxrw.machine.memory.access import AccessRequest
from ptxrw.machine.perturbation import with_errors
from ptxrw.machine.tensors.boxes import flipped_units, packed_size, tile_addresses, units_of
from ptxrw.machine.tensors.requests import InvalidCopyError, TensorRequest, requests_of
from ptxrw.terms import floats
from ptxrw.terms.evaluation import WORD, Lanes
from ptxrw.terms.floats.conversion import convert
from ptxrw.terms.floats.formats import F32, TF32
from ptxrw.terms.term import Term, concat, constant, symbol, undefined

_WORD_SIZE = WORD // 8
_WORDS = UNIT // _WORD_SIZE
_NAN_FILL = int("7ff7" * (UNIT // 2), 16)  # a NaN of every float type
_TENSOR = Access("global", constant(0, WORD), 0, UNIT)
_REQUEST_WORK = 300


def update_map(context: InstructionContext, step: MapUpdate) -> bool:
    return transfers.store(context, step.store)


def copy_tensor(context: InstructionContext, step: TensorCopy) -> bool:
    sizes = np.zeros(len(context.lanes), np.int64)
    try:
        for request in requests_of(context, step):
            context.domain.work += _REQUEST_WORK
            sizes[request.rows] = _Transfer(context, step, request).run()
    except InvalidCopyError as error:
        raise context.fault(error.kind, error.row, error.message) from None
    if step.size is not None:
        context.give(step.size, sizes)
    return True


class _Transfer:
    """The copies of one request. Its arrays have an entry for each unit of each tile."""

    def __init__(self, context: InstructionContext, step: TensorCopy, request: TensorRequest) -> None:
        self._context = context.narrowed(request.rows)
        self._context.results = {}  # or else each unit would get its own copy of the map
        self._step, self._layout = step, request.layout
        units = units_of(request.layout, step.mode, request.coordinates, request.offsets)
        self._per_tile: int = units.offsets.shape[1]
        self._owners = np.arange(len(request.rows)).repeat(self._per_tile)
        self._in_tensor = (request.tensors[:, None] + units.offsets).ravel()
        self._in_tile = tile_addresses(request.layout, request.tiles, units).ravel()
        self._sizes = units.sizes.ravel()

    def run(self) -> int:
        """Returns the bytes of one box, with those that lie outside the tensor and without any padding."""
        try:
            if self._step.is_load:
                self._load()
            else:
                self._store()
        except FaultError as error:
            raise self._explained(error) from None
        return self._per_tile * packed_size(self._layout)

    def _explained(self, error: FaultError) -> FaultError:
        fault = error.fault
        if fault.kind is not FaultKind.OUT_OF_BOUNDS or fault.address is None:
            return error
        if fault.address in self._in_tile:
            remark = f"the map's box makes a tile of {self._per_tile * UNIT} bytes"
        else:
            remark = f"the map describes a tensor of {self._layout.size} bytes"
        return FaultError(replace(fault, message=f"{fault.message}; {remark}"))

    def _load(self) -> None:
        """A load clips by element, so a unit may be whole, lie outside the tensor, or hold the end of a row."""
        whole = packed_size(self._layout)
        if (self._sizes == whole).all():
            words = self._loaded(slice(None), whole)
        else:
            words = [broadcast(each, len(self._sizes)).copy() for each in self._evaluated(_unit(self._layout, 0), ())]
            for size in np.unique(self._sizes[self._sizes > 0]).tolist():
                chosen = self._sizes == size
                for word, values in zip(words, self._loaded(chosen, size), strict=True):
                    word[chosen] = values
        if (is_flipped := flipped_units(self._layout, self._in_tile)) is not None:
            words = [np.where(is_flipped, other, own) for own, other in zip(words, words[::-1], strict=True)]
        self._write(self._step.tile, self._owners, self._in_tile, words, UNIT)

    def _loaded(self, chosen: Flags | slice, size: int) -> list[Lanes]:
        """Returns the words of the units of which that many bytes come from the tensor."""
        owners, addresses = self._owners[chosen], self._in_tensor[chosen]
        if size == UNIT:
            pieces = self._read(_TENSOR, owners, addresses, UNIT)
        else:
            grain = gcd(size, _WORD_SIZE)
            pieces = [self._read(_TENSOR, owners, addresses + start, grain)[0] for start in range(0, size, grain)]
        return self._evaluated(_unit(self._layout, size), pieces)

    def _store(self) -> None:
        """A store clips by unit, so the end of a row takes the rest of its unit with it."""
        if not (chosen := self._sizes > 0).any():
            return
        owners, addresses = self._owners[chosen], self._in_tensor[chosen]
        words = self._read(self._step.tile, owners, self._in_tile[chosen], UNIT)
        if self._step.reduction is not None:
            self._reduce(self._step.reduction, owners, addresses, words)
        elif self._layout.type.is_padded:
            for index, piece in enumerate(self._evaluated(_packed(self._layout.type), words)):
                self._write(_TENSOR, owners, addresses + 4 * index, [piece], 4)
        else:
            self._write(_TENSOR, owners, addresses, words, UNIT)

    def _reduce(self, operation: str, owners: Indices, addresses: Indices, words: list[Lanes]) -> None:
        element = self._layout.type
        atomic, operand = _atomic(operation, element)
        if error := self._context.state.settings.error:
            atomic = replace(atomic, new=with_errors(atomic.new, error, is_atomic=True))
        operands = self._evaluated(_elements(element.width), words)
        lanes, size = self._context.narrowed(owners.repeat(len(operands))), atomic.access.size
        lanes.results[operand] = np.stack([broadcast(each, len(owners)) for each in operands], axis=1).ravel()
        places = (addresses[:, None] + np.arange(0, UNIT, size)).ravel().view(np.uint64)
        transfers.update(lanes, atomic, AccessRequest("global", places, size, size, writes=True))

    def _read(self, access: Access, owners: Indices, addresses: Indices, size: int) -> list[Lanes]:
        request = AccessRequest(access.space, addresses.view(np.uint64), size, size, writes=False)
        return transfers.read(self._context.narrowed(owners), self._step, access, request, -(-size // _WORD_SIZE))

    def _write(self, access: Access, owners: Indices, addresses: Indices, values: list[Lanes], size: int) -> None:
        request = AccessRequest(access.space, addresses.view(np.uint64), size, size, writes=True)
        transfers.write(self._context.narrowed(owners), self._step, access, request, values)

    def _evaluated(self, terms: tuple[Term, ...], pieces: Sequence[Lanes]) -> list[Lanes]:
        """Evaluates terms over the symbols of `_pieces`."""
        domain = self._context.domain

        def value_of(leaf: Term) -> Lanes:
            return domain.undefined(leaf.width, len(pieces[0])) if leaf.attribute is None else pieces[leaf.attribute]

        return domain.evaluate(terms, value_of)


def _pieces(size: int) -> Term:
    """Returns that many bytes, as symbols whose keys count from zero."""
    grain = gcd(size, _WORD_SIZE)
    return concat(symbol(index, 8 * grain) for index in range(size // grain))


@cache
def _unit(layout: TensorLayout, size: int) -> tuple[Term, ...]:
    """Returns the words of a unit that a load makes of that many bytes of the tensor."""
    parts = [_pieces(size)] if size else []
    if size and layout.type.is_tf32:
        parts = list(map(_as_tf32, parts[0].split(F32.width)))
    if rest := 8 * (UNIT - size):
        fill = constant(_NAN_FILL if layout.oob_fill == "nan" else 0, 8 * UNIT).bits(0, rest)
        parts.append(undefined(None, rest) if size and layout.type.is_padded else fill)
    return tuple(concat(parts).split(WORD))


def _as_tf32(value: Term) -> Term:
    return concat([constant(0, F32.width - TF32.width), convert(F32, TF32, value)])


@cache
def _packed(element: TensorType) -> tuple[Term, ...]:
    """Returns the 32-bit words that a store makes of a unit in which each element has a byte of its own."""
    return tuple(concat(byte.bits(0, element.width) for byte in _pieces(UNIT).split(8)).split(32))


@cache
def _elements(width: int) -> tuple[Term, ...]:
    return tuple(_pieces(UNIT).split(width))


@cache
def _atomic(operation: str, element: TensorType) -> tuple[Atomic, Term]:
    """Returns the update of one element, and the symbol of its operand."""
    old, operand = (symbol(Result(number), element.width) for number in range(2))

    def flushed(value: Term) -> Term:
        return floats.flush(F32, value) if element.flushes else value

    new = flushed(reduced(operation, TYPES[element.arithmetic], flushed(old), flushed(operand)))
    access = replace(_TENSOR, size=element.width // 8, alignment=element.width // 8, order="relaxed", scope="gpu")
    return Atomic(access, old, new, operation), operand
