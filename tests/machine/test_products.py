"""Products on whole tiles: the results of a GPU, their arithmetic in each domain, and where their tiles lie."""

import numpy as np
import pytest
from support.hardware import products
from support.rules import findings
from support.running import launch_of, run, threaded, words
from support.twins import right_and_wrong
from support.verdicts import verdict_on

from ptxrw.findings import Verdict
from ptxrw.ir.matrices import IntegerDot
from ptxrw.machine.concrete import ConcreteDomain
from ptxrw.machine.domain import Domain
from ptxrw.machine.faults import FaultKind
from ptxrw.machine.grid import run_grid
from ptxrw.machine.memory.regions import Arrangement
from ptxrw.machine.products import TileProduct, Tiles
from ptxrw.machine.settings import Choices, Order, Settings
from ptxrw.terms.dot_product_lanes import exact_product, on_elements
from ptxrw.terms.dot_products import DotProduct
from ptxrw.terms.floats.formats import BF16, E4M3, E5M2, F16, F32, TF32, Integers

CASES = products.cases()


@pytest.fixture(scope="module")
def recording():
    with np.load(products.RECORDING) as archive:
        return dict(archive)


@pytest.mark.parametrize("name", CASES)
def test_a_product_has_the_bits_of_the_hardware(name, recording, tmp_path):
    case = CASES[name]
    outcome = run_grid(case.program, case.launch(tmp_path), Settings())
    assert outcome.fault is None
    digests = zip(case.trials, products.digests(outcome.buffers["arg1"].read(), case), recording[name], strict=True)
    assert [trial for trial, ours, theirs in digests if ours != theirs] == []


DOTS = [
    DotProduct(F32, F16, F16),
    DotProduct(F16, F16, F16),
    DotProduct(F32, BF16, BF16),
    DotProduct(F32, TF32, TF32),
    DotProduct(F32, E4M3, E5M2),
    DotProduct(F32, E4M3, E4M3, kept_bits=13, widens_bytes=False),
    IntegerDot(Integers(8, signed=True), Integers(8, signed=False), saturates=True),
    IntegerDot(Integers(4, signed=False), Integers(4, signed=True)),
]


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize("dot", DOTS, ids=str)
def test_arrays_give_what_the_term_of_an_element_gives(dot, is_sparse):
    random, is_float = np.random.default_rng(3), isinstance(dot, DotProduct)

    def tiles(rows, cells, width=32):
        return Tiles(random.integers(0, 1 << width, (9, rows, cells), np.uint64), width)

    metadata = tiles(16, 2, 16 if dot.left.width >= 16 else 32) if is_sparse else None
    addend = tiles(16, 8, dot.result.width if is_float else 32)
    product = TileProduct(dot, tiles(16, 8), tiles(8, 8 << is_sparse), addend, is_float, metadata)
    domain = ConcreteDomain(Choices())
    assert np.array_equal(domain.matmul(product), Domain.matmul(domain, product))


@pytest.mark.parametrize("dot", DOTS[:2], ids=str)
def test_blas_is_used_only_where_it_is_exact(dot):
    random, outcomes = np.random.default_rng(5), set()
    for spread in range(14):
        a, b, c = (
            random.integers(-3, 4, shape) * 2.0 ** -random.integers(0, spread + 1, shape)
            for shape in ((2, 16, 16), (2, 8, 16), (2, 16, 8))
        )
        rows, columns = (each.astype(np.float16).view(np.uint16) for each in (a, b))
        addend = c.astype(f"f{dot.result.width // 8}").view(f"u{dot.result.width // 8}").astype(np.uint64)
        aligned = on_elements(dot, rows.transpose(2, 0, 1)[..., None], columns.transpose(2, 0, 1)[:, :, None], addend)
        exact = exact_product(dot, rows, columns, addend)
        assert exact is None or np.array_equal(exact, aligned)
        outcomes.add(exact is None)
    assert outcomes == {False, True}


