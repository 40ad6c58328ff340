"""Decodes the instruction descriptor of a product, and the descriptor of its zero columns."""

from functools import cache
from typing import NamedTuple

import numpy as np

from ptxrw.ir.matrices import IntegerDot
from ptxrw.ir.tensor_memory import LANES, ProductKind, TmemMatMul
from ptxrw.machine.lanes import Flags
from ptxrw.records import record
from ptxrw.terms.dot_formats import USUAL_KEPT_BITS
from ptxrw.terms.dot_products import DotProduct
from ptxrw.terms.floats.formats import (
    BF16,
    E2M1,
    E2M3,
    E3M2,
    E4M3,
    E5M2,
    F16,
    F32,
    TF32,
    UE4M3,
    UE8M0,
    Format,
    Integers,
)
from ptxrw.terms.operators import mask
from ptxrw.undecided import UndecidedError

_NARROW = {0: E4M3, 1: E5M2, 3: E2M3, 4: E3M2, 5: E2M1}
_FACTORS: dict[ProductKind, dict[int, Format | Integers]] = {
    ProductKind.F16: {0: F16, 1: BF16},
    ProductKind.TF32: {2: TF32},
    ProductKind.I8: {0: Integers(8, signed=False), 1: Integers(8, signed=True)},
    ProductKind.F8F6F4: {**_NARROW},
    ProductKind.MXF8F6F4: {**_NARROW},
    ProductKind.MXF4: {1: E2M1},
    ProductKind.MXF4NVF4: {1: E2M1},
}
_FOUR_BIT_KINDS = (ProductKind.MXF4, ProductKind.MXF4NVF4)
_FOUR_BIT_KEPT_BITS = 35
_INTEGER_RESULT = 2
# Later targets give these bits a meaning, such as a greater depth.
_LATER_BITS, _LATER_SCALED_BITS = 1 << 29, 1 << 31 | 1 << 26 | 1 << 24
_MOST_COLUMNS = 256


class DescriptorError(Exception):
    """A descriptor that the ISA does not allow. The message completes "its descriptor"."""


class FactorFormat(NamedTuple):
    transposed_size: int | None  # as in a `SharedTile`
    packed_width: int | None  # in shared memory, of elements that get a byte each before they are multiplied
    scale_byte: int  # at which its scales start in their cells


@record
class ProductFormat:
    """What an instruction descriptor says."""

    dot: DotProduct | IntegerDot
    rows: int  # of the accumulator, in each block
    columns: int
    left: FactorFormat
    right: FactorFormat
    negates: bool
    metadata_column: int
    parts: int  # into which the columns are cut, to lie in different lanes

    @property
    def result_width(self) -> int:
        return self.dot.result.width if isinstance(self.dot, DotProduct) else 32


def _field(descriptor: int, low: int, width: int = 1) -> int:
    return descriptor >> low & mask(width)


@cache
def product_format(step: TmemMatMul, descriptor: int) -> ProductFormat:
    """Raises `DescriptorError`, or `UndecidedError` for a legal product that the executor cannot run."""
    is_sparse, is_scaled = step.metadata is not None, step.scales is not None
    if later := descriptor & (_LATER_SCALED_BITS if is_scaled else _LATER_BITS):
        raise UndecidedError(
            f"the executor cannot run a product with bit {later.bit_length() - 1} of its instruction descriptor set, "
            "as for a depth of 96"
        )
    if _field(descriptor, 2) != is_sparse:
        raise DescriptorError(f"says that A is {'dense' if is_sparse else 'sparse'}, unlike the instruction")
    rows, columns = _field(descriptor, 24, 5) << 4, _field(descriptor, 17, 6) << 3
    _check_shape(step, rows, columns)
    rows //= step.blocks
    is_spread = step.is_weight_stationary or (step.blocks == 2 and not is_sparse)
    if is_sparse and rows < LANES and not is_spread:
        raise UndecidedError("the executor does not know where a sparse product of 64 rows a block has its metadata")
    left, right = _element(step.kind, descriptor, 7), _element(step.kind, descriptor, 10)
    return ProductFormat(
        _dot(step, descriptor, left, right),
        rows,
        columns,
        _factor(step, left, transposed=_field(descriptor, 15), scale_byte=_field(descriptor, 29, 2)),
        _factor(step, right, transposed=_field(descriptor, 16), scale_byte=_field(descriptor, 4, 2)),
        negates=_field(descriptor, 13) != _field(descriptor, 14),
        metadata_column=_field(descriptor, 0, 2),
        parts=LANES // rows if is_spread else 1,
    )


