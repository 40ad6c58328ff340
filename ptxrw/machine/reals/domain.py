"""The domain that joins the evaluators, the products and the storage to the executor."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cache, partial
from typing import cast

import numpy as np

from ptxrw.ir.steps import Atomic
from ptxrw.launch.contents import Contents
from ptxrw.launch.elements import FloatType
from ptxrw.launch.parameters import Free
from ptxrw.machine.domain import Domain, NewValues, Purpose, Storage
from ptxrw.machine.lanes import Flags, Indices
from ptxrw.machine.memory.regions import LaunchValue, Region
from ptxrw.machine.products import TileProduct
from ptxrw.machine.reals.algebra import Algebra, is_undefined
from ptxrw.machine.reals.bit_logic import BitEvaluator
from ptxrw.machine.reals.bounds import INPUT
from ptxrw.machine.reals.evaluation import RealEvaluator
from ptxrw.machine.reals.formulas import FormulaNode, RealFormula
from ptxrw.machine.reals.products import formats_of, opaque_product, real_product
from ptxrw.machine.reals.storage import PieceStorage
from ptxrw.machine.reals.values import KIND_OF, TAG, Kind, Pieces, as_lanes, as_pieces, known, where
from ptxrw.terms.evaluation import Lanes
from ptxrw.terms.term import Term
from ptxrw.undecided import Cause, UndecidedError

_WORD_SIZE = 4
# The work of a node on known bits, and on data. Each is doubled by so many more lanes.
_KNOWN_WORK, _NODE_WORK, _DOUBLING_LANES = 2, 30, 1500
_PRODUCT_WORK, _CELL_WORK = 400, 0.05


class RealDomain(Domain):
    """`names` gives the name by which the other kernel knows a buffer or a parameter, where that is another."""

    def __init__(self, algebra: Algebra, names: Mapping[str, str], *, bit_exact: bool) -> None:
        self.algebra = algebra
        self.reals = RealEvaluator(algebra)
        self.evaluator = BitEvaluator(algebra) if bit_exact else self.reals
        self.is_bit_exact = bit_exact
        self.has_conditional_loads = False  # some load has run under a condition that depends on data
        self._names = names
        self.formula = cache(RealFormula)
        self._constant = cache(known)
        self._atomic_operations: dict[Storage, str] = {}

    @property
    def has_atomics(self) -> bool:
        return bool(self._atomic_operations)

    def evaluate(self, terms: Sequence[Term], value_of: Callable[[Term], Lanes]) -> list[Lanes]:
        formula = self.formula(tuple(terms))
        values = [as_pieces(value_of(term)) for term in formula.inputs]
        on_bits = formula.on_bits
        if on_bits.step_count and not on_bits.primitive_count:
            numbers = [each for value in values if (each := value.numbers()) is not None]
            if len(numbers) == len(values):
                results = on_bits(numbers)
                self.work += _KNOWN_WORK * on_bits.step_count * (1 + len(results[0]) / _DOUBLING_LANES)
                return [as_lanes(Pieces.known(each, term.width)) for each, term in zip(results, terms, strict=True)]
        slots = formula.results
        for step, operands in formula.steps:
            if isinstance(step, FormulaNode):
                values.append(self.computed(step, [values[slot] for slot in operands]))
            else:
                values.append(self._constant(step.attribute, step.width))
        return [as_lanes(values[slot]) for slot in slots]

    def computed(self, node: FormulaNode, operands: Sequence[Pieces]) -> Pieces:
        result = self.evaluator(node, operands)
        self.work += _NODE_WORK * (1 + len(result) / _DOUBLING_LANES)
        return result

    def dot(self, fma: FormulaNode, left: Pieces, right: Pieces, addend: Pieces) -> Pieces:
        """Runs chains of `fma`. The axes of the factors are the chain, the place in it and the lane."""
        if (total := self.reals.dot(fma, left, right, addend)) is not None:
            self.work += _NODE_WORK * (1 + left.size / _DOUBLING_LANES)
            return total
        total = addend.ravel()
        for place in range(left.shape[1]):
            total = self.computed(fma, [left[:, place].ravel(), right[:, place].ravel(), total])
        return total

    def of_numbers(self, numbers: Lanes, width: int) -> Lanes:
        return as_lanes(Pieces.known(numbers, width))

    def numbers(self, values: Lanes, purpose: Purpose) -> Lanes:
        pieces = as_pieces(values)
        if (numbers := pieces.numbers()) is not None:
            return numbers
        if is_undefined(pieces.data[:, TAG]).any():
            raise UndecidedError(f"this {purpose} depends on undefined bits, or on the order of atomics")
        raise UndecidedError(f"this {purpose} depends on data that the launch leaves free", kind=Cause.NEEDS_INPUT)

    def undefined(self, width: int, count: int) -> Lanes:
        return as_lanes(self.algebra.undefined(width))

    def matmul(self, product: TileProduct) -> Lanes:
        if (formats := formats_of(product)) is None:
            return super().matmul(product)
        self.work += _PRODUCT_WORK + _CELL_WORK * product.addend.cells.size
        if self.is_bit_exact:
            return as_lanes(opaque_product(self.algebra, product, formats))
        return as_lanes(real_product(self.reals, product, formats))

    def update(self, storage: Storage, offsets: Indices, step: Atomic, new_values: NewValues) -> Lanes:
        """What is left in memory must not depend on the order. What each access reads does, so that is undefined."""
        is_rounded = self.is_bit_exact and step.operation == "add" and self.formula((step.new,)).on_bits.primitive_count
        is_mixed = self._atomic_operations.setdefault(storage, step.operation) != step.operation
        if is_rounded or is_mixed or step.operation in ("exch", "cas", "inc", "dec"):
            raise UndecidedError("what this atomic leaves in memory depends on the order of the threads")
        super().update(storage, offsets, step, new_values)
        return self.undefined(step.old.width, len(offsets)).repeat(len(offsets))

    def storage(self, region: Region, size: int) -> Storage:
        element_size, name = _WORD_SIZE, self._names.get(region.name, region.name)
        initial: Callable[[Indices], Pieces]
        match region.initial:
            case None:
                initial = self._undefined_words
            case Contents() as contents:
                element_size, initial = contents.buffer.type.size, partial(self._elements, name, contents)
            case LaunchValue() as value:
                return self._launch_value(name, value, size)
            case image if any(image):
                initial = partial(_words, image)
            case _:  # a variable with no initial value is there to be set by the host
                initial = partial(self._inputs, ("variable", name), Kind.FINITE, 8 * _WORD_SIZE)
        return cast("Storage", PieceStorage(size, self.algebra.fields, element_size, initial))

    def _undefined_words(self, indices: Indices) -> Pieces:
        return self.algebra.undefined(8 * _WORD_SIZE).repeat(len(indices))

    def _inputs(self, name: Hashable, kind: int, width: int, indices: Indices) -> Pieces:
        inputs = self.algebra.variables(name, [indices], INPUT)
        return self.algebra.pieces(inputs, Kind.OPAQUE if self.is_bit_exact else kind, width)

    def _elements(self, name: str, contents: Contents, indices: Indices) -> Pieces:
        buffer, element = contents.buffer, contents.buffer.type
        kind = KIND_OF[element.format] if isinstance(element, FloatType) else Kind.FINITE
        free = self._inputs(("buffer", name, element.name), kind, element.width, indices)
        is_given: Flags = indices * element.size < len(contents.maps)
        for span in buffer.given_ranges:
            is_given[slice(*np.searchsorted(indices, (span.start // element.size, span.stop // element.size)))] = True
        if not is_given.any():
            return free
        given, bits = indices[is_given], np.zeros(len(indices), np.uint64)
        runs = np.split(given, np.flatnonzero(np.diff(given) != 1) + 1)
        bits[is_given] = np.concatenate([contents.elements(int(run[0]), int(run[-1]) + 1) for run in runs])
        return where(is_given, Pieces.known(bits, element.width), free)

    def _launch_value(self, name: str, value: LaunchValue, size: int) -> Storage:
        storage = PieceStorage(
            size, self.algebra.fields, _WORD_SIZE, partial(_words, value.filled.to_bytes(value.addresses))
        )
        for piece in value.filled.pieces:
            if isinstance(piece.content, Free):
                offset = np.array([piece.offset])
                storage.store(offset, piece.size, self._inputs(("scalar", name), Kind.FINITE, 8 * piece.size, offset))
        return cast("Storage", storage)


def _words(image: bytes, indices: Indices) -> Pieces:
    """Returns words of an image, which is followed by zeros."""
    words = np.frombuffer(image + bytes(-len(image) % _WORD_SIZE + _WORD_SIZE), "<u4")
    return Pieces.known(words.take(indices, mode="clip").astype(np.uint64), 8 * _WORD_SIZE)
