"""Walks over steps and operands, whatever their kinds."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import fields, is_dataclass
from typing import Any, TypeVar, cast

from ptxrw.ir import matrices, steps, tensor_memory
from ptxrw.ir.symbols import Symbol
from ptxrw.ir.types import Type
from ptxrw.terms.term import Term

Part = TypeVar("Part")
Leaf = TypeVar("Leaf")


def map_terms(part: Part, change: Callable[[Term], Term]) -> Part:
    """A step, or a part of one, with every term changed."""
    return _mapped(part, Term, change)


def _mapped(part: Part, kind: type[Leaf], change: Callable[[Leaf], Leaf]) -> Part:
    changed: Any = part
    if isinstance(part, kind):
        changed = change(part)
    elif isinstance(part, tuple):
        changed = tuple(_mapped(item, kind, change) for item in part)
    elif _is_step_record(part):
        changed = type(changed)(*[_mapped(getattr(part, name), kind, change) for name in changed.__match_args__])
    return cast("Part", changed)


def terms_in(part: object, name: str = "") -> Iterator[tuple[str, Term]]:
    """The terms inside steps, each with the name of its field in the singular."""
    if isinstance(part, Term):
        yield name, part
    elif isinstance(part, tuple):
        for item in part:
            yield from terms_in(item, name.removesuffix("s"))
    elif _is_step_record(part):
        for field_name in cast("Any", part).__match_args__:
            yield from terms_in(getattr(part, field_name), field_name)


def flattened(outer: Iterable[steps.Step] | None) -> Iterator[steps.Step]:
    """The steps, each followed by those inside it: inner steps, a signal, or the atomic of a reduction."""
    for step in outer or ():
        yield step
        if isinstance(step, steps.Async):
            yield from flattened(step.steps)
        if isinstance(update := getattr(step, "update", None), steps.ElementUpdate):
            yield update.atomic
        if isinstance(step, steps.MapUpdate):
            yield step.store
        if isinstance(step, steps.Async | steps.Commit) and step.signal is not None:
            yield step.signal


def map_atomics(part: Part, change: Callable[[steps.Atomic], steps.Atomic]) -> Part:
    """A step, or a part of one, with every atomic changed."""
    return _mapped(part, steps.Atomic, change)


def accesses_in(step: steps.Step) -> list[steps.Access]:
    parts = (getattr(each, field.name) for each in flattened([step]) for field in fields(each))
    return [part for part in parts if isinstance(part, steps.Access)]


def _is_step_record(part: object) -> bool:
    return type(part).__module__ in (steps.__name__, matrices.__name__, tensor_memory.__name__) and hasattr(
        part, "__match_args__"
    )


def outline(part: object, key_of: Callable[[Symbol | Term], Hashable]) -> Hashable:
    """The structural key of steps or operands: they themselves, with each symbol and term replaced by its key."""
    if isinstance(part, Symbol | Term):
        return key_of(part)
    if isinstance(part, tuple):
        return tuple(outline(item, key_of) for item in part)
    if is_dataclass(part) and not isinstance(part, Type):
        compared = (getattr(part, field.name) for field in fields(part) if field.compare)
        return type(part).__name__, *(outline(item, key_of) for item in compared)
    return part
