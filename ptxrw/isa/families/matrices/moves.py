"""Moves of 8 by 8 matrices of halves between shared memory and a warp's registers.

Lane `4 * row + pair` holds elements `2 * pair` and `2 * pair + 1` of a row. Lane `8 * matrix + row` gives the address
of that row, and is taken to be the one that accesses it.
"""

from dataclasses import replace

from ptxrw.ir.arithmetic import chosen
from ptxrw.ir.effects import Effect
from ptxrw.ir.steps import Access, MemoryLoad, MemoryStore
from ptxrw.isa.accesses import MEMORY_MINIMUM_VERSIONS, OWN_SHARED, access_at, conflict
from ptxrw.isa.builder import StepBuilder
from ptxrw.isa.families.targets import BLACKWELL
from ptxrw.isa.forms import Form, Spelling
from ptxrw.isa.lanes import WARP_EFFECTS, WholeWarp, bit_fields, lane_id
from ptxrw.isa.table import instruction, opaque, requires
from ptxrw.terms.term import TRUE, Term, concat, constant

_ROWS = 8
_ROW_SIZE = 16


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
    """Returns the access to a row, which only the lanes that give its address make."""
    count = _count(builder.spelling)
    return replace(access_at(builder, index, _ROW_SIZE), when=TRUE if count == 4 else lane_id().less(count * _ROWS))


def _element(warp: WholeWarp, fragment: Term, row: Term, column: Term) -> Term:
    """One element of a matrix that the warp holds."""
    return chosen(column.bit(0), warp.read(fragment, bit_fields((column >> 1, 2), (row, 3))).split(16))


def _own_elements() -> list[tuple[Term, Term]]:
    """The rows and columns of the two elements that this lane holds."""
    return [(lane_id().bits(2, 3), concat([constant(half, 1), lane_id().bits(0, 2)])) for half in range(2)]


@instruction(_load_form("m8n8 {trans} b16", "6.5 sm_75"))
def load_matrices(builder: StepBuilder) -> None:
    words = tuple(builder.result(32) for _ in range(4))
    builder.do(MemoryLoad(_row_access(builder, 1), words))
    warp = WholeWarp(builder)

    def word(matrix: int, row: Term, column: Term) -> Term:
        return chosen(column.bits(1, 2), [warp.read(part, bit_fields((row, 3), (matrix, 2))) for part in words])

    def fragment(matrix: int) -> Term:
        if "trans" not in builder.spelling:
            return word(matrix, *_own_elements()[0])
        return concat(chosen(row.bit(0), word(matrix, column, row).split(16)) for row, column in _own_elements())

    fragments = [fragment(matrix) for matrix in range(_count(builder.spelling))]
    warp.meet()
    builder.write_vector(0, fragments)


@instruction(_store_form("m8n8 {trans} b16", "7.8 sm_90"))
def store_matrices(builder: StepBuilder) -> None:
    warp, row = WholeWarp(builder), lane_id().bits(0, 3)

    def own_row(fragment: Term) -> list[Term]:
        if "trans" not in builder.spelling:
            return [warp.read(fragment, bit_fields((pair, 2), (row, 3))) for pair in range(4)]
        return concat(_element(warp, fragment, constant(column, 3), row) for column in range(_ROWS)).split(32)

    rows = [own_row(fragment) for fragment in builder.read_vector(1)]
    matrix = lane_id().bits(3, len(rows).bit_length() - 1)
    words = tuple(chosen(matrix, candidates) for candidates in zip(*rows, strict=True))
    warp.meet()
    builder.do(MemoryStore(_row_access(builder, 0), words))


@instruction(Form("movmatrix sync aligned m8n8 trans b16", "b32 = b32", "7.8 sm_75", effects=WARP_EFFECTS))
def transpose(builder: StepBuilder) -> None:
    warp = WholeWarp(builder)
    fragment = concat(_element(warp, builder.read(1), column, row) for row, column in _own_elements())
    warp.meet()
    builder.write(0, fragment)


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
