"""Tells which of nvcc's flags only choose how a file is compiled.

Others can start a program, load a plug-in, read more flags from a file or write anywhere. nvcc also hands the values
of its flags to a shell, so even a macro must be free of the characters that a shell acts on.
"""

import re
from collections.abc import Sequence

_SWITCH = re.compile(
    r"-(O[0-3]|[Ggw]|m64|lineinfo|restrict|use_fast_math|Wno-deprecated-(gpu-targets|declarations)"
    r"|-(use_fast_math|restrict|generate-line-info|device-debug|disable-warnings)"
    r"|-?(expt-relaxed-constexpr|(expt-)?extended-lambda|extra-device-vectorization|allow-unsupported-compiler))"
)
_WITH_VALUE = re.compile(
    r"-[DUI]|-(O|isystem|include|std|arch|code|gencode|ftz|fmad|prec-div|prec-sqrt|maxrregcount|rdc|dopt)(?![\w-])"
    r"|--(define-macro|undefine-macro|include-path|system-include|pre-include|std|gpu-architecture|gpu-code|optimize"
    r"|generate-code|ftz|fmad|prec-div|prec-sqrt|maxrregcount|relocatable-device-code|dopt|diag-suppress)(?![\w-])"
)
_VALUE = re.compile(r"=?[\w./]([\w./=+-]|,(?!-))*", re.ASCII)  # nvcc splits a value at its commas


def first_unsafe(flags: Sequence[str]) -> str | None:
    words = iter(flags)
    for word in words:
        if _SWITCH.fullmatch(word):
            continue
        if not (name := _WITH_VALUE.match(word)):
            return word
        value = word[name.end() :] or next(words, "")
        if not _VALUE.fullmatch(value):
            return word if word.endswith(value) else f"{word} {value}"
    return None
