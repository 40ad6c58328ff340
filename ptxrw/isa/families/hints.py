"""Instructions that steer caches, scheduling and profiling, and change no value."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ptxrw.ir.effects import Effect, Trait
from ptxrw.ir.steps import Fence, ResizeRegisters
from ptxrw.isa.accesses import access_at
from ptxrw.isa.builder import StepBuilder
from ptxrw.isa.families.targets import BLACKWELL, HOPPER
from ptxrw.isa.forms import Check, Form, Spelling, limits
from ptxrw.isa.table import computes, instruction, requires, trait
from ptxrw.terms.floats.formats import F32
from ptxrw.terms.term import Primitive, Term, apply

if TYPE_CHECKING:
    from ptxrw.terms.evaluation import Lanes

_CACHE_LINE = 128
_POLICY_MINIMUM_VERSION = "7.4 sm_80"
_PRIORITIES = (
    "L2::evict_last|L2::evict_normal|L2::evict_first|L2::evict_unchanged {L2::evict_first|L2::evict_unchanged}"
)


def _hint(pattern: str, operands: str, since: str = "", check: Check | None = None) -> Form:
    """Returns the form of a hint, with an effect that keeps it from being taken for dead code."""
    return Form(pattern, operands, since, effects=Effect.OTHER, check=check)


@instruction(
    _hint("prefetch {global|local} L1|L2", "[]"),
    _hint("prefetch {global} L2::evict_last|L2::evict_normal", "[]", _POLICY_MINIMUM_VERSION),
    _hint("prefetch {global} L1::32B valid_addr {L1|L2|L2::evict_last|L2::evict_normal}", "[]", "9.4 sm_90"),
    _hint("prefetch {const|param} tensormap", "[]", "8.0 sm_90"),
    _hint("prefetchu L1", "[]"),
    _hint(
        "applypriority {global} L2::evict_normal",
        "[], imm",
        _POLICY_MINIMUM_VERSION,
        limits({1: ("the size", range(128, 129))}),
    ),
    _hint("cp async bulk prefetch L2 global {L2::cache_hint|L2::evict_last}", "[], u32, b64?", "8.0 sm_90"),
    _hint("nanosleep u32", "u32", "6.2 sm_70"),
    _hint("pmevent", "imm", check=limits({0: ("the event", range(16))})),
    _hint("pmevent mask", "imm"),
)
def nothing(_: StepBuilder) -> None:
    pass


@requires("applypriority|discard", where=lambda spelling: "async" not in spelling)
def whole_cache_line(builder: StepBuilder) -> None:
    line = access_at(builder, 0, _CACHE_LINE)
    builder.require_space(line, "global")
    builder.require_alignment(line, _CACHE_LINE)


@dataclass(frozen=True)
class CachePolicy(Primitive):
    """The bits of a cache policy are unspecified, and no access depends on them."""

    spelling: str

    @property
    def exact(self) -> bool:
        return False

    def on_lanes(self, operands: Sequence[Lanes]) -> Lanes:
        from ptxrw.terms.evaluation import lanes_of

        return lanes_of([0], 64)


@computes(
    Form(f"createpolicy fractional {_PRIORITIES} b64", "T = f32?", _POLICY_MINIMUM_VERSION),
    Form("createpolicy cvt L2 b64", "T = T", _POLICY_MINIMUM_VERSION),
)
def cache_policy(spelling: Spelling, *operands: Term) -> Term:
    return apply(CachePolicy(str(spelling)), 64, *operands)


@instruction(Form(f"createpolicy range {{global}} {_PRIORITIES} b64", "T = [], u32, u32", _POLICY_MINIMUM_VERSION))
def range_policy(builder: StepBuilder) -> None:
    builder.write(0, cache_policy(builder.spelling, builder.address(1), builder.read(2), builder.read(3)))


@requires("createpolicy")
def policy_in_range(builder: StepBuilder) -> None:
    if "range" in builder.spelling:
        builder.require_space(access_at(builder, 1, 0), "global")
        builder.require(~builder.read(3).less(builder.read(2)), "its primary size is at most its total size")
    elif "fractional" in builder.spelling and len(builder.operands) > 1:
        builder.require((builder.read(1) - 1).less(F32.one), "its fraction is above 0 and at most 1")


@instruction(Form("griddepcontrol launch_dependents|wait", "", "7.8 sm_90", effects=Effect.SYNCHRONISES))
def grid_dependency(builder: StepBuilder) -> None:
    """Within one grid, it orders nothing."""
    builder.do(Fence("relaxed", None, limit=str(builder.spelling)))


@instruction(
    _hint(
        "setmaxnreg inc|dec sync aligned u32",
        "imm",
        f"{HOPPER} | {BLACKWELL}",
        limits({0: ("the number of registers", range(24, 257, 8))}),
    )
)
def resize_registers(builder: StepBuilder) -> None:
    builder.do(ResizeRegisters(builder.constant(0), grows="inc" in builder.spelling))


trait(Trait.MAY_POLL, "nanosleep")
trait(Trait.AWAITS_GRID, "griddepcontrol", where=lambda spelling: "wait" in spelling)
trait(Trait.RESIZES_REGISTERS, "setmaxnreg")
