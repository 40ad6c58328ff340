"""Which release of ptxas the `ptxas` rules speak of."""

import os
from dataclasses import replace

from ptxrw.errors import UnavailableError
from ptxrw.findings import Category
from ptxrw.rewrite.options import Options
from ptxrw.toolchain import find_ptxas
from ptxrw.undecided import Cause, Undecided


def with_installed_ptxas(options: Options) -> Options:
    """The options with the release of the ptxas that is found, where they need a release and name none."""
    if options.ptxas_release is not None or not _selects_ptxas_rules(options) or (ptxas := find_ptxas()) is None:
        return options
    try:
        return replace(options, ptxas_release=ptxas.release)
    except UnavailableError:
        if os.environ.get("PTXRW_PTXAS"):
            raise
        return options


def assembler_gaps(options: Options) -> tuple[Undecided, ...]:
    """What was not checked, so that the silence of the `ptxas` rules is not taken for a pass."""
    if options.ptxas_release is None and _selects_ptxas_rules(options):
        reason = "none was found; name a release with --ptxas-version, or --ignore ptxas"
        return (Undecided(reason, Cause.NEEDS_INPUT, scope="known faults of ptxas"),)
    return ()


def _selects_ptxas_rules(options: Options) -> bool:
    """Judged by the names alone where that is possible, so that a cached result loads no rule."""
    if set(options.select) - set(Category):
        from ptxrw.rewrite.catalogue import selected_rules

        return any(rule.category is Category.PTXAS for rule in selected_rules(options))
    return Category.PTXAS not in options.ignore and (not options.select or Category.PTXAS in options.select)
