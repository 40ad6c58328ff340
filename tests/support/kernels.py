"""Wraps a few lines of PTX in a module, so that a test shows only what it is about."""

from pathlib import Path
from textwrap import dedent

CORPUS = Path(__file__).parents[2] / "corpus"
BASIC_KERNELS = sorted(path for folder in ("cuda", "llvm", "triton") for path in CORPUS.glob(f"{folder}/*.ptx"))

REGISTERS = (
    ".reg .pred %p<16>; .reg .b8 %b<16>; .reg .b16 %h<32>; .reg .b32 %r<64>; .reg .f32 %f<32>; .reg .b64 %d<32>;"
)


def kernel(body, parameters="u64 src, u64 dst, u32 n", *, target="sm_90", version="8.5", directives="", before=""):
    """A module with one kernel, `k`. `before` stands at module scope."""
    declared = ", ".join(f".param .{parameter.strip()}" for parameter in parameters.split(",") if parameter)
    return (
        f".version {version}\n.target {target}\n.address_size 64\n{before}\n"
        f".visible .entry k({declared}) {directives}\n{{\n{REGISTERS}\n{dedent(body).strip()}\nret;\n}}\n"
    )


def line_of(text, fragment):
    """The number of the one line of `text` that holds `fragment`."""
    (number,) = (number for number, line in enumerate(text.split("\n"), 1) if fragment in line)
    return number


def elementwise(body, **header):
    """`body` turns %r1, the thread's element of src, into %r2, which goes to dst."""
    start = """ld.param.u64 %d0, [src]; ld.param.u64 %d1, [dst]; mov.u32 %r0, %tid.x;
        mad.wide.u32 %d2, %r0, 4, %d0; mad.wide.u32 %d3, %r0, 4, %d1; ld.global.b32 %r1, [%d2];"""
    return kernel(f"{start}\n{body}\nst.global.b32 [%d3], %r2;", "u64 src, u64 dst", **header)
