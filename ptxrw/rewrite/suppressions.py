"""`// ptxrw: ignore[rule, ...]`, at the end of a line or alone on the line before."""

import re

from ptxrw.rewrite.passes import Rule
from ptxrw.syntax.source import Source

_COMMENT = re.compile(r"//\s*ptxrw:\s*ignore\[([^\[\]]*)\]")


def is_suppressed(source: Source, line: int, rule: Rule) -> bool:
    comments = [_COMMENT.search(source.line_text(line))]
    if line > 1:
        comments.append(_COMMENT.match(source.line_text(line - 1).lstrip()))
    names = {name.strip() for comment in comments if comment for name in comment[1].split(",")}
    return rule.name in names or rule.category in names
