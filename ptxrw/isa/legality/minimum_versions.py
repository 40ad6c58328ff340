"""Versions and targets, and the lowest of each that a feature needs."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import TypeAlias

from ptxrw.isa.forms import Form, Spelling
from ptxrw.records import record
from ptxrw.wording import either

Version: TypeAlias = tuple[int, int]

_LAST_MINORS = {1: 5, 2: 3, 3: 2, 4: 3, 5: 1, 6: 5, 7: 8, 8: 8, 9: 5}
VERSIONS = [(major, minor) for major, last in _LAST_MINORS.items() for minor in range(last + 1)]
NEWEST_VERSION = VERSIONS[-1]

_TARGETS_BY_VERSION = {
    (1, 0): "10 11",
    (1, 2): "12 13",
    (2, 0): "20 21",
    (3, 0): "30",
    (3, 1): "35",
    (4, 0): "32 50",
    (4, 1): "37 52",
    (4, 2): "53",
    (5, 0): "60 61 62",
    (5, 1): "70",
    (6, 1): "72",
    (6, 2): "82",
    (6, 3): "75",
    (7, 0): "80",
    (7, 1): "86",
    (7, 4): "87",
    (7, 8): "89 90",
    (8, 0): "90a",
    (8, 6): "100 100a 101 101a",
    (8, 7): "120 120a",
    (8, 8): "100f 101f 103 103a 103f 120f 121 121a 121f",
    (9, 0): "88 110 110a 110f",
    (9, 4): "107 107a 107f",
}
FIRST_VERSIONS = {f"sm_{name}": version for version, names in _TARGETS_BY_VERSION.items() for name in names.split()}
_RENAMED = {101: 110}


def version_text(version: Version) -> str:
    return f"{version[0]}.{version[1]}"


@record
class Architecture:
    number: int
    suffix: str = ""  # `a` for the features of this one architecture, `f` for those of its family

    @staticmethod
    @lru_cache(maxsize=256)
    def named(name: str) -> Architecture | None:
        parts = re.fullmatch(r"(?:sm|compute)_(\d{1,4})([a-z]?)", name)
        return None if parts is None else Architecture(int(parts[1]), parts[2])

    @property
    def first_version(self) -> Version | None:
        """The first version that has this architecture, or None if the table does not know it."""
        return FIRST_VERSIONS.get(str(self))

    def has_features_of(self, other: Architecture) -> bool:
        if not other.suffix:
            return self.number >= other.number
        mine, theirs = (_RENAMED.get(number, number) for number in (self.number, other.number))
        if other.suffix == "a":
            return self.suffix == "a" and mine == theirs
        return bool(self.suffix) and mine // 10 == theirs // 10 and mine >= theirs

    def __str__(self) -> str:
        return f"sm_{self.number}{self.suffix}"


@record
class MinimumVersion:
    """A feature, and its minimum version as the table writes it: "7.8 sm_90 | 8.1 sm_89"."""

    feature: str
    minimum: str

    def version_on(self, target: Architecture | None) -> Version | None:
        """The first version that has the feature on a target. An unknown target is taken to have everything."""
        return min(
            (
                version
                for version, lowest in _alternatives(self.minimum)
                if target is None or target.has_features_of(lowest)
            ),
            default=None,
        )

    @property
    def lowest_architecture(self) -> int:
        return min(target.number for _, target in _alternatives(self.minimum))

    def is_met(self, version: Version, target: Architecture | None) -> bool:
        return self.shortfall(version, target) is None

    def shortfall(self, version: Version, target: Architecture | None) -> str | None:
        needed = self.version_on(target)
        if needed is None:
            return f"{self.feature} needs .target {self._targets()}; this module is for {target}{self._also(version)}"
        if version >= needed:
            return None
        where = f" on {target}" if len({first for first, _ in _alternatives(self.minimum)}) > 1 else ""
        return f"{self.feature} needs .version {version_text(needed)}{where}; this module has {version_text(version)}"

    def _targets(self) -> str:
        targets = [target for _, target in _alternatives(self.minimum)]
        plain = [target.number for target in targets if not target.suffix]
        if plain:
            return f"sm_{min(plain)} or later"
        return either(dict.fromkeys(map(str, targets)))

    def _also(self, version: Version) -> str:
        first = min(first for first, _ in _alternatives(self.minimum))
        return f". It also needs .version {version_text(first)}" if version < first else ""


@cache
def _alternatives(minimum: str) -> tuple[tuple[Version, Architecture], ...]:
    alternatives = []
    for alternative in minimum.split("|"):
        version, _, target = alternative.strip().partition(" ")
        major, minor = version.split(".")
        alternatives.append(((int(major), int(minor)), Architecture.named(target) or Architecture(0)))
    return tuple(alternatives)


def needs_of(form: Form, spelling: Spelling) -> Iterator[MinimumVersion]:
    if form.since:
        yield MinimumVersion(f"`{spelling}`", form.since)
    for key, minimum in form.minimum_versions.items():
        present = [spelling.choice(choices) for choices in key.split()]
        if all(present):
            yield MinimumVersion(
                f"`{spelling.opcode}` with {' and '.join(f'.{modifier}' for modifier in present)}", minimum
            )
