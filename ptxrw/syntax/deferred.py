"""Bodies of functions that are skipped at first, so that a worker reads only those that it checks."""

from collections.abc import Callable
from functools import cached_property

from ptxrw.syntax import tokens
from ptxrw.syntax.tree import Scope, Statement

# Braces in strings and in `@@DWARF` lines do not count. A vector is passed over whole, since there are many.
_UP_TO_A_BRACE = tokens.compiled(rf'(?:[^{{}}"@]++|@@DWARF[^\n]*+|@|{tokens.STRING}|\{{[^{{}}"@]*+\}})*+([{{}}])')


def end_of_braces(code: str, opening: int) -> int | None:
    """The offset after the `}` that closes the `{` at `opening`."""
    depth, position = 1, opening + 1
    while depth and (brace := _UP_TO_A_BRACE.match(code, position)):
        depth += 1 if brace[1] == "{" else -1
        position = brace.end()
    return None if depth else position


class DeferredBody(Scope):
    """A body that is parsed when its statements are first asked for, which may raise InputError."""

    _read: Callable[[int, int], tuple[Statement, ...]]

    def __init__(self, start: int, end: int, read: Callable[[int, int], tuple[Statement, ...]]) -> None:
        for name, value in (("start", start), ("end", end), ("_read", read)):
            object.__setattr__(self, name, value)

    @cached_property
    def statements(self) -> tuple[Statement, ...]:
        return self._read(self.start, self.end)

    def forget(self) -> None:
        """Frees the statements. They are read again if they are asked for."""
        vars(self).pop("statements", None)
