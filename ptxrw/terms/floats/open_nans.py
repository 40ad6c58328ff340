"""Compares values in which the NaNs of arithmetic are open: the trusted side may leave any NaN where it leaves one."""

from ptxrw.terms.floats.bits import is_nan
from ptxrw.terms.floats.cores import DEEPEST_SELECT, OpenNan, with_any_nan
from ptxrw.terms.floats.formats import Format
from ptxrw.terms.free import is_unknown
from ptxrw.terms.operators import Operator
from ptxrw.terms.term import Primitive, Term, concat, constant, select


def comparable(ours: Term, theirs: Term, depth: int = DEEPEST_SELECT) -> tuple[Term, Term]:
    """Returns two terms that are equal only where `ours` can be `theirs`, by a choice of its open NaNs."""
    if ours is theirs or not depth:
        return ours, theirs
    arms = _arms(ours, depth)
    formats = {arm.attribute.format for arm in arms if isinstance(arm.attribute, OpenNan)}
    for form in formats:
        if all(_is_open(form, arm) or _is_number(form, arm) for arm in arms):
            return _with_one_nan(form, ours, theirs)
    if ours.operator is Operator.CONCAT:
        return _part_by_part(ours, theirs, depth)
    if ours.operator is not Operator.SELECT:
        return ours, theirs
    condition, *own = ours.operands
    if theirs.operator is Operator.SELECT and theirs.operands[0] is condition:
        others = theirs.operands[1:]
    elif _count_open(arms) > _count_open(_arms(theirs, depth)):
        others = theirs, theirs
    else:  # the normal forms do better with the terms as they are
        return ours, theirs
    if_true, if_false = (comparable(*pair, depth - 1) for pair in zip(own, others, strict=True))
    return select(condition, if_true[0], if_false[0]), select(condition, if_true[1], if_false[1])


def _part_by_part(ours: Term, theirs: Term, depth: int) -> tuple[Term, Term]:
    pairs, low = [], 0
    for part in ours.operands:
        pairs.append(comparable(part, theirs.bits(low, part.width), depth - 1))
        low += part.width
    return concat(own for own, _ in pairs), concat(other for _, other in pairs)


def _arms(term: Term, depth: int) -> list[Term]:
    if term.operator is not Operator.SELECT or not depth:
        return [term]
    return [arm for operand in term.operands[1:] for arm in _arms(operand, depth - 1)]


def _is_open(form: Format, term: Term) -> bool:
    return isinstance(term.attribute, OpenNan) and term.attribute.format is form


def _count_open(arms: list[Term]) -> int:
    return sum(isinstance(arm.attribute, OpenNan) for arm in arms)


def _is_computed(term: Term) -> bool:
    return isinstance(term.attribute, Primitive) and not is_unknown(term)


def _is_number(form: Format, term: Term) -> bool:
    return is_nan(form, term).value == 0


def _with_one_nan(form: Format, *values: Term) -> tuple[Term, Term]:
    ours, theirs = (with_any_nan(form, value) for value in values)
    arms = (arm for value in (ours, theirs) for arm in _arms(value, DEEPEST_SELECT))
    if all(_is_computed(arm) or _is_number(form, arm) for arm in arms):
        return ours, theirs  # a core knows only one NaN
    nan = constant(form.nan, form.width)
    return select(is_nan(form, ours), nan, ours), select(is_nan(form, theirs), nan, theirs)
