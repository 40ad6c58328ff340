"""Puts a difference into words and into data."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ptxrw.findings import Counterexample
from ptxrw.ir.program import Operation
from ptxrw.launch import ELEMENT_TYPES, Bits, Buffer, ElementType, Launch, Scalar, launch_to_json
from ptxrw.launch.elements import FloatType
from ptxrw.machine.faults import Fault
from ptxrw.proof.counterexample.causes import DifferenceSummary
from ptxrw.proof.counterexample.evidence import Evidence
from ptxrw.proof.counterexample.first_divergence import Trace, Value, parting_of
from ptxrw.proof.counterexample.wrapping import wrap_in
from ptxrw.proof.problem import Side
from ptxrw.sanitizer.execution import Cell

_MOST_LISTED = 8  # elements of one buffer
_LONGEST_QUOTE = 80


class Explanation:
    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence
        self._sides = evidence.problem.sides
        self._lines: list[str] = []
        self._details: dict[str, object] = {}

    def of_fault(self, fault: Fault) -> Counterexample:
        self._details |= {"cause": "fault", "fault": {"kind": str(fault.kind), "line": fault.line}}
        self._lines.append(f"at {_cited(self._sides[1], fault.operation)}, {fault.culprit}: {fault.message}")
        return self._finished(f"B ends in a fault ({fault.kind}) on an input on which A does not")

    def of_memory(self, cell: Cell, survey: DifferenceSummary) -> Counterexample:
        values = self._evidence.values(cell)
        shown = [_shown(bits, cell.output.type) for bits in values]
        self._details |= {"cause": str(survey.kind), "buffer": cell.output.name, "index": cell.index}
        self._details |= {
            "values": list(map(hex, values)),
            "differing": survey.count,
            "largest_ulp": survey.largest_ulp,
        }
        self._name_stores(cell)
        self._name_parting(cell)
        self._lines.append(f"before the input was made small, {survey}")
        return self._finished(f"A leaves {shown[0]} in {cell}, and B leaves {shown[1]}")

    def _name_stores(self, cell: Cell) -> None:
        writers = self._evidence.writers(cell)
        self._details["store_lines"] = [writer and writer.operation.line for writer in writers]
        for side, writer in zip(self._sides, writers, strict=True):
            deed = (
                f"stores it at {_cited(side, writer.operation)}, in {writer.thread}"
                if writer
                else "does not store there"
            )
            self._lines.append(f"{side.label} {deed}")

    def _name_parting(self, cell: Cell) -> None:
        writers = self._evidence.writers(cell)
        anyone = next(writer for writer in writers if writer)
        traces = [Trace(cell, (writer or anyone).thread) for writer in writers]
        for trace, side in zip(traces, (self._evidence.first, self._evidence.second), strict=True):
            launch = side.runner.launch
            is_there = all(index < size for index, size in zip(trace.thread.block, launch.grid, strict=True))
            if is_there:
                side.runner.under(replace(launch, only_blocks=(trace.thread.block,))).run(trace)
        if values := parting_of(*traces):
            operations = [value.operation for value in values]
            parts = [
                f"{_cited(side, each.operation)} gives {_worded(each)}"
                for side, each in zip(self._sides, values, strict=True)
            ]
            self._lines.append(f"they part where {parts[0]}, and {parts[1]}")
        elif len(operations := [trace.decision for trace in traces if trace.decision]) == len(traces):
            parts = list(map(_cited, self._sides, operations))
            self._lines.append(f"that thread's last guards are {parts[0]} and {parts[1]}")
        else:
            return
        self._details["parting_lines"] = [operation.line for operation in operations]

    def _finished(self, summary: str) -> Counterexample:
        candidate = self._evidence.candidate
        if wrap := wrap_in(self._evidence):
            self._details |= {"cause": "index-wrap", "assume": list(wrap.remedy)}
            self._lines.append(str(wrap))
        if self._evidence.needs_ones:
            self._details["undefined_bits"] = "ones"
            self._lines.append("B uses undefined bits: this shows when they are ones, and `run` makes them zero")
        self._lines.append(f"input: {'; '.join(_input_of(candidate.first))}")
        launches = (launch_to_json(candidate.first), launch_to_json(candidate.second))
        return Counterexample(summary, tuple(self._lines), launches, self._details)


def _quoted(side: Side, operation: Operation) -> str:
    text = " ".join(side.program.source.text[operation.instruction.start : operation.instruction.end].split())
    return f"`{text if len(text) <= _LONGEST_QUOTE else f'{text[:_LONGEST_QUOTE]}...'}`"


def _cited(side: Side, operation: Operation) -> str:
    return f"{side.place(operation.line)} {_quoted(side, operation)}"


def _number(bits: int, element: ElementType) -> str:
    value = element.value_of(bits)
    return str(element.decode(bits) if isinstance(value, Bits) else value)


def _shown(bits: int, element: ElementType) -> str:
    return f"0x{bits:0{2 * element.size}x} ({_number(bits, element)})"


def _worded(value: Value) -> str:
    types = (ELEMENT_TYPES.get(each.name) for each in value.operation.spelling.types)
    element = next((each for each in types if isinstance(each, FloatType) and each.width == value.width), None)
    return f"{value.bits:#x}" if element is None else _shown(value.bits, element)


def _input_of(launch: Launch) -> Iterator[str]:
    yield f"grid {list(launch.grid)}, block {list(launch.block)}"
    if launch.only_blocks:
        yield f"only block {' and '.join(str(list(block)) for block in launch.only_blocks[:_MOST_LISTED])}"
    for name, _, part in launch.fields():
        if isinstance(part, Scalar):
            yield f"{name} = {part.value}"
        elif isinstance(part, Buffer):
            yield from _contents(name, part, launch)


def _contents(name: str, buffer: Buffer, launch: Launch) -> Iterator[str]:
    if buffer.repeated != (0,):
        yield f"{name} is random (seed {launch.seed}, {launch.random})" if buffer.is_free else f"{name} is as given"
        return
    elements = [
        (patch.index + step, bits) for patch in buffer.patches for step, bits in enumerate(patch.elements) if bits
    ]
    listed = [f"{name}[{index}] = {_shown(bits, buffer.type)}" for index, bits in elements[:_MOST_LISTED]]
    rest = f"{len(elements) - len(listed):,} more are not zero" if len(elements) > len(listed) else "zero elsewhere"
    yield ", ".join([*listed, rest]) if listed else f"{name} is zero"
