"""Edits to source text. Every byte outside an edit stays as it was."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True, order=True)
class Edit:
    """Puts `text` in the place of `source.text[start:end]`."""

    start: int
    end: int
    text: str
