"""Leads from a line of PTX to the source that it was compiled from, by the `.file` and `.loc` directives."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import PureWindowsPath

from ptxrw.findings import Origin
from ptxrw.isa.legality.names import statements_in
from ptxrw.syntax import tree
from ptxrw.syntax.source import Source

# These are compiled on first use, since most runs of `lint` have no finding to place.
_INLINE_ASM = r"// (begin|end) inline asm"
_COMMENTED_CALLER = r"@\[ ([^@\]]{1,4096}):([0-9]{1,9}):([0-9]{1,9})"
_LIBRARY = r"(^|/)(site-packages|dist-packages|triton/language|usr/include)/|cuda[^/]*/(.*/)?include/"
_MOST_FRAMES = 64

Frames = tuple[Origin, ...]
"""The places that an instruction was inlined through: the function's own line first, and the innermost last."""


def authors_line(frames: Sequence[Origin]) -> Origin | None:
    """Returns the innermost frame that is not in a library. The file of the function itself never counts as one."""
    own = (each for each in reversed(frames) if each.path == frames[0].path or not _is_in_library(each))
    return next(own, None)


def _is_in_library(frame: Origin) -> bool:
    return re.search(_LIBRARY, frame.path.replace("\\", "/")[-4096:]) is not None


class SourceMap:
    def __init__(self, source: Source, module: tree.Module) -> None:
        self._source = source
        self._module = module
        self._tables: dict[int, tuple[list[int], list[Frames]]] = {}

    def frames_at(self, offset: int) -> Frames:
        """Returns the frames of the statement at an offset of the text. Code with no source line has none."""
        functions = self._functions if self._files else []
        if (at := bisect_right(functions, offset, key=lambda function: function.start) - 1) < 0:
            return ()
        if at not in self._tables:
            entries = list(self._entries(functions[at]))
            self._tables[at] = [start for start, _ in entries], [frames for _, frames in entries]
        starts, frames = self._tables[at]
        return frames[last - 1] if (last := bisect_right(starts, offset)) and offset < functions[at].end else ()

    def frames_of_line(self, line: int) -> Frames:
        return self.frames_at(self._source.offset_of(line) + len(self._source.line_text(line).rstrip()) - 1)

    def _entries(self, function: tree.Function) -> Iterator[tuple[int, Frames]]:
        """LLVM adds one to the line number for each line of inline assembly, so a `.loc` in there is passed over."""
        marks = list(re.compile(_INLINE_ASM).finditer(self._source.text, function.start, function.end))
        latest: dict[tuple[str, ...], Frames] = {}
        for each in statements_in(function.body):
            if not (isinstance(each, tree.Directive) and each.name == "loc"):
                continue
            if (mark := bisect_right(marks, each.start, key=re.Match.start)) and marks[mark - 1][1] == "begin":
                continue
            if "inlined_at" in each.arguments:
                callers = latest.get(each.arguments[-3:]) or self._frame(each.arguments[-3:])
            else:
                callers = self._commented_callers(each)
            latest[each.arguments[:3]] = frames = (*callers[:_MOST_FRAMES], *self._frame(each.arguments[:3]))
            yield each.start, frames

    def _frame(self, place: tuple[str, ...]) -> Frames:
        match place:
            # Line 0 marks code that no source line stands behind.
            case (file, line, column) if file in self._files and line.isdecimal() and column.isdecimal() and int(line):
                return (Origin(self._files[file], int(line), int(column)),)
        return ()

    def _commented_callers(self, directive: tree.Directive) -> Frames:
        """An older LLVM names the callers only in a comment, as in `// standard.py:291:36 @[ kernel.py:48:38 ]`."""
        comment = self._source.line_text(self._source.line_of(directive.start)).partition("//")[2]
        callers = reversed(re.findall(_COMMENTED_CALLER, comment))
        return tuple(
            Origin(self._path_named(name), int(line), int(column)) for name, line, column in callers if int(line)
        )

    def _path_named(self, name: str) -> str:
        """A comment leaves the folder out."""
        paths = {path for path in self._files.values() if PureWindowsPath(path).name == name}
        return paths.pop() if len(paths) == 1 else name

    @cached_property
    def _functions(self) -> list[tree.Function]:
        return [each for each in self._module.statements if isinstance(each, tree.Function)]

    @cached_property
    def _files(self) -> dict[str, str]:
        directives = (statement for statement in self._module.statements if isinstance(statement, tree.Directive))
        entries = (directive.arguments for directive in directives if directive.name == "file")
        return {entry[0]: entry[1].strip('"').replace("\\\\", "\\") for entry in entries if len(entry) > 1}
