"""Machine code for warps, tensor cores and asynchronous copies leaves in memory what its PTX does."""

import re

import numpy as np
import pytest
from support import tensor_kernels as tk
from support.hardware import products
from support.kernels import CORPUS
from support.launches import buffer
from support.machine_code import cubin_of, machine_program, module_of
from support.programs import program_of
from support.running import launch_of, words

from ptxrw.api.equivalence import compare
from ptxrw.budget import Budget
from ptxrw.findings import Verdict
from ptxrw.launch.native_maps import encode_native_map, from_native
from ptxrw.launch.reading import load_launch
from ptxrw.launch.tensor_maps import TENSOR_TYPES, TensorLayout, encode_map
from ptxrw.machine.grid import run_grid
from ptxrw.machine.settings import Settings
from ptxrw.proof.definedness import ill_defined
from ptxrw.proof.problem import Side
from ptxrw.sanitizer.defects import DefectKind
from ptxrw.sanitizer.driver import sanitize
from ptxrw.sass.binding import bind_listing
from ptxrw.sass.disassembly import parse_listing
from ptxrw.sass.elf import CubinFile

TILE = ".shared .align 128 .b8 tile[1024]; .shared .u64 full; mov.u32 %r10, tile; mad.lo.u32 %r11, %r0, 16, %r10;"
ODD = "and.b32 %r5, %r0, 1; setp.eq.u32 %p1, %r5, 1; mov.u32 %r9, 0;"
SMALL = "cvt.rn.f32.u32 %r5, %r0; fma.rn.f32 %r5, %r5, 0f3DCCCCCD, 0f3E99999A;"
# Each turns the thread's word of src, in %r4, into %r9.
EXACT = {
    "shuffles": """shfl.sync.up.b32 %r5|%p0, %r4, 3, 0x1800, -1; shfl.sync.idx.b32 %r6, %r5, %r4, 31, -1;
        shfl.sync.down.b32 %r7, %r6, 2, 31, -1; shfl.sync.bfly.b32 %r9, %r7, 5, 31, -1; @%p0 add.u32 %r9, %r9, 99;""",
    "some_lanes": ODD
    + """@!%p1 bra END; shfl.sync.bfly.b32 %r5, %r4, 2, 31, 0xaaaaaaaa; setp.lt.u32 %p2, %r5, 9;
        vote.sync.ballot.b32 %r9, %p2, 0xaaaaaaaa; vote.sync.uni.pred %p3, %p2, 0xaaaaaaaa;
        @%p3 not.b32 %r9, %r9; END:""",
    "reductions": """sub.u32 %r4, %r4, 5; redux.sync.min.s32 %r5, %r4, -1; redux.sync.add.u32 %r6, %r4, -1;
        and.b32 %r7, %r4, 3; match.any.sync.b32 %r7, %r7, -1; mad.lo.u32 %r9, %r5, %r6, %r7;""",
    "matrix_moves": TILE
    + """mul.lo.u32 %r5, %r4, 0x10203; st.shared.v4.u32 [%r11], {%r4, %r5, %r0, %r5}; bar.sync 0;
        ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%r6, %r7}, [%r11];
        movmatrix.sync.aligned.m8n8.trans.b16 %r6, %r6; xor.b32 %r9, %r6, %r7;""",
    "launch_shape": """mov.u32 %r5, %nctaid.x; mov.u32 %r6, %nctaid.z; mov.u32 %r7, %ntid.x; mov.u32 %r8, %nctaid.y;
        mad.lo.u32 %r9, %r5, 7, %r6; mad.lo.u32 %r9, %r9, %r7, %r8; mov.u32 %r5, %dynamic_smem_size;
        mad.lo.u32 %r9, %r9, %r4, %r5;""",
    "wide_integers": """mul.lo.u32 %r5, %r4, 0x9e3779b9; mov.b64 %d4, {%r4, %r5}; max.s64 %d5, %d4, -7;
        min.u64 %d6, %d4, 0xffffffff; add.cc.u64 %d5, %d5, %d4; addc.u64 %d6, %d6, %d5; mov.b64 {%r6, %r7}, %d6;
        sub.sat.s32 %r6, %r6, %r5; vabsdiff4.u32.u32.u32 %r9, %r6, %r7, %r4;""",
    "product": """mul.lo.u32 %r5, %r4, 0x01830205;
        mma.sync.aligned.m8n8k16.row.col.s32.s8.u8.s32 {%r6, %r7}, {%r5}, {%r4}, {%r0, %r4}; xor.b32 %r9, %r6, %r7;""",
    "short_copy": TILE
    + """and.b32 %r5, %r0, 3; cp.async.ca.shared.global [%r11], [%d2], 4, %r5; cp.async.commit_group;
        cp.async.wait_group 0; ld.shared.u32 %r9, [%r11];""",
}
APPROXIMATE = {
    name: f"{SMALL} {name}.approx.f32 %r9, %r5;"
    for name in ("sin", "cos", "ex2", "lg2", "rcp", "rsqrt", "sqrt", "tanh")
}


def _module(bodies, target):
    whole = {name: f"ld.global.u32 %r4, [%d2]; {body} st.global.u32 [%d3], %r9;" for name, body in bodies.items()}
    return module_of(whole, target=target, version="8.8")


def _both_results(text, name, launch):
    programs = program_of(text), machine_program(text)
    return [words(run_grid(each, launch, Settings(late_work=True), each.routines[name])) for each in programs]


