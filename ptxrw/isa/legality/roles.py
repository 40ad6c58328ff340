"""Whether operands can play the roles that a form gives them: their number, shapes, kinds and types."""

from collections.abc import Sequence

from ptxrw.ir.symbols import Register, Special, Variable
from ptxrw.ir.types import TYPES, Type, TypeKind
from ptxrw.isa.forms import Form, OperandShape, Role, Spelling
from ptxrw.isa.legality.declarations import DECLARABLE_TYPES
from ptxrw.isa.matching import has_shape
from ptxrw.isa.operands import Displaced, Indexed, Negated, Operand, Pair, Selected, Sink, Vector
from ptxrw.isa.program import PtxOperation
from ptxrw.syntax.printer import format_expression
from ptxrw.syntax.tokens import quoted
from ptxrw.syntax.tree import Float, Integer
from ptxrw.wording import counted, either

_WIDEST_STORE = 256
_INTEGER_KINDS = (TypeKind.SIGNED, TypeKind.UNSIGNED)
_TAKE_SPECIALS = ("mov", "cvt")
_TAKE_VARIABLES = ("mov", "cvta", "mapa", "getctarank")
_MAY_DISCARD = ("atom", "elect", "lop3", "match", "mbarrier", "setp")
# These were narrower once, and `mov` still reads them so.
_ONCE_NARROW = ("%tid", "%ntid", "%ctaid", "%nctaid", "%gridid")
# In `cvt`, the ISA lets registers be wider than all but these.
_NEVER_WIDER = ("bf16", "tf32")

_SHAPE_NAMES = {
    OperandShape.VALUE: "a register or a constant",
    OperandShape.ADDRESS: "an address in brackets",
    OperandShape.LABEL: "a label",
    OperandShape.GROUP: "a list in parentheses",
    OperandShape.CONSTANT: "an integer constant",
}


def holds(held: Type, wanted: Type, *, relaxed: bool = False) -> bool:
    """Whether a register declared with one type may be used as another."""
    if TypeKind.PREDICATE in (held.kind, wanted.kind):
        return held is wanted
    if held.width != wanted.width and not (relaxed and held.width > wanted.width):
        return False
    if TypeKind.BITS in (held.kind, wanted.kind) or held is wanted:
        return True
    if wanted.kind not in _INTEGER_KINDS:
        return False
    return held.name == "f16x2" or (held.kind in _INTEGER_KINDS and wanted.lanes == 1)


def name_of(operation: PtxOperation, index: int) -> str:
    written = quoted(format_expression(operation.instruction.operands[index]))
    return f"operand {index + 1} of `{operation.spelling}`, {written},"


def why_misshapen(operation: PtxOperation, forms: Sequence[Form]) -> str:
    """Why the operands fit none of the forms that have the operation's spelling."""
    spelling, operands = operation.spelling, operation.operands
    misfits: dict[int, list[Role]] = {}
    for roles in (form.roles_for(spelling, len(operands)) for form in forms):
        if len(roles) == len(operands):
            index = next(index for index, role in enumerate(roles) if not has_shape(operands[index], role, spelling))
            misfits.setdefault(index, []).append(roles[index])
    if not misfits:
        *fewer, most = sorted({count for form in forms for count in _counts(form.all_roles(spelling))})
        return f"`{spelling}` takes {either([*map(str, fewer), counted(most, 'operand')])}, not {len(operands)}"
    index = max(misfits)
    shapes = dict.fromkeys(_shape_name(role, spelling) for role in misfits[index])
    return f"{name_of(operation, index)} must be {either(shapes)}"


def _counts(roles: Sequence[Role]) -> range:
    return range(sum(not role.optional for role in roles), len(roles) + 1)


def _shape_name(role: Role, spelling: Spelling) -> str:
    length = role.length_in(spelling)
    if length != 1:
        return f"a vector of {length}" if length else "a vector in braces"
    return (
        "a register"
        if role.written and role.shape is not OperandShape.GROUP
        else _SHAPE_NAMES.get(role.shape, "one value")
    )


def why_mistyped(operation: PtxOperation, form: Form) -> str | None:
    """The first operand that has its role's shape, but not its kind or type."""
    spelling, operands = operation.spelling, operation.operands
    for index, role in enumerate(form.roles_for(spelling, len(operands))):
        wanted = role.type_in(spelling)
        if role.length == 1 and not isinstance(operands[index], Vector | Sink):
            return f"{name_of(operation, index)} must be in braces, although it is a vector of one"
        if wanted is not None and (cause := _constraint(operands[index], role, wanted, spelling)):
            return f"{name_of(operation, index)} {cause}"
    return None


def _constraint(operand: Operand, role: Role, wanted: Type, spelling: Spelling) -> str | None:
    match operand:
        case Pair((Sink(), Sink())):
            return "discards both results"
        case Pair((first, second)):
            second_type = TYPES[role.second_type_name or "pred"]
            if isinstance(second, Register) and not holds(second.type, second_type):
                return f"has a {second.type} register after `|`, where a {second_type} is needed"
            return _constraint(first, role, wanted, spelling)
        case Vector(items) if role.shape is OperandShape.VECTOR:
            return _vector_constraint(items, role, wanted, spelling)
        case Vector():
            return "takes no braces"
        case Negated(inner, "-") | Selected(inner) if role.selects:
            return _constraint(inner, role, wanted, spelling)
        case Register():
            return _type_constraint(operand.type, role, wanted, spelling)
        case Sink():
            return None if role.written and spelling.opcode in _MAY_DISCARD else "cannot be `_`"
    if role.written:
        return "is written, so it must be a register"
    return _source_constraint(operand, role, wanted, spelling)


