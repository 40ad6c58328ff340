"""Moves of 8 by 8 matrices of halves between shared memory and a warp's registers.

Lane `4 * row + pair` holds elements `2 * pair` and `2 * pair + 1` of a row. Lane `8 * matrix + row` gives the address
of that row, and is taken to be the one that accesses it.
"""

from collections.abc import Sequence
from dataclasses import replace

from ptxrw.ir.effects import Effect
from ptxrw.ir.matrices import Fragment, FragmentLayout, Redistribute
from ptxrw.ir.recorder import StepRecorder
from ptxrw.ir.steps import Access, MemoryLoad, MemoryStore
from ptxrw.ir.types import TYPES
from ptxrw.isa.accesses import MEMORY_MINIMUM_VERSIONS, OWN_SHARED, access_at, conflict
from ptxrw.isa.builder import StepBuilder
from ptxrw.isa.families.matrices.fragments import accumulator_of, elements_of, fragment_of, registers_of, results_like
from ptxrw.isa.families.targets import BLACKWELL
from ptxrw.isa.forms import Form, Spelling
from ptxrw.isa.lanes import LANE_BITS, WARP_EFFECTS, converge, lane_id
from ptxrw.isa.table import instruction, opaque, requires
from ptxrw.terms.term import TRUE, Term

_ROWS = 8
ROW_SIZE = 16


def _count(spelling: Spelling) -> int:
    return int((spelling.choice("x1|x2|x4") or "x1")[1:])


def _registers(spelling: Spelling) -> str:
    per_matrix = 2 if "m16n16" in spelling else 1
    return f"{{b32*{_count(spelling) * per_matrix}}}"


def _load_form(modifiers: str, since: str) -> Form:
    return Form(
        f"ldmatrix sync aligned x1|x2|x4 {{{OWN_SHARED}}} {modifiers}",
        lambda spelling: f"{_registers(spelling)} = []",
        since,
        MEMORY_MINIMUM_VERSIONS,
        WARP_EFFECTS | Effect.READS_MEMORY,
        lambda spelling: conflict(spelling, "m16n16", "x4"),
    )


def _store_form(modifiers: str, since: str) -> Form:
    return Form(
        f"stmatrix sync aligned x1|x2|x4 {{{OWN_SHARED}}} {modifiers}",
        lambda spelling: f"[], {_registers(spelling)}",
        since,
        MEMORY_MINIMUM_VERSIONS,
        WARP_EFFECTS | Effect.WRITES_MEMORY,
    )


def _row_access(builder: StepBuilder, index: int) -> Access:
    return in_lanes_of_rows(access_at(builder, index, ROW_SIZE), _count(builder.spelling))


def in_lanes_of_rows(row: Access, count: int) -> Access:
    """Confines the access to the lanes that give the address of a row, in so many matrices."""
    return replace(row, when=TRUE if count == 4 else lane_id().less(count * _ROWS))


def _by_rows(words: Sequence[Term], count: int, *, in_halves: bool) -> Fragment:
    """Returns the matrices as the lanes hold them that access their rows."""
    cells = _cells(words, in_halves=in_halves)
    strides = tuple(len(cells) << bit if 1 << bit < count * _ROWS else 0 for bit in range(LANE_BITS))
    return Fragment(FragmentLayout(count * _ROWS, len(cells), strides, tuple(range(len(cells)))), cells)


def _in_registers(registers: Sequence[Term], *, transposed: bool) -> Fragment:
    if not transposed:
        return fragment_of(registers, len(registers) * _ROWS)
    offsets = tuple(matrix * _ROWS * _ROWS + half * _ROWS for matrix in range(len(registers)) for half in range(2))
    layout = FragmentLayout(len(registers) * _ROWS, _ROWS, (2 * _ROWS, 4 * _ROWS, 1, 2, 4), offsets)
    return Fragment(layout, _cells(registers, in_halves=True))


def _cells(words: Sequence[Term], *, in_halves: bool) -> tuple[Term, ...]:
    return tuple(elements_of(words, TYPES["b16"]) if in_halves else words)


def _redistributed(builder: StepRecorder, source: Fragment, like: Fragment) -> list[Term]:
    """Returns the words that this lane holds once the tile has the layout of the other fragment."""
    result = results_like(builder, like)
    converge(builder)
    builder.do(Redistribute(source, result))
    return registers_of(result.values)


@instruction(_load_form("m8n8 {trans} b16", "6.5 sm_75"))
def load_matrices(builder: StepBuilder) -> None:
    count, transposed = _count(builder.spelling), "trans" in builder.spelling
    builder.write_vector(0, loaded(builder, _row_access(builder, 1), count, transposed=transposed))


def loaded(builder: StepRecorder, row: Access, count: int, *, transposed: bool) -> list[Term]:
    words = tuple(builder.result(32) for _ in range(4))
    builder.do(MemoryLoad(row, words))
    rows, held = _by_rows(words, count, in_halves=transposed), _in_registers(words[:count], transposed=transposed)
    return _redistributed(builder, rows, held)


@instruction(_store_form("m8n8 {trans} b16", "7.8 sm_90"))
def store_matrices(builder: StepBuilder) -> None:
    store(builder, _row_access(builder, 0), builder.read_vector(1), transposed="trans" in builder.spelling)


def store(builder: StepRecorder, row: Access, registers: list[Term], *, transposed: bool) -> None:
    rows = _by_rows(registers[:1] * 4, len(registers), in_halves=transposed)
    words = _redistributed(builder, _in_registers(registers, transposed=transposed), rows)
    builder.do(MemoryStore(row, tuple(words)))


@instruction(Form("movmatrix sync aligned m8n8 trans b16", "b32 = b32", "7.8 sm_75", effects=WARP_EFFECTS))
def transpose(builder: StepBuilder) -> None:
    builder.write(0, transposed_matrix(builder, builder.read(1)))


def transposed_matrix(builder: StepRecorder, register: Term) -> Term:
    source = accumulator_of([register], TYPES["b16"], _ROWS)
    return _redistributed(builder, source, _in_registers([register], transposed=True))[0]


opaque(
    _load_form("m16n16 trans b8", BLACKWELL),
    _load_form("m16n16 trans b8x16 b6x16_p32|b4x16_p64", BLACKWELL),
    _load_form("m8n16 b8x16 b6x16_p32|b4x16_p64", BLACKWELL),
    _load_form("m8n16 s8 s4", "9.4 sm_90"),
    _store_form("m16n8 trans b8", BLACKWELL),
)


@requires("ldmatrix|stmatrix")
def rows_in_shared_memory(builder: StepBuilder) -> None:
    builder.require_space(_row_access(builder, 1 if builder.spelling.opcode == "ldmatrix" else 0), "shared")
