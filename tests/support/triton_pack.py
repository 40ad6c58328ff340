"""The kernel of corpus/masked_pack.cu in Triton, for a process of its own.

`triton_pack.py CAPABILITY STEM` writes STEM.ptx and STEM.cubin, and needs no GPU.
`triton_pack.py torch` runs the kernel through torch.compile and prints how many results are wrong.
"""

import sys
from pathlib import Path

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget

STATEMENTS = """{
    .reg .pred has_left, has_right; .reg .b16 left, right; .reg .b32 high, low, pair, half;
    setp.lt.s32 has_left, $2, $4;
    @has_left ld.global.b16 left, [$1];
    setp.lt.s32 has_right, $3, $4;
    @has_right ld.global.b16 right, [$1+256];
    cvt.u32.u16 high, left;
    cvt.u32.u16 low, right;
    shl.b32 high, high, 16;
    or.b32 pair, high, low;
    mov.b32 half, 0x38003800;
    mul.f16x2 $0, pair, half;
}"""
HALVE_A_PAIR = tl.constexpr(" ".join(STATEMENTS.split()))  # torch.compile cannot carry a line break


@triton.jit
def halve_rows(source, target, columns):
    left = tl.arange(0, 128)
    at = tl.program_id(0) * columns + left
    operands = [(source + at).to(tl.int64), left, left + 128, tl.cast(columns, tl.int32)]
    pair = tl.inline_asm_elementwise(HALVE_A_PAIR, "=r,l,r,r,r", operands, tl.uint32, is_pure=False, pack=1)
    tl.store(target + at, (pair >> 16).to(tl.uint16).to(tl.float16, bitcast=True), left < columns)
    tl.store(target + at + 128, pair.to(tl.uint16).to(tl.float16, bitcast=True), left + 128 < columns)


def compile_ahead(capability, stem):
    source = triton.compiler.ASTSource(halve_rows, {"source": "*fp16", "target": "*fp16", "columns": "i32"})
    compiled = triton.compile(source, target=GPUTarget("cuda", int(capability), 32))
    Path(f"{stem}.ptx").write_text(compiled.asm["ptx"])
    Path(f"{stem}.cubin").write_bytes(compiled.asm["cubin"])


def run_through_torch():
    import torch

    def halve_and_add(rows):
        halved = torch.empty_like(rows)
        halve_rows[(rows.shape[0],)](rows, halved, rows.shape[1])
        return halved + 1

    rows = torch.full((2048, 200), 3.0, dtype=torch.float16, device="cuda")
    print(int((torch.compile(halve_and_add, fullgraph=True)(rows) != 2.5).sum()))


if __name__ == "__main__":
    run_through_torch() if sys.argv[1] == "torch" else compile_ahead(*sys.argv[1:])
