from pathlib import Path

from support.cli import ptxrw

PAGE = Path(__file__).parents[1] / "docs/rules.md"


def test_the_page_of_rules_is_current():
    is_current = ptxrw("rules", "--no-config", "--format", "markdown").stdout == PAGE.read_text(encoding="utf-8")
    assert is_current, "docs/rules.md is out of date; run bin/document-rules"
