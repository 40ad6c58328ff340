"""Products of tiles: sums of products over the reals, or else a random function of each row, column and addend."""

import numpy as np

from ptxrw.ir.matrices import FmaChain
from ptxrw.machine.products import TileProduct, Tiles
from ptxrw.machine.reals.algebra import Algebra, Reals, is_undefined
from ptxrw.machine.reals.evaluation import RealEvaluator
from ptxrw.machine.reals.field import PrimeField, Residues
from ptxrw.machine.reals.values import KIND_OF, TAG, Kind, Pieces, as_pieces, where
from ptxrw.terms.dot_formats import stored_width
from ptxrw.terms.dot_products import DotProduct
from ptxrw.terms.evaluation import WORD
from ptxrw.terms.floats import F32, F64, TF32, Format


def formats_of(product: TileProduct) -> tuple[Format, Format, Format] | None:
    """Returns the formats of the factors and of the result, for a dense product of floats that fill whole bytes."""
    dot = product.dot
    if isinstance(dot, FmaChain):
        return F64, F64, F64
    if not isinstance(dot, DotProduct) or product.metadata or product.scales:
        return None
    return (dot.left, dot.right, dot.result) if min(stored_width(dot.left), stored_width(dot.right)) >= 8 else None


def _elements(tiles: Tiles, form: Format) -> Pieces:
    return as_pieces(tiles.cells).elements(stored_width(form))


def real_product(evaluator: RealEvaluator, product: TileProduct, formats: tuple[Format, Format, Format]) -> Pieces:
    algebra, result_format = evaluator.algebra, formats[-1]
    if TF32 in formats:
        evaluator.rounded.setdefault(TF32, evaluator.line)
    rows, columns, addend = (
        evaluator.read(F32 if form is TF32 else form, _elements(tiles, form))
        for tiles, form in zip((product.left, product.right, product.addend), formats, strict=True)
    )
    evaluator.rounded.setdefault(result_format, evaluator.line)
    left = algebra.negate(rows) if product.negates else rows
    reals = algebra.sum_of_products(PrimeField.matmul, rows.residues.shape[-1], left, columns, addend)
    result = algebra.pieces(reals, KIND_OF[result_format], result_format.width)
    if rows.unreal is None and columns.unreal is None and addend.unreal is None:
        return result
    is_unreal = np.zeros(result.shape, np.bool_) if addend.unreal is None else addend.unreal
    if rows.unreal is not None:
        is_unreal = is_unreal | rows.unreal.any(axis=-1, keepdims=True)
    if columns.unreal is not None:
        is_unreal = is_unreal | columns.unreal.swapaxes(1, 2).any(axis=1, keepdims=True)
    return where(is_unreal, opaque_product(algebra, product, formats), result)


def opaque_product(algebra: Algebra, product: TileProduct, formats: tuple[Format, Format, Format]) -> Pieces:
    rows, columns = (
        _lines(algebra, _elements(*each)) for each in zip((product.left, product.right), formats, strict=False)
    )
    wholes = [rows[..., None], columns[:, :, None], algebra.whole(as_pieces(product.addend.cells))]
    return Pieces(algebra.opaque((product.dot, product.negates), wholes, Kind.OPAQUE)[None], product.addend.width)


def _lines(algebra: Algebra, elements: Pieces) -> Residues:
    """Hashes each row of a factor into one piece."""
    whole = algebra.whole(elements)
    hashes = algebra.trial.hash("line", algebra.identity(whole), np.arange(elements.shape[-1])).sum(axis=-1)
    lines: Residues = algebra.pieces(Reals(hashes, None, algebra.hashed(whole[TAG])), Kind.OPAQUE, WORD).data[0]
    np.copyto(lines[TAG], Kind.UNDEFINED, where=is_undefined(whole[TAG]).any(axis=-1))
    return lines
