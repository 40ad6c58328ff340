"""The flags of ptxas, from a user or from an artefact."""

import re
from collections.abc import Iterator, Sequence

from ptxrw.records import record
from ptxrw.toolchain.release import Release

DEFAULT_LEVEL = 3

_LEVEL = re.compile("(?:-O|--opt-level)[ =]?([0-3])")
_PLAIN_VALUE = re.compile("[a-z0-9]{1,8}(,[0-9]{1,4}){0,2}")

# An artefact is not trusted, so only these flags are taken from it. They steer the code, and name no file or program.
_SWITCHES = {
    "lineinfo": "generate-line-info",
    "suppress-debug-info": "suppress-debug-info",
    "no-bb-merge": "dont-merge-basicblocks",
    "ret-end": "return-at-end",
    "disable-optimizer-consts": "disable-optimizer-constants",
    "override-directive-values": "override-directive-values",
}
_WITH_A_VALUE = {
    "O": "opt-level",
    "Ofc": "Ofast-compile",
    "fmad": "fmad",
    "maxrregcount": "maxrregcount",
    "maxntid": "maxntid",
    "minnctapersm": "minnctapersm",
    "regUsageLevel": "register-usage-level",
    "regAllocOptLevel": "regAllocOptLevel",
    "dlcm": "def-load-cache",
    "dscm": "def-store-cache",
    "flcm": "force-load-cache",
    "fscm": "force-store-cache",
    "allow-expensive-optimizations": "allow-expensive-optimizations",
    "pic": "position-independent-code",
}
_SHORT_NAMES = {long: short for short, long in (_SWITCHES | _WITH_A_VALUE).items()}
_FIRST_RELEASES = {"-regAllocOptLevel": Release(12, 2)}


@record
class PtxasFlags:
    """An optimisation level, if one is named, and the other words. They are apart since a control run lowers it."""

    level: int | None = None
    words: tuple[str, ...] = ()

    @classmethod
    def given(cls, words: Sequence[str]) -> "PtxasFlags":
        """Takes a user's words as they are."""
        level, others, rest = None, [], list(words)
        while rest:
            count = 2 if rest[0] in ("-O", "--opt-level") else 1
            if named := _LEVEL.fullmatch(" ".join(rest[:count])):
                level = int(named[1])
            else:
                others += rest[:count]
            del rest[:count]
        return cls(level, tuple(others))

    @classmethod
    def recorded(cls, command_line: str) -> "PtxasFlags":
        """Takes the harmless flags of a command line that an artefact holds. `-g` stands for -O0."""
        words = command_line.replace("=", " ").split()
        flags = cls.given(list(dict.fromkeys(_harmless(words))))
        return cls(0, flags.words) if {"-g", "--device-debug"} & set(words) else flags

    @property
    def effective_level(self) -> int:
        return DEFAULT_LEVEL if self.level is None else self.level

    def known_to(self, release: Release) -> tuple[str, ...]:
        """Returns the words without those that this release is too old for."""
        return tuple(word for word in self.words if release >= _FIRST_RELEASES.get(word.partition("=")[0], release))


def _harmless(words: Sequence[str]) -> Iterator[str]:
    for word, following in zip(words, [*words[1:], ""], strict=False):
        name = _SHORT_NAMES.get(word.lstrip("-"), word.lstrip("-")) if word.startswith("-") else None
        if _LEVEL.fullmatch(word):
            yield word
        elif name in _SWITCHES:
            yield f"-{name}"
        elif name in _WITH_A_VALUE and _PLAIN_VALUE.fullmatch(following):
            yield f"-{name}={following}"
