"""Opaque instructions that belong to no larger family."""

from ptxrw.ir.effects import Effect
from ptxrw.isa.families.mbarriers import ASYNCHRONOUS_EFFECTS
from ptxrw.isa.forms import Form
from ptxrw.isa.table import opaque

_ORDERS_MEMORY = ASYNCHRONOUS_EFFECTS | Effect.OTHER
_SPARSITY = "sp::1:2|sp::1:4|sp::1:8|sp::1:16|sp::2:4|sp::2:8|sp::2:16|sp::4:8|sp::4:16"
_COMPRESSED = f"b8|b16 b2|b4 {_SPARSITY} x1|x2|x4|x8|x16|x32|x64"

opaque(
    Form("brkpt", effects=Effect.OTHER),
    Form("trace mark", "imm", "9.5 sm_107f", effects=Effect.OTHER),
    Form("trace mark b32|b64", "imm, T", "9.5 sm_107f", effects=Effect.OTHER),
    Form("cp async bulk wait_group sync_restrict::proxy::async", "imm", "9.5 sm_90", effects=_ORDERS_MEMORY),
    Form("fence alias sync_restrict::read release sys", "", "9.5 sm_90", effects=_ORDERS_MEMORY),
    Form(f"spcompress {_COMPRESSED}", "{b32*}, {b32*} = {b32*}, b32", "9.4 sm_107a", approximate=True),
    Form(f"spdecompress {_COMPRESSED}", "{b32*} = {b32*}, {b32*}", "9.4 sm_107a", approximate=True),
)
