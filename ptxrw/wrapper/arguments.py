"""Finds the inputs on ptxas's command line, reads them, and puts the fixed text where ptxas will find it."""

import os

from ptxrw.errors import InputError
from ptxrw.wrapper.nvcc import is_written_by_nvcc
from ptxrw.wrapper.results import WrapperOutcome

_OPTION_FILES = ("--options-file", "-optf")
_INPUT_AS_STRING = ("--input-as-string", "-ias")
# The value of an option that is not here, as a later ptxas may have, is told from an input by naming no file.
_WITH_A_VALUE = (
    *_OPTION_FILES,
    *_INPUT_AS_STRING,
    *("--output-file", "-o", "--entry", "-e", "--gpu-name", "-arch", "--apply-controls", "--machine", "-m"),
    *("--opt-level", "--Ofast-compile", "-Ofc", "--register-usage-level", "-regUsageLevel"),
    *("--maxrregcount", "-maxrregcount", "--device-function-maxrregcount", "-func-maxrregcount"),
    *("--maxntid", "-maxntid", "--minnctapersm", "-minnctapersm", "--split-compile", "-split-compile"),
)
_MOST_NESTED_FILES = 16
_MAX_BYTES = 512 * 2**20
_LONGEST_NAME = 400
_DEBUG_OPTIONS = ("--device-debug", "-g", "--generate-line-info", "-lineinfo")
# Some releases crash on a name with an accent or a quote in a `#line` directive.
_PLAIN_NAME = bytes(code if 32 <= code < 127 and code not in b'"\\' else ord("?") for code in range(256))


class Argument:
    """An option with its value, or a value alone. `words` is how the command line spells it."""

    def __init__(self, option: str, value: str, words: list[str]) -> None:
        self.option = option
        self.value = value
        self.words = words

    @property
    def is_ptx_text(self) -> bool:
        return self.option in _INPUT_AS_STRING

    @property
    def is_input(self) -> bool:
        if self.option:
            return self.is_ptx_text
        return self.value == "-" or (os.path.exists(self.value) and not os.path.isdir(self.value))


class PtxasCall:
    def __init__(self, words: list[str]) -> None:
        self._typed = words
        self._arguments: list[Argument] = []
        self._is_edited = False

    def read(self) -> None:
        """Takes the command line apart, with the files of options that it names."""
        self._arguments = _arguments_of(self._typed, depth=0)

    def has(self, *options: str) -> bool:
        return any(argument.option in options for argument in self._arguments)

    @property
    def arch(self) -> str | None:
        """The architecture that is asked for, as in `sm_90a` or `compute_90`."""
        values = [argument.value for argument in self._arguments if argument.option in ("--gpu-name", "-arch")]
        return values[-1] if values else None

    @property
    def machine(self) -> str | None:
        """The architecture that code is made for, if the command line names one that is not virtual."""
        return self.arch if (self.arch or "").startswith("sm_") else None

    @property
    def overrides_directives(self) -> bool:
        return self.has("--override-directive-values", "-override-directive-values")

    @property
    def inputs(self) -> list[Argument]:
        return [argument for argument in self._arguments if argument.is_input]

    def redirect(self, argument: Argument, path: str) -> None:
        argument.words = [path]
        self._is_edited = True

    @property
    def words(self) -> list[str]:
        """What to give ptxas: the command line as it was typed, unless an input is redirected."""
        return [word for argument in self._arguments for word in argument.words] if self._is_edited else self._typed


def _arguments_of(words: list[str], depth: int) -> list[Argument]:
    arguments = []
    remaining = iter(words)
    for word in remaining:
        option, equals, value = word.partition("=") if word.startswith("-") and word != "-" else ("", "", word)
        argument = Argument(option, value, [word])
        takes_next = not equals and option in _WITH_A_VALUE
        if takes_next and (following := next(remaining, None)) is not None:
            argument = Argument(option, following, [word, following])
        if option not in _OPTION_FILES:
            arguments.append(argument)
            continue
        for path in argument.value.split(","):
            arguments += _arguments_of(_words_in(path, depth), depth + 1)
    return arguments


