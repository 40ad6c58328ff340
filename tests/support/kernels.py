"""Wraps a few lines of PTX in a module, so that a test shows only what it is about."""

from pathlib import Path
from textwrap import dedent

CORPUS = Path(__file__).parents[2] / "corpus"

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
