"""Assembles PTX, and reads the cubin."""

from functools import cache

from support.kernels import kernel
from support.running import threaded
from support.toolchain import assemble, program

from ptxrw.sass.binding import read_cubin


@cache
def cubin_of(text, level=3):
    assembly = assemble(text, level=level)
    assert assembly.cubin, assembly.log
    return assembly.cubin


@cache
def machine_program(text, level=3):
    program("nvdisasm")
    return read_cubin(cubin_of(text, level), "k.cubin")


def module_of(bodies, before="", **header):
    """One module with a kernel for each body, by its name, so that ptxas and nvdisasm run once for them all."""
    heading, _, _ = kernel("", before=before, **header).partition(".visible .entry k(")
    entries = (threaded(body, **header).partition(".visible .entry k(")[2] for body in bodies.values())
    return heading + "".join(f".visible .entry {name}({entry}" for name, entry in zip(bodies, entries, strict=True))
