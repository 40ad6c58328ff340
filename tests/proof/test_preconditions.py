"""No prover lets B require more than A does."""

import pytest
from support.launched import open_launch
from support.preconditions import CASES, FRAGMENT, SHARED, Case, twins
from support.programs import program_of
from support.running import run, threaded
from support.twins import right_and_wrong

from ptxrw.ir.steps import Precondition
from ptxrw.isa.families.warps import convergence
from ptxrw.isa.forms import Spelling
from ptxrw.isa.table import forms_by_opcode, preconditions_of
from ptxrw.machine.preconditions import PreconditionChecker, PreconditionError
from ptxrw.proof.per_launch.proof import prove_launched
from ptxrw.proof.per_thread.proof import prove_quickly
from ptxrw.proof.problem import Equivalent, Problem, Side
from ptxrw.proof.syntactic import prove_edit, prove_same
from ptxrw.undecided import UndecidedError

PROVERS = (prove_same, prove_edit, prove_quickly, prove_launched)


def proves(prover, first, second, launch=None):
    programs = map(program_of, (first, second))
    sides = [Side(label, each, each.routines["k"], launch) for label, each in zip("AB", programs, strict=True)]
    try:
        return any(isinstance(answer, Equivalent) for answer in prover(Problem(*sides, ())))
    except UndecidedError:
        return False


def kinds_in(text):
    return {each.kind for operation in program_of(text).operations() for each in operation.requirements()}


def test_the_cases_cover_every_kind_of_precondition():
    assert set().union(*(kinds_in(twins(case)[1]) for case in CASES.values())) == set(Precondition)


@pytest.mark.parametrize("name", CASES)
def test_no_prover_accepts_a_broken_precondition(name):
    right, wrong = twins(CASES[name])
    launch = open_launch(64, grid=2, cluster=[2]) if "cluster" in CASES[name].body else open_launch(64)
    assert [prover.__name__ for prover in PROVERS if proves(prover, right, wrong, launch)] == []


FILLED = "mad.lo.u32 %r11, %r0, 16, %r10; st.shared.v4.u32 [%r11], {%r0, %r0, %r0, %r0}; bar.sync 0;"
KEPT = {
    "a generic atomic": "red<<.shared|>>.add.u32 [<<tile|%d10>>], 1;",
    "a stride in a register": f"{FILLED} mov.u32 %r4, 16; {FRAGMENT}, [tile], <<16|%r4>>; st.global.u32 [%d3], %r20;",
    "a barrier's number in a register": "mov.u32 %r4, 1; bar.sync <<1|%r4>>;",
}


@pytest.mark.parametrize("prover", [prove_quickly, prove_launched])
@pytest.mark.parametrize("name", KEPT)
def test_a_precondition_that_holds_is_proved(name, prover):
    assert proves(prover, *twins(Case("", KEPT[name])), open_launch(32))


def test_every_aligned_form_of_the_table_requires_a_uniform_guard():
    forms = [form for forms in forms_by_opcode().values() for form in forms if "aligned" in form.pattern]
    words = ([word.strip("{}").partition("|")[0] for word in form.pattern.split()] for form in forms)
    assert {convergence in preconditions_of(Spelling.of(".".join(each))) for each in words} == {True}


def test_a_narrow_conversion_is_checked():
    body = "mov.u32 %r4, <<tile|own>>; cvta.shared.u32 %r5, %r4; st.global.u32 [%d3], 1;"
    right, wrong = twins(Case("", body))
    run(right, observers=(PreconditionChecker(),))
    with pytest.raises(PreconditionError, match="state space"):
        run(wrong, observers=(PreconditionChecker(),))
    assert not proves(prove_launched, right, wrong, open_launch())


@pytest.mark.parametrize(
    "source",
    [
        "atom.global.exch.b64 %d4, [%d0], 0;",
        "call (%d4), make, ();",
        "{ .param .b64 made; call (made), make, (); ld.param.b64 %d4, [made]; }",
    ],
)
def test_an_edit_may_not_use_a_conversion_of_any_address(source):
    result = ".param .b64 made" if ".param" in source else ".reg .b64 made"
    before = f"{SHARED} .func ({result}) make() {{ .reg .b64 %a; cvta.shared.u64 %a, tile; ret; }}"
    body = f"cvta.shared.u64 %d6, tile; {source} cvta.to.global.u64 %d5, %d4; st.u32 [<<%d4|%d5>>], 1;"
    assert not proves(prove_edit, *(threaded(side, before=before) for side in right_and_wrong(body)))


def test_every_result_of_a_tensor_memory_load_is_held():
    load = "tcgen05.ld.red.sync.aligned.32x32b.x2.max.u32 {%r4, %r5}, %r6, [%r2];"
    use, wait, store = "add.u32 %r7, %r6, 1;", "tcgen05.wait::ld.sync.aligned;", "st.global.u32 [%d3], %r7;"
    sides = (threaded(load + middle + store, target="sm_103a", version="8.8") for middle in (wait + use, use + wait))
    assert not proves(prove_edit, *sides)


def test_the_carry_is_an_operand_of_an_opaque_operation():
    body = "add.cc.u32 %r4, %r0, <<%r2|1>>; addc.u32 %r5, %r0, 1.5; st.global.u32 [%d3], %r5;"
    first, second = map(threaded, right_and_wrong(body))
    assert proves(prove_quickly, first, first)
    assert not proves(prove_quickly, first, second)
