"""Wraps a few lines of PTX in a module, so that a test shows only what it is about."""

from pathlib import Path

from ptxrw.testing import REGISTERS as REGISTERS
from ptxrw.testing import kernel

CORPUS = Path(__file__).parents[2] / "corpus"
BASIC_KERNELS = sorted(path for folder in ("cuda", "llvm", "triton") for path in CORPUS.glob(f"{folder}/*.ptx"))


def line_of(text, fragment):
    """The number of the one line of `text` that holds `fragment`."""
    (number,) = (number for number, line in enumerate(text.split("\n"), 1) if fragment in line)
    return number


def elementwise(body, **header):
    """`body` turns %r1, the thread's element of src, into %r2, which goes to dst."""
    start = """ld.param.u64 %d0, [src]; ld.param.u64 %d1, [dst]; mov.u32 %r0, %tid.x;
        mad.wide.u32 %d2, %r0, 4, %d0; mad.wide.u32 %d3, %r0, 4, %d1; ld.global.b32 %r1, [%d2];"""
    return kernel(f"{start}\n{body}\nst.global.b32 [%d3], %r2;", "u64 src, u64 dst", **header)
