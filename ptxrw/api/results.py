"""Results in the cache: what their keys cover, and how they are written down."""

import json
from dataclasses import asdict, replace
from typing import Any, TypeVar

from ptxrw.cache import Store, code_key, key_of
from ptxrw.files import read_bytes
from ptxrw.findings import Report
from ptxrw.restoring import from_json
from ptxrw.rewrite.options import Options
from ptxrw.syntax.source import Source

_Result = TypeVar("_Result")

_MAX_DEPENDENCY_BYTES = 64 * 2**20


class ResultCache:
    """Results under one set of options. With no store, everything is a miss."""

    def __init__(self, store: Store | None, options: Options) -> None:
        # A launch's arrays can hold gigabytes, which are not worth hashing.
        reads_data = options.launch is not None and any(each.holds_array for each in options.launch.buffers.values())
        self._store = None if reads_data else store
        self._conditions = "" if self._store is None else conditions_key(options)

    def get(self, kind: type[_Result], *subject: str) -> _Result | None:
        if self._store is None or (entry := self._store.get(key_of(self._conditions, *subject))) is None:
            return None
        result: _Result = from_json(kind, json.loads(entry))
        return result

    def put(self, result: Any, *subject: str) -> None:
        if self._store is not None:
            self._store.put(key_of(self._conditions, *subject), json.dumps(asdict(result)).encode())


def is_decided(report: Report) -> bool:
    """Returns whether more time or memory could not have changed the report. Other limits count work, and repeat."""
    fixes = (finding.fix for finding in report.findings if finding.fix is not None)
    is_repeatable = all(gap.kind.is_repeatable for gap in report.undecided)
    return is_repeatable and all(fix.proved or not fix.safe for fix in fixes)


def content_key(source: Source, options: Options) -> tuple[str, ...]:
    """Returns the module's text and, if a rule may run a kernel, the metadata that Triton keeps beside it."""
    if not (options.deep or options.select or options.launch):
        return (source.text,)
    from ptxrw.inputs.triton import metadata_beside

    return source.text, repr(metadata_beside(source.path))


def conditions_key(options: Options) -> str:
    rule_texts = (read_bytes(path, _MAX_DEPENDENCY_BYTES) for path in options.rule_files)
    return key_of(code_key(), repr(replace(options, timeout=None)), *rule_texts)
