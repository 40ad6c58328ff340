"""Runs rules on PTX text."""

from ptxrw.findings import Severity
from ptxrw.rewrite.inspection import inspect
from ptxrw.rewrite.options import Options
from ptxrw.rewrite.repair import repair
from ptxrw.syntax.source import Source


def findings(text, *select, notes=False, fixes=False, **options):
    """What the rules find. They must have left nothing unchecked, so that silence means something."""
    report = inspect(Source("k.ptx", text), Options(select=select, **options), fixes=fixes)
    assert report.not_checked == ()
    return [finding for finding in report.findings if notes or finding.severity is not Severity.NOTE]


def fixed(text, *select, **options):
    return repair(Source("k.ptx", text), Options(select=select, **options)).source.text
