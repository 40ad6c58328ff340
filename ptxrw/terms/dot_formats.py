"""The formats in which a tensor core takes its factors and sums their products."""

from dataclasses import dataclass

from ptxrw.terms.floats import Format

USUAL_KEPT_BITS = 25


@dataclass(frozen=True)
class DotFormats:
    result: Format
    left: Format
    right: Format
    kept_bits: int = USUAL_KEPT_BITS  # after the point, when the products are aligned
    widens_bytes: bool = True  # eight-bit factors are multiplied as f16, in two rounds
    scale: Format | None = None  # of the numbers by which the equal parts of a row or a column are multiplied
    scale_count: int = 0  # of those parts


def stored_width(element: Format) -> int:
    """Returns the bits that a factor's element takes in a word. tf32 lies in the top ones, and others in the lowest."""
    return 1 << (element.width - 1).bit_length()


def sign_bits(element: Format, width: int) -> int:
    """Returns the mask of the signs of the elements that are packed in so many bits."""
    stored = stored_width(element)
    sign = 1 << stored - 1 if stored == 32 else element.sign_bit
    return sum(sign << low for low in range(0, width, stored))
