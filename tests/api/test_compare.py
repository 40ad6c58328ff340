"""`compare` from text to report: matching, assumptions, short cuts, and models that replay."""

import re

import pytest
from support.kernels import CORPUS, kernel, line_of
from support.launches import buffer, launch
from support.per_thread import module

import ptxrw
from ptxrw import InputError, UsageError, Verdict

STORE_N = "st.global.u32 [%d2], %r2;"
DOUBLED = "add.u32 %r2, %r2, %r2;" + STORE_N
SHIFTED = "shl.b32 %r2, %r2, 1;" + STORE_N


def kernels(**bodies):
    texts = [module(body).replace(".entry k(", f".entry {name}(") for name, body in bodies.items()]
    return texts[0] + "".join(text[text.index(".visible") :] for text in texts[1:])


def test_namesakes_are_compared_in_any_order():
    report = ptxrw.compare(kernels(one=DOUBLED, two=STORE_N), kernels(two=STORE_N, one=SHIFTED))
    assert report.verdict is Verdict.EQUIVALENT


def test_a_difference_names_its_kernel():
    report = ptxrw.compare(kernels(one=STORE_N, two=STORE_N), kernels(one=STORE_N, two=DOUBLED))
    assert report.counterexample.summary.startswith("two: ")


def test_a_kernel_that_b_lacks_leaves_the_verdict_open():
    report = ptxrw.compare(kernels(one=STORE_N, two=STORE_N), kernels(one=STORE_N))
    assert (report.verdict, report.not_checked) == (Verdict.UNKNOWN, ("two: <text> has no kernel of this name",))


def test_kernels_are_chosen_by_one_name_or_by_two():
    both = kernels(one=DOUBLED, two=SHIFTED)
    assert ptxrw.compare(both, both, kernel="one,two").verdict is Verdict.EQUIVALENT
    assert ptxrw.compare(both, module(SHIFTED), kernel="one").verdict is Verdict.EQUIVALENT
    with pytest.raises(InputError, match="no kernel 'three'"):
        ptxrw.compare(both, both, kernel="three")


def test_unused_trailing_parameters_are_ignored():
    longer = module("ld.param.u64 %d9, [scratch];" + SHIFTED, parameters="u64 src, u64 dst, u32 n, u64 scratch")
    assert ptxrw.compare(module(DOUBLED), longer).verdict is Verdict.EQUIVALENT
    assert ptxrw.compare(longer, module(DOUBLED)).verdict is Verdict.EQUIVALENT


@pytest.mark.parametrize(
    ("parameters", "body", "cause"),
    [
        ("u64 src, u64 dst, u64 n", "", r"arg2 \(n\) has 8 bytes here and 4"),
        ("u64 src, u64 dst, u32 n, u32 m", "ld.param.u32 %r2, [m];", r"arg3 \(m\) is used"),
    ],
)
def test_other_parameter_lists_are_refused(parameters, body, cause):
    second = module(body + STORE_N, parameters=parameters)
    with pytest.raises(InputError, match=cause) as refusal:
        ptxrw.compare(module(STORE_N), second)
    assert refusal.value.line == line_of(second, ".entry")


def test_two_launches_must_give_the_same_input():
    launches = [launch(buffer("u32", 1), buffer("u32", 1), count) for count in (1, 2)]
    with pytest.raises(UsageError, match="not in their input"):
        ptxrw.compare(module(STORE_N), module(STORE_N), launches=launches)


@pytest.mark.parametrize("texts", [["n < 5", "n > 9"], ["n % 4 == 1", "n % 2 == 0"], ["ntid.x > 1024"], ["n > 5e9"]])
def test_contradictory_assumptions_are_an_error(texts):
    with pytest.raises(UsageError, match="cannot hold"):
        ptxrw.compare(module(STORE_N), module(DOUBLED), assumptions=texts)


def test_an_assumption_is_used_and_printed():
    masked = module("and.b32 %r2, %r2, 255;" + STORE_N)
    report = ptxrw.compare(module(STORE_N), masked, assumptions=["n <= 255"])
    assert "n <= 255, read as unsigned" in report.assumptions
    assert ptxrw.compare(module(STORE_N), masked, assumptions=["n <= 256"]).verdict is Verdict.DIFFERENT
    assert ptxrw.compare(module(STORE_N), masked, assumptions=["-1 <= n <= 255"]).verdict is Verdict.DIFFERENT


