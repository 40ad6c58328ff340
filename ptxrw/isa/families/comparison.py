"""Comparison and selection, of integers and floats alike."""

import operator
from collections.abc import Callable

from ptxrw.ir.types import Type, TypeKind
from ptxrw.isa.builder import StepBuilder
from ptxrw.isa.float_modifiers import BF16_ARITHMETIC, RUBIN, flushed, format_of, lanes_of
from ptxrw.isa.forms import Form, Spelling
from ptxrw.isa.table import computes, instruction
from ptxrw.terms.floats import bits
from ptxrw.terms.floats.formats import F32, Format
from ptxrw.terms.term import FALSE, Term, concat, constant, select

_OF_BITS = "eq|ne"
_OF_SIGNED = f"{_OF_BITS}|lt|le|gt|ge"
_OF_UNSIGNED = f"{_OF_SIGNED}|lo|ls|hi|hs"
_OF_FLOATS = f"{_OF_SIGNED}|equ|neu|ltu|leu|gtu|geu|num|nan"
_RELATIONS_BY_KIND = {
    TypeKind.BITS: _OF_BITS,
    TypeKind.SIGNED: _OF_SIGNED,
    TypeKind.UNSIGNED: _OF_UNSIGNED,
    TypeKind.FLOAT: _OF_FLOATS,
}
_RELATIONS = f"{_OF_FLOATS}|lo|ls|hi|hs"

_PLAIN_TYPES = "b16|b32|b64|u16|u32|u64|s16|s32|s64|f32|f64"
_COMBINATIONS: dict[str | None, Callable[[Term, Term], Term]] = {
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
}


def _constraint(spelling: Spelling) -> str | None:
    compared, relation = spelling.types[-1], spelling.choice(_RELATIONS)
    allowed = _RELATIONS_BY_KIND[compared.kind].split("|")
    if relation not in allowed:
        return f".{relation} does not compare {compared.kind.value} values; {compared} takes .{', .'.join(allowed)}"
    if "ftz" in spelling and compared.name not in ("f16", "f16x2", "f32"):
        return f".ftz applies only to comparisons of .f32, .f16 and .f16x2, not of {compared}"
    if "ftz" in spelling and spelling.type.name == "bf16":
        return ".ftz cannot be used with a .bf16 result"
    return None


def _forms(opcode: str, types: str, operands: str, since: str = "") -> list[Form]:
    """Returns the forms without and with a predicate to combine the outcome with."""
    return [
        Form(f"{opcode} {_RELATIONS} {{ftz}} {types}", operands, since, constraint=_constraint),
        Form(f"{opcode} {_RELATIONS} and|or|xor {{ftz}} {types}", f"{operands}, pred", since, constraint=_constraint),
    ]


def _compare_integers(relation: str, a: Term, b: Term, *, signed: bool) -> Term:
    match relation:
        case "eq" | "ne":
            holds = a.equals(b)
        case "lt" | "lo" | "ge" | "hs":
            holds = a.less(b, signed=signed)
        case _:
            holds = b.less(a, signed=signed)
    return holds if relation in ("eq", "lt", "lo", "gt", "hi") else ~holds


# Each unordered relation is the negation of an ordered one, so that a branch on either gives the same condition.
_ORDERED_OPPOSITES = {"equ": "ne", "neu": "eq", "ltu": "ge", "leu": "gt", "gtu": "le", "geu": "lt", "nan": "num"}


def _compare_floats(form: Format, relation: str, a: Term, b: Term) -> Term:
    if relation in _ORDERED_OPPOSITES:
        return ~_compare_floats(form, _ORDERED_OPPOSITES[relation], a, b)
    if relation in ("gt", "ge"):
        a, b = b, a
    ordered = ~bits.unordered(form, a, b)
    match relation:
        case "eq":
            return bits.equal(form, a, b)
        case "ne":
            return ordered & ~bits.equal(form, a, b)
        case "lt" | "gt":
            return bits.less(form, a, b)
        case "le" | "ge":
            return ordered & ~bits.less(form, b, a)
    return ordered


