"""The records of a build: the user's log, and the journal from which `ptxrw exec` reports. Both are lines of JSON.

The wrapper writes both on every call, so this imports next to nothing.
"""

import fcntl
import os
import time
from _json import encode_basestring_ascii as quoted

from ptxrw.api import build_settings
from ptxrw.cache import Store

_DEFAULT_NAME = "builds.jsonl"
_DEFAULT_LIMIT = 16 * 2**20


def unchecked_record(outcome: str, cause: str) -> str:
    return f'{{"outcome": "{outcome}", "cause": {quoted(cause)}}}'


def write_log(path: str | None, name: str, ptxas: str, record: str) -> None:
    """Adds the circumstances to a JSON object and appends it. Raises `OSError` only for a log that was asked for."""
    now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    line = f'{{"time": "{now}", "input": {quoted(name)}, "ptxas": {quoted(ptxas)}, {record.removeprefix("{")}\n'
    if path:
        _append(path, line)
        return
    try:
        _append_to_default(line)
    except OSError:
        return  # a build with no home to write to needs no warning on every call


def write_journal(**fields: str) -> bool:
    """Tells the session of an event, and returns whether there is a session. `BuildSession` reads the fields."""
    if (folder := build_settings.session_folder()) is None:
        return False
    members = ", ".join(f'"{name}": {quoted(value)}' for name, value in fields.items())
    try:
        _append(os.path.join(folder, build_settings.JOURNAL), f"{{{members}}}\n")
    except OSError:
        return False
    return True


def _append_to_default(line: str) -> None:
    folder = Store().folder
    os.makedirs(folder, exist_ok=True)
    path = os.path.join(folder, _DEFAULT_NAME)
    _append(path, line)
    if os.path.getsize(path) > _DEFAULT_LIMIT:
        os.replace(path, f"{path}.old")


def _append(path: str, line: str) -> None:
    with open(path, "ab") as log:
        fcntl.lockf(log, fcntl.LOCK_EX)  # appending alone does not keep a long line whole on a network's disk
        log.write(line.encode())
