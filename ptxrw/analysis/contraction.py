"""Contraction: rewrites a sum and a product that reaches it directly as an fma, which the ISA lets the assembler do."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache, partial

from ptxrw.analysis.fusion import ProductFlow, assignments_of, cores_in
from ptxrw.ir.effects import Trait
from ptxrw.ir.ghosts import RoutineRewrite
from ptxrw.ir.program import Operation
from ptxrw.ir.symbols import Register, content
from ptxrw.records import record
from ptxrw.terms.floats.arithmetic import without_payloads
from ptxrw.terms.floats.bits import flush
from ptxrw.terms.floats.cores import Arithmetic, split_sign_flip, with_any_nan
from ptxrw.terms.floats.formats import Format
from ptxrw.terms.operators import Operator
from ptxrw.terms.term import Term, constant, symbol
from ptxrw.terms.walk import Substitution, inputs, replaced

_LONGEST_ROUTE = 12  # of the operations between a product and a sum


@record
class _ReadBy:
    """The key of a symbol for what an earlier operation has read from a register."""

    operation: Operation
    register: Register


class Contractions:
    """Lists the products that each sum can be fused with on every path, and carries out a choice among them."""

    def __init__(self, flow: ProductFlow) -> None:
        self._flow = flow
        self._fused = cache(self._fused_cores)

    def products_of(self, total: Operation) -> list[Operation]:
        """Returns them in the order of the sum's operands."""
        return list(self._fused(total))

    def contract(self, rewrite: RoutineRewrite, chosen: Mapping[Operation, Operation]) -> None:
        """Fuses each sum with the chosen product, whose factors are kept in ghost registers until then."""
        for total, product in chosen.items():
            saved = Substitution(partial(_saved_factor, rewrite))
            cores = {core: saved(fma) for core, fma in self._fused(total)[product].items()}
            rewrite.change(total, partial(replaced, replacements=cores))

    def alternatives(self, rewrite: RoutineRewrite, total: Operation) -> dict[Term, dict[Operation, Term]]:
        """Returns for each core of a sum its fma with each product, over ghost registers that keep the factors."""
        saved, found = Substitution(partial(_saved_factor, rewrite)), dict[Term, dict[Operation, Term]]()
        for product, cores in self._fused(total).items():
            for core, fma in cores.items():
                found.setdefault(core, {})[product] = saved(fma)
        return found

    def _fused_cores(self, total: Operation) -> dict[Operation, dict[Term, Term]]:
        found: dict[Operation, dict[Term, Term]] = {}
        for register in total.sources:
            for core in cores_in(total):
                for product, fma in self._fmas(total, core, register):
                    found.setdefault(product, {}).setdefault(core, fma)
        return found

    def _fmas(self, total: Operation, core: Term, register: Register) -> Iterator[tuple[Operation, Term]]:
        form = core.attribute.format
        for operand, addend in (core.operands, core.operands[::-1]):
            if inputs([operand]) != [content(register)]:
                continue
            expanded = self._expanded(total, operand, _LONGEST_ROUTE)
            product, is_negated, flushes = _unwrapped(form, expanded)
            makers = {getattr(leaf.attribute, "operation", None) for leaf in inputs([product])}
            if not isinstance(product.attribute, Arithmetic) or len(makers) != 1 or (maker := makers.pop()) is None:
                continue
            # ptxas does not fuse two that differ in `.ftz`.
            if product in self._products_by(maker) and flushes == _unwrapped(form, operand)[2] == _flushes(maker, form):
                a, b = _factors(product)
                fma = replace(product.attribute, operation="fma", flushes=flushes)
                yield maker, fma(a ^ form.sign_bit * is_negated, b, addend)

    def _products_by(self, maker: Operation) -> list[Term]:
        is_product = Trait.FUSIBLE_PRODUCT in maker.traits
        return [self._expanded(maker, core, 0) for core in cores_in(maker)] if is_product else []

    def _expanded(self, reader: Operation, term: Term, route: int) -> Term:
        """Writes a term of the reader over what earlier operations have read, as far back as the products."""

        def value_of(leaf: Term) -> Term:
            if not isinstance(register := leaf.attribute, Register):
                return leaf
            writer = self._flow.definitions.sole_writer(reader, register) if route else None
            if writer is not None and Trait.ROUNDED_PRODUCT in writer.traits:
                writer = None
            if writer is not None and self._flow.residues_after(writer).get(register, _NONE).value is None:
                value = next(step.value for step in assignments_of(writer) if step.register is register)
                return self._expanded(writer, value, 0 if Trait.FUSIBLE_PRODUCT in writer.traits else route - 1)
            return symbol(_ReadBy(reader, register), leaf.width)

        return Substitution(value_of)(term)


_NONE = constant(0, 1)


def _saved_factor(rewrite: RoutineRewrite, leaf: Term) -> Term:
    if not isinstance(key := leaf.attribute, _ReadBy):
        return leaf
    ghost = rewrite.ghost(key.register, f"factor{key.operation.position}")
    rewrite.assign(key.operation, ghost, content(key.register))
    return content(ghost)


def _flushes(product: Operation, form: Format) -> bool:
    lane = assignments_of(product)[0].value.bits(0, form.width)
    return _unwrapped(form, lane)[2]


def _factors(product: Term) -> tuple[Term, Term]:
    """A product by two is built as a sum."""
    a, b = product.operands
    form = product.attribute.format
    return (a, b) if product.attribute.operation == "mul" else (a, constant(form.power_of_two(1), form.width))


def _unwrapped(form: Format, value: Term) -> tuple[Term, bool, bool]:
    """Returns the number that a value is made from, whether it is negated, and whether it is flushed."""
    is_negated = is_flushed = False
    while True:
        inner, flips = split_sign_flip(form, with_any_nan(form, without_payloads(form, value)))
        if inner.operator is Operator.SELECT and flush(form, inner.operands[2]) is inner:
            inner, is_flushed = inner.operands[2], True
        if inner is value:
            return value, is_negated, is_flushed
        value, is_negated = inner, is_negated != flips
