"""Local memory that is allocated while a function runs."""

from ptxrw.ir.effects import Effect
from ptxrw.ir.steps import Allocate, RestoreStack, SaveStack
from ptxrw.isa.builder import StepBuilder
from ptxrw.isa.forms import Form
from ptxrw.isa.table import instruction

_MINIMUM_VERSION = "7.3 sm_52"
_USUAL_ALIGNMENT = 8


@instruction(Form("alloca u32|u64", "T = T, imm?", _MINIMUM_VERSION, effects=Effect.OTHER))
def allocate(builder: StepBuilder) -> None:
    address = builder.result(builder.spelling.type.width)
    alignment = builder.constant(2) if len(builder.operands) > 2 else _USUAL_ALIGNMENT
    builder.do(Allocate(builder.read(1), alignment, address))
    builder.write(0, address)


@instruction(Form("stacksave u32|u64", "T =", _MINIMUM_VERSION, effects=Effect.OTHER))
def save(builder: StepBuilder) -> None:
    mark = builder.result(builder.spelling.type.width)
    builder.do(SaveStack(mark))
    builder.write(0, mark)


@instruction(Form("stackrestore u32|u64", "T", _MINIMUM_VERSION, effects=Effect.OTHER | Effect.WRITES_MEMORY))
def restore(builder: StepBuilder) -> None:
    builder.do(RestoreStack(builder.read(0)))
