"""`verify` validates the fixes of many findings in few steps, and still tells the good from the bad."""

import pytest
from support.bench.modules import leaking_function
from support.kernels import kernel
from support.rules import findings

from ptxrw.budget import Budget
from ptxrw.findings import Category, Severity
from ptxrw.isa.binding import bind
from ptxrw.rewrite import validation
from ptxrw.rewrite.batches import best_fixes
from ptxrw.rewrite.options import Options
from ptxrw.rewrite.passes import Diagnosis, Remedy, Rule
from ptxrw.rewrite.runner import Detection
from ptxrw.syntax.edits import replace
from ptxrw.syntax.parser import parse_text


@pytest.fixture
def parses(monkeypatch):
    parsed, parse = [], validation.parse
    monkeypatch.setattr(validation, "parse", lambda source: parsed.append(source) or parse(source))
    return parsed


@pytest.mark.parametrize("count", [6, 18])
def test_the_findings_of_one_function_take_one_parse(parses, count):
    found = findings(leaking_function(count), "leaking-pack", fixes=True)
    assert [finding.fix.proved for finding in found] == [True] * count
    assert len({finding.fix.diff for finding in found}) == count
    assert "with the function's other fixes" in found[0].fix.evidence
    assert len(parses) == 1


def test_the_findings_of_many_functions_take_one_parse_and_each_has_its_own_proof(parses):
    header, entry, body = leaking_function(1).partition(".visible .entry long")
    found = findings(header + "".join(f"{entry}{number}{body}" for number in range(6)), "leaking-pack", fixes=True)
    assert [finding.fix.proved for finding in found] == [True] * 6
    assert "other fixes" not in found[0].fix.evidence
    assert len(parses) == 1


def test_a_wrong_remedy_among_many_is_singled_out_and_the_next_one_is_tried():
    stores = "".join(f"st.global.u32 [%d1+{4 * number}], {number};\n" for number in range(8))
    program = bind(parse_text(kernel(f"ld.param.u64 %d1, [dst];\n{stores}")))
    rule = Rule("respell", Category.CLEANUP, "Respells a store.")

    def detection(number):
        operation = program.routines["k"].operations[number + 1]
        values = {2: [99], 5: [99, 5]}.get(number, [number])
        edits = (f"st.global.b32 [%d1+{4 * number}], {value};" for value in values)
        remedies = tuple(Remedy(text, (replace(program.source, operation.instruction, text),)) for text in edits)
        return Detection(rule, "k", Diagnosis(Severity.NOTE, operation, "respell it", remedies=remedies))

    validator = validation.FixValidator(program, Options(), Budget())
    fixes = best_fixes(program.source, validator, list(map(detection, range(8))))
    assert [fix.proved for fix in fixes] == [number != 2 for number in range(8)]
    assert fixes[5].description.endswith(", 5;")
