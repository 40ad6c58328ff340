"""`ptxrw fmt`."""

from ptxrw.api.inputs import PtxInput, as_source
from ptxrw.syntax.parser import parse
from ptxrw.syntax.printer import format_module


def fmt(ptx: PtxInput) -> str:
    """The module in canonical form, printed from its tree."""
    return format_module(parse(as_source(ptx)))
