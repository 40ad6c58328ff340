"""Puts two small kernels to the proof under a launch, or to the search, with no other strategy."""

from support.launches import buffer, launch
from support.running import threaded

from ptxrw.deadline import Deadline
from ptxrw.ir.program import parameters_of
from ptxrw.isa.binding import bind
from ptxrw.launch.assumptions import parse_assumptions, resolve
from ptxrw.machine.kernels import slots_of
from ptxrw.proof.counterexample.replay import replay
from ptxrw.proof.problem import Candidate, Problem, Side
from ptxrw.syntax.parser import parse_text
from ptxrw.undecided import UndecidedError


def open_launch(block=4, grid=1, n=0, element="u32", count=None, **settings):
    """Both buffers are free, with an element for each thread unless `count` says otherwise."""
    contents = buffer(element, count or block * grid)
    return launch(contents, contents, n, grid=grid, block=block, **settings)


def problem_of(first, second, *launches, assume=(), **options):
    """The bodies follow `support.running.PROLOGUE`."""
    programs = [bind(parse_text(threaded(body, **options))) for body in (first, second)]
    given = (launches[0], launches[-1]) if launches else (None, None)
    sides = [Side(label, each, each.routines["k"], own) for label, each, own in zip("AB", programs, given, strict=True)]
    slots = slots_of(parameters_of(sides[0].kernel))
    assumptions = tuple(resolve(assumption, slots) for assumption in parse_assumptions(assume))
    return Problem(*sides, assumptions, budget=Deadline.after(60))


def outcome_of(strategy, problem):
    """Its first answer, replayed if it is a candidate. None if it has none."""
    try:
        answer = next(strategy(problem), None)
        return replay(problem, answer) if isinstance(answer, Candidate) else answer
    except UndecidedError as error:
        return error.undecided
