"""The build's log: a line of JSON for each module."""

import fcntl
import os
import time
from _json import encode_basestring_ascii as quoted

from ptxrw.api import build_settings
from ptxrw.cache import Store
from ptxrw.wrapper.results import ANY_PATH

_DEFAULT_NAME = "builds.jsonl"
_DEFAULT_LIMIT = 16 * 2**20


def failure_record(cause: str) -> str:
    return f'{{"outcome": "failed", "cause": {quoted(cause)}}}'


def write(name: str, ptxas: str, record: str) -> None:
    """Adds the circumstances to a JSON object and appends it. Raises `OSError` only for a log that was asked for."""
    now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    members = record.removeprefix("{").replace(ANY_PATH, quoted(name)[1:-1])
    line = f'{{"time": "{now}", "input": {quoted(name)}, "ptxas": {quoted(ptxas)}, {members}\n'
    if path := os.environ.get(build_settings.LOG):
        _append(path, line)
        return
    try:
        _append_to_default(line)
    except OSError:
        return  # a build with no home to write to needs no warning on every call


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
