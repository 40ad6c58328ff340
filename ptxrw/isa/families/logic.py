"""Logic and shifts."""

from ptxrw.isa.forms import Form, Spelling
from ptxrw.isa.table import computes
from ptxrw.terms.term import Term


@computes(Form("and pred|b16|b32|b64", "T = T, T"))
def bitwise_and(_: Spelling, a: Term, b: Term) -> Term:
    return a & b
