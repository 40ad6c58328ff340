"""Every exact float core, with operands for it."""

import itertools

from support.hardware.samples import columns_for

from ptxrw.ir.types import TYPES
from ptxrw.terms.floats import BF16, F16, F32, F64, Integers, Rounding
from ptxrw.terms.floats.cores import Arithmetic, Conversion, Extreme

FORMATS = (F16, BF16, F32, F64)
INTEGERS = [Integers(width, signed) for width in (8, 16, 32, 64) for signed in (False, True)]

_PAIRS = [
    *itertools.permutations(FORMATS, 2),
    *itertools.product(FORMATS, INTEGERS),
    *itertools.product(INTEGERS[-2:], FORMATS),
]
CORES = [
    *itertools.starmap(Arithmetic, itertools.product(("add", "mul", "fma", "div", "sqrt", "round"), FORMATS, Rounding)),
    *itertools.starmap(Arithmetic, itertools.product(("mul", "fma", "div"), (F16, F32), Rounding, [True])),
    *(Conversion(source, target, rounding) for source, target in _PAIRS for rounding in Rounding),
    *itertools.starmap(Extreme, itertools.product(("min", "max"), FORMATS)),
]


def operands_for(core, count, seed=0):
    return columns_for([TYPES[str(each)] for each in core.operand_formats], count, seed)


def rows_of(columns):
    return list(zip(*(column.tolist() for column in columns), strict=True))
