"""The real assemblers that the tests hold ptxrw against. They come with the `test` extra."""

import re
from functools import cache

import pytest

from ptxrw.errors import UnavailableError
from ptxrw.toolchain import AssemblyOutcome, find_all_ptxas, require_program

_installed = cache(find_all_ptxas)


def ptxas_of(series):
    for ptxas in _installed():
        if ptxas.release.series == series:
            return ptxas
    return pytest.skip(f"ptxas {series[0]}.{series[1]} is not installed")


def program(name):
    try:
        return require_program(name)
    except UnavailableError as error:
        pytest.skip(str(error))


def new_ptxas():
    return ptxas_of((13, 5))


def newest_ptxas():
    """For a test that holds whatever the release, and so also runs on a GPU machine with its own toolkit."""
    return max(_installed(), key=lambda ptxas: ptxas.release.series, default=None) or pytest.skip("there is no ptxas")


def old_ptxas():
    return ptxas_of((12, 0))


def assemble(text, ptxas=None, level=0):
    """What ptxas (13.5 by default) makes of a module, for the module's own target."""
    target = re.search(r"\.target\s+(\w+)", text)[1]
    return (ptxas or new_ptxas()).assemble(text, target, level)


def assert_assembles(text, ptxas=None, level=0):
    assembly = assemble(text, ptxas, level)
    assert assembly.outcome is AssemblyOutcome.ASSEMBLED, assembly.log
