"""Approximate instructions. The ISA bounds their error and no more, so proofs leave them uninterpreted."""

from ptxrw.ir.effects import Trait
from ptxrw.isa.float_modifiers import BF16_ARITHMETIC, lane_by_lane
from ptxrw.isa.forms import Form, Spelling
from ptxrw.isa.table import computes, opaque, trait
from ptxrw.terms.floats.cores import Approximation
from ptxrw.terms.floats.formats import Format
from ptxrw.terms.term import Term


@computes(
    *(Form(f"{name} approx {{ftz}} f32", "T = T") for name in ("rcp", "sqrt", "rsqrt", "sin", "cos", "lg2", "ex2")),
    Form("div approx|full {ftz} f32", "T = T, T"),
    Form("rcp approx ftz f64", "T = T"),
    Form("rsqrt approx {ftz} f64", "T = T", minimum_versions={"ftz": "4.0 sm_20"}),
    Form("ex2 approx f16|f16x2", "T = T", "7.0 sm_75"),
    Form("ex2 approx ftz bf16|bf16x2", "T = T", BF16_ARITHMETIC),
    Form("tanh approx f32|f16|f16x2", "T = T", "7.0 sm_75"),
    Form("tanh approx bf16|bf16x2", "T = T", BF16_ARITHMETIC),
)
@lane_by_lane
def approximate(spelling: Spelling, form: Format, *operands: Term) -> Term:
    operation = "div.full" if "full" in spelling else spelling.opcode
    return Approximation(operation, form, flushes="ftz" in spelling)(*operands)


opaque(*(Form(f"{name} approx 2pi ftz f32", "T = T", "9.5") for name in ("sin", "cos")))
trait(Trait.COMPUTES_FLOAT, "rsqrt|sin|cos|lg2|ex2|tanh")
trait(Trait.ENDS_IN_PRODUCT, "div", where=lambda spelling: spelling.choice("approx|full"))
