"""Describes a difference in words, and as the details of its JSON report."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from ptxrw.findings import Counterexample
from ptxrw.ir.program import Operation
from ptxrw.launch import ELEMENT_TYPES, Bits, Buffer, ElementType, Launch, Scalar, launch_to_json
from ptxrw.launch.elements import FloatType
from ptxrw.launch.labels import element_name
from ptxrw.machine.faults import Fault
from ptxrw.proof.counterexample.evidence import DifferenceSummary, Evidence
from ptxrw.proof.counterexample.first_divergence import BlockTrace, TracedValue, first_divergence
from ptxrw.proof.counterexample.side_by_side import side_by_side
from ptxrw.proof.problem import Side
from ptxrw.records import record
from ptxrw.sanitizer.execution import Cell
from ptxrw.sanitizer.overflow import OverflowChecker
from ptxrw.undecided import OutOfBudgetError

_MOST_LISTED = 8  # elements of one buffer
_LONGEST_QUOTE = 80
_LARGE_SIZE = 1 << 12  # no index wraps unless a size or the grid is beyond this
_SAFE_SIZE = 1 << 15  # the product of two sizes up to this fits an index


class Explanation:
    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence
        self._sides = evidence.problem.sides
        self._lines: list[str] = []
        self._details: dict[str, object] = {}

    def of_fault(self, fault: Fault) -> Counterexample:
        is_lost = self._evidence.loses_abort
        side, cause = (self._sides[0], "lost-abort") if is_lost else (self._sides[1], "fault")
        self._details |= {"cause": cause, "fault": {"kind": str(fault.kind), "line": fault.line}}
        self._lines.append(f"at {_cited(side, fault.operation)}, {fault.culprit}: {fault.message}")
        if is_lost:
            return self._finished(f"A ends in a {fault.kind} on an input on which B runs to its end")
        return self._finished(f"B ends in a fault ({fault.kind}) on an input on which A does not")

    def of_memory(self, cell: Cell, summary: DifferenceSummary) -> Counterexample:
        heading = self._describe_cell(cell, summary)
        with suppress(OutOfBudgetError):  # the difference stands without it
            self._describe_divergence(cell)
        self._lines.append(f"before the input was made small, {summary}")
        return self._finished(heading)

    def of_real_gap(
        self, cell: Cell, summary: DifferenceSummary, bounds: Sequence[tuple[float, float]], contents: Mapping[str, str]
    ) -> Counterexample:
        """Each side's exact result lies within its `bounds`. `contents` says in words what some of the buffers hold."""
        heading = self._describe_cell(cell, summary)
        if bounds:
            ours, theirs = (f"between {low:.7g} and {high:.7g}" if low < high else f"{low:.7g}" for low, high in bounds)
            self._lines.append(f"that is not rounding: in exact arithmetic A leaves {ours}, and B {theirs}")
        return self._with_input(heading, contents)

    def _describe_cell(self, cell: Cell, summary: DifferenceSummary) -> str:
        values = self._evidence.values(cell)
        shown = [_shown(bits, cell.output.type) for bits in values]
        self._details |= {"cause": str(summary.kind), "buffer": cell.output.name, "index": cell.index}
        self._details |= {
            "values": list(map(hex, values)),
            "differing": summary.count,
            "largest_ulp": summary.largest_ulp,
            "largest_difference": summary.largest_gap if math.isfinite(summary.largest_gap) else None,
        }
        self._describe_stores(cell)
        return f"A leaves {shown[0]} in {cell}, and B leaves {shown[1]}"

    def _describe_stores(self, cell: Cell) -> None:
        writers = self._evidence.writers(cell)
        self._details["store_lines"] = [writer and writer.operation.line for writer in writers]
        for side, writer in zip(self._sides, writers, strict=True):
            action = (
                f"stores it at {_cited(side, writer.operation)}, in {writer.thread}"
                if writer
                else "does not store there"
            )
            self._lines.append(f"{side.label} {action}")

    def _describe_divergence(self, cell: Cell) -> None:
        writers = self._evidence.writers(cell)
        anyone = next(writer for writer in writers if writer)
        traces = [BlockTrace(cell, (writer or anyone).thread) for writer in writers]
        for trace, runs in zip(traces, (self._evidence.first, self._evidence.second), strict=True):
            launch = runs.launch
            is_there = all(index < size for index, size in zip(trace.thread.block, launch.grid, strict=True))
            if is_there:
                runs.under(replace(launch, only_blocks=(trace.thread.block,))).run(trace)
        if values := first_divergence(*traces):
            operations = [value.operation for value in values]
            parts = [
                f"{_cited(side, each.operation)} gives {_value_text(each)}"
                for side, each in zip(self._sides, values, strict=True)
            ]
            self._lines.append(f"first divergence: {parts[0]}, and {parts[1]}")
            if self._evidence.problem.has_machine_code:
                self._details["side_by_side"] = side_by_side(traces, values, _value_text)
        elif len(operations := [trace.decision for trace in traces if trace.decision]) == len(traces):
            parts = list(map(_cited, self._sides, operations))
            self._lines.append(f"that thread's last guards are {parts[0]} and {parts[1]}")
        else:
            return
        self._details["parting_lines"] = [operation.line for operation in operations]

    def _finished(self, summary: str) -> Counterexample:
        if wrap := _index_wrap(self._evidence):
            self._details |= {"cause": "index-wrap", "assume": list(wrap.assumptions)}
            self._lines.append(str(wrap))
        if self._evidence.needs_ones:
            self._details["undefined_bits"] = "ones"
            self._lines.append("B uses undefined bits: this shows when they are ones, and `run` makes them zero")
        return self._with_input(summary, {})

    def _with_input(self, summary: str, contents: Mapping[str, str]) -> Counterexample:
        candidate = self._evidence.candidate
        self._lines.append(f"input: {'; '.join(_input_of(candidate.first, contents))}")
        launches = (launch_to_json(candidate.first), launch_to_json(candidate.second))
        return Counterexample(summary, tuple(self._lines), launches, self._details)


