"""Textures and surfaces. All are opaque."""

from ptxrw.ir.effects import Effect, Trait
from ptxrw.isa.forms import Form
from ptxrw.isa.table import opaque, trait

_READS = Effect.READS_MEMORY | Effect.OTHER
_WRITES = Effect.WRITES_MEMORY | Effect.OTHER
_SURFACE = "1d|2d|3d|a1d|a2d {trap|clamp|zero}"
_TEXTURE_QUERIES = (
    "width|height|depth|channel_data_type|channel_order|normalized_coords|array_size|num_mipmap_levels|num_samples"
    "|force_unnormalized_coords|filter_mode|addr_mode_0|addr_mode_1|addr_mode_2"
)
_SURFACE_QUERIES = "width|height|depth|channel_data_type|channel_order|array_size|memory_layout"
_FETCH = "[], any?, any?, any?, any?"


def _form(pattern: str, operands: str, effects: Effect) -> Form:
    return Form(pattern, operands, effects=effects, approximate=True)


opaque(
    _form(
        "tex {base|level|grad} 1d|2d|3d|a1d|a2d|cube|acube|2dms|a2dms v2|v4 u32|s32|f16|f16x2|f32 s32|f32",
        f"any = {_FETCH}",
        _READS,
    ),
    _form("tld4 r|g|b|a 2d|a2d|cube|acube v4 u32|s32|f32 f32", f"any = {_FETCH}", _READS),
    _form(f"txq {{level}} {_TEXTURE_QUERIES} b32", "T = [], any?", _READS),
    _form("istypep texref|samplerref|surfref", "pred = any", Effect.OTHER),
    _form(f"suld b {_SURFACE} {{ca|cg|cs|cv}} {{v2|v4}} b8|b16|b32|b64", "any = []", _READS),
    _form(f"sust b|p {_SURFACE} {{wb|cg|cs|wt}} {{v2|v4}} b8|b16|b32|b64", "[], any", _WRITES),
    _form(f"sured b|p add|min|max|and|or {_SURFACE} u32|u64|s32|s64|b32|b64", "[], any", _READS | _WRITES),
    _form(f"suq {_SURFACE_QUERIES} b32", "T = []", _READS),
)


trait(Trait.USES_HANDLE, "tex|tld4|txq|suld|sust|sured|suq")
trait(Trait.ONLY_WRITES_REGISTERS, "tex|tld4|suld|txq|suq")
trait(Trait.READS_TEXTURE, "tex|tld4|suld")
