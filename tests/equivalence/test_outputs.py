"""`outputs=` compares only some buffers, and lets a kernel have arguments of its own."""

import pytest
from support.launches import buffer, launch

import ptxrw
from ptxrw import InputError, UsageError, Verdict

WORDS = buffer("u32", 4)
DOUBLED = "add.u32 %r2, %r1, %r1;"
THROUGH_SCRATCH = "st.global.u32 [%p2], %r1; ld.global.u32 %r2, [%p2]; shl.b32 %r2, %r2, {};"


def module(body, pointers=2, used=None):
    """Each thread loads %r1 from the first buffer and stores %r2 to the second. %pN is its element of buffer N."""
    parameters = ", ".join(f".param .u64 p{index}" for index in range(pointers))
    addresses = "".join(
        f"ld.param.u64 %p{index}, [p{index}]; mad.wide.u32 %p{index}, %r0, 4, %p{index};"
        for index in range(used or pointers)
    )
    return f""".version 8.0
        .target sm_80
        .address_size 64
        .visible .entry k({parameters}) {{
            .reg .b32 %r<3>; .reg .b64 %p<4>;
            mov.u32 %r0, %tid.x; {addresses}
            ld.global.u32 %r1, [%p0]; {body} st.global.u32 [%p1], %r2; ret;
        }}"""


def launches(*argument_lists):
    return [launch(*arguments, block=4) for arguments in argument_lists]


@pytest.mark.parametrize(("shift", "verdict"), [(1, Verdict.EQUIVALENT), (2, Verdict.DIFFERENT)])
@pytest.mark.parametrize(
    ("first", "arguments"),
    [
        (module(DOUBLED), [WORDS] * 2),
        (module(DOUBLED, 4, used=2), [WORDS, WORDS, None, None]),
        (module(f"{DOUBLED} st.global.u32 [%p2], 7;", 3), [WORDS, WORDS, buffer("u32", 9)]),
    ],
    ids=["no scratch", "hidden pointers", "scratch of another size"],
)
def test_a_scratch_buffer_is_no_obstacle_in_either_order(first, arguments, shift, verdict):
    sides, given = [first, module(THROUGH_SCRATCH.format(shift), 3)], launches(arguments, [WORDS] * 3)
    for order in (1, -1):
        report = ptxrw.compare(*sides[::order], launches=given[::order], outputs=["arg1"])
        assert (report.verdict, report.outputs) == (verdict, ("arg1",))
    with pytest.raises((InputError, UsageError)):
        ptxrw.compare(*sides, launches=given)


def test_one_launch_serves_a_kernel_with_fewer_parameters():
    sides = module(DOUBLED), module(THROUGH_SCRATCH.format(1), 3)
    assert ptxrw.compare(*sides, launches=launches([WORDS] * 3), outputs="arg1").verdict is Verdict.EQUIVALENT


def test_a_buffer_that_is_not_chosen_is_not_compared():
    sides, given = [module(f"{DOUBLED} st.global.u32 [%p2], {value};", 3) for value in (1, 2)], launches([WORDS] * 3)
    assert ptxrw.compare(*sides, launches=given, outputs=["arg1"]).verdict is Verdict.EQUIVALENT
    assert ptxrw.compare(*sides, launches=given, outputs=["arg1", "arg2"]).verdict is Verdict.DIFFERENT


@pytest.mark.parametrize(
    ("outputs", "second", "words"),
    [
        (["arg7"], [WORDS, WORDS], "no buffer 'arg7'"),
        ([], [WORDS, WORDS], "needs the names"),
        (["arg1"], [WORDS, buffer("u32", 8)], "the same buffer for arg1"),
        (["arg1"], [buffer("u32", 4, fill=1), WORDS], "not in their input"),
    ],
)
def test_what_cannot_be_compared_is_refused(outputs, second, words):
    with pytest.raises(UsageError, match=words):
        ptxrw.compare(module(DOUBLED), module(DOUBLED), launches=launches([WORDS] * 2, second), outputs=outputs)
