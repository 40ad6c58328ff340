"""Findings that a team has accepted, recognised again after lines move, registers are renumbered and paths change."""

import json
import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ptxrw.errors import InputError
from ptxrw.files import read_bytes, write_atomically
from ptxrw.findings import Finding
from ptxrw.wording import likely_slip

FORMAT_VERSION = 1
MAX_BASELINE_BYTES = 64 * 2**20

_COMMENT = re.compile(r"//.*|/\*.*?\*/")
_NUMBERED_NAME = re.compile(r"%[a-z]+\d+\b|\$?\bL?_*BB\d+_\d+\b|\$L__\w+")
_PATH_HASH = re.compile(r"(_GLOBAL__N__|_INTERNAL_)[0-9a-f]{8}(\w*?_cu_)[0-9a-f]{8}")  # nvcc's, in private names
_SERIAL = re.compile(r"[0-9a-f]{8,}|[0-9a-z]{32,}|\d+")  # XLA counts its dumps, and others hash their file names


class Identity(NamedTuple):
    """What stays the same about a finding while the code around it changes."""

    file: str
    function: str
    rule: str
    severity: str
    statement: str

    @classmethod
    def of(cls, finding: Finding) -> "Identity":
        statement = " ".join(_NUMBERED_NAME.sub("_", _COMMENT.sub("", finding.excerpt)).replace(",", ", ").split())
        file = _SERIAL.sub("*", Path(finding.path).name)
        function = _PATH_HASH.sub(r"\1*\2*", finding.function or "")
        return cls(file, function, finding.rule, finding.severity.value, statement)


@dataclass(frozen=True)
class Baseline:
    """How many findings of each identity a module may have. One more of the same kind is new."""

    counts: Mapping[Identity, int]

    @classmethod
    def of(cls, findings: Iterable[Finding]) -> "Baseline":
        counts: dict[Identity, int] = {}
        for (_, identity), count in Counter((finding.path, Identity.of(finding)) for finding in findings).items():
            counts[identity] = max(count, counts.get(identity, 0))
        return cls(counts)

    def new_among(self, findings: Iterable[Finding]) -> tuple[Finding, ...]:
        seen: Counter[tuple[str, Identity]] = Counter()
        new = []
        for finding in findings:
            identity = Identity.of(finding)
            seen[finding.path, identity] += 1
            if seen[finding.path, identity] > self.counts.get(identity, 0):
                new.append(finding)
        return tuple(new)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the entries sorted and one to a line, so that a change to the file reads well as a diff."""
        entries = (json.dumps(identity._asdict() | {"count": count}) for identity, count in sorted(self.counts.items()))
        listed = ",".join(f"\n    {entry}" for entry in entries)
        write_atomically(Path(path), f'{{\n  "version": {FORMAT_VERSION},\n  "findings": [{listed}\n  ]\n}}\n'.encode())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Baseline":
        counts: Counter[Identity] = Counter()
        for number, entry in enumerate(_entries(Path(path)), 1):
            if lack := _lack_of(entry):
                raise InputError(str(path), f"finding {number} needs {lack}")
            assert isinstance(entry, dict)
            counts[Identity(*(entry[name] for name in Identity._fields))] += entry["count"]
        return cls(counts)


def _entries(path: Path) -> list[object]:
    try:
        document = json.loads(read_bytes(path, MAX_BASELINE_BYTES))
    except json.JSONDecodeError as error:
        cause = f"is not JSON: {error.msg}{likely_slip(error.doc[error.pos :])}" if error.doc.strip() else "is empty"
        raise InputError(str(path), cause, error.lineno, error.colno) from error
    except (ValueError, RecursionError) as error:
        raise InputError(str(path), f"is not JSON: {error}") from error
    match document:
        case {"version": str()}:
            raise InputError(str(path), f"`version` must be the number {FORMAT_VERSION}, without quotes")
        case {"version": version} if version != FORMAT_VERSION:
            raise InputError(str(path), f"is a baseline of version {version!r}, and this ptxrw reads {FORMAT_VERSION}")
        case {"version": _, "findings": list(entries)}:
            return entries
    raise InputError(str(path), "is not a baseline; `ptxrw lint --write-baseline` makes one")


def _lack_of(entry: object) -> str | None:
    members = entry if isinstance(entry, dict) else {}
    if name := next((name for name in Identity._fields if not isinstance(members.get(name), str)), None):
        return f"`{name}`, a string"
    return None if isinstance(members.get("count"), int) else "`count`, a whole number"
