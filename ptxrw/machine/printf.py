"""C's `printf`, where Python's `%` is not quite it."""

import re
import struct
from collections.abc import Callable

from ptxrw.records import record
from ptxrw.terms.operators import mask, to_signed
from ptxrw.undecided import UndecidedError

_CONVERSION = re.compile(
    r"%(?P<flags>[-+ #0]*)(?P<width>\*|\d{0,3})(?:\.(?P<precision>\*|\d{0,3}))?(?P<length>hh?|ll?|[zjt])?(?P<kind>.)",
    re.DOTALL,
)
_INTEGERS = "diuoxX"
_FLOATS = "fFeEgG"
_WIDEST_FIELD = 999


@record
class _Field:
    flags: str
    width: int  # negative to pad on the right
    precision: int | None

    def padded(self, text: str) -> str:
        return text.ljust(abs(self.width)) if "-" in self.flags or self.width < 0 else text.rjust(self.width)

    def of_float(self, bits: int, kind: str) -> str:
        (value,) = struct.unpack("<d", bits.to_bytes(8, "little"))
        precision = "" if self.precision is None else f".{self.precision}"
        return f"%{self.flags}*{precision}{kind}" % (self.width, value)

    def of_integer(self, value: int, kind: str) -> str:
        digits = format(abs(value), kind if kind in "oxX" else "d") if value or self.precision != 0 else ""
        digits = digits.zfill(self.precision or 0)
        prefix = self._prefix(value, kind, digits)
        if "0" in self.flags and "-" not in self.flags and self.precision is None:
            digits = digits.zfill(self.width - len(prefix))
        return self.padded(prefix + digits)

    def _prefix(self, value: int, kind: str, digits: str) -> str:
        if kind in "di":
            return "-" if value < 0 else next((sign for sign in "+ " if sign in self.flags), "")
        if "#" not in self.flags or kind == "u":
            return ""
        if kind == "o":
            return "" if digits.startswith("0") else "0"
        return f"0{kind}" if value else ""


def formatted(pattern: str, next_argument: Callable[[int], int], text_at: Callable[[int], str]) -> str:
    """Formats the arguments. `next_argument` is given the size of the next one, in bytes."""

    def number(written: str) -> int:
        value = to_signed(next_argument(4), 32) if written == "*" else int(written or 0)
        return max(-_WIDEST_FIELD, min(value, _WIDEST_FIELD))

    def converted(conversion: re.Match[str]) -> str:
        kind, length = conversion["kind"], conversion["length"] or ""
        if kind == "%":
            return kind
        if kind not in f"{_INTEGERS}{_FLOATS}csp":
            raise UndecidedError(f"the executor's printf has no {conversion[0]!r}")
        width = number(conversion["width"])
        precision = -1 if conversion["precision"] is None else number(conversion["precision"])
        field = _Field(conversion["flags"], width, None if precision < 0 else precision)
        size = 4 if kind in f"{_INTEGERS}c" and length in ("", "h", "hh") else 8
        bits, value_width = next_argument(size), 8 * size >> length.count("h")
        if kind in _INTEGERS:
            bits &= mask(value_width)
            return field.of_integer(to_signed(bits, value_width) if kind in "di" else bits, kind)
        if kind in _FLOATS:
            return field.of_float(bits, kind)
        if kind == "s":
            return field.padded(text_at(bits)[: field.precision] if bits else "(null)")
        return field.padded(chr(bits & mask(8)) if kind == "c" else f"{bits:#x}" if bits else "(nil)")

    return _CONVERSION.sub(converted, pattern)
