"""What the grammar never sees: comments, line markers, embedded source, a BOM and the NUL that ends nvrtc's output."""

import re
from collections.abc import Iterator

from ptxrw.syntax import tokens
from ptxrw.syntax.tokens import GrammarError

_LINE_MARKER = rf"#[ \t]*(?:line[ \t]*)?\d++[ \t]*{tokens.STRING}[ \t\d]*+"
# Strings are matched so that `//` inside one starts no comment.
_COMMENT_OR_STRING = tokens.compiled(rf'//[^\n]*+|/\*(?s:.*?\*/|.*)|{_LINE_MARKER}|"[^"\n]*+"?')
_SOURCE_BEGIN, _SOURCE_END = ".source_begin", ".source_end"
_EMBEDDED_SOURCE = rf"\{_SOURCE_BEGIN}{tokens.WORD_END}(?s:.*?\n[ \t]*+\{_SOURCE_END}|.*)"
_WITH_EMBEDDED_SOURCE = tokens.compiled(f"{_COMMENT_OR_STRING.pattern}|{_EMBEDDED_SOURCE}")


def _pattern_for(text: str) -> re.Pattern[str]:
    """Stopping at every dot is slow, and few modules have the source of another language in them."""
    return _WITH_EMBEDDED_SOURCE if _SOURCE_BEGIN in text else _COMMENT_OR_STRING


def comments_in(text: str) -> Iterator[re.Match[str]]:
    return (found for found in _pattern_for(text).finditer(_trimmed(text)) if found[0][0] in "/#")


def code_of(text: str) -> str:
    """The text with spaces for all that is not code, so that offsets stay as they are."""
    code = _pattern_for(text).sub(_blanked, _trimmed(text))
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
    if text.startswith(_SOURCE_BEGIN) and not text.endswith(_SOURCE_END):
        raise GrammarError(found.start(), cause=f"the file ends inside this source, which has no `{_SOURCE_END}`")
    return " " * len(text)
