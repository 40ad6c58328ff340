"""Reading a cubin: its declarations, its operands, and what cannot be read."""

import pytest
from support.kernels import kernel
from support.machine_code import cubin_of, machine_program

from ptxrw.cache import Store
from ptxrw.errors import InputError, UnavailableError
from ptxrw.ir.program import parameters_of
from ptxrw.sass import disassembly
from ptxrw.sass.binding import bind_listing, read_cubin
from ptxrw.sass.elf import CubinFile
from ptxrw.sass.families.logic import simplest_logic
from ptxrw.sass.operands import Decimal, Immediate, Location, RegisterName, SassOperand, parse_operands
from ptxrw.terms.term import constant, symbol

TEXT = kernel(
    """.shared .align 4 .u32 cells[5]; ld.param.u64 %d0, [dst]; mov.u32 %r0, %tid.x; st.shared.u32 [cells], %r0;
    bar.sync 0; ld.shared.u32 %r1, [cells+16]; popc.b32 %r1, %r1; st.global.u32 [%d0], %r1;""",
    "u8 flag, u64 dst, align 4 .b8 fields[12]",
    directives=".reqntid 32, 2",
    before=".global .align 4 .u32 table[2] = {1, 2};",
)


def test_the_declarations_come_from_the_cubin():
    program = machine_program(TEXT)
    (routine,) = program.kernels
    assert (program.target, routine.name, routine.bounds.required_block) == ("sm_90", "k", (32, 2, 1))
    assert [(each.size, each.offset) for each in parameters_of(routine)] == [(1, 0x210), (8, 0x218), (12, 0x220)]
    assert [(each.fixed_address, each.size) for each in routine.variables if "static" in each.name] == [(1024, 20)]
    assert program.variables["table"].initialiser.image == bytes([1, 0, 0, 0, 2, 0, 0, 0])


def test_operands_keep_all_that_they_say():
    assert parse_operands("-|R2|.reuse.H0_H0, !UPT, -0x10, -0.0 , c[0x3] [R4+-0x8]") == (
        SassOperand(RegisterName("R", 2), "-", True, ("H0_H0",)),
        SassOperand(RegisterName("UP", None), "!"),
        SassOperand(Immediate(-16)),
        SassOperand(Decimal("-0.0")),
        SassOperand(Location((SassOperand(RegisterName("R", 4)),), -8, "c", SassOperand(Immediate(3)))),
    )


@pytest.mark.parametrize(
    ("old", "new"), [("POPC ", "POPQ "), ("POPC ", "POPC.NEW "), ("POPC ", "POPC P0, "), ("STG.E ", "STG.E.64.128 ")]
)
def test_what_fits_no_entry_is_opaque_and_named(old, new):
    image, lines = cubin_of(TEXT), machine_program(TEXT).listing.lines
    listing = disassembly.parse_listing("\n".join(lines).replace(old, new))
    (routine,) = bind_listing(CubinFile(image, "k.cubin"), listing, image, "k.cubin").kernels
    (opaque,) = (each for each in routine.operations if each.steps() is None)
    assert new in opaque.kind
    assert not opaque.is_known


def test_every_truth_table_becomes_its_own_function():
    columns = [constant(bits, 8) for bits in (0xF0, 0xCC, 0xAA)]
    assert [simplest_logic(table, columns).value for table in range(0, 256, 5)] == list(range(0, 256, 5))
    a, b, c = (symbol(name, 32) for name in "abc")
    assert simplest_logic(0xEA, [a, b, c]) is a & b | c


@pytest.mark.parametrize("length", [10, 64, 1000, -700])
def test_a_truncated_cubin_is_an_input_error(length):
    with pytest.raises(InputError, match=r"k\.cubin: is a damaged or truncated cubin"):
        read_cubin(cubin_of(TEXT)[:length], "k.cubin")


def test_a_missing_nvdisasm_says_how_to_get_one(monkeypatch):
    image = cubin_of(TEXT)
    monkeypatch.setattr("ptxrw.toolchain.discovery.installed", lambda _: iter(()))
    with pytest.raises(UnavailableError, match="pip install nvidia-cuda-nvdisasm"):
        read_cubin(image, "k.cubin")


def test_the_cache_saves_the_second_call_of_nvdisasm(tmp_path, monkeypatch):
    first = read_cubin(cubin_of(TEXT), "k.cubin", Store(tmp_path))
    monkeypatch.setattr(disassembly, "run_child", None)
    assert read_cubin(cubin_of(TEXT), "k.cubin", Store(tmp_path)).listing == first.listing
