"""Atomics and reductions."""

from dataclasses import replace

from ptxrw.ir.recorder import NoMeaningError
from ptxrw.ir.reductions import reduced
from ptxrw.ir.spaces import Space, lies_in
from ptxrw.ir.steps import Access, Atomic
from ptxrw.ir.types import TYPES, Type, TypeKind
from ptxrw.sass.accesses import EVICTION, STRENGTH, access_at, reading
from ptxrw.sass.builder import SassBuilder
from ptxrw.sass.forms import Mnemonic, SassForm
from ptxrw.sass.table import instruction
from ptxrw.terms import floats
from ptxrw.terms.term import Term, concat, constant, select

_OPERATIONS = "ADD|MIN|MAX|INC|DEC|AND|OR|XOR|EXCH"
_INTEGERS = {"32": "u32", "S32": "s32", "64": "u64", "S64": "s64", "128": "b128"}
_SIZES = f"{{{'|'.join(_INTEGERS)}}}"
_FLOATS = "F32|F32x2|F32x4|F64|B?F16x[248]"
_FAR = f"E {STRENGTH} {EVICTION}"
_UPDATES = (f"{_OPERATIONS} {_SIZES}", f"ADD|MIN|MAX {_FLOATS} {{FTZ}} RN")
_SPACES: dict[str, Space] = {"G": "global", "S": "shared"}


def _elements(mnemonic: Mnemonic) -> tuple[Type, int]:
    """Returns the type of what is updated as one, and how many of those there are."""
    if not (spelt := mnemonic.choice(_FLOATS)):
        return TYPES[_INTEGERS[mnemonic.choice("|".join(_INTEGERS)) or "32"]], 1
    name, _, count = spelt.lower().partition("x")
    return (TYPES[f"{name}x2"], int(count) // 2) if name.endswith("16") else (TYPES[name], int(count or 1))


def _access(builder: SassBuilder, index: int, size: int) -> Access:
    builder.types = (_elements(builder.mnemonic)[0],)
    access = access_at(builder, index, size, _SPACES.get(builder.mnemonic.opcode[-1], "generic"))
    access = replace(access, order="relaxed", scope=access.scope or "gpu")
    return access if builder.mnemonic.startswith("RED") else reading(builder, access)


def _attempted(builder: SassBuilder, access: Access, *, works_in_shared: bool) -> Access:
    """A generic atomic says whether its state space has it. Where that does not, the code after it does the work."""
    if builder.mnemonic.opcode not in ("ATOM", "ATOMG") or builder.is_discarded(0):
        return access
    if access.space != "generic":
        raise NoMeaningError
    is_done = ~lies_in(access.address, "local")
    is_done = is_done if works_in_shared else is_done & ~lies_in(access.address, "shared")
    builder.write(0, is_done)
    return replace(access, when=is_done)


def _update(builder: SassBuilder, index: int) -> Term:
    """Updates each element at an address with the operand after it, and returns what they held."""
    mnemonic, (element, count) = builder.mnemonic, _elements(builder.mnemonic)
    operation = (mnemonic.choice(_OPERATIONS) or "").lower()
    if mnemonic.has("FTZ") and element.name != "f32":
        raise NoMeaningError
    works_in_shared = element.kind is not TypeKind.FLOAT and (element.width == 32 or operation == "exch")
    whole = _attempted(builder, _access(builder, index, element.size * count), works_in_shared=works_in_shared)

    def flushed(value: Term) -> Term:
        return floats.flush(floats.F32, value) if mnemonic.has("FTZ") else value

    held = []
    for number, operand in enumerate(builder.read(index + 1, element.width * count).split(element.width)):
        address, alignment = whole.address + number * element.size, element.size if number else whole.alignment
        held.append(old := builder.result(element.width))
        new = flushed(reduced(operation, element, flushed(old), flushed(operand)))
        builder.do(Atomic(replace(whole, address=address, size=element.size, alignment=alignment), old, new, operation))
    return concat(held)


@instruction(
    *(SassForm(f"ATOM|ATOMG {_FAR} {update}", "p, r = [], r") for update in _UPDATES),
    SassForm(f"ATOMS {_UPDATES[0]}", "p?, r = [], r"),
)
def fetch_and_update(builder: SassBuilder) -> None:
    if builder.mnemonic.opcode == "ATOMS" and builder.has(0):
        raise NoMeaningError
    builder.write(1, _update(builder, 2))


@instruction(*(SassForm(f"RED|REDG {_FAR} {update}", "[], r") for update in _UPDATES))
def update(builder: SassBuilder) -> None:
    _update(builder, 0)


@instruction(SassForm("ATOMS POPC INC 32", "r = []"))
def count_lanes(builder: SassBuilder) -> None:
    """Adds the number of lanes that have each address, which is one for each lane."""
    if not builder.is_discarded(0):
        raise NoMeaningError
    old = builder.result(32)
    builder.do(Atomic(_access(builder, 1, 4), old, old + constant(1, 32), "add"))


@instruction(
    *(SassForm(f"ATOM|ATOMG {_FAR} {kind} {_SIZES}", "p, r = [], r, r") for kind in ("CAS", "CAST {SPIN}")),
    *(SassForm(f"ATOMS {kind} {_SIZES}", "p?, r? = [], r, r") for kind in ("CAS", "CAST {SPIN}")),
)
def compare_and_swap(builder: SassBuilder) -> None:
    """`.CAST` gives whether it has stored, in place of the old value."""
    element, _ = _elements(builder.mnemonic)
    access = _attempted(builder, _access(builder, 2, element.size), works_in_shared=True)
    old = builder.result(element.width)
    matches = old.equals(builder.read(3, element.width))
    builder.do(Atomic(access, old, select(matches, builder.read(4, element.width), old), "cas"))
    builder.write(1, matches.resized(element.width) if builder.mnemonic.has("CAST") else old)
    if builder.mnemonic.opcode == "ATOMS" and builder.has(0):
        if not builder.mnemonic.has("CAST"):
            raise NoMeaningError
        builder.write(0, matches)
