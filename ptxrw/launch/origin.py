"""Where a launch came from, so that a fault in it is reported with its line."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from difflib import get_close_matches
from typing import TypeAlias

from ptxrw.errors import InputError
from ptxrw.records import record

Place: TypeAlias = tuple[str | int, ...]
"""The keys and indices that lead to a JSON value: `("args", 2, "count")`."""

_DECODER = json.JSONDecoder()
_PUNCTUATION = re.compile(r"[\s,:]*")


@record
class LaunchOrigin:
    """A launch file and its text, which is valid JSON. A launch that was built in Python has none."""

    path: str = "<launch>"
    text: str = ""

    def error(self, place: Place, cause: str) -> InputError:
        steps = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in place).removeprefix(".")
        line = self.text.count("\n", 0, self._offset_of(place)) + 1 if self.text else None
        return InputError(self.path, f"{steps}: {cause}" if steps else cause, line)

    def _offset_of(self, place: Place) -> int:
        offset = self._skip_punctuation(0)
        with suppress(RecursionError):  # a neighbour may be nested to the very limit of the JSON reader
            for step in place:
                offset = self._offset_of_member(offset, step)
        return offset

    def _offset_of_member(self, container: int, wanted: str | int) -> int:
        """The start of a member of the list or object at `container`; if it has none such, its own."""
        if self.text[container] not in "[{":
            return container
        offset, index = self._skip_punctuation(container + 1), 0
        while self.text[offset] not in "]}":
            key: object = index
            if self.text[container] == "{":
                key, offset = self._read_value(offset)
            if key == wanted:
                return offset
            offset, index = self._read_value(offset)[1], index + 1
        return container

    def _read_value(self, offset: int) -> tuple[object, int]:
        value, end = _DECODER.raw_decode(self.text, offset)
        return value, self._skip_punctuation(end)

    def _skip_punctuation(self, offset: int) -> int:
        punctuation = _PUNCTUATION.match(self.text, offset)
        return punctuation.end() if punctuation else offset


def suggestion(word: str, choices: Iterable[str]) -> str:
    """The end of a message about an unknown word: the nearest choice, or else the first few."""
    known = list(choices)
    if nearest := get_close_matches(word[:100], known, n=1):
        return f"did you mean '{nearest[0]}'?"
    return f"the choices are {', '.join(known[:20])}" if known else "there is none to choose from"
