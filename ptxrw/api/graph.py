"""The function behind `ptxrw graph`."""

from typing import Literal

import graphviz

from ptxrw.analysis.control_flow import ControlFlow
from ptxrw.analysis.definitions import Definitions
from ptxrw.api.inputs import PtxInput, as_source
from ptxrw.drawing.control_flow import draw_control_flow
from ptxrw.drawing.dataflow import draw_dataflow
from ptxrw.errors import InputError, UnavailableError, UsageError
from ptxrw.isa.binding import bind
from ptxrw.isa.program import PtxProgram
from ptxrw.machine.kernels import kernel_named
from ptxrw.rewrite.inspection import inspect
from ptxrw.rewrite.options import Options
from ptxrw.syntax.parser import parse
from ptxrw.syntax.source import Source


def graph(
    ptx: PtxInput,
    *,
    kernel: str | None = None,
    line: int | None = None,
    finding: str | None = None,
    output_format: Literal["dot", "svg"] = "dot",
) -> str:
    """Draws a function's control flow, or the dataflow behind a `line` or behind the first `finding` of a rule.

    With both, `line` chooses among the rule's findings.
    """
    source = as_source(ptx)
    program = bind(parse(source))
    if finding is not None:
        picture = _dataflow(program, _lines_of_finding(source, finding, kernel, line))
    elif line is not None:
        picture = _dataflow(program, [line])
    else:
        routine = program.routines[kernel] if kernel and kernel in program.routines else kernel_named(program, kernel)
        picture = draw_control_flow(ControlFlow(routine))
    return _as_svg(picture) if output_format == "svg" else str(picture.source)


def _lines_of_finding(source: Source, rule: str, kernel: str | None, line: int | None) -> list[int]:
    for found in inspect(source, Options(select=(rule,), kernel=kernel)).findings:
        if line in (None, found.line):
            return [found.line, *(related.line for related in found.related)]
    raise UsageError(f"{source.path} has no finding of {rule}" + ("" if line is None else f" on line {line}"))


def _dataflow(program: PtxProgram, lines: list[int]) -> graphviz.Digraph:
    """Draws the dataflow behind the lines, and marks the first of them."""
    source = program.source
    for name, function in program.functions.items():
        if name in program.routines and source.line_of(function.start) <= lines[0] <= source.line_of(function.end):
            flow = ControlFlow(program.routines[name])
            if marked := [operation for operation in flow.operations if operation.line == lines[0]]:
                ends = [operation for operation in flow.operations if operation.line in lines]
                return draw_dataflow(Definitions(flow), ends, marked[-1])
    raise InputError(source.path, "no instruction that can be reached starts on this line", lines[0])


def _as_svg(picture: graphviz.Digraph) -> str:
    try:
        return str(picture.pipe(format="svg", encoding="utf-8", quiet=True))
    except graphviz.ExecutableNotFound as error:
        raise UnavailableError("SVG needs Graphviz's `dot` on PATH; `--format dot` does not") from error
    except graphviz.CalledProcessError as error:
        raise UnavailableError(f"Graphviz failed: {error.stderr.strip()}") from error
