"""The rule `narrow-load-as-float`."""

from collections.abc import Iterator

from ptxrw.findings import Category, Severity
from ptxrw.ir.symbols import Register
from ptxrw.ir.types import Type, TypeKind
from ptxrw.isa.program import PtxOperation
from ptxrw.rewrite.passes import Diagnosis, Subject, rule

_ONLY_MOVING = frozenset({"mov", "selp", "slct"})


@rule("narrow-load-as-float", Category.HAZARD)
def narrow_load_as_float(subject: Subject) -> Iterator[Diagnosis]:
    """A narrow load fills a wider register, which is then computed with as a float.

        ld.global.b16 %f1, [%rd1];    // meant: load into a 16-bit register, then `cvt.f32.f16`
        add.f32 %f2, %f1, %f1;

    A load may name a register wider than its type, and then pads the bits with zeros. That is no conversion: read as
    an `.f32`, a half is a subnormal number near zero. It is a warning when the padded bits are computed with or
    stored as a float, having been copied or padded further at most.
    """
    extended = {register for each in subject.flow.operations_where(_extends) for register in each.reads}
    for load in subject.flow.operations_where(_loads_less_than_a_float):
        loaded = load.spelling.type
        padded = [each for each in load.writes if each.type.width > max(loaded.width, 16) or each in extended]
        if use := next((use for register in padded for use in _float_uses(subject, load, register)), None):
            user, wanted = use
            message = (
                f"{loaded.width} bits are loaded and then used as an {wanted}. "
                "They are padded to fill the register, but not converted."
            )
            yield Diagnosis(Severity.WARNING, load, message, ((user, f"read as an {wanted} here"),))


def _loads_less_than_a_float(operation: PtxOperation) -> bool:
    if operation.opcode not in ("ld", "ldu"):
        return False
    return operation.spelling.type.width < 32 or any(each.type.width > 32 for each in operation.writes)


def _float_uses(subject: Subject, load: PtxOperation, register: Register) -> Iterator[tuple[PtxOperation, Type]]:
    pending, seen = [(load, register)], {load}
    while pending:
        writer, holder = pending.pop()
        for user in subject.definitions.users(writer, holder):
            if user in seen or user.form is None:
                continue
            seen.add(user)
            if user.opcode not in _ONLY_MOVING and not _extends(user):
                types = (
                    role.type_in(user.spelling)
                    for role, operand in zip(user.roles, user.operands, strict=True)
                    if operand is holder and role.read
                )
                yield from (
                    (user, wanted) for wanted in types if wanted and _is_wider_float(wanted, load.spelling.type)
                )
            elif len(user.writes) == 1 and holder in user.operands and user.writes[0].type.width >= holder.type.width:
                pending.append((user, user.writes[0]))


def _extends(operation: PtxOperation) -> bool:
    return operation.instruction.spelling in ("cvt.u32.u16", "cvt.u32.u8", "cvt.s32.s16")


def _is_wider_float(wanted: Type, loaded: Type) -> bool:
    return wanted.kind is TypeKind.FLOAT and wanted.lane_width > max(loaded.width, 16)
