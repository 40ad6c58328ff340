"""Writes docs/instructions.md: how far ptxrw knows each opcode."""

from collections import Counter
from pathlib import Path
from random import Random

from support.hardware import products, recording
from support.legality.mutants import Generator
from support.legality.verdicts import Machine, our_refusals
from support.programs import routine_of

from ptxrw.ir.matrices import MatMul
from ptxrw.ir.steps import Assign, CancelCluster
from ptxrw.ir.structure import flattened
from ptxrw.ir.tensor_memory import TmemStep
from ptxrw.isa.forms import Spelling
from ptxrw.isa.legality.minimum_versions import MinimumVersion
from ptxrw.isa.table import forms_by_opcode, has_meaning
from ptxrw.terms.dot_products import DotProduct
from ptxrw.terms.operators import Operator
from ptxrw.terms.walk import subterms

PAGE = Path(__file__).parents[2] / "docs" / "instructions.md"
FIRST_BLACKWELL = 100
SAMPLES_OF_A_FORM = 12

INTRODUCTION = """\
# Instructions

<!-- bin/document-instructions writes this page from the instruction table. -->

How far ptxrw knows each opcode of PTX 9.5. *Some* means some of its forms.

- **Checked**: the [legality check](legality.md) knows its forms. Where it has only an *outline*, a fault passes.
- **Executed**: it has a meaning, which `run --device cpu` executes. Any other form is opaque: it has its declared
  effects, and a run stops at it.
- **Provable**: proofs see its exact bits. Of an *uninterpreted* form they know only that equal operands give equal
  results, and a run gives a close value. An opaque instruction is only ever matched with its like.
- **Held against hardware**: the number of statements whose results are in `corpus/hardware/`, which the tests
  replay: register-to-register instructions from an {device}, and matrix products from an H100.
  [Tensor copies](warps-and-memory.md#tensor-copies) are recorded too, and are not counted here.
- **ISA text only**: forms for Blackwell and later. No GPU has run these for ptxrw, so they follow the text of the ISA.

Integer division by zero gives undefined bits. Where sm_90 departs from the ISA, the meaning follows the hardware: the
64-bit `bfe` and `bfi` heed all 32 bits of a position or length, and `sub.cc` leaves the carry flag clear on a borrow.
The scalar video forms in which ptxas's emulation departs from the ISA are opaque, and so are generic addresses of 32
bits, and `wmma` on tiles that are not square or on elements below a byte.

| opcode | checked | executed | provable | held against hardware | ISA text only |
|---|---|---|---|---|---|
"""


def _share(truths, every="yes", some="some", none="no"):
    truths = list(truths)
    return every if all(truths) else some if any(truths) else none


def _is_exact(operation):
    steps = list(flattened(operation.steps() or ()))
    if any(isinstance(step, MatMul) and isinstance(step.dot, DotProduct) for step in steps):
        return False
    values = [step.value for step in steps if isinstance(step, Assign)]
    return all(term.attribute.exact for term in subterms(values) if term.operator is Operator.APPLY)


def _executed(forms):
    """A meaning may refuse some spellings of its form, so legal statements are drawn to look for one."""
    if (share := _share(map(has_meaning, forms))) != "yes":
        return share
    generator, machine = Generator(Random(0)), Machine("sm_100a", "9.5")
    statements = sorted({generator.statement_of(form) for form in forms for _ in range(SAMPLES_OF_A_FORM)})
    operations = routine_of(machine.module(statements)[0]).operations
    opaque = [statement for statement, each in zip(statements, operations, strict=False) if each.steps() is None]
    return "some" if opaque and set(opaque) - our_refusals(opaque, machine).keys() else "yes"


def _provable(forms, generator, executed):
    with_meaning = [form for form in forms if has_meaning(form)]
    if not with_meaning:
        return "no"
    text, _ = Machine("sm_90", "9.5").module([generator.statement_of(form) for form in with_meaning])
    operations = routine_of(text).operations[: len(with_meaning)]
    if any(isinstance(step, TmemStep | CancelCluster) for each in operations for step in flattened(each.steps() or ())):
        return "no"
    exact = map(_is_exact, operations)
    return _share(exact, executed, f"{executed}, partly uninterpreted", "uninterpreted")


def _needs_blackwell(minimum):
    return bool(minimum) and MinimumVersion("", minimum).lowest_architecture >= FIRST_BLACKWELL


def _from_text(forms):
    in_part = any(_needs_blackwell(minimum) for form in forms for minimum in form.minimum_versions.values())
    return _share((_needs_blackwell(form.since) for form in forms), "all", "some", "some" if in_part else "")


def instruction_page():
    recorded = recording.load()
    statements = (statement for group in recorded["groups"] for statement in group["results"])
    held = Counter(Spelling.of(statement.split()[0]).opcode for statement in statements)
    held += Counter(Spelling.of(case.spelling).opcode for case in products.cases().values())
    generator = Generator(Random(0))
    rows = [
        (
            f"`{opcode}`",
            _share((not form.approximate for form in forms), none="outline"),
            executed := _executed(forms),
            _provable(forms, generator, executed),
            f"{held[opcode]:,}" if held[opcode] else "",
            _from_text(forms),
        )
        for opcode, forms in sorted(forms_by_opcode().items())
    ]
    return INTRODUCTION.format(device=recorded["device"]) + "".join(f"| {' | '.join(row)} |\n" for row in rows)
