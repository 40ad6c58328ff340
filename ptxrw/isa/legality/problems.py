"""What the legality check finds, and the words that its messages share."""

from collections.abc import Iterable
from difflib import get_close_matches
from enum import Enum, auto

from ptxrw.records import record
from ptxrw.syntax.tokens import quoted
from ptxrw.syntax.tree import Node

NO_32_BITS = "ptxas no longer assembles 32-bit programs"


class ViolationKind(Enum):
    SPELLING = auto()
    OPERAND = auto()
    ADDRESS = auto()
    CALL = auto()
    UNDECLARED = auto()
    DUPLICATE = auto()
    MINIMUM_VERSION = auto()
    DECLARATION = auto()
    BEYOND_TABLE = auto()  # the table cannot tell, so this one is no error


@record
class Violation:
    kind: ViolationKind
    node: Node
    message: str
    related: tuple[tuple[Node, str], ...] = ()
    is_certain: bool = True  # False where a version that the table does not know may have made it legal


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence to end a message with, if a known word is close."""
    nearest = get_close_matches(word[:80], list(known), n=1)
    return f". Did you mean {quoted(nearest[0])}?" if nearest else ""
