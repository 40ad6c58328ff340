"""Helpers for the tests of a rule. They need no test framework."""

from textwrap import dedent
from typing import Any

from ptxrw.findings import Finding, Severity
from ptxrw.rewrite.inspection import inspect
from ptxrw.rewrite.options import Options
from ptxrw.rewrite.repair import repair
from ptxrw.syntax.source import Source

REGISTERS = (
    ".reg .pred %p<16>; .reg .b8 %b<16>; .reg .b16 %h<32>; .reg .b32 %r<64>; .reg .f32 %f<32>; .reg .b64 %d<32>;"
)


def kernel(
    body: str,
    parameters: str = "u64 src, u64 dst, u32 n",
    *,
    target: str = "sm_90",
    version: str = "8.5",
    directives: str = "",
    before: str = "",
) -> str:
    """Returns a module with one kernel, `k`, which declares the `REGISTERS`. `before` stands at module scope."""
    declared = ", ".join(f".param .{parameter.strip()}" for parameter in parameters.split(",") if parameter)
    return (
        f".version {version}\n.target {target}\n.address_size 64\n{before}\n"
        f".visible .entry k({declared}) {directives}\n{{\n{REGISTERS}\n{dedent(body).strip()}\nret;\n}}\n"
    )


def findings(text: str, *select: str, notes: bool = False, fixes: bool = False, **options: Any) -> list[Finding]:
    """Returns what the selected rules find. It fails if they left something unchecked, so silence means something."""
    report = inspect(Source("k.ptx", text), Options(select=select, **options), fixes=fixes)
    if report.not_checked:
        raise AssertionError(f"not checked: {'; '.join(report.not_checked)}")
    return [finding for finding in report.findings if notes or finding.severity is not Severity.NOTE]


def fixed(text: str, *select: str, **options: Any) -> str:
    """Returns the text with every proved fix of the selected rules applied."""
    return repair(Source("k.ptx", text), Options(select=select, **options)).source.text