def sum_of_ones(declarations, prologue="", swizzle=0):
    """Fills a tile with ones, multiplies it by itself, and stores 16.0 from each thread."""
    body = f"""
        mov.u32 %r10, tile; mad.lo.u32 %r11, %r0, 16, %r10; mov.b32 %r4, 0x3c003c00;
        st.shared.v4.b32 [%r11], {{%r4, %r4, %r4, %r4}}; fence.proxy.async; bar.sync 0;
        bfe.u32 %r12, %r10, 4, 14; or.b32 %r12, %r12, 0x80000; mov.b64 %d10, {{%r12, {swizzle << 30 | 16}}};
        wgmma.fence.sync.aligned;
        wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {{%f0, %f1, %f2, %f3}}, %d10, %d10, 0, 1, 1, 0, 0;
        wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0; st.global.f32 [%d3], %f0;"""
    return threaded(prologue + body, target="sm_90a", before=declarations)


SIXTEENS = [0x41800000] * 128
MANY_VARIABLES = (
    "".join(f".shared .align 8 .b8 v{index}[4096];" for index in range(48)) + ".shared .align 128 .b8 tile[2048];",
    "".join(f"st.shared.u8 [v{index}+<<4095|4096>>], 0;" for index in range(48)),
)


@pytest.mark.parametrize("arrangement", Arrangement)
def test_a_descriptor_reaches_the_last_of_many_variables_and_a_stray_access_still_faults(arrangement):
    good, stray = right_and_wrong(sum_of_ones(*MANY_VARIABLES))
    assert words(run(good, launch_of(128), arrangement=arrangement)) == SIXTEENS
    assert run(stray, launch_of(128), arrangement=arrangement).fault.kind is FaultKind.OUT_OF_BOUNDS


@pytest.mark.parametrize("arrangement", Arrangement)
def test_dynamic_shared_memory_is_aligned_for_a_swizzle(arrangement):
    is_aligned = "mov.u32 %r10, tile; and.b32 %r10, %r10, 1023; setp.ne.u32 %p0, %r10, 0; @%p0 trap;"
    text = sum_of_ones(".extern .shared .align 16 .b8 tile[];", is_aligned, swizzle=3)
    assert words(run(text, launch_of(128, shared=227 * 1024), arrangement=arrangement)) == SIXTEENS


@pytest.mark.parametrize("order", Order)
def test_a_warpgroup_meets_at_a_product_under_every_schedule(order):
    text = sum_of_ones(".shared .align 128 .b8 tile[2048];")
    assert words(run(text, launch_of(128), order=order)) == SIXTEENS


MMA = "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%f0, %f1, %f2, %f3}, {%r4, %r5}, {%r6}, {%f4, %f4, %f4, %f4};"


def test_a_proof_for_any_launch_sees_through_a_product_and_compares_its_operands():
    def multiplying(double, last="%f0"):
        start = "ld.global.u32 %r4, [%d2]; mov.b32 %r6, %r4; mov.f32 %f4, 0.0;"
        return f"{start} {double} {MMA} st.global.f32 [%d3], {last};"

    original = multiplying("shl.b32 %r5, %r4, 1;")
    assert verdict_on(original, multiplying("add.u32 %r5, %r4, %r4;")) is Verdict.EQUIVALENT
    assert verdict_on(original, multiplying("shl.b32 %r5, %r4, 1;", "%f1")) is Verdict.DIFFERENT


@pytest.mark.parametrize(("stored", "rules"), [("%f0", []), ("%f2", ["undefined-value"])])
def test_undefined_bits_reach_only_the_rows_of_a_product_that_they_lie_in(stored, rules):
    body = f"ld.global.u32 %r4, [%d2]; mov.b32 %r6, %r4; mov.f32 %f4, 0.0; {MMA} st.global.f32 [%d3], {stored};"
    assert [each.rule for each in findings(threaded(body), "undefined-value", notes=True)] == rules
