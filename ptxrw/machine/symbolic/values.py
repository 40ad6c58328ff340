"""A value is a plain number for as long as it is known, since most of a kernel's work is on indices."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypeAlias

import numpy as np

from ptxrw.terms.evaluation import Lanes
from ptxrw.terms.operators import Operator
from ptxrw.terms.term import FALSE, TRUE, Term, constant, select

Value: TypeAlias = int | Term


def as_term(value: Value, width: int) -> Term:
    return value if isinstance(value, Term) else constant(value, width)


def as_value(term: Term) -> Value:
    return int(term.attribute) if term.operator is Operator.CONSTANT else term


def lanes_from(values: Iterable[Value]) -> Lanes:
    return np.fromiter(values, object)


def as_numbers(values: Lanes) -> Lanes | None:
    """As uint64, if all are known and fit."""
    try:
        return values.astype(np.uint64)
    except (TypeError, OverflowError):
        return None


def choose(condition: Term, if_true: Value, if_false: Value, width: int) -> Value:
    if condition is TRUE or if_true == if_false:
        return if_true
    if condition is FALSE:
        return if_false
    return as_value(select(condition, as_term(if_true, width), as_term(if_false, width)))


def split_constant(term: Term) -> tuple[Term, int]:
    """As a term plus a number."""
    if term.operator is Operator.ADD and (number := term.operands[1].value) is not None:
        return term.operands[0], number
    return term, 0
