"""JSON values that know their place, with checked access to them."""

from __future__ import annotations

import json
import math
import re
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path

from ptxrw.errors import InputError
from ptxrw.files import read_bytes
from ptxrw.launch.elements import Bits, ElementType, Value
from ptxrw.launch.origin import LaunchOrigin, Place, suggestion
from ptxrw.records import record
from ptxrw.wording import likely_slip

FILE_SIZE_LIMIT = 32 * 2**20
NON_FINITE = {"nan": math.nan, "inf": math.inf, "-inf": -math.inf}
_BIT_PATTERN = re.compile("0[xX][0-9a-fA-F]{1,16}")


@record
class JsonNode:
    content: object
    origin: LaunchOrigin
    place: Place = ()

    def error(self, cause: str) -> InputError:
        return self.origin.error(self.place, cause)

    def unexpected(self, expected: str) -> InputError:
        match self.content:
            case dict():
                found = "an object"
            case list():
                found = f"a list of {len(self.content)}"
            case _:
                found = json.dumps(self.content, default=repr)[:40]
        return self.error(f"expected {expected}, found {found}")

    def members(self, required: Collection[str], optional: Collection[str] = ()) -> dict[str, JsonNode]:
        """The members of an object that has all the required keys and no unknown one."""
        members = self.entries()
        for key, member in members.items():
            if key not in required and key not in optional:
                raise member.error(f"unknown key; {suggestion(key, [*required, *optional])}")
        for key in required:
            if key not in members:
                raise self.error(f"the key '{key}' is missing")
        return members

    def entries(self) -> dict[str, JsonNode]:
        if not isinstance(self.content, dict):
            raise self.unexpected("an object")
        return {str(key): JsonNode(value, self.origin, (*self.place, str(key))) for key, value in self.content.items()}

    def items(self, *, may_be_empty: bool = False) -> Iterator[JsonNode]:
        if not isinstance(self.content, list) or not (self.content or may_be_empty):
            raise self.unexpected("a list" if may_be_empty else "a list that is not empty")
        return (JsonNode(item, self.origin, (*self.place, index)) for index, item in enumerate(self.content))

    def one_or_more(self) -> Iterator[JsonNode]:
        """The items of a list, or this value alone."""
        return self.items() if isinstance(self.content, list) else iter([self])

    def integer(self, least: int, most: int) -> int:
        if type(self.content) is not int or not least <= self.content <= most:
            raise self.unexpected(f"an integer from {least} to {most}")
        return self.content

    def boolean(self) -> bool:
        if not isinstance(self.content, bool):
            raise self.unexpected("true or false")
        return self.content

    def string(self) -> str:
        if not isinstance(self.content, str) or not self.content or not self.content.isprintable():
            raise self.unexpected("a name")
        return self.content

    def choice(self, choices: Collection[str]) -> str:
        if (word := self.string()) not in choices:
            raise self.error(f"'{word[:40]}' is unknown; {suggestion(word, choices)}")
        return word

    def one_of(self, choices: Collection[int]) -> int:
        if type(self.content) is not int or self.content not in choices:
            raise self.unexpected(f"one of {', '.join(map(str, choices))}")
        return self.content

    def value(self) -> Value:
        match self.content:
            case float() if math.isnan(self.content):
                return math.nan  # always the same object, so that equal launches compare equal
            case int() | float() if not isinstance(self.content, bool):
                return self.content
            case str() if self.content in NON_FINITE:
                return NON_FINITE[self.content]
            case str() if _BIT_PATTERN.fullmatch(self.content):
                return Bits(int(self.content, 16))
        raise self.unexpected('a number, "nan", "inf", "-inf" or bits such as "0x3c00"')

    def bits(self, element: ElementType) -> int:
        try:
            return element.encode(self.value())
        except ValueError as error:
            raise self.error(str(error)) from error


def read_json(path: Path) -> JsonNode:
    content = read_bytes(path, FILE_SIZE_LIMIT)
    try:
        text = content.decode("utf-8-sig")
        document = json.loads(text, object_pairs_hook=_object_without_repeats, parse_float=_finite_float)
    except UnicodeDecodeError as error:
        raise InputError(str(path), "is not UTF-8 text", content.count(b"\n", 0, error.start) + 1) from error
    except json.JSONDecodeError as error:
        cause = (
            f"is not valid JSON: {error.msg}{likely_slip(error.doc[error.pos :])}" if error.doc.strip() else "is empty"
        )
        raise InputError(str(path), cause, error.lineno, error.colno) from error
    except RecursionError:
        raise InputError(str(path), "is nested too deeply to be a launch file") from None
    except ValueError as error:
        raise InputError(str(path), str(error).partition(";")[0]) from error
    return JsonNode(document, LaunchOrigin(str(path), text))


def _object_without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
    members = dict(pairs)
    if len(members) < len(pairs):
        ((repeated, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"has the key '{repeated[:40]}' twice in one object")
    return members


def _finite_float(literal: str) -> float:
    if math.isinf(number := float(literal)):
        raise ValueError(f"has the number {literal[:40]}, which is too large for any type")
    return number