def _words_in(path: str, depth: int) -> list[str]:
    """ptxas knows double quotes and backslashes in a file of options, but no single quotes and no comments."""
    import shlex

    if depth >= _MOST_NESTED_FILES:
        raise InputError(path, "files of options are nested too deeply")
    if not os.path.isfile(path):  # a pipe must be left for ptxas to read
        raise InputError(path, "is not a regular file")
    with open(path, "rb") as file:
        reader = shlex.shlex(os.fsdecode(file.read()), posix=True)
    reader.whitespace_split, reader.commenters, reader.quotes = True, "", '"'
    return list(reader)


class PtxasInput:
    def __init__(self, call: PtxasCall, argument: Argument) -> None:
        self._call = call
        self._argument = argument
        self._is_file = not argument.is_ptx_text and argument.value != "-" and os.path.isfile(argument.value)
        self.name = "application ptx input" if argument.is_ptx_text else argument.value  # as ptxas has it

    def read(self) -> bytes:
        if self._argument.is_ptx_text:
            return os.fsencode(self._argument.value)
        return read_module(self.name if self._is_file else self._saved(), self.name)

    def replace(self, fixed: bytes, outcome: WrapperOutcome) -> None:
        """nvcc embeds its own file after ptxas has run, so that one is rewritten. Any other is left alone."""
        if self._is_file and is_written_by_nvcc(self.name):
            draft = f"{self.name}.{os.getpid()}.tmp"
            overwrite(draft, fixed)
            os.replace(draft, self.name)
        else:
            copy = _anonymous_file()
            overwrite(copy, self._with_line_directives(fixed, outcome))
            self._call.redirect(self._argument, copy)

    def _saved(self) -> str:
        """A pipe can be read only once, so ptxas gets a copy whatever happens later."""
        from shutil import copyfileobj

        copy = _anonymous_file()
        with open(os.dup(0) if self.name == "-" else self.name, "rb") as pipe, open(copy, "wb") as file:
            self._call.redirect(self._argument, copy)
            copyfileobj(pipe, file)
        return copy

    def _with_line_directives(self, fixed: bytes, outcome: WrapperOutcome) -> bytes:
        """Adds `#line` directives, so that ptxas's messages name the original file and its lines."""
        name = os.fsencode(self.name)[-_LONGEST_NAME:].translate(_PLAIN_NAME)
        starts = [(0, 1), *outcome.shifts]
        if outcome.is_legal and (self._call.has(*_DEBUG_OPTIONS) or b".file" in fixed):
            # Debug data embeds the text that was assembled and points into it, so the numbers must be that text's.
            # The one directive takes the place of an opening comment.
            starts = [(fixed.index(b"\n") + 1 if fixed.startswith(b"//") else 0, 2)]
        ends = [*(offset for offset, _ in starts[1:]), len(fixed)]
        spans = zip(starts, ends, strict=True)
        return b"".join(b'#line %d "%b"\n%b' % (line, name, fixed[start:end]) for (start, line), end in spans)


def read_module(path: str, name: str) -> bytes:
    if os.path.getsize(path) > _MAX_BYTES:
        raise InputError(name, f"is larger than the limit of {_MAX_BYTES // 2**20} MiB")
    with open(path, "rb") as file:
        return file.read()


def _anonymous_file() -> str:
    """A path that ptxas can open, to a file that is gone when ptxas ends, however it ends."""
    path = os.path.join(os.environ.get("TMPDIR") or "/tmp", f"ptxrw-{os.urandom(8).hex()}")
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
    os.unlink(path)
    os.set_inheritable(descriptor, True)
    return f"/dev/fd/{descriptor}"


def overwrite(path: str, content: bytes) -> None:
    with open(path, "wb") as file:
        file.write(content)