def test_an_assumption_on_a_float_excludes_nan():
    def storing(body):
        return kernel(f"ld.param.u64 %d1, [dst]; ld.param.f32 %f1, [x]; {body} st.f32 [%d1], %f1;", "u64 dst, f32 x")

    sides = storing(""), storing("abs.f32 %f1, %f1;")
    assert ptxrw.compare(*sides, assumptions=["x > 0"]).verdict is Verdict.EQUIVALENT
    assert ptxrw.compare(*sides, assumptions=["x >= 0"]).verdict is Verdict.DIFFERENT


def test_a_block_that_only_b_requires_is_an_assumption():
    report = ptxrw.compare(module(STORE_N), module(STORE_N, directives=".reqntid 64"))
    assert "blocks have the shape 64x1x1, which only B requires" in report.assumptions


def test_work_that_is_shared_out_differently_needs_a_launch():
    def filling(index):
        body = f"{index} mul.wide.u32 %d5, %r3, 4; add.u64 %d5, %d4, %d5; st.global.u32 [%d5], %r3;"
        return module(body, directives=".reqntid 32")

    report = ptxrw.compare(filling("mov.u32 %r3, %r1;"), filling("xor.b32 %r3, %r1, 31;"))
    assert report.verdict is Verdict.UNKNOWN
    assert any("a launch is needed" in reason for reason in report.not_checked)


def test_a_large_grid_is_proved_under_its_launch():
    def indexed(widening):
        index = "mov.u32 %r3, %ctaid.x; mad.lo.u32 %r3, %r3, %r2, %r1;"
        return module(f"{index} {widening} %d5, %r3, 4; add.u64 %d5, %d4, %d5; st.global.u32 [%d5], %r3;")

    sides = indexed("mul.wide.u32"), indexed("mul.wide.s32")
    given = launch(0, buffer("u32", 1 << 28), 256, grid=1 << 20, block=256)
    assert ptxrw.compare(*sides, launches=[given]).verdict is Verdict.EQUIVALENT
    assert ptxrw.compare(*sides).verdict is Verdict.DIFFERENT


def test_a_difference_in_a_late_iteration_is_found():
    def summing(addend):
        loop = f"again: {addend} mad.lo.u32 %r4, %r4, 3, %r5; add.u32 %r3, %r3, 1; setp.lt.u32 %p1, %r3, %r2;"
        return module(f"mov.u32 %r3, 0; mov.u32 %r4, 0; {loop} @%p1 bra again; st.global.u32 [%d2], %r4;")

    assert ptxrw.compare(summing("mov.u32 %r5, %r3;"), summing("and.b32 %r5, %r3, 255;")).verdict is Verdict.DIFFERENT


def test_overlapping_pointers_are_a_counterexample_only_if_allowed():
    load, store = "ld.global.u32 %r3, [%d1];", "st.global.u32 [%d2], 7;"
    sides = [module(f"{first} {second} st.global.u32 [%d2], %r3;") for first, second in ((load, store), (store, load))]
    assert ptxrw.compare(*sides).verdict is Verdict.EQUIVALENT
    assert ptxrw.compare(*sides, may_alias=True).verdict is Verdict.DIFFERENT


def test_a_renamed_copy_is_the_same_whatever_it_uses():
    text = module("frobnicate.b32 %r4, %r1; activemask.b32 %r5; add.u32 %r2, %r4, %r5;" + STORE_N)
    assert ptxrw.compare(text, re.sub(r"%r(?=\d|<)", "%word", text)).verdict is Verdict.EQUIVALENT
    assert ptxrw.compare(text, text.replace("%r4, %r5", "%r4, %r4")).verdict is Verdict.UNKNOWN


def test_the_same_kernel_with_another_callee_is_not_the_same():
    def calling(value):
        callee = f".func (.reg .b32 %x) f() {{ mov.u32 %x, {value}; ret; }}"
        return module("call (%r2), f;" + STORE_N, before=callee)

    assert ptxrw.compare(calling(1), calling(2)).verdict is Verdict.DIFFERENT


def test_a_fixed_kernel_is_equivalent():
    path = CORPUS / "masked_pack.ptx"
    repair = ptxrw.fix(path)
    assert repair.applied
    assert ptxrw.compare(path, repair.source).verdict is Verdict.EQUIVALENT


def test_time_that_runs_out_is_no_verdict():
    stages = []
    report = ptxrw.compare(module(DOUBLED), module(SHIFTED), timeout=1e-9, progress=stages.append)
    assert (report.verdict, report.not_checked) == (
        Verdict.UNKNOWN,
        (f"the time limit was reached while {stages[-1]}",),
    )
