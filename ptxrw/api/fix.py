"""`ptxrw fix`."""

from dataclasses import replace

from ptxrw.api.checking import as_built, assembler_gaps, with_installed_ptxas
from ptxrw.api.inputs import PtxInput, as_source
from ptxrw.api.reports import ModuleReport
from ptxrw.api.results import ResultCache, content_key, is_decided
from ptxrw.cache import Store
from ptxrw.rewrite.options import Options
from ptxrw.rewrite.repair import Repair, repair


def fix(ptx: PtxInput, *, options: Options | None = None, cache: Store | None = None) -> Repair:
    """The module with every proved fix applied, and the report on what is left. Nothing is written."""
    source = as_source(ptx)
    options = as_built(options or Options(), source)
    # No edit may bring in a fault of the assembler, whichever rules are selected.
    release = with_installed_ptxas(replace(options, select=())).ptxas_release
    options = with_installed_ptxas(replace(options, ptxas_release=release))
    results, subject = ResultCache(cache, options), ("fix", *content_key(source, options), source.path)
    if (done := results.get(Repair, *subject)) is None:
        done = repair(source, options)
        if is_decided(done.remaining):
            results.put(done, *subject)
    gaps = (*assembler_gaps(options), *done.remaining.undecided)
    return replace(done, remaining=ModuleReport.of(replace(done.remaining, undecided=gaps), source.path))
