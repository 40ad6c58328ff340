import re
from random import Random

import pytest

from ptxrw.syntax.diff import unified_diff
from ptxrw.syntax.edits import Edit, apply_edits, delete, insert_after, insert_before, overlap, replace
from ptxrw.syntax.parser import parse_statements
from ptxrw.syntax.source import Source
from ptxrw.syntax.tree import Instruction, Label


def edited(text, make, *statements):
    """The text after an edit at the instruction `old;` or the label `old:`."""
    source = Source("k.ptx", text)
    wanted = (Instruction(0, 0, None, "old", ()), Label(0, 0, "old"))
    (node,) = (statement for statement in parse_statements(source) if statement in wanted)
    return apply_edits(source, [make(source, node, *statements)]).text


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("make", "before", "after"),
    [
        (replace, "\told; // why\n", "\ta;\n\tb; // why\n"),
        (replace, "x; old; y;\n", "x; a; b; y;\n"),
        (insert_before, "x;\n  old;\n", "x;\n  a;\n  b;\n  old;\n"),
        (insert_before, "L: old;\n", "L: a; b; old;\n"),
        (insert_before, "/*\n*/ old;\n", "/*\n*/ a; b; old;\n"),
        (insert_after, "\told; // why\nx;\n", "\told; // why\n\ta;\n\tb;\nx;\n"),
        (insert_after, "old:\n\tx;\n", "old:\n\ta;\n\tb;\n\tx;\n"),
        (insert_after, "old; x;\n", "old; a; b; x;\n"),
        (insert_after, "old; /*\n*/\n", "old; a; b; /*\n*/\n"),
        (insert_after, "x;\nold;", "x;\nold; a; b;"),
    ],
)
def test_new_statements_fit_in(make, before, after, ending):
    assert edited(before.replace("\n", ending), make, "a;", "b;") == after.replace("\n", ending)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("x;\n\told;\ny;\n", "x;\ny;\n"),
        ("x;\r\n\told\r\n;\r\n", "x;\r\n"),
        ("\told; // why\n", "\t// why\n"),
        ("x; old; y;\n", "x; y;\n"),
        ("x;\nold;", "x;\n"),
    ],
)
def test_delete(before, after):
    assert edited(before, delete) == edited(before, replace) == after


@pytest.mark.parametrize("make", [replace, insert_before, insert_after])
def test_a_new_comment_swallows_no_code(make):
    text = edited("x; old; y;\n", make, "a; // why")
    assert {"x", "a", "y"} <= {statement.spelling for statement in parse_statements(Source("k.ptx", text))}


def test_nodes_are_printed():
    assert edited("old;\n", replace, Instruction(0, 0, None, "ret", ())) == "ret;\n"


def test_edits_around_one_statement_go_together():
    source = Source("k.ptx", "\told;\n")
    (node,) = parse_statements(source)
    edits = [
        delete(source, node),
        insert_after(source, node, "c;"),
        *(insert_before(source, node, new) for new in ("b;", "a;")),
    ]
    assert apply_edits(source, edits).text == "\tb;\n\ta;\n\tc;\n"


@pytest.mark.parametrize("other", [Edit(2, 5, "x"), Edit(4, 6, ""), Edit(3, 3, "x"), Edit(0, 9, "")])
def test_overlapping_edits_are_refused(other):
    assert overlap(Edit(2, 5, ""), other)
    with pytest.raises(ValueError, match="overlap"):
        apply_edits(Source("k.ptx", "0123456789"), [Edit(2, 5, ""), other])


def test_an_edit_outside_the_text_is_refused():
    with pytest.raises(ValueError, match="outside"):
        apply_edits(Source("k.ptx", "ret;"), [Edit(4, 5, "")])


def diff(before, after):
    return unified_diff(Source("a.ptx", before), Source("b.ptx", after))


def test_a_diff():
    assert diff("a\n", "a\n") == ""
    assert diff("a\r\nb", "a\r\nc\n") == (
        "--- a.ptx\n+++ b.ptx\n@@ -1,2 +1,2 @@\n a\r\n-b\n\\ No newline at end of file\n+c\n"
    )


def patched(lines, patch):
    result, position = [], 0
    for line in patch.splitlines(keepends=True)[2:]:
        if hunk := re.match(r"@@ -(\d+),(\d+)", line):
            start = int(hunk[1]) - (hunk[2] != "0")
            result += lines[position:start]
            position = start
            continue
        if line[0] in " -":
            assert lines[position] == line[1:]
            position += 1
        if line[0] in " +":
            result.append(line[1:])
    return result + lines[position:]


def test_any_diff_applies():
    random = Random(0)
    for _ in range(300):
        old = random.choices(["a\n", "b\n", "c\n", "d\n"], k=random.randrange(40))
        new = old.copy()
        for _ in range(random.randrange(4)):
            position = random.randrange(len(new) + 1)
            new[position : position + random.randrange(6)] = random.choices(["a\n", "e\n"], k=random.randrange(6))
        assert patched(old, diff("".join(old), "".join(new))) == new


def test_a_diff_of_a_long_repetitive_file_shows_only_the_changes():
    old = [f"add {number % 50};\n" for number in range(100_000)]
    new = [line if number % 97 else f"zero;\n{line}" for number, line in enumerate(old)]
    changes = [line for line in diff("".join(old), "".join(new)).split("\n")[2:] if line.startswith(("+", "-"))]
    assert changes == ["+zero;"] * 1031
