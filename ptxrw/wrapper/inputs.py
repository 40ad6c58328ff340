"""Reading ptxas's inputs, and putting the fixed text where ptxas will find it."""

import os

from ptxrw.errors import InputError
from ptxrw.wrapper.arguments import Argument, PtxasCall
from ptxrw.wrapper.callers import is_written_by_nvcc
from ptxrw.wrapper.outcome import WrapperOutcome

_MAX_BYTES = 512 * 2**20
_LONGEST_NAME = 400
_DEBUG_OPTIONS = ("--device-debug", "-g", "--generate-line-info", "-lineinfo")
# Some releases crash on a name with an accent or a quote in a `#line` directive.
_PLAIN_NAME = bytes(code if 32 <= code < 127 and code not in b'"\\' else ord("?") for code in range(256))


class PtxasInput:
    def __init__(self, call: PtxasCall, argument: Argument) -> None:
        self._call = call
        self._argument = argument
        self._is_file = not argument.is_ptx_text and argument.value != "-" and os.path.isfile(argument.value)
        self.name = "application ptx input" if argument.is_ptx_text else argument.value  # as ptxas has it

    def read(self) -> bytes:
        if self._argument.is_ptx_text:
            return os.fsencode(self._argument.value)
        path = self.name if self._is_file else self._saved()
        if os.path.getsize(path) > _MAX_BYTES:
            raise InputError(self.name, f"is larger than the limit of {_MAX_BYTES // 2**20} MiB")
        with open(path, "rb") as file:
            return file.read()

    def replace(self, fixed: bytes, outcome: WrapperOutcome) -> None:
        """nvcc embeds its own file after ptxas has run, so that one is rewritten. Any other is left alone."""
        if self._is_file and is_written_by_nvcc(self.name):
            draft = f"{self.name}.{os.getpid()}.tmp"
            _write(draft, fixed)
            os.replace(draft, self.name)
        else:
            copy = _nameless_file()
            _write(copy, self._as_the_original(fixed, outcome))
            self._call.redirect(self._argument, copy)

    def _saved(self) -> str:
        """A pipe can be read only once, so ptxas gets a copy whatever happens later."""
        from shutil import copyfileobj

        copy = _nameless_file()
        with open(os.dup(0) if self.name == "-" else self.name, "rb") as pipe, open(copy, "wb") as file:
            self._call.redirect(self._argument, copy)
            copyfileobj(pipe, file)
        return copy

    def _as_the_original(self, fixed: bytes, outcome: WrapperOutcome) -> bytes:
        """With `#line` directives, by which ptxas's messages name the original and its lines."""
        name = os.fsencode(self.name)[-_LONGEST_NAME:].translate(_PLAIN_NAME)
        starts = [(0, 1), *outcome.shifts]
        if outcome.is_legal and (self._call.has(*_DEBUG_OPTIONS) or b".file" in fixed):
            # Debug data embeds the text that was assembled and points into it, so the numbers must be that text's.
            # The one directive takes the place of an opening comment.
            starts = [(fixed.index(b"\n") + 1 if fixed.startswith(b"//") else 0, 2)]
        ends = [*(offset for offset, _ in starts[1:]), len(fixed)]
        stretches = zip(starts, ends, strict=True)
        return b"".join(b'#line %d "%b"\n%b' % (line, name, fixed[start:end]) for (start, line), end in stretches)


def _nameless_file() -> str:
    """A path that ptxas can open, to a file that is gone when ptxas ends, however it ends."""
    path = os.path.join(os.environ.get("TMPDIR") or "/tmp", f"ptxrw-{os.urandom(8).hex()}")
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
    os.unlink(path)
    os.set_inheritable(descriptor, True)
    return f"/dev/fd/{descriptor}"


def _write(path: str, content: bytes) -> None:
    with open(path, "wb") as file:
        file.write(content)
