"""Local memory that is allocated while a function runs."""

from ptxrw.ir.effects import Effect
from ptxrw.ir.steps import Allocate, RestoreStack, SaveStack
from ptxrw.isa.forms import Form
from ptxrw.isa.state import StepBuilder
from ptxrw.isa.table import instruction

_FLOOR = "7.3 sm_52"
_USUAL_ALIGNMENT = 8


@instruction(Form("alloca u32|u64", "T = T, imm?", _FLOOR, effects=Effect.OTHER))
def allocate(state: StepBuilder) -> None:
    address = state.result(state.spelling.type.width)
    alignment = state.constant(2) if len(state.operands) > 2 else _USUAL_ALIGNMENT
    state.do(Allocate(state.read(1), alignment, address))
    state.write(0, address)


@instruction(Form("stacksave u32|u64", "T =", _FLOOR, effects=Effect.OTHER))
def save(state: StepBuilder) -> None:
    mark = state.result(state.spelling.type.width)
    state.do(SaveStack(mark))
    state.write(0, mark)


@instruction(Form("stackrestore u32|u64", "T", _FLOOR, effects=Effect.OTHER | Effect.WRITES_MEMORY))
def restore(state: StepBuilder) -> None:
    state.do(RestoreStack(state.read(0)))
