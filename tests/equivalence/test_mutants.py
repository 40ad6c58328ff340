"""A quick sample of the mutation test. `bin/mutate` runs a large one."""

from random import Random

import pytest
from support.kernels import CORPUS
from support.mutants.judging import MODES, Judgement, subjects
from support.mutants.mutations import PROTOCOL_OPERANDS, Mutator


@pytest.mark.parametrize("pattern", ["cuda/half2_bias.ptx", "cuda/warp_scan.ptx", "triton/masked.ptx"])
def test_no_mutant_that_differs_is_proved(pattern):
    (subject,) = subjects(pattern)
    judgements = [subject.judged(subject.mutant(seed), seconds=0.3) for seed in range(4)]
    assert [f"{each}: {each.errors}" for each in judgements if each.errors] == []
    assert any(each.is_shown_to_differ for each in judgements)


def test_a_false_proof_would_be_noticed():
    answers = {mode: {"prover": "proved"} for mode in MODES}
    assert len(Judgement("kernel", None, True, answers).errors) == len(MODES)
    assert Judgement("kernel", None, False, answers).errors == []


def test_mutants_are_seeded_and_of_every_kind():
    text = (CORPUS / "llvm/gcd.ptx").read_text()
    mutants = [Mutator(text, Random(seed)).mutant() for seed in range(40)]
    assert mutants[0] == Mutator(text, Random(0)).mutant()
    assert len({mutant.kind for mutant in mutants}) == 7
    assert text not in {mutant.text for mutant in mutants}


def test_the_protocol_of_a_kernel_is_mutated_in_every_way():
    text = (CORPUS / "hopper/wgmma_specialised.ptx").read_text()
    kinds = {Mutator(text, Random(seed), only_protocol=True).mutant().kind for seed in range(24)}
    assert kinds == {*PROTOCOL_OPERANDS, "dropped order", "moved order"}


def test_a_false_clean_would_be_noticed():
    answers = {mode: {} for mode in MODES}
    judgement = Judgement("kernel", None, True, answers, "clean", depends_on_schedule=True)
    assert judgement.errors == ["wrongly called clean"]
