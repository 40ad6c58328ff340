"""Assembles PTX, and reads the cubin."""

from functools import cache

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
