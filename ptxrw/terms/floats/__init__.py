"""Floating-point terms: formats, and builders whose results are those of sm_90 to the bit."""

from ptxrw.terms.floats.arithmetic import add, divide, fma, maximum, minimum, multiply, square_root, subtract
from ptxrw.terms.floats.bits import absolute, flush, is_nan, negate
from ptxrw.terms.floats.conversion import convert
from ptxrw.terms.floats.cores import FloatFunction
from ptxrw.terms.floats.formats import BF16, F16, F32, F64, FORMATS, TF32, Format, Integers, Rounding

__all__ = [
    "BF16",
    "F16",
    "F32",
    "F64",
    "FORMATS",
    "TF32",
    "FloatFunction",
    "Format",
    "Integers",
    "Rounding",
    "absolute",
    "add",
    "convert",
    "divide",
    "flush",
    "fma",
    "is_nan",
    "maximum",
    "minimum",
    "multiply",
    "negate",
    "square_root",
    "subtract",
]
