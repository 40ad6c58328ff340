"""Which modifiers a conversion between two scalar types needs, and which it refuses."""

from ptxrw.ir.types import Type, TypeKind
from ptxrw.isa.float_modifiers import INTEGER_ROUNDINGS, ROUNDINGS
from ptxrw.isa.forms import Spelling
from ptxrw.terms.floats.formats import Integers
from ptxrw.wording import either

ANY_ROUNDING = f"{ROUNDINGS}|{INTEGER_ROUNDINGS}"


def integers_of(integer_type: Type) -> Integers:
    return Integers(integer_type.width, integer_type.signed)


def _listed(choices: str) -> str:
    return either(f".{choice}" for choice in choices.split("|"))


def _rounding_constraint(spelling: Spelling) -> str | None:
    target, source = spelling.types
    conversion = f"a conversion from {source} to {target}"
    rounding = spelling.choice(ANY_ROUNDING)
    if target.kind is not TypeKind.FLOAT and source.kind is not TypeKind.FLOAT:
        return rounding and f"{conversion} rounds nothing, so it takes no .{rounding}"
    if target is source:
        wrong = spelling.choice(ROUNDINGS)
        return wrong and f"{conversion} can only round to an integral value, with {_listed(INTEGER_ROUNDINGS)}"
    if target.kind is not TypeKind.FLOAT:
        return None if spelling.choice(INTEGER_ROUNDINGS) else f"{conversion} needs {_listed(INTEGER_ROUNDINGS)}"
    if source.kind is not TypeKind.FLOAT or target.width < source.width:
        return None if spelling.choice(ROUNDINGS) else f"{conversion} needs {_listed(ROUNDINGS)}"
    if "bf16" in spelling:
        return spelling.choice(INTEGER_ROUNDINGS) and f"{conversion} takes {_listed(ROUNDINGS)}, not .{rounding}"
    return rounding and f"{conversion} is exact, so it takes no .{rounding}"


def _saturation_constraint(spelling: Spelling) -> str | None:
    target, source = spelling.types
    if target.name == "bf16":
        return ".sat does not apply to a .bf16 result"
    if source.name == "bf16":
        return "ptxas refuses .sat on a conversion from .bf16, although the ISA allows it"
    if TypeKind.FLOAT in (target.kind, source.kind):
        return None
    given, wanted = integers_of(source), integers_of(target)
    if wanted.lowest <= given.lowest and given.highest <= wanted.highest:
        return f"{target} holds every {source}, so .sat has nothing to clamp"
    return None


def constraint(spelling: Spelling) -> str | None:
    if "ftz" in spelling and "f32" not in spelling:
        return ".ftz needs .f32 as the source or the result"
    if "sat" in spelling and (reason := _saturation_constraint(spelling)):
        return reason
    return _rounding_constraint(spelling)
