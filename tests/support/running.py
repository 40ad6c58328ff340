"""Runs a few lines of PTX on the CPU executor."""

import numpy as np
from support.kernels import kernel

from ptxrw.isa.binding import bind
from ptxrw.launch import launch_from_json
from ptxrw.machine.grid import run_grid
from ptxrw.machine.settings import Settings
from ptxrw.syntax.parser import parse_text

# %r0 is the thread, %r1 its number in the grid and %r2 is n. %d0 and %d1 are src and dst; %d2 and %d3 its words there.
PROLOGUE = """
ld.param.u64 %d0, [src]; ld.param.u64 %d1, [dst]; ld.param.u32 %r2, [n];
mov.u32 %r0, %tid.x; mov.u32 %r1, %ctaid.x; mov.u32 %r3, %ntid.x; mad.lo.u32 %r1, %r1, %r3, %r0;
mad.wide.u32 %d2, %r1, 4, %d0; mad.wide.u32 %d3, %r1, 4, %d1;
"""


def threaded(body, **options):
    """A kernel whose body follows `PROLOGUE`."""
    return kernel(PROLOGUE + body, **options)


def launch_of(block=32, grid=1, n=0, src=None, **fields):
    """`src` counts up from 0 unless it is given, and `dst` is zero. Each has a word for every thread."""
    count = block * grid
    source = {"buffer": "u32", "count": count, "values": list(range(min(count, 4096)))} if src is None else src
    arguments = [source, {"buffer": "u32", "count": count, "fill": 0}, n]
    return launch_from_json({"grid": [grid], "block": [block], "args": arguments, **fields})


def run(text, launch=None, **settings):
    return run_grid(bind(parse_text(text)), launch or launch_of(), Settings(**settings))


def words(outcome, buffer="arg1"):
    """What a run that must not fault has left in a buffer."""
    assert outcome.fault is None, str(outcome.fault)
    return outcome.buffers[buffer].read().view(np.uint32).tolist()
