"""Traversal and substitution, without recursion: terms grow as deep as kernels are long."""

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from operator import attrgetter

from ptxrw.terms.carries import with_carries_joined
from ptxrw.terms.operators import Operator
from ptxrw.terms.term import Term, apply, binary, concat, extract, select, sign_extend


def subterms(roots: Iterable[Term], known: Container[Term] = ()) -> list[Term]:
    """Every term under the roots once, operands first. What is `known` is neither listed nor entered."""
    found = {root for root in roots if root not in known}
    pending = list(found)
    while pending:
        for operand in pending.pop().operands:
            if operand not in found and operand not in known:
                found.add(operand)
                pending.append(operand)
    return sorted(found, key=attrgetter("serial"))


def is_input(term: Term) -> bool:
    return term.operator is Operator.SYMBOL or term.operator is Operator.UNDEFINED


def inputs(roots: Iterable[Term]) -> list[Term]:
    """The symbols and undefined values under the roots."""
    return [term for term in subterms(roots) if is_input(term)]


def rebuilt(term: Term, operands: Sequence[Term]) -> Term:
    """The same operation on other operands."""
    if tuple(operands) == term.operands:
        return term
    match term.operator:
        case Operator.EXTRACT:
            return extract(operands[0], term.attribute, term.width)
        case Operator.APPLY:
            return apply(term.attribute, term.width, *operands)
        case Operator.CONCAT:
            return with_carries_joined(concat(operands))
        case Operator.SIGN_EXTEND:
            return sign_extend(operands[0], term.width)
        case Operator.SELECT:
            return select(*operands)
        case Operator.NOT:
            return ~operands[0]
    return binary(term.operator, *operands)


def replaced(root: Term, replacements: Mapping[Term, Term]) -> Term:
    """The term with some of its subterms replaced."""
    terms = dict(replacements)
    for term in subterms([root], known=replacements):
        terms[term] = rebuilt(term, [terms[operand] for operand in term.operands])
    return terms[root]


class Substitution:
    """Replaces every input by what `value_of` says, asking once for each."""

    def __init__(self, value_of: Callable[[Term], Term]) -> None:
        self._value_of = value_of
        self._replaced: dict[Term, Term] = {}

    def __call__(self, root: Term) -> Term:
        terms = self._replaced
        for term in subterms([root], known=terms):
            if is_input(term):
                terms[term] = self._value_of(term)
            else:
                terms[term] = rebuilt(term, [terms[operand] for operand in term.operands])
        return terms[root]