@pytest.mark.parametrize("target", ["sm_80", "sm_90", "sm_120"])
@pytest.mark.parametrize("name", EXACT)
def test_warps_and_copies(name, target):
    text = _module(EXACT | APPROXIMATE, target)
    source = buffer("u32", 32, values=[0x01010101 * lane * (name == "short_copy") + lane for lane in range(32)])
    expected, found = _both_results(text, name, launch_of(src=source, shared=48))
    assert found == expected
    assert len(set(expected)) > 1


@pytest.mark.parametrize("name", APPROXIMATE)
def test_approximations_are_close(name):
    expected, found = np.array(_both_results(_module(EXACT | APPROXIMATE, "sm_90"), name, launch_of()), np.uint32)
    assert np.allclose(found.view(np.float32), expected.view(np.float32), rtol=1e-6, atol=1e-6)


def _joined(texts):
    """One module with the kernels of these, which have one heading. Their names are k0, k1 and so on."""
    parts = [text.partition(".visible .entry k(") for text in texts]
    return parts[0][0] + "".join(f".visible .entry k{number}({rest}" for number, (_, _, rest) in enumerate(parts))


def test_products_have_the_bits_of_the_hardware(tmp_path):
    cases = [case for case in products.cases().values() if case.tile_size == 4096][::14]
    program = machine_program(_joined(case.program.source.text for case in cases))
    assert len(cases) > 5
    with np.load(products.RECORDING) as recording:
        for case, kernel in ((case, program.routines[f"k{number}"]) for number, case in enumerate(cases)):
            results = run_grid(program, case.launch(tmp_path), Settings(), kernel).buffers["arg1"].read()
            assert list(products.digests(results, case)) == list(recording[case.name]), case.name


PIPELINE = CORPUS / "hopper" / "wgmma_specialised.ptx"


def _edited(pattern, replacement):
    """The pipeline's machine code, with its listing edited."""
    program = machine_program(PIPELINE.read_text())
    listing = parse_listing(re.sub(pattern, replacement, "\n".join(program.listing.lines)))
    return bind_listing(CubinFile(program.image, "k.cubin"), listing, program.image, "k.cubin")


def _defects(program):
    report = sanitize(program, program.kernels[0], load_launch(PIPELINE.with_suffix(".json")), Budget())
    assert report.gaps == []
    return [rated.defect for rated in report.defects]


def test_a_pipeline_of_tensor_copies_and_products():
    text, launch = PIPELINE.read_text(), load_launch(PIPELINE.with_suffix(".json"))
    expected, found = (words(run_grid(each, launch), "arg2") for each in (program_of(text), machine_program(text)))
    assert found == expected
    assert _defects(machine_program(text)) == []


def test_a_copy_into_the_register_of_a_running_product_is_a_defect():
    program = _edited(r"WARPGROUP\.DEPBAR\.LE gsb0, 0x\d", "MOV R24, R1")
    held = [defect for defect in _defects(program) if defect.kind is DefectKind.REGISTER_IN_USE]
    side = Side("B", program, program.kernels[0], load_launch(PIPELINE.with_suffix(".json")))
    assert {finding.rule for finding in ill_defined(side, held).findings} == {"missing-async-wait"}


@pytest.mark.parametrize("place", [r"HGMMA", r"gdesc\[UR\d+\]"])
def test_an_unknown_modifier_is_never_ignored(place):
    edited = _edited(place, r"\g<0>.ODD")
    assert {each.text[:5] for each in edited.operations() if not each.is_known} == {"HGMMA"}


COPY_OUT = f"{tk.expect()} {tk.load()} {tk.WAIT} {tk.SHOW}"
_BUILDING = f"add.u64 %d3, %d0, 128; {tk.built_map(tk.PLAIN_FIELDS)} {tk.PUBLISH} {tk.ACQUIRE}"
_NARROWING = f"""@%p0 tensormap.replace.tile.global_dim.global.b1024.b32 [%d0], 0, 12;
    @%p0 fence.proxy.tensormap::generic.release.gpu; {tk.ACQUIRE}"""
MAP_KERNELS = _joined(tk.tensor_kernel(each + COPY_OUT, "u64 map", tk.BY_ADDRESS) for each in (_BUILDING, _NARROWING))
MAP_LAUNCHES = {
    "k0": tk.tensor_launch(buffer("u32", 1056, values=list(range(1056))), kernel="k0"),
    "k1": tk.tensor_launch({"buffer": "u8", "holds": [tk.tensor_map()]}, kernel="k1"),
}


@pytest.mark.parametrize("name", MAP_LAUNCHES)
def test_plain_stores_build_or_change_a_map(name):
    expected, found = _both_results(MAP_KERNELS, name, MAP_LAUNCHES[name])
    assert found == expected


def test_the_encoding_of_a_map_is_no_difference(tmp_path):
    (tmp_path / "k.ptx").write_text(MAP_KERNELS)
    (tmp_path / "k.cubin").write_bytes(cubin_of(MAP_KERNELS))
    report = compare(tmp_path / "k.ptx", tmp_path / "k.cubin", launches=[MAP_LAUNCHES["k1"]])
    assert report.verdict is not Verdict.DIFFERENT


@pytest.mark.parametrize("element", ["u8", "f32_ftz", "bf16", "tf32", "tf32_ftz", "b4x16"])
def test_the_native_encoding_keeps_every_field(element):
    shape, strides = (64, 3, 1 << 32, 5, 6), (1 << 39, 48, 1 << 36, 16)
    layout = TensorLayout(
        TENSOR_TYPES[element], shape, strides, (256, 1, 2, 3, 4), (1, 8, 2, 3, 4), 16, 96, "32B", "nan"
    )
    assert from_native(encode_native_map(layout, 4096)) == encode_map(layout, 4096)
