"""Turns a solver's model into launches."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from ptxrw.ir.program import parameters_of
from ptxrw.launch import AnyValue, Argument, Array, Bits, Buffer, Launch, Patch, Scalar, Struct
from ptxrw.launch.model import argument_name, with_buffers
from ptxrw.launch.parameters import Filled, Free, fill_globals, fill_parameters
from ptxrw.machine.kernels import settable_variables, slots_of
from ptxrw.machine.symbolic.inputs import Elements, FreeScalar
from ptxrw.proof.counterexample.candidates import on_both_sides
from ptxrw.proof.model import Model
from ptxrw.proof.problem import Candidate, Problem, Side
from ptxrw.terms.term import symbol


def candidate_of(model: Model, problem: Problem) -> Candidate:
    side = problem.first
    assert side.launch is not None
    return on_both_sides(problem, _with_contents(model, _with_scalars(model, side, side.launch)))


def _with_contents(model: Model, launch: Launch) -> Launch:
    chosen: dict[object, dict[int, int]] = defaultdict(dict)
    for entry in model.entries:
        chosen[entry.function.key][entry.address] = entry.value

    def filled(name: str, buffer: Buffer) -> Buffer:
        if not buffer.is_free:
            return buffer
        elements = {index: bits for index, bits in chosen[Elements(name)].items() if bits and index < buffer.count}
        elements |= {patch.index + step: bits for patch in buffer.patches for step, bits in enumerate(patch.elements)}
        return replace(
            buffer, repeated=(0,), patches=tuple(Patch(index, (elements[index],)) for index in sorted(elements))
        )

    return with_buffers(launch, filled)


def _with_scalars(model: Model, side: Side, launch: Launch) -> Launch:
    parameters = fill_parameters(launch, slots_of(parameters_of(side.kernel)))
    variables = fill_globals(launch, slots_of(settable_variables(side.program)))
    args = [
        _chosen(model, argument_name(position), *pair)
        for position, pair in enumerate(zip(launch.args, parameters, strict=False))
    ]
    settings = {
        name: _chosen(model, name, launch.globals[name], each)
        for name, each in zip(launch.globals, variables, strict=True)
    }
    return replace(launch, args=(*args, *launch.args[len(args) :]), globals=settings)


def _chosen(model: Model, owner: str, argument: Argument, filled: Filled) -> Argument:
    free = [piece for piece in filled.pieces if isinstance(piece.content, Free)]
    values = iter([model.value(symbol(FreeScalar(owner, piece.offset), 8 * piece.size)) for piece in free])

    def spelled(part: AnyValue) -> Scalar | Array:
        if element := part.type or filled.slot.whole:
            return Scalar(element.value_of(next(values)), part.type)
        return Array(tuple(map(Bits, values)))

    if isinstance(argument, Struct):
        return Struct(tuple(spelled(part) if isinstance(part, AnyValue) else part for part in argument.fields))
    return spelled(argument) if isinstance(argument, AnyValue) else argument