def outcomes_of(spelling: Spelling, a: Term, b: Term) -> list[Term]:
    """Returns the outcome of the comparison in each lane."""
    compared, relation = spelling.types[-1], str(spelling.choice(_RELATIONS))
    pairs = zip(lanes_of(compared, a), lanes_of(compared, b), strict=True)
    if compared.kind is not TypeKind.FLOAT:
        return [_compare_integers(relation, *pair, signed=compared.signed) for pair in pairs]
    form = format_of(compared)
    return [_compare_floats(form, relation, *(flushed(spelling, form, lane) for lane in pair)) for pair in pairs]


def combined_outcome(spelling: Spelling, outcome: Term, c: Term = FALSE) -> Term:
    return _COMBINATIONS.get(spelling.choice("and|or|xor"), operator.or_)(outcome, c)


@instruction(
    *_forms("setp", _PLAIN_TYPES, "pred|pred = T, T"),
    *_forms("setp", "f16", "pred = T, T", "4.2 sm_53"),
    *_forms("setp", "f16x2", "pred|pred = T, T", "4.2 sm_53"),
    *_forms("setp", "bf16", "pred = T, T", BF16_ARITHMETIC),
    *_forms("setp", "bf16x2", "pred|pred = T, T", BF16_ARITHMETIC),
)
def set_predicate(builder: StepBuilder) -> None:
    """The second destination takes the high lane's outcome or, where there is one lane, the opposite outcome."""
    a, b, *c = builder.sources()
    first, *high = outcomes_of(builder.spelling, a, b)
    second = high[0] if high else ~first
    builder.write(0, combined_outcome(builder.spelling, first, *c), combined_outcome(builder.spelling, second, *c))


def _truth(result: Type, width: int) -> Term:
    return constant(format_of(result).one if result.kind is TypeKind.FLOAT else -1, width)


@computes(
    *_forms("set", f"u32|s32|f32 {_PLAIN_TYPES}", "T = T1, T1"),
    *_forms("set", f"f16 {_PLAIN_TYPES}|f16", "T = T1, T1", "4.2 sm_53"),
    *_forms("set", "f16x2 f16x2", "T = T1, T1", "4.2 sm_53"),
    *_forms("set", "u16|s16|u32|s32 f16", "T = T1, T1", "6.5 sm_53"),
    *_forms("set", "u32|s32 f16x2", "T = T1, T1", "6.5 sm_53"),
    *_forms("set", f"bf16 {_PLAIN_TYPES}|f16", "T = T1, T1", BF16_ARITHMETIC),
    *_forms("set", "u16|s16|u32|s32|bf16 bf16", "T = T1, T1", BF16_ARITHMETIC),
    *_forms("set", "u32|s32|bf16x2 bf16x2", "T = T1, T1", BF16_ARITHMETIC),
    Form(f"set {_OF_UNSIGNED} u8x4|s8x4|u16x2|s16x2", "T = T, T", RUBIN, constraint=_constraint),
)
def set_value(spelling: Spelling, a: Term, b: Term, *c: Term) -> Term:
    outcomes = outcomes_of(spelling, a, b)
    truth = _truth(spelling.type, spelling.type.width // len(outcomes))
    return concat(select(combined_outcome(spelling, outcome, *c), truth, 0) for outcome in outcomes)


@computes(Form(f"selp {_PLAIN_TYPES}", "T = T, T, pred"))
def select_by_predicate(_: Spelling, a: Term, b: Term, c: Term) -> Term:
    return select(c, a, b)


@computes(Form(f"slct {_PLAIN_TYPES} s32", "T = T, T, T1"))
def select_by_sign(_: Spelling, a: Term, b: Term, c: Term) -> Term:
    return select(c.sign, b, a)


@computes(Form(f"slct {{ftz}} {_PLAIN_TYPES} f32", "T = T, T, T1"))
def select_by_float_sign(spelling: Spelling, a: Term, b: Term, c: Term) -> Term:
    return select(_compare_floats(F32, "ge", flushed(spelling, F32, c), constant(0, F32.width)), a, b)
