"""The instruction table. Each module of `families` adds its entries with the decorators here."""

import importlib
import pkgutil
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cache, lru_cache
from typing import TypeAlias, TypeVar

from ptxrw.ir.effects import Trait
from ptxrw.isa import families
from ptxrw.isa.builder import NoMeaningError, StepBuilder
from ptxrw.isa.forms import Form, Spelling
from ptxrw.terms.term import Term

Meaning: TypeAlias = Callable[[StepBuilder], None]
Formula = TypeVar("Formula", bound=Callable[..., Term])

_forms: dict[str, list[Form]] = defaultdict(list)
_meanings: dict[Form, Meaning] = {}
_preconditions: dict[str | None, list[tuple[Meaning, Callable[[Spelling], object]]]] = defaultdict(list)
_traits: dict[str | None, list[tuple[Trait, Callable[[Spelling], object]]]] = defaultdict(list)


def opaque(*forms: Form) -> None:
    """Adds forms that have their declared effects and no meaning. Nothing is claimed through them."""
    for form in forms:
        _forms[form.opcode].append(form)


def instruction(*forms: Form) -> Callable[[Meaning], Meaning]:
    """Adds forms whose meaning is written against a `StepBuilder`."""

    def add(meaning: Meaning) -> Meaning:
        opaque(*forms)
        _meanings.update(dict.fromkeys(forms, meaning))
        return meaning

    return add


def computes(*forms: Form) -> Callable[[Formula], Formula]:
    """Adds forms whose first operand becomes `formula(spelling, *other operands)`."""

    def add(formula: Formula) -> Formula:
        instruction(*forms)(lambda builder: builder.write(0, formula(builder.spelling, *builder.sources())))
        return formula

    return add


def trait(traits: Trait, opcodes: str = "", *, where: Callable[[Spelling], object] = lambda _: True) -> None:
    """Gives traits to the opcodes `a|b`, or else to all. They hold even for a statement that fits no form."""
    for opcode in opcodes.split("|"):
        _traits[opcode or None].append((traits, where))


def requires(
    opcodes: str = "", *, where: Callable[[Spelling], object] = lambda _: True
) -> Callable[[Meaning], Meaning]:
    """Adds preconditions to the opcodes `a|b`, or else to all. They hold for opaque forms too.

    An access of a step need not be repeated here: it is undefined if it is out of bounds or misaligned.
    """

    def add(preconditions: Meaning) -> Meaning:
        for opcode in opcodes.split("|"):
            _preconditions[opcode or None].append((preconditions, where))
        return preconditions

    return add


@cache
def forms_by_opcode() -> Mapping[str, Sequence[Form]]:
    for module in pkgutil.walk_packages(families.__path__, f"{families.__name__}."):
        importlib.import_module(module.name)
    return dict(_forms)


def traits_of(spelling: Spelling) -> Trait:
    forms_by_opcode()
    traits = Trait.NONE
    for each, holds in (*_traits.get(spelling.opcode, ()), *_traits[None]):
        if holds(spelling):
            traits |= each
    return traits


@lru_cache(maxsize=8192)
def preconditions_of(spelling: Spelling) -> tuple[Meaning, ...]:
    forms_by_opcode()
    candidates = (*_preconditions[None], *_preconditions.get(spelling.opcode, ()))
    return tuple(preconditions for preconditions, applies in candidates if applies(spelling))


def has_meaning(form: Form) -> bool:
    return form in _meanings


def build(form: Form, builder: StepBuilder) -> bool:
    """Runs the form's meaning on the builder, and says whether it has one for these operands."""
    if form not in _meanings:
        return False
    try:
        _meanings[form](builder)
    except NoMeaningError:
        return False
    return True
