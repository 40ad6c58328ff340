"""`wgmma`: asynchronous products of four warps. All are opaque."""

from ptxrw.isa.families.matrices.fragments import Shape, fragment_role
from ptxrw.isa.families.targets import HOPPER
from ptxrw.isa.forms import Effect, Form, Spelling
from ptxrw.isa.lanes import WARP_EFFECTS
from ptxrw.isa.table import opaque

_WARPS = 4
_ROW_BITS = 256
_EFFECTS = WARP_EFFECTS | Effect.READS_MEMORY | Effect.OTHER
_SHAPES = "|".join(f"m64n{columns}k{depth}" for depth in (8, 16, 32, 64, 256) for columns in range(8, 257, 8))
_FACTORS = "f16|bf16|tf32|e4m3|e5m2|s8|u8|b1"


def _operands(spelling: Spelling) -> str:
    """A is a descriptor or a fragment. After B come the sparsity, whether to accumulate, the scales and the layouts."""
    shape = Shape.of(spelling)
    accumulator = fragment_role(spelling.type, shape.rows * shape.columns // _WARPS)
    return f"+{accumulator} = any, b64{', b32, imm' if 'sp' in spelling else ''}, any{', imm?' * 4}"


def _objection(spelling: Spelling) -> str | None:
    _, left, right = spelling.types
    depth = _ROW_BITS // left.width * (2 if "sp" in spelling else 1)
    if left.kind is not right.kind or left.width != right.width:
        return f"{left} cannot be multiplied by {right}"
    return None if Shape.of(spelling).depth == depth else f"the shape for {left} ends in k{depth}"


opaque(
    Form(
        f"wgmma mma_async {{sp}} sync {{aligned}} {_SHAPES} {{satfinite}} {{and}} {{popc}} "
        f"f16|f32|s32 {_FACTORS} {_FACTORS}",
        _operands,
        HOPPER,
        {"sp": "8.2"},
        _EFFECTS,
        _objection,
    ),
    Form("wgmma fence|commit_group sync {aligned}", "", HOPPER, effects=_EFFECTS),
    Form("wgmma wait_group sync {aligned}", "imm", HOPPER, effects=_EFFECTS),
)
