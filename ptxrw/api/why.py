"""`ptxrw why`."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ptxrw.api.calls import KernelCall, launch_for, module_of
from ptxrw.api.element_history import ElementHistory, Mismatches, TracedLine
from ptxrw.api.inputs import PtxInput, as_source
from ptxrw.api.run import run_on_cpu
from ptxrw.budget import Budget
from ptxrw.confirmation.matching import load_arrays
from ptxrw.deadline import Deadline
from ptxrw.errors import UsageError
from ptxrw.inputs.triton import with_triton_metadata
from ptxrw.ir.program import Operation, parameters_of
from ptxrw.isa.binding import bind
from ptxrw.isa.program import PtxProgram
from ptxrw.isa.source_map import SourceMap, authors_line
from ptxrw.launch import Launch
from ptxrw.launch.comparison import Tolerance
from ptxrw.launch.contents import Contents
from ptxrw.launch.labels import TensorView, element_name
from ptxrw.launch.model import address_in, argument_name
from ptxrw.launch.origin import suggestion
from ptxrw.launch.reading import LaunchInput, as_launch
from ptxrw.machine.kernels import kernel_named
from ptxrw.syntax.parser import parse
from ptxrw.tracing.ranges import boxes_of, element_ranges, picture_of, spelled
from ptxrw.tracing.recording import MOST_BLOCKS, Recorder, WriterFinder
from ptxrw.tracing.references import as_numbers, default_tolerance, disagreements
from ptxrw.tracing.slicing import Slice, backward_slice
from ptxrw.wording import counted

_ELEMENT = re.compile(r"(?P<name>.+?)\s*\[(?P<index>\s*(?:[0-9]{1,20}\s*,\s*)*[0-9]{1,20}\s*)\]")
_MOST_RANGED = 1 << 18  # wrong elements that are worth describing as ranges
_MOST_VALUES = 3


def why(
    ptx: PtxInput | KernelCall,
    launch: LaunchInput | None = None,
    *,
    at: str | None = None,
    expect: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    tolerance: Tolerance | None = None,
    kernel: str | None = None,
    timeout: float | None = None,
) -> ElementHistory | None:
    """Says how one element of a result came to be, in a run on the CPU. Raises `RunError` if the kernel faults.

    `at` names the element, as in "out[3, 17]". `expect` has the right values of some tensors by name, or is an `.npz`
    file of them; the first wrong element is then taken unless `at` is given, and None is returned if there is none.
    """
    if (launch := launch_for(ptx, launch)) is None or (at is None and expect is None):
        raise UsageError("why needs a launch, and an element (--at) or the expected results (--expect)")
    if tolerance is not None and expect is None:
        raise UsageError("--rtol, --atol and --ulp need --expect to compare with")
    budget, program, chosen = Deadline.after(timeout), bind(parse(as_source(module_of(ptx)))), as_launch(launch, kernel)
    chosen = with_triton_metadata(chosen, program.path, kernel_named(program, chosen.kernel).name)
    tracer = _Tracer(program, chosen, budget)
    element = None if at is None else tracer.element_named(at)
    if expect is None:
        return tracer.history(*element) if element else None
    arrays = expect if isinstance(expect, Mapping) else load_arrays(expect)
    wrong = tracer.mismatches(arrays, tolerance)
    element = element or next((first for _, first in wrong), None)
    return replace(tracer.history(*element), mismatches=tuple(each for each, _ in wrong)) if element else None


class _Tracer:
    def __init__(self, program: PtxProgram, launch: Launch, budget: Budget) -> None:
        self._program, self._launch, self._budget = program, launch, budget
        self._source_map = SourceMap(program.source, program.module)
        self._tensors = {view.name: (name, view) for name in launch.buffers for view in launch.views_of(name)}
        self._tensors |= {name: (name, TensorView(name, (each.count,), (1,))) for name, each in launch.buffers.items()}

    def _tensor(self, name: str) -> tuple[str, TensorView]:
        if name not in self._tensors:
            raise UsageError(f"the launch has no tensor '{name}'; {suggestion(name, self._tensors)}")
        return self._tensors[name]

    def element_named(self, text: str) -> tuple[str, int]:
        """Returns a buffer and an index into it."""
        match = _ELEMENT.fullmatch(text.strip()) if text.strip() not in self._tensors else None
        buffer, view = self._tensor(match["name"] if match else text.strip().partition("[")[0])
        index = [int(each) for each in match["index"].split(",")] if match else []
        if len(index) != len(view.shape) or any(each >= extent for each, extent in zip(index, view.shape, strict=True)):
            raise UsageError(f"'{text}' is no element of {view.name}, whose shape is {view.shape}")
        if not 0 <= view.element_at(index) < self._launch.buffers[buffer].count:
            raise UsageError(f"'{text}' lies outside its buffer")
        return buffer, view.element_at(index)

    def mismatches(
        self, arrays: Mapping[str, Any], tolerance: Tolerance | None
    ) -> list[tuple[Mismatches, tuple[str, int]]]:
        """Returns those of each tensor that has any, with its first wrong element."""
        if not arrays:
            raise UsageError("the reference has no arrays")
        tensors = {name: self._tensor(name) for name in arrays}
        result, found = run_on_cpu(self._program, self._launch, self._budget), []
        for name, (buffer, view) in tensors.items():
            element = self._launch.buffers[buffer].type
            expected, allowed = (
                as_numbers(name, arrays[name], element, view.shape),
                tolerance or default_tolerance(element),
            )
            is_wrong = disagreements(element, result[name], expected, allowed)
            if len(indices := np.argwhere(is_wrong)):
                boxes = boxes_of(list(map(tuple, indices.tolist()))) if len(indices) <= _MOST_RANGED else []
                first, ranges = view.element_at(indices[0].tolist()), tuple(spelled(name, box) for box in boxes)
                remark = f"{view.spell(first)} should be {expected[tuple(indices[0])]:.9g}"
                summary = Mismatches(name, len(indices), is_wrong.size, allowed, remark, ranges, picture_of(is_wrong))
                found.append((summary, (buffer, first)))
        return found

    def history(self, buffer: str, index: int) -> ElementHistory:
        element = self._launch.buffers[buffer].type
        offsets = range(index * element.size, (index + 1) * element.size)
        finder = WriterFinder(buffer, offsets)
        result = run_on_cpu(self._program, self._launch, self._budget, finder)
        bits = int(result.buffers[buffer].at(np.array([index]))[0])
        name = element_name(buffer, self._launch.views_of(buffer), index)
        history = ElementHistory(self._program.path, name, str(element.value_of(bits)), len(finder.writers))
        if not (writers := list(finder.writers.values())[-MOST_BLOCKS:]):
            return history
        trace = Recorder([thread.block for thread, _ in writers])
        run_on_cpu(self._program, self._launch, self._budget, trace)
        place = next(each.place for event in trace.events for each in event.accesses if each.place[0].name == buffer)
        data, whole = (backward_slice(trace, place, offsets, with_steering=each) for each in (False, True))
        lines, steering = self._distinct_lines(data), self._distinct_lines(whole)
        inputs = tuple(self._inputs(data))
        return replace(
            history,
            stores=tuple(self._line(operation, str(thread)) for thread, operation in writers),
            inputs=inputs,
            steering_inputs=tuple(self._inputs(whole, beyond=data)),
            lines=tuple(lines.values()),
            steering_lines=tuple(line for key, line in steering.items() if key not in lines),
            masked=tuple(self._masked(data)),
            undefined=tuple(self._line(*each) for each in whole.undefined.items()),
            gaps=tuple(dict.fromkeys(self._line(*each) for each in (whole.gaps | data.gaps).items())),
        )

    def _line(self, operation: Operation, remark: str = "") -> TracedLine:
        origin = authors_line(self._source_map.frames_of_line(operation.line))
        return TracedLine(operation.line, " ".join(operation.text.split()), origin, remark)

    def _key(self, operation: Operation) -> object:
        """Instructions from one line of source count as one."""
        origin = self._line(operation).origin
        return (origin.path, origin.line) if origin else operation.line

    def _distinct_lines(self, found: Slice) -> dict[object, TracedLine]:
        """Once there are source lines, the instructions that have none only clutter them."""
        lines = {self._key(each): self._line(each) for each in sorted(found.operations, key=lambda each: each.line)}
        sourced = {key: (line.origin.path, line.origin.line) for key, line in lines.items() if line.origin}
        return {key: lines[key] for key in sorted(sourced, key=sourced.__getitem__)} or lines

    def _masked(self, found: Slice) -> Iterator[TracedLine]:
        by_line: dict[object, tuple[Operation, list[int | None]]] = {}
        for operation, values in found.masked.items():
            by_line.setdefault(self._key(operation), (operation, []))[1].extend(values)
        for operation, values in by_line.values():
            given = ["the copy's fill" if bits is None else f"{bits:#x}" for bits in dict.fromkeys(values)]
            shown = ", ".join(given[:_MOST_VALUES]) + (" and more" if len(given) > _MOST_VALUES else "")
            yield self._line(operation, f"{counted(len(values), 'masked-off load')} gave {shown}")

    def _inputs(self, found: Slice, beyond: Slice | None = None) -> Iterator[str]:
        parameters = [each.name for each in parameters_of(kernel_named(self._program, self._launch.kernel))]
        scalars = set()
        for place, offsets in sorted(found.memory.items(), key=lambda item: item[0][0].base):
            region = place[0]
            if not len(offsets := np.setdiff1d(offsets, beyond.memory[place]) if beyond else offsets):
                continue
            if isinstance(contents := region.initial, Contents):
                elements = np.unique(offsets // contents.buffer.type.size).tolist()
                yield from element_ranges(region.name, contents.views, elements)
            elif region.name in parameters:
                scalars.add(parameters.index(region.name))
            elif region.initial is not None:
                yield region.name
        for position in sorted(scalars):
            if position < len(self._launch.args) and not address_in(self._launch.args[position], ""):
                yield self._launch.label_of(argument_name(position))
