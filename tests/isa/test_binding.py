import pytest
from support.kernels import kernel, line_of
from support.programs import operation_of, program_of, routine_of

from ptxrw.ir.effects import Effect
from ptxrw.ir.specials import is_steady
from ptxrw.ir.steps import Sample
from ptxrw.ir.symbols import CARRY, Special
from ptxrw.isa.operands import Address, Displaced, Indexed, Unresolved
from ptxrw.isa.specials import special_named
from ptxrw.syntax.tree import Integer


def names(registers):
    return " ".join(register.name for register in registers)


@pytest.mark.parametrize(
    ("statement", "reads", "writes"),
    [
        ("add.s32 %r0, %r1, 4;", "%r1", "%r0"),
        ("@!%p1 mad.lo.s32 %r0, %r1, 4, %r2;", "%r1 %r2 %p1", "%r0"),
        ("addc.cc.u32 %r0, %r1, %r2;", "%r1 %r2 CC.CF", "%r0 CC.CF"),
        ("st.global.v2.b32 [%d1+8], {%r1, %r2};", "%d1 %r1 %r2", ""),
        ("ld.global.v2.b32 {%r1, _}, [%d1];", "%d1", "%r1"),
        ("setp.lt.and.s32 %p1|%p2, %r1, 0, !%p3;", "%r1 %p3", "%p1 %p2"),
        ("mov.b32 {%h0, %h1}, %r1;", "%r1", "%h0 %h1"),
        (".reg .v2 .b32 v; mov.b64 %d0, v;", "v.x v.y", "%d0"),
        (".reg .v4 .b32 v; mov.b32 v.a, v.g;", "v.y", "v.w"),
        ("frobnicate %r0, [%d1];", "%r0 %d1 CC.CF", "%r0 %d1 CC.CF"),
    ],
)
def test_reads_and_writes(statement, reads, writes):
    operation = operation_of(statement)
    assert (names(operation.reads), names(operation.writes)) == (reads, writes)


@pytest.mark.parametrize("statement", ["frobnicate;", "add.s32 %r0, %r1;", "@%r1 add.s32 %r0, %r1, 1;"])
def test_what_fits_no_form_is_opaque_and_has_every_effect(statement):
    operation = operation_of(statement)
    assert (operation.form, operation.effects, operation.steps()) == (None, ~Effect.NONE, None)


def test_only_the_registers_in_use_are_made():
    routine = routine_of(kernel(".reg .b32 %x<2000000000>; add.s32 %x1999999999, %x07, %x7;"))
    assert [register.index for register in routine.registers] == [0, 1, 2]
    assert routine.registers[0] is CARRY


def test_an_inner_declaration_hides_an_outer_one_from_where_it_stands():
    body = "mov.b32 %r1, 0; { mov.b32 %r1, 1; .reg .b32 %r<2>; mov.b32 %r1, 2; mov.b32 %r2, 3; } mov.b32 %r1, %r2;"
    before, early, hidden, beyond_range, after, _ = routine_of(kernel(body)).operations
    assert before.writes == early.writes == after.writes != hidden.writes
    assert beyond_range.writes == after.reads


def test_each_scope_has_its_own_labels():
    body = "{ bra done; done: } { bra done; bra out; done: } out:"
    assert [operation.operands[0].position for operation in routine_of(kernel(body)).operations[:3]] == [1, 3, 3]


def test_a_later_inner_label_hides_an_earlier_outer_one():
    assert operation_of("again: { bra again; exit; again: }").operands[0].position == 2


def test_a_list_of_branch_targets():
    body = "cases: .branchtargets case<2>, last; brx.idx %r1, cases; case0: exit; case1: exit; last:"
    assert [target.position for target in operation_of(body).operands[1].items] == [1, 2, 3]


def test_lists_that_name_each_other_bind():
    lists = "".join(f"list{number}: .branchtargets list{(number + 1) % 2000};" for number in range(2000))
    (member,) = operation_of(f"{lists} brx.idx %r1, list0;").operands[1].items
    assert isinstance(member, Unresolved)


def test_constant_expressions_are_folded():
    assert operation_of("add.s32 %r0, (WARP_SZ - 1) << 2, -(3);").operands[1:] == (Integer(124), Integer(-3))
    load = operation_of("ld.global.b32 %r0, [%d1+4*2-1];")
    assert load.operands[1] == Address(load.reads[0], 7)


def test_addresses_of_variables():
    routine = routine_of(kernel(".shared .b32 tile[8]; mov.u32 %r0, tile+4; mov.u32 %r0, tile[2];"))
    (tile,) = routine.variables
    assert [each.operands[1] for each in routine.operations[:2]] == [Displaced(tile, 4), Indexed(tile, Integer(2))]
    (displaced,), (indexed,) = (each.steps() for each in routine.operations[:2])
    assert indexed.value is displaced.value.operands[0] + 8


def test_sizes_and_alignments():
    before = """
        .global .v2 .f32 pairs[3][2];
        .const .align 16 .u16 table[] = {1, 2, 3};
        .extern .shared .b8 dynamic[];
    """
    variables = program_of(kernel("", before=before)).variables
    sizes = {name: (variable.size, variable.alignment) for name, variable in variables.items()}
    assert sizes == {"pairs": (48, 8), "table": (6, 16), "dynamic": (None, 1)}


def test_register_parameters_and_aliases():
    before = """
        .func (.reg .b32 out) twice(.reg .b32 in) { add.s32 out, in, in; ret; }
        .func (.reg .b32 out) double(.reg .b32 in);
        .alias double, twice;
    """
    program = program_of(kernel("call (%r0), double, (3);", before=before))
    twice, (call, _) = program.routines["twice"], program.routines["k"].operations
    assert (twice.operations[0].writes, twice.operations[0].reads) == (twice.results[0], twice.parameters[0] * 2)
    assert (call.operands[1].name, call.operands[2].items, call.writes[0].name) == ("twice", (Integer(3),), "%r0")
    assert list(program.routines) == ["twice", "k"]


def test_a_clock_is_sampled_anew_and_an_id_is_not():
    clock, identity = operation_of("mov.u32 %r0, %clock;"), operation_of("mov.u32 %r0, %tid.y;")
    assert (clock.effects, identity.effects) == (Effect.OTHER, Effect.NONE)
    assert isinstance(clock.steps()[0], Sample)
    assert identity.operands[1] == Special("%tid.y", identity.spelling.type)
    assert not is_steady(special_named("%smid"))


def test_lines_and_locations():
    text = kernel(".loc 1 7 3\nmov.b32 %r0, 0;\n.loc 1 9 1\n{\nmov.b32 %r1, 0;\n}")
    second = routine_of(text).operations[1]
    assert (second.line, second.location.arguments) == (line_of(text, "%r1, 0"), ("1", "9", "1"))
