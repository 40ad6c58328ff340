"""ptxas's command line, as far as is needed to tell its inputs from the rest."""

import os

from ptxrw.errors import InputError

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
