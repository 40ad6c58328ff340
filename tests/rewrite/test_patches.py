import random

import pytest

from ptxrw.rewrite.patches import diff_of
from ptxrw.syntax.diff import unified_diff
from ptxrw.syntax.edits import Edit, apply_edits
from ptxrw.syntax.source import Source


@pytest.mark.parametrize("seed", range(20))
def test_the_diff_of_edits_is_that_of_the_whole_file(seed):
    chance = random.Random(seed)
    lines = [f"line {number};\n" for number in range(40)]
    source = Source("k.ptx", "".join(lines))
    edits = []
    for number in chance.sample(range(40), 3):
        start = source.text.index(lines[number])
        end = start + len(lines[number])
        edits.append(chance.choice([Edit(start, end, ""), Edit(start, start, "new;\n"), Edit(start, end - 2, "a;\nb")]))
    assert diff_of(source, edits) == unified_diff(source, apply_edits(source, edits))
