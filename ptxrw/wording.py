"""Phrases that messages share."""

from collections.abc import Iterable


def either(words: Iterable[str]) -> str:
    *others, last = words
    return f"{', '.join(others)} or {last}" if others else last


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or f'{noun}s'}"


def likely_slip(rest: str) -> str:
    """Ends a message about JSON or TOML with the usual cause of a failure at the start of this text, if one fits."""
    if rest.startswith("```"):
        return "; remove the Markdown fence"
    if rest.startswith(("//", "/*", "#")):
        return "; the format has no such comments"
    if rest.startswith(("}", "]")):
        return "; is there a comma too many, or a value missing?"
    if rest.startswith("\r"):
        return "; a line must end in LF or CRLF"
    return "" if rest[:1].isascii() else f"; the character U+{ord(rest[0]):04X} is not ASCII"
