"""`ptxrw verify A B`: is B equivalent to A, bit for bit?"""

from collections.abc import Callable, Sequence

from ptxrw.api.inputs import PtxInput, as_source
from ptxrw.deadline import Deadline
from ptxrw.findings import Report
from ptxrw.isa.binding import bind
from ptxrw.launch import Launch
from ptxrw.launch.assumptions import parse_assumptions, resolve
from ptxrw.machine.kernels import kernel_named, parameters_of, slots_of
from ptxrw.proof.equivalence.problem import Problem, Side
from ptxrw.proof.equivalence.strategies import decide
from ptxrw.syntax.parser import parse


def compare(
    first: PtxInput,
    second: PtxInput,
    *,
    kernel: str | None = None,
    launches: Sequence[Launch] = (),
    assumptions: Sequence[str] = (),
    may_alias: bool = False,
    timeout: float | None = None,
    progress: Callable[[str], None] = lambda stage: None,
) -> Report:
    """Proves that `second` leaves the same bits in memory as `first`, or finds an input on which it does not."""
    deadline = Deadline.after(timeout)
    sides = []
    for label, ptx, launch in zip("AB", (first, second), (*launches, *launches, None, None), strict=False):
        program = bind(parse(as_source(ptx)))
        sides.append(Side(label, program, kernel_named(program, kernel or (launch.kernel if launch else None)), launch))
    slots = slots_of(parameters_of(sides[0].kernel))
    resolved = tuple(resolve(assumption, slots) for assumption in parse_assumptions(assumptions))
    return decide(Problem(sides[0], sides[1], resolved, may_alias, deadline, progress))
