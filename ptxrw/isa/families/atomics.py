"""`atom` and `red`."""

from dataclasses import replace

from ptxrw.ir.effects import Effect, Trait
from ptxrw.ir.recorder import StepRecorder
from ptxrw.ir.reductions import reduced
from ptxrw.ir.spaces import lies_in
from ptxrw.ir.steps import Access, Async, Atomic, ElementUpdate, Queue
from ptxrw.ir.symbols import Register
from ptxrw.ir.types import TypeKind
from ptxrw.isa.accesses import (
    MEMORY_MINIMUM_VERSIONS,
    SCOPES,
    SHARED,
    access_at,
    only_global,
    ordered,
    with_cache_hint,
)
from ptxrw.isa.builder import StepBuilder
from ptxrw.isa.families.copies import COUNTS_BYTES, completion_signal, mmio_constraint
from ptxrw.isa.families.mbarriers import ASYNCHRONOUS_EFFECTS
from ptxrw.isa.forms import BoundInstruction, Form, Spelling
from ptxrw.isa.table import instruction, opaque, requires, trait
from ptxrw.syntax.tree import Integer
from ptxrw.terms import floats
from ptxrw.terms.term import FALSE, TRUE, Term, constant, select

_OPERATIONS = "and|or|xor|add|inc|dec|min|max|exch|cas"
_VECTORS = "v2|v4|v8"
_REDUCTIONS = (
    "and|or|xor b32|b64",
    "add u32|s32|u64",
    "inc|dec u32",
    "min|max u32|s32|u64|s64",
    "add f64",
    "add {noftz} {v2|v4} f32",
    "add noftz f16|f16x2|bf16|bf16x2",
    f"add|min|max noftz {_VECTORS} f16|bf16",
    "add|min|max noftz v2|v4 f16x2|bf16x2",
)
ASYNCHRONOUS_REDUCTIONS = ("and|or|xor b32", "add u32|s32|u64|s64", "inc|dec u32", "min|max u32|s32")
_MINIMUM_VERSIONS = {
    **MEMORY_MINIMUM_VERSIONS,
    "cta|gpu|sys|f64": "5.0 sm_60",
    "f16x2": "6.2 sm_60",
    "f16|b16": "6.3 sm_70",
    "bf16|bf16x2": "7.8 sm_90",
    _VECTORS: "8.1 sm_90",
    "b128": "8.3 sm_90",
    "noftz f32": "9.4 sm_90",
}


def combined(spelling: Spelling, a: Term, b: Term) -> Term:
    """What the spelling's operation makes of the value so far, `a`, and an operand."""
    return reduced(spelling.choice(_OPERATIONS) or "", spelling.type, a, b)


def _flushes(spelling: Spelling, access: Access) -> Term:
    """Whether subnormals become zero, as they do when `.f32` is added to global memory."""
    if spelling.type.name != "f32" or "noftz" in spelling:
        return FALSE
    if access.space == "generic":
        return TRUE if spelling.choice(_VECTORS) else ~lies_in(access.address, "shared")
    return constant(access.space == "global", 1)


def _updated(spelling: Spelling, access: Access, old: Term, operand: Term) -> Term:
    flushes = _flushes(spelling, access)
    if flushes is FALSE:
        return combined(spelling, old, operand)

    def flushed(value: Term) -> Term:
        return select(flushes, floats.flush(floats.F32, value), value)

    return flushed(combined(spelling, flushed(old), flushed(operand)))


def _reduce_memory(builder: StepBuilder, index: int) -> list[Term]:
    """Gives what the elements held."""
    updates = _updates(builder, index)
    for update in updates:
        builder.do(update)
    return [update.old for update in updates]


def _updates(builder: StepBuilder, index: int) -> tuple[Atomic, ...]:
    """Each element at an address is updated on its own, with the operand after the address."""
    spelling, size = builder.spelling, builder.spelling.type.size
    whole = ordered(access_at(builder, index, size * spelling.vector_length), spelling, "relaxed", "gpu")
    updates = []
    for number, operand in enumerate(builder.read_vector(index + 1)):
        address, alignment = whole.address + number * size, size if number else whole.alignment
        access, old = replace(whole, address=address, size=size, alignment=alignment), builder.result(operand.width)
        new = _updated(spelling, access, old, operand)
        updates.append(Atomic(access, old, new, spelling.choice(_OPERATIONS) or ""))
    return tuple(updates)