def _source_constraint(operand: Operand, role: Role, wanted: Type, spelling: Spelling) -> str | None:
    match operand:
        case Integer() | Float():
            return _constant_constraint(operand, wanted)
        case Special():
            return _special_constraint(operand, role, wanted, spelling)
        case Variable() | Indexed() if spelling.opcode not in _TAKE_VARIABLES:
            return "is a variable in memory. Load it, or take its address with `mov`"
        case Variable() | Indexed() | Displaced(Variable()) if wanted.kind in (TypeKind.FLOAT, TypeKind.PREDICATE):
            return f"is an address, which cannot be read as {wanted}"
        case Negated(inner, "!") if wanted.kind is TypeKind.PREDICATE:
            return _constraint(inner, role, wanted, spelling)
        case Negated(_, operator):
            return "cannot be negated in place. Use " + ("`not`" if operator == "!" else "`neg`")
        case Selected():
            return "has a selector, which only vector registers and video instructions take"
    return None


def _type_constraint(held: Type, role: Role, wanted: Type, spelling: Spelling) -> str | None:
    if holds(held, wanted, relaxed=role.relaxed):
        return None
    if wanted.kind is TypeKind.PREDICATE:
        return f"is a {held} register, where a predicate is needed"
    needed = _declarations_for(wanted) + (" or a wider .b type" if role.relaxed else "")
    cause = f"is a {held} register, where {needed} is needed"
    if spelling.opcode == "cvt" and _allowed_by_the_isa(held, role, wanted):
        return f"{cause}. What the ISA says of `cvt` allows a wider register here, but ptxas refuses it"
    return cause


def _declarations_for(wanted: Type) -> str:
    untyped = f".b{wanted.width}"
    declarable = wanted.name in DECLARABLE_TYPES and wanted.kind is not TypeKind.BITS
    return f"{wanted} or {untyped}" if declarable else untyped


def _allowed_by_the_isa(held: Type, role: Role, wanted: Type) -> bool:
    if held.width <= wanted.width or wanted.lanes > 1 or wanted.name in _NEVER_WIDER:
        return False
    return holds(held, wanted, relaxed=True) or (held.kind is wanted.kind and not role.written)


def _constant_constraint(constant: Integer | Float, wanted: Type) -> str | None:
    takes_floats = wanted.name in ("f32", "f64")
    if (wanted.kind is TypeKind.FLOAT and not takes_floats) or wanted.lanes > 1:
        return f"is a constant, and a {wanted} operand takes none. Move its bits to a register first"
    if isinstance(constant, Integer):
        return f"is an integer, where {wanted} needs a float such as {constant.value}.0" if takes_floats else None
    if takes_floats or (wanted.kind is TypeKind.BITS and wanted.width == constant.width):
        return None
    return f"is a {constant.width}-bit float, where {wanted} is needed"


def _special_constraint(special: Special, role: Role, wanted: Type, spelling: Spelling) -> str | None:
    if spelling.opcode not in _TAKE_SPECIALS or any(each.kind is TypeKind.FLOAT for each in spelling.types):
        return "is a special register, which only `mov` and `cvt` can read, and only as an integer"
    narrowed = spelling.opcode == "mov" and special.name.partition(".")[0] in _ONCE_NARROW
    if holds(special.type, wanted, relaxed=role.relaxed or narrowed):
        return None
    return f"is a {special.type} special register, which cannot be read as {wanted}"


def _vector_constraint(items: Sequence[Operand], role: Role, wanted: Type, spelling: Spelling) -> str | None:
    registers = [item.type for item in items if isinstance(item, Register)]
    constants = [item for item in items if isinstance(item, Integer | Float)]
    if all(isinstance(item, Sink) for item in items):
        return "has no register"
    if Sink() in items and not role.written and len(items) * wanted.width < _WIDEST_STORE:
        return f"is read, and only a store of {_WIDEST_STORE} bits may leave out elements with `_`"
    if role.written and constants:
        return "is written, so it cannot hold a constant"
    if not registers:
        return _constant_constraint(constants[0], wanted) if constants else None
    return _elements_constraint(registers, len(items), role, wanted, spelling)


def _elements_constraint(
    registers: list[Type], length: int, role: Role, wanted: Type, spelling: Spelling
) -> str | None:
    """ptxas gives a vector one type, made from those of its registers, and judges that."""
    types = [held for held in registers if held.kind is not TypeKind.PREDICATE] or registers
    kinds = {TypeKind.UNSIGNED if held.signed else held.kind for held in types}
    if len({held.width for held in types}) > 1 or kinds == {TypeKind.UNSIGNED, TypeKind.FLOAT}:
        return f"mixes registers of the types {' and '.join(dict.fromkeys(map(str, types)))}"
    untyped = TypeKind.BITS in kinds or (length > 1 and kinds == {TypeKind.UNSIGNED} and types[0].width == wanted.width)
    cause = _type_constraint(TYPES[f"b{types[0].width}"] if untyped else types[0], role, wanted, spelling)
    return cause and cause.replace("is a", "holds a", 1)
