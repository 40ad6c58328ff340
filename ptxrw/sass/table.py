"""The table of machine instructions. Each module of `families` adds its entries with the decorators here."""

import importlib
import pkgutil
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cache, lru_cache
from typing import NamedTuple, TypeAlias, TypeVar

from ptxrw.ir.effects import Trait
from ptxrw.sass import families
from ptxrw.sass.builder import SassBuilder
from ptxrw.sass.forms import Mnemonic, SassForm
from ptxrw.terms.term import Term

SassMeaning: TypeAlias = Callable[[SassBuilder], None]
Formula = TypeVar("Formula", bound=Callable[..., Term])


class TableEntry(NamedTuple):
    form: SassForm
    meaning: SassMeaning
    traits: Trait


_entries: dict[str, list[TableEntry]] = defaultdict(list)


def instruction(*forms: SassForm, traits: Trait = Trait.NONE) -> Callable[[SassMeaning], SassMeaning]:
    """Adds forms whose meaning is written against a `SassBuilder`. It may add traits to the builder's, too."""

    def add(meaning: SassMeaning) -> SassMeaning:
        for form in forms:
            for opcode in form.opcodes:
                _entries[opcode].append(TableEntry(form, meaning, traits))
        return meaning

    return add


def computes(*forms: SassForm, traits: Trait = Trait.NONE) -> Callable[[Formula], Formula]:
    """Adds forms whose first operand becomes `formula(mnemonic, *sources)`. A source has 32 bits, or one."""

    def add(formula: Formula) -> Formula:
        instruction(*forms, traits=traits)(lambda it: it.write(0, formula(it.mnemonic, *it.sources())))
        return formula

    return add


@cache
def entries_by_opcode() -> Mapping[str, Sequence[TableEntry]]:
    for module in pkgutil.walk_packages(families.__path__, f"{families.__name__}."):
        importlib.import_module(module.name)
    return dict(_entries)


@lru_cache(maxsize=4096)
def entries_for(mnemonic: Mnemonic) -> tuple[TableEntry, ...]:
    return tuple(entry for entry in entries_by_opcode().get(mnemonic.opcode, ()) if entry.form.allows(mnemonic))
