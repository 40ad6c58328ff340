"""Reads of the special registers, as the PTX registers that they stand for."""

from ptxrw.ir.recorder import NoMeaningError
from ptxrw.ir.spaces import window
from ptxrw.ir.specials import ENTRIES, special
from ptxrw.ir.steps import Sample
from ptxrw.ir.symbols import Special
from ptxrw.ir.types import TYPES
from ptxrw.sass.banks import address_of
from ptxrw.sass.builder import SassBuilder
from ptxrw.sass.forms import SassForm
from ptxrw.sass.table import instruction
from ptxrw.terms.term import Term, concat, constant

_STEADY = {
    **{f"SR_{name}.{axis}": f"%{name}.{axis}".lower() for name in ("TID", "CTAID") for axis in "XYZ"},
    **{f"SR_{relation}MASK": f"%lanemask_{relation.lower()}" for relation in ("EQ", "LT", "LE", "GT", "GE")},
    "SR_LANEID": "%laneid",
    "SR_CgaCtaId": "%cluster_ctarank",
}
_CHANGING = {
    ("SR_CLOCKLO", 32): "%clock",
    ("SR_CLOCKHI", 32): "%clock_hi",
    ("SR_CLOCKLO", 64): "%clock64",
    ("SR_GLOBALTIMERLO", 32): "%globaltimer_lo",
    ("SR_GLOBALTIMERHI", 32): "%globaltimer_hi",
    ("SR_GLOBALTIMERLO", 64): "%globaltimer",
    ("SR_VIRTUALSMID", 32): "%smid",
}


def _sampled(builder: SassBuilder, name: str) -> Term:
    register = Special(name, TYPES[ENTRIES[name].type_name])
    value = builder.result(register.type.width)
    builder.do(Sample(register, value))
    return value


def _value(builder: SassBuilder, name: str, width: int) -> Term:
    if (name, width) in _CHANGING:
        return _sampled(builder, _CHANGING[name, width])
    match name, width:
        case "SRZ", _:
            return constant(0, width)
        case _, 32 if name in _STEADY:
            return special(_STEADY[name])
        case "SR_CgaSize", 32:  # which of a launch's sizes of cluster this one has, and a launch here has only one
            return constant(0, width)
        case "SR_SWINLO" | "SR_SWINHI", 32:
            return window("shared").split(32)[name == "SR_SWINHI"]
        case "SR_LMEMHIOFF", 32:  # the lowest address that the stack may reach
            return address_of(builder.scope.stack).resized(32)
        case "SR_VIRTID", 32:
            return concat([builder.undefined(8), _sampled(builder, "%warpid").bits(0, 7), builder.undefined(17)])
        case "SR_VIRTCFG", 32:
            return concat([builder.undefined(8), special("%nwarpid").bits(0, 8), builder.undefined(16)])
    raise NoMeaningError


@instruction(SassForm("S2R|S2UR", "r = any"), SassForm("CS2R|CS2UR {32}", "r = any"))
def read_special(builder: SassBuilder) -> None:
    is_pair = builder.mnemonic in ("CS2R", "CS2UR")
    builder.write(0, _value(builder, builder.keyword(1), 64 if is_pair else 32))
