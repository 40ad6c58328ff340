"""The regions of memory that the proof keeps apart, and the provenance that leads from an address to its region."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import TypeAlias

from ptxrw.ir.spaces import ADDRESS_WIDTH
from ptxrw.records import record
from ptxrw.terms.free import is_free_application
from ptxrw.terms.operators import COMPARISONS, Operator
from ptxrw.terms.term import Term, symbol, undefined
from ptxrw.terms.walk import inputs, is_input, subterms

_LOW_BITS = 12
_COMBINING = frozenset({Operator.ADD, Operator.OR, Operator.XOR, Operator.AND})
_KEEPING_A_CERTAIN_ADDRESS = _COMBINING | {Operator.SUBTRACT, Operator.CONCAT, Operator.EXTRACT, Operator.SIGN_EXTEND}


@dataclass(frozen=True, eq=False)
class AbstractRegion:
    """A buffer, a variable, or the whole of a state space. A function's `.param` variables are local."""

    name: str
    space: str
    base: Term
    size: int | None = None  # known for variables, and for the buffers of a launch
    is_buffer: bool = False
    is_certain: bool = True  # false for a 64-bit argument that may as well be a number

    @property
    def is_private(self) -> bool:
        return self.space == "local"

    @property
    def is_constant(self) -> bool:
        return self.space in ("const", "param")

    def __repr__(self) -> str:
        return self.name


class NoRegion(Enum):
    """The provenance of a value that is not derived from exactly one region."""

    NUMBER = auto()
    UNKNOWN = auto()  # may be an address, as any loaded word may
    MIXED = auto()  # derived from the addresses of two regions, so that it may lead from one into the other


Provenance: TypeAlias = AbstractRegion | NoRegion
"""Provenance says what a value would point into if it were used as an address."""


@record
class Fresh:
    """The key of a fresh symbol. Those made within a loop have higher numbers than all made before it."""

    number: int
    provenance: Provenance = NoRegion.NUMBER
    side: str = ""  # whose undefined bits it stands for

    def __repr__(self) -> str:
        return f"#{self.number}{self.side}"


class FreshSymbols:
    """Makes fresh symbols. After `count` is set back it makes the same ones, so that cached queries apply again."""

    def __init__(self) -> None:
        self.count = 0

    def symbol(self, width: int, provenance: Provenance = NoRegion.NUMBER) -> Term:
        self.count += 1
        return symbol(Fresh(self.count, provenance), width)

    def undefined(self, width: int, side: str) -> Term:
        self.count += 1
        return undefined(Fresh(self.count, side=side), width)


def made_since(count: int, *terms: Term) -> set[Term]:
    """Returns the symbols in the terms that were made after `FreshSymbols.count` had that value."""
    return {leaf for leaf in inputs(terms) if isinstance(leaf.attribute, Fresh) and leaf.attribute.number > count}


class ProvenanceTracker:
    """Traces an address back to the buffer or variable that it is derived from."""

    def __init__(self, region_based_at: Callable[[Term], AbstractRegion | None]) -> None:
        self._region_based_at = region_based_at
        self._known: dict[Term, Provenance] = {}
        self.taken_for_numbers: set[AbstractRegion] = set()  # arguments that were combined with a certain address

    def __call__(self, root: Term) -> Provenance:
        known = self._known
        for term in subterms([root], known=known):
            operands = [known[operand] for operand in term.operands]
            known[term] = self._of_input(term) if is_input(term) else _derived(term, operands)
            if isinstance(provenance := known[term], AbstractRegion) and term.operator is not Operator.SELECT:
                self.taken_for_numbers.update(
                    each for each in operands if isinstance(each, AbstractRegion) and each != provenance
                )
        return known[root]

    def _of_input(self, leaf: Term) -> Provenance:
        if isinstance(leaf.attribute, Fresh):
            return leaf.attribute.provenance
        return self._region_based_at(leaf) or NoRegion.NUMBER


def joined(one: Provenance, other: Provenance) -> Provenance:
    """Returns the provenance of a value that has either of the two."""
    if one is other:
        return one
    return NoRegion.MIXED if NoRegion.MIXED in (one, other) else NoRegion.UNKNOWN


def _derived(term: Term, provenances: Sequence[Provenance]) -> Provenance:
    operator = term.operator
    if is_free_application(term):
        return NoRegion.UNKNOWN
    if operator in COMPARISONS or operator is Operator.CONSTANT or _is_misalignment(term):
        return NoRegion.NUMBER
    if operator is Operator.SELECT:
        arms = zip(term.operands[1:], provenances[1:], strict=True)
        meant = [provenance for arm, provenance in arms if arm.value != 0 and arm.operator is not Operator.UNDEFINED]
        return joined(meant[0], meant[-1]) if meant else NoRegion.NUMBER
    certain = [
        provenance for provenance in provenances if isinstance(provenance, AbstractRegion) and provenance.is_certain
    ]
    if NoRegion.MIXED in provenances or len(set(certain)) > 1:
        return NoRegion.MIXED
    if operator is Operator.SUBTRACT and certain and provenances[1] is certain[0]:
        return NoRegion.NUMBER if provenances[0] is provenances[1] else NoRegion.MIXED
    if certain:
        return certain[0] if operator in _KEEPING_A_CERTAIN_ADDRESS else NoRegion.MIXED
    return _without_certainty(term, provenances)


def _is_misalignment(term: Term) -> bool:
    """Recognises the low bits of an address. They point nowhere by themselves, and may be added to any other."""
    masks = (operand.value for operand in term.operands) if term.operator is Operator.AND else ()
    is_masked = any(mask is not None and mask.bit_length() <= _LOW_BITS for mask in masks)
    return is_masked or (term.operator is Operator.EXTRACT and term.width <= _LOW_BITS)


def _without_certainty(term: Term, provenances: Sequence[Provenance]) -> Provenance:
    """Guesses which operand is the address: an index is widened or scaled, and an address is merely added."""
    if term.width != ADDRESS_WIDTH:
        return NoRegion.NUMBER if term.width < ADDRESS_WIDTH else NoRegion.UNKNOWN
    if term.operator is Operator.SUBTRACT:
        return provenances[0] if provenances[1] is NoRegion.NUMBER else NoRegion.UNKNOWN
    if term.operator in _COMBINING:
        placed = [provenance for provenance in provenances if provenance is not NoRegion.NUMBER]
        return NoRegion.UNKNOWN if len(placed) > 1 else placed[0] if placed else NoRegion.NUMBER
    if term.operator is Operator.CONCAT and any(part.value is not None for part in term.operands):
        return NoRegion.NUMBER
    is_arithmetic = term.operator not in (Operator.CONCAT, Operator.EXTRACT)
    return NoRegion.NUMBER if is_arithmetic else NoRegion.UNKNOWN