def element_update(builder: StepRecorder, spelling: Spelling, target: Access) -> ElementUpdate:
    """Returns how a copy reduces into its target, with the operation and the type of that spelling."""
    size = spelling.type.size
    access = ordered(replace(target, size=size, alignment=size), spelling, "relaxed", "gpu")
    old, element = builder.result(8 * size), builder.result(8 * size)
    new = _updated(spelling, access, old, element)
    return ElementUpdate(element, Atomic(access, old, new, spelling.choice(_OPERATIONS) or ""))


def _form(opcode: str, operation: str, operands: str) -> Form:
    orders = "relaxed|release" if opcode == "red" else "relaxed|acquire|release|acq_rel"
    return Form(
        f"{opcode} {{{orders}}} {{{SCOPES}}} {{global|{SHARED}}} {operation}",
        operands,
        minimum_versions=_MINIMUM_VERSIONS,
        effects=Effect.READS_MEMORY | Effect.WRITES_MEMORY,
        constraint=lambda spelling: only_global(spelling, f"{_VECTORS}|L2::cache_hint"),
    )


@instruction(
    *with_cache_hint(*(_form("atom", operation, "{T} = [], {T}") for operation in (*_REDUCTIONS, "exch b32|b64|b128")))
)
def fetch_and_update(builder: StepBuilder) -> None:
    builder.write_vector(0, _reduce_memory(builder, 1))


@instruction(_form("atom", "cas b16|b32|b64|b128", "T = [], T, T"))
def compare_and_swap(builder: StepBuilder) -> None:
    access = ordered(access_at(builder, 1, builder.spelling.type.size), builder.spelling, "relaxed", "gpu")
    old = builder.result(builder.spelling.type.width)
    builder.do(Atomic(access, old, select(old.equals(builder.read(2)), builder.read(3), old), "cas"))
    builder.write(0, old)


@instruction(*with_cache_hint(*(_form("red", operation, "[], {T}") for operation in _REDUCTIONS)))
def update(builder: StepBuilder) -> None:
    _reduce_memory(builder, 0)


@instruction(
    *(
        Form(
            f"red async relaxed cluster {{shared::cluster}} {COUNTS_BYTES} {operation}",
            "[], T, []",
            "8.1 sm_90",
            effects=ASYNCHRONOUS_EFFECTS,
        )
        for operation in ASYNCHRONOUS_REDUCTIONS
    )
)
def update_and_signal(builder: StepBuilder) -> None:
    builder.do(Async(Queue.REMOTE, _updates(builder, 0), completion_signal(builder, builder.spelling.type.size)))


@instruction(
    Form(
        "red async {mmio} release|relaxed gpu|sys {global} add u32|s32|u64|s64",
        "[], T",
        "8.7 sm_100",
        effects=ASYNCHRONOUS_EFFECTS,
        constraint=mmio_constraint,
    )
)
def update_and_release(builder: StepBuilder) -> None:
    is_mmio = "mmio" in builder.spelling
    updates = (replace(each, access=replace(each.access, is_mmio=is_mmio)) for each in _updates(builder, 0))
    builder.do(Async(Queue.REMOTE, tuple(updates)))


def _policy_constraint(operation: BoundInstruction) -> str | None:
    last = operation.operands[-1]
    is_wide_integer = isinstance(last, Register) and last.type.width == 64 and last.type.kind is not TypeKind.FLOAT
    return "a cache policy needs .L2::cache_hint" if is_wide_integer or isinstance(last, Integer) else None


# ptxas lets these have the operands of `.cas`, of which the ISA says nothing, unless the last could be a cache policy.
opaque(
    *(
        replace(_form("atom", operation, "T = [], T, T"), check=_policy_constraint)
        for operation in ("and|or|xor b32|b64", "exch b32|b64|b128")
    )
)


@requires("atom|red", where=lambda spelling: "async" not in spelling)
def address_that_threads_share(builder: StepBuilder) -> None:
    spelling = builder.spelling
    access = access_at(builder, 1 if spelling.opcode == "atom" else 0, spelling.type.size)
    if spelling.choice(f"{_VECTORS}|L2::cache_hint"):
        builder.require_space(access, "global")
    else:
        builder.require_space(access, "global", "shared")


trait(Trait.MAY_POLL, "atom")
