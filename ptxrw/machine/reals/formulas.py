"""Prepares the terms of an instruction for evaluation: as a list of nodes in which each float operation is one."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

from ptxrw.machine.reals.functions import RealFunction, function_of_core, function_of_operation
from ptxrw.terms.evaluation import Formula, Lanes
from ptxrw.terms.floats import F32, FloatFunction, Format, bits
from ptxrw.terms.floats.cores import split_sign_flip
from ptxrw.terms.floats.operations import FloatOperation, operation_of
from ptxrw.terms.operators import COMMUTATIVE, Operator
from ptxrw.terms.term import Term, select, symbol
from ptxrw.terms.walk import is_input, rebuilt


@dataclass(frozen=True, eq=False)
class FormulaNode:
    """An operator, a core or a float operation, apart from its operands. Equal nodes are one object."""

    name: Hashable  # tells it from every other
    template: Term  # the node, on operands that are symbols with their indices as keys
    function: RealFunction | None = None
    commutes: bool = False
    is_operator: bool = False  # the template is one operator on all the operands

    @property
    def width(self) -> int:
        return self.template.width

    @cached_property
    def is_integer(self) -> bool:
        """Whether it is one operator, whose result on known bits is known."""
        return self.is_operator and self.template.operator is not Operator.APPLY

    def on_bits(self, operands: Sequence[Lanes]) -> Lanes:
        formula = self._formula
        return formula([operands[each.attribute] for each in formula.inputs])[0]

    @cached_property
    def _formula(self) -> Formula:
        return Formula([self.template])


def _placeholders(widths: Sequence[int]) -> list[Term]:
    return [symbol(index, width) for index, width in enumerate(widths)]


@cache
def _operation_node(
    builder: Callable[..., Term], arguments: tuple[object, ...], options: tuple[Hashable, ...]
) -> FormulaNode:
    operation = FloatOperation(builder, arguments, dict(options))  # type: ignore[arg-type]
    name = (builder.__name__, arguments, options)
    return FormulaNode(name, builder(*arguments, **operation.options), function_of_operation(operation))


@cache
def sign_change(form: Format, *, clears: bool = False) -> FormulaNode:
    """Returns the node that flips or clears the sign bit, of a NaN too."""
    operand = symbol(0, form.width)
    function = function_of_operation(FloatOperation(bits.absolute if clears else bits.negate, (form,), {}))
    return FormulaNode(
        ("sign", clears, form.width), operand & ~form.sign_bit if clears else operand ^ form.sign_bit, function
    )


@cache
def selection(width: int) -> FormulaNode:
    return _node_of(select(*_placeholders((1, width, width))))


def _node_of(term: Term) -> FormulaNode:
    widths = [each.width for each in term.operands]
    return _operator_node(
        rebuilt(term, _placeholders(widths)), (term.operator.name, term.attribute, term.width, *widths)
    )


@cache
def _operator_node(template: Term, name: Hashable) -> FormulaNode:
    core = template.attribute
    commutes = core.commutative if template.operator is Operator.APPLY else template.operator in COMMUTATIVE
    return FormulaNode(name, template, function_of_core(core), commutes, is_operator=True)


EXPONENT_SHIFT = FormulaNode("exponent shift", symbol(0, F32.width) << F32.fraction_bits)
"""Moves the last bits of a word into the exponent of an f32."""

WORD_SUM = _node_of(symbol(0, F32.width) + symbol(1, F32.width))
WORD_AND = _node_of(symbol(0, F32.width) & symbol(1, F32.width))


class RealFormula:
    """The values are those of `inputs`, then the result of each of `steps`."""

    def __init__(self, roots: Sequence[Term]) -> None:
        self.on_bits = Formula(roots)
        self.inputs = self.on_bits.inputs
        self._roots = roots
        self._slots = {term: slot for slot, term in enumerate(self.inputs)}
        self.steps: list[tuple[FormulaNode | Term, tuple[int, ...]]] = []  # a term is a constant
        self._results: list[int] | None = None

    @property
    def results(self) -> list[int]:
        """The slots of the roots. The steps are worked out when this is first asked for."""
        if self._results is None:
            self._results = [self._slot(root) for root in self._roots]
        return self._results

    def _slot(self, term: Term, form: object = None) -> int:
        """`form` is the format in which the term is used, if that is known."""
        if term not in self._slots:
            assert not is_input(term)
            step = (term, ()) if term.value is not None else self._step(term, form)
            self._slots[term] = len(self.inputs) + len(self.steps)
            self.steps.append(step)
        return self._slots[term]

    def _step(self, term: Term, form: object) -> tuple[FormulaNode, tuple[int, ...]]:
        if (operation := operation_of(term)) is not None:
            operands = [each for each in operation.arguments if isinstance(each, Term)]
            placeholders = iter(_placeholders([each.width for each in operands]))
            arguments = tuple(next(placeholders) if isinstance(each, Term) else each for each in operation.arguments)
            node = _operation_node(operation.builder, arguments, tuple(operation.options.items()))
            return node, tuple(self._slot(each, node.function and node.function.source) for each in operands)
        if isinstance(form, Format) and term.width == form.width and split_sign_flip(form, term)[1]:
            return sign_change(form), (self._slot(term.operands[0], form),)
        if term.operator is Operator.CONCAT and term.width == F32.width:
            for source in term.operands[-1].operands[:1]:
                if source.width == F32.width and term is source << F32.fraction_bits:
                    return EXPONENT_SHIFT, (self._slot(source),)
        form = term.attribute.operand_formats[0] if isinstance(term.attribute, FloatFunction) else None
        return _node_of(term), tuple(self._slot(each, form) for each in term.operands)
