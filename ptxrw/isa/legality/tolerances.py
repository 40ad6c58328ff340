"""Statements that the ISA does not have, and that ptxas assembles all the same.

They are kept out of the table, so that none is ever offered as the nearest legal spelling.
"""

from collections.abc import Iterator

from ptxrw.ir.symbols import Register
from ptxrw.ir.types import TypeKind
from ptxrw.isa.accesses import OWN_SHARED, SCOPES, SHARED, space_of
from ptxrw.isa.families.atomics import ASYNCHRONOUS_REDUCTIONS
from ptxrw.isa.families.barriers import FABRIC_PROXIES, RESTRICTIONS
from ptxrw.isa.families.copies import COUNTS_BYTES
from ptxrw.isa.forms import Form, Spelling
from ptxrw.isa.legality.roles import why_mistyped
from ptxrw.isa.matching import choose_form, fits, forms_spelled
from ptxrw.isa.operands import Sink
from ptxrw.isa.program import PtxOperation
from ptxrw.syntax.tree import Integer

_SPACES = f"global|{SHARED}"
_GENERIC_PROXIES = f"async::generic|tensormap::generic|{FABRIC_PROXIES}"

# Modifiers that ptxas overlooks, by the opcode and the choices that stand beside them.
_OVERLOOKED = {
    "cp bulk": "b128",
    "fence": "async",
    "fence alias|async|mbarrier_init": RESTRICTIONS,
    "fence tensormap::generic release": f"{_SPACES}|{RESTRICTIONS}",
    f"fence {FABRIC_PROXIES}": _SPACES,
    "mbarrier check_layout": "cta|cluster",
    "mma": "b1|b2|u2|s2|b4|u4|s4|bf16|bf16x2|tf32",
    "mma u4|s4": "and|xor",
    "prefetch valid_addr": "tensormap",
}

_WORDS = "b32|u32|s32|f32|b64|u64|s64|f64"
_SCALARS = f"b8|u8|s8|b16|u16|s16|{_WORDS}"
_STORE = f"st async {{weak|cluster}} {{{SHARED}}}"
_SIGNALLING_STORE = f"{_STORE} {{{COUNTS_BYTES}}}"
_ARRIVAL = f"mbarrier arrive|arrive_drop {{noComplete}} {{release|relaxed}} {{cta|cluster}} {{{OWN_SHARED}}} b64"
_TRANSPOSITION = "movmatrix sync aligned m8n8 trans b16"
_QUERY = "clusterlaunchcontrol query_cancel get_first_ctaid::x|get_first_ctaid::y|get_first_ctaid::z b32 b128"
_NARROWING = "cvt rn|rz|rp {satfinite} {relu} {pzo}"

# Forms that lack their mbarrier, or have the modifiers of a neighbour.
_ODD_FORMS = (
    Form(f"{_STORE} {COUNTS_BYTES} {_SCALARS}", "[], T"),
    Form(f"st async {{weak}} {OWN_SHARED} {_SCALARS}", "[], T"),
    *(
        Form(f"red async {route} {operation}", "[], T")
        for route in (f"relaxed cluster {{shared::cluster}} {COUNTS_BYTES}", "{mmio} release|relaxed gpu|sys {global}")
        for operation in ASYNCHRONOUS_REDUCTIONS
    ),
    Form(f"fence proxy {_GENERIC_PROXIES} {{alias}} acq_rel {SCOPES} {{{_SPACES}|{RESTRICTIONS}}}", "[]?, imm?"),
    Form("addc sat s32", "T = T, T"),
    Form("subc sat s32", "T = T, T"),
)
# Other operands for spellings that the table has.
_ODD_OPERANDS = (
    Form(f"{_SIGNALLING_STORE} u32|s32|f32|u64|s64|f64", "[], {T*}, []"),
    Form(f"{_SIGNALLING_STORE} b32", "[], {b16*2}, []"),
    Form(f"{_SIGNALLING_STORE} b64", "[], {b32*2}, []"),
    Form(f"{_SIGNALLING_STORE} v2|v4 {_WORDS}", "[], T, []"),
    Form(_ARRIVAL, "b64 = [], {b32*}"),
    Form(_TRANSPOSITION, "pred = b32"),
    Form(_TRANSPOSITION, "b32 = pred"),
    Form(f"{_NARROWING} scaled::n1::ue8m0 e4m3x2|e5m2x2|e2m3x2|e3m2x2|e2m1x2|ue5m3x2 bf16x2", "T = any, b8"),
    Form(f"{_NARROWING} e2m1x2|ue5m3x2 bf16x2", "T = b32"),
    Form(f"{_NARROWING} ue5m3x2 f16x2|bf16x2", "T = b32, any"),
    Form(_QUERY, "T = {b64*2}"),
    Form(_QUERY, "T = {b32*4}"),
)


def is_tolerated(operation: PtxOperation) -> bool:
    if any(_fits(form, operation) for form in _ODD_FORMS):
        return True
    if not forms_spelled(operation.spelling):
        return any(choose_form(spelling, operation.operands) for spelling in _without_an_overlooked(operation.spelling))
    return (
        any(_fits(form, operation) for form in _ODD_OPERANDS)
        or _has_halves_for_predicate(operation)
        or _has_value_for_mbarrier(operation)
        or _has_sink_for_address(operation)
    )


def _without_an_overlooked(spelling: Spelling) -> Iterator[Spelling]:
    modifiers = spelling.modifiers
    for key, overlooked in _OVERLOOKED.items():
        opcode, *neighbours = key.split()
        if opcode == spelling.opcode and all(map(spelling.choice, neighbours)):
            places = (index for index, modifier in enumerate(modifiers) if modifier in overlooked.split("|"))
            if (last := max(places, default=None)) is not None:
                yield Spelling.of(".".join((opcode, *modifiers[:last], *modifiers[last + 1 :])))


def _fits(form: Form, operation: PtxOperation) -> bool:
    spelling = operation.spelling
    is_spelled = form.opcode == spelling.opcode and form.spells(spelling)
    return is_spelled and fits(form, spelling, operation.operands) and not why_mistyped(operation, form)


def _has_halves_for_predicate(operation: PtxOperation) -> bool:
    """Where the instruction's own type is `.pred`, an `.f16x2` register passes for one."""
    has_halves = any(isinstance(operand, Register) and operand.type.name == "f16x2" for operand in operation.operands)
    return has_halves and operation.form is not None and "pred" in operation.spelling


def _has_sink_for_address(operation: PtxOperation) -> bool:
    match operation.opcode, operation.operands:
        case "red", [Sink(), _]:
            return space_of(operation.spelling) == "shared"
    return False


def _has_value_for_mbarrier(operation: PtxOperation) -> bool:
    """In a bulk copy, a cache policy or a mask of blocks that no modifier asks for passes for the mbarrier."""
    spelling, operands = operation.spelling, operation.operands
    if spelling.opcode != "cp" or COUNTS_BYTES not in spelling or spelling.choice("L2::cache_hint|multicast::cluster"):
        return False
    match operands[2:] if "tensor" in spelling else operands[3:]:
        case [Register(type=held)]:
            return held.width in (16, 64) and held.kind is not TypeKind.FLOAT
        case [Integer()]:
            return "tensor" not in spelling
    return False