def _quoted(operation: Operation) -> str:
    text = " ".join(operation.text.split())
    return f"`{text if len(text) <= _LONGEST_QUOTE else f'{text[:_LONGEST_QUOTE]}...'}`"


def _cited(side: Side, operation: Operation) -> str:
    return f"{side.place(operation.line)} {_quoted(operation)}"


def _number(bits: int, element: ElementType) -> str:
    value = element.value_of(bits)
    return str(element.decode(bits) if isinstance(value, Bits) else value)


def _shown(bits: int, element: ElementType) -> str:
    return f"0x{bits:0{2 * element.size}x} ({_number(bits, element)})"


def _value_text(value: TracedValue) -> str:
    types = (ELEMENT_TYPES.get(each.name) for each in value.operation.types)
    element = next((each for each in types if isinstance(each, FloatType) and each.width == value.width), None)
    return f"{value.bits:#x}" if element is None else _shown(value.bits, element)


def _input_of(launch: Launch, described: Mapping[str, str]) -> Iterator[str]:
    yield f"grid {list(launch.grid)}, block {list(launch.block)}"
    if launch.only_blocks:
        yield f"only block {' and '.join(str(list(block)) for block in launch.only_blocks[:_MOST_LISTED])}"
    for name, _, part in launch.fields():
        if isinstance(part, Scalar):
            yield f"{launch.label_of(name)} = {part.value}"
        elif isinstance(part, Buffer):
            yield from [f"{name} holds {described[name]}"] if name in described else _contents(name, part, launch)


def _contents(name: str, buffer: Buffer, launch: Launch) -> Iterator[str]:
    label, views = launch.label_of(name), launch.views_of(name)
    if buffer.repeated != (0,):
        yield f"{label} is random (seed {launch.seed}, {launch.random})" if buffer.is_free else f"{label} is as given"
        return
    elements = [
        (patch.index + step, bits) for patch in buffer.patches for step, bits in enumerate(patch.elements) if bits
    ]
    listed = [f"{element_name(name, views, at)} = {_shown(bits, buffer.type)}" for at, bits in elements[:_MOST_LISTED]]
    rest = f"{len(elements) - len(listed):,} more are not zero" if len(elements) > len(listed) else "zero elsewhere"
    yield ", ".join([*listed, rest]) if listed else f"{label} is zero"


@record
class _IndexWrap:
    """A 32-bit index that wraps, and so may be the cause of a difference."""

    place: str
    cause: str
    assumptions: tuple[str, ...]  # they rule out this input

    def __str__(self) -> str:
        options = " ".join(f'--assume "{assumption}"' for assumption in self.assumptions)
        advice = f" To leave such inputs out, give {options}." if options else ""
        return f"an index wraps at {self.place}. {self.cause}{advice}"


def _index_wrap(evidence: Evidence) -> _IndexWrap | None:
    launch = evidence.candidate.first
    sizes = {
        name: abs(part.value)
        for name, _, part in launch.fields()
        if isinstance(part, Scalar) and isinstance(part.value, int) and "." not in name
    }
    sizes |= {f"nctaid.{axis}": size for axis, size in zip("xyz", launch.grid, strict=True)}
    if max(sizes.values()) < _LARGE_SIZE:
        return None
    for runs in (evidence.second, evidence.first):
        checker = OverflowChecker()
        with suppress(OutOfBudgetError):
            runs.run(checker)
        if checker.defects:
            defect = checker.defects[0]
            assumptions = tuple(f"{name} <= {_SAFE_SIZE}" for name, size in sizes.items() if size > _SAFE_SIZE)
            cause = defect.message.split(". ")[1]
            return _IndexWrap(f"{runs.program.path}:{defect.operation.line}", f"{cause}.", assumptions)
    return None
