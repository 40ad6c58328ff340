"""What the grammar never sees: comments, a preprocessor's line markers, a BOM and the NUL that ends nvrtc's output."""

import re
from collections.abc import Iterator

from ptxrw.syntax import tokens
from ptxrw.syntax.tokens import GrammarError

_LINE_MARKER = rf"#[ \t]*(?:line[ \t]*)?\d++[ \t]*{tokens.STRING}[ \t\d]*+"
# Strings are matched so that `//` inside one starts no comment.
_COMMENT_OR_STRING = tokens.compiled(rf'//[^\n]*+|/\*(?s:.*?\*/|.*)|{_LINE_MARKER}|"[^"\n]*+"?')


def comments_in(text: str) -> Iterator[re.Match[str]]:
    return (found for found in _COMMENT_OR_STRING.finditer(_trimmed(text)) if not found[0].startswith('"'))


def code_of(text: str) -> str:
    """The text with spaces for all that is not code, so that offsets stay as they are."""
    code = _COMMENT_OR_STRING.sub(_blanked, _trimmed(text))
    return f" {code[1:]}" if code.startswith("\ufeff") else code


def _trimmed(text: str) -> str:
    return text.rstrip(tokens.WHITESPACE + "\0")


def _blanked(found: re.Match[str]) -> str:
    text = found[0]
    if text.startswith('"'):
        if not text.endswith('"', 1):
            raise GrammarError(found.start(), cause="this string has no closing quote")
        return text
    if text.startswith("/*") and not text.endswith("*/", 2):
        raise GrammarError(found.start(), cause="the file ends inside this comment, which has no `*/`")
    return " " * len(text)
