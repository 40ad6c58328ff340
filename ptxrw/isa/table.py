"""The instruction table. Each module of `families` adds its entries with the decorators here."""

from __future__ import annotations

import importlib
import pkgutil
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, TypeAlias, TypeVar

from ptxrw.isa import families
from ptxrw.isa.forms import Form
from ptxrw.terms.term import Term

if TYPE_CHECKING:
    from ptxrw.isa.state import StepBuilder

Meaning: TypeAlias = Callable[["StepBuilder"], None]
Formula = TypeVar("Formula", bound=Callable[..., Term])

_forms: dict[str, list[Form]] = defaultdict(list)
_meanings: dict[Form, Meaning] = {}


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
        instruction(*forms)(lambda state: state.write(0, formula(state.spelling, *state.sources())))
        return formula

    return add


@cache
def forms_by_opcode() -> Mapping[str, Sequence[Form]]:
    for module in pkgutil.walk_packages(families.__path__, f"{families.__name__}."):
        importlib.import_module(module.name)
    return dict(_forms)


def meaning_of(form: Form) -> Meaning | None:
    return _meanings.get(form)
