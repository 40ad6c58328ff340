"""Asks the per-thread proof alone, so that no run or short cut answers in its place."""

import pytest
from support.kernels import kernel

from ptxrw.ir.program import parameters_of
from ptxrw.isa.binding import bind
from ptxrw.launch.assumptions import parse_assumptions, resolve
from ptxrw.machine.kernels import slots_of
from ptxrw.proof.per_thread.proof import prove_per_thread, prove_quickly
from ptxrw.proof.problem import Equivalent, Problem, Side
from ptxrw.syntax.parser import parse_text

# %d1 and %d2 point to the thread's word of each buffer, %d3 and %d4 to their starts; %r1 is its index and %r2 is n.
PROLOGUE = """
    ld.param.u64 %d3, [src]; ld.param.u64 %d4, [dst]; ld.param.u32 %r2, [n]; mov.u32 %r1, %tid.x;
    mul.wide.u32 %d0, %r1, 4; add.u64 %d1, %d3, %d0; add.u64 %d2, %d4, %d0;
"""


def module(body, **settings):
    return kernel(PROLOGUE + body, **settings)


def problem(first, second, *, assume=(), may_alias=False, **settings):
    """Each side is a body for `module`, or a whole module."""
    texts = (text if ".entry" in text else module(text, **settings) for text in (first, second))
    programs = [bind(parse_text(text)) for text in texts]
    sides = [Side(label, program, program.kernels[0]) for label, program in zip("AB", programs, strict=True)]
    slots = slots_of(parameters_of(sides[0].kernel))
    return Problem(*sides, tuple(resolve(each, slots) for each in parse_assumptions(assume)), may_alias)


def is_proved(first, second, **settings):
    """Says whether the default tactic gives a proof."""
    return any(isinstance(answer, Equivalent) for answer in prove_quickly(problem(first, second, **settings)))


def answers(first, second, **settings):
    """Returns the answers of all tactics."""
    return list(prove_per_thread(problem(first, second, **settings)))


def each_pair(*, proved, not_proved):
    """Runs a test on every pair of two tables that map a name to A and B, and says whether a proof is `expected`."""
    cases = [pytest.param(*pair, True, id=f"proved: {name}") for name, pair in proved.items()]
    cases += [pytest.param(*pair, False, id=f"not proved: {name}") for name, pair in not_proved.items()]
    return pytest.mark.parametrize(("first", "second", "expected"), cases)
