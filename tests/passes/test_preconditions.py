"""Preconditions under the sanitizer. A case is a correct kernel and its faulty twin, and `// here` is the finding."""

import pytest
from support.kernels import line_of
from support.preconditions import CASES, INIT, SETUP, SHARED, twins
from support.rules import findings
from support.running import launch_of, run, threaded
from support.twins import right_and_wrong

from ptxrw.findings import Severity
from ptxrw.isa.binding import bind
from ptxrw.machine.grid import run_grid
from ptxrw.machine.preconditions import PreconditionChecker, PreconditionError
from ptxrw.machine.settings import Settings
from ptxrw.syntax.parser import parse_text
from ptxrw.undecided import UndecidedError

RULES = (
    *("broken-precondition", "invalid-target", "wrong-state-space", "misaligned-access", "divergent-barrier"),
    *("index-overflow", "out-of-bounds-access"),
)


@pytest.mark.parametrize("name", CASES)
def test_a_broken_precondition_is_an_error(name):
    case = CASES[name]
    right, wrong = twins(case)
    launch = launch_of(256, grid=2, cluster=[2]) if "cluster" in case.body else launch_of(256)
    assert findings(right, *RULES, launch=launch) == []
    errors = [each for each in findings(wrong, *RULES, launch=launch) if each.severity is Severity.ERROR]
    assert [(each.rule, each.line) for each in errors] == [(case.rule, line_of(wrong, "// here"))]


def test_a_speculated_conversion_is_no_finding():
    body = """cvta.to.shared.u64 %d4, %d3; cvta.to.global.u64 %d5, %d3; isspacep.shared %p0, %d3;
        selp.b64 %d6, %d4, %d5, %p0; @%p0 st.shared.u32 [%d4], 1; st.global.u32 [%d6], 1;"""
    assert findings(threaded(body), *RULES, launch=launch_of()) == []


def test_only_the_lowest_bit_of_a_parity_counts():
    body = f"{INIT} mov.u32 %r4, -1; POLL: mbarrier.test_wait.parity.shared.b64 %p0, [full], %r4; @!%p0 bra.uni POLL;"
    assert findings(threaded(SETUP + body, before=SHARED), *RULES, launch=launch_of()) == []


def test_an_index_into_shared_memory_may_wrap():
    body = """add.u32 %r4, %r0, 0x40000000; shl.b32 %r5, %r4, 2; cvt.u64.u32 %d4, %r5;
        mov.u64 %d5, tile; add.u64 %d5, %d5, %d4; st.shared.u32 [%d5], 1;
        st.global.u32 [%d3+4096], 1;"""
    found = findings(threaded(body, before=SHARED), *RULES, launch=launch_of())
    assert [each.rule for each in found] == ["out-of-bounds-access"]


def test_no_run_goes_past_a_stack_mark_that_was_made_up():
    right, wrong = right_and_wrong("<<stacksave.u64 %d4|mov.u64 %d4, 77>>; alloca.u64 %d5, 8; stackrestore.u64 %d4;")
    assert run(threaded(right)).fault is None
    with pytest.raises(UndecidedError, match="no `stacksave`"):
        run(threaded(wrong))


@pytest.mark.parametrize(("size", "demand"), [(12, "a multiple of 8"), (1 << 25, "at most 16,777,216")])
def test_the_size_of_a_bulk_store_is_bounded(size, demand):
    body = f".shared .align 8 .b8 tile[64]; mov.u64 %d4, {size}; st.bulk.shared::cta [tile], %d4, 0;"
    program = bind(parse_text(threaded(body, target="sm_100a", version="8.7")))
    with pytest.raises(PreconditionError, match=demand):
        run_grid(program, launch_of(1), Settings(observers=(PreconditionChecker(),)))