def _check_shape(step: TmemMatMul, rows: int, columns: int) -> None:
    if step.is_weight_stationary:
        is_legal = rows in (32, 64, 128) and columns in (64, 128, 256)
    else:
        least = 128 if step.scales else 64
        is_legal = rows in ((least, 128) if step.blocks == 1 else (128, 256)) and columns % (8 * step.blocks) == 0
    if not (is_legal and 0 < columns <= _MOST_COLUMNS):
        raise DescriptorError(f"has the shape M = {rows}, N = {columns}, which this instruction lacks")


def _element(kind: ProductKind, descriptor: int, low: int) -> Format | Integers:
    code = _field(descriptor, low, 2 if kind in _FOUR_BIT_KINDS else 3)
    if code not in _FACTORS[kind]:
        raise DescriptorError(f"has the type code {code} for a factor, which the kind {kind.name.lower()} lacks")
    return _FACTORS[kind][code]


def _factor(step: TmemMatMul, element: Format | Integers, *, transposed: int, scale_byte: int) -> FactorFormat:
    if transposed and step.kind in _FOUR_BIT_KINDS:
        raise DescriptorError(f"transposes a factor, which the kind {step.kind.name.lower()} cannot")
    if step.scales and scale_byte % step.scales.count:
        raise DescriptorError(f"starts {step.scales.count} scales at byte {scale_byte} of a cell")
    size = 4 if element is TF32 else max(element.width // 8, 1)
    is_packed = element.width < 8 and step.kind not in _FOUR_BIT_KINDS
    return FactorFormat(size if transposed else None, element.width if is_packed else None, scale_byte)


def _dot(
    step: TmemMatMul, descriptor: int, left: Format | Integers, right: Format | Integers
) -> DotProduct | IntegerDot:
    code = _field(descriptor, 4, 2)
    if isinstance(left, Integers):
        assert isinstance(right, Integers)
        if code != _INTEGER_RESULT or _field(descriptor, 13, 2):
            raise DescriptorError("negates integers, or does not sum them as s32")
        return IntegerDot(left, right, saturates=bool(_field(descriptor, 3)))
    assert isinstance(right, Format)
    if step.kind not in _FOUR_BIT_KINDS:
        # In a byte, e2m1 has two zeros below it, which makes it an e2m3 of the same value.
        left, right = (E2M3 if element is E2M1 else element for element in (left, right))
    if step.scales is None:
        if code > 1 or (code == 0 and {left, right} & {BF16, TF32}):
            raise DescriptorError(f"has the type code {code} for the sums of {left} and {right}")
        return DotProduct(F32 if code else F16, left, right, widens_bytes=False)
    scale = UE8M0 if _field(descriptor, 23) else UE4M3
    if scale is UE4M3 and step.scales.count != 4:
        raise DescriptorError("has scales of the type ue4m3, which only blocks of 16 can have")
    kept_bits = _FOUR_BIT_KEPT_BITS if step.kind in _FOUR_BIT_KINDS else USUAL_KEPT_BITS
    return DotProduct(F32, left, right, kept_bits, widens_bytes=False, scale=scale, scale_count=step.scales.count)


def zero_columns(descriptor: int, product: ProductFormat) -> Flags:
    """Marks the columns of B that count as zero. Runs of zeros and of data take turns, anew in each part.

    The ISA's table names the two spans the other way round than its examples, which this follows.
    """
    zeros, kept = _field(descriptor, 40, 8) + 1, _field(descriptor, 48, 8) + 1
    starts = [_field(descriptor, 8 * part, 8) + zeros * (1 - _field(descriptor, 32 + part)) for part in range(4)]
    places = np.array(starts[: product.parts])[:, None] + np.arange(product.columns // product.parts)
    return np.asarray((places.ravel() % (zeros + kept) < zeros) & bool(_field(descriptor, 39)))


def column_shift(descriptor: int) -> int:
    """Returns the column of the tile at which B starts."""
    return _field(descriptor, 56, 6)
