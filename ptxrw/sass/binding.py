"""From a cubin to a Program: each instruction gets its entry of the table, and from its steps all else about it."""

import re
from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import suppress

from ptxrw.budget import Budget
from ptxrw.cache import Store
from ptxrw.errors import InputError
from ptxrw.ir import steps
from ptxrw.ir.effects import CARRY_EFFECTS, Effect
from ptxrw.ir.matrices import MatMul, Redistribute
from ptxrw.ir.recorder import NoMeaningError
from ptxrw.ir.structure import accesses_in, flattened, terms_in
from ptxrw.ir.symbols import Callee, Register, Symbol, Target
from ptxrw.sass.banks import ConstantBanks
from ptxrw.sass.builder import KernelScope, SassBuilder
from ptxrw.sass.declarations import (
    SassVariable,
    kernel_parameters,
    launch_bounds,
    module_variables,
    shared_memory,
    stack_of,
)
from ptxrw.sass.disassembly import INSTRUCTION_SIZE, Listing, MachineInstruction, disassemble
from ptxrw.sass.elf import CubinFile
from ptxrw.sass.forms import Mnemonic
from ptxrw.sass.inlining import FunctionCopy, ModuleCode, inlined
from ptxrw.sass.operands import RegisterName, parse_operands
from ptxrw.sass.program import SassOperation, SassProgram, SassRoutine, Semantics
from ptxrw.sass.table import entries_for
from ptxrw.terms.term import TRUE, Term
from ptxrw.terms.walk import inputs
from ptxrw.toolchain.cubins import provenance_of_cubin

_OLDEST_ARCHITECTURE = 70  # the first whose instructions have 16 bytes
_TARGET = re.compile(r"\s*\.target\s+(sm_\d+[af]?)")
_ALL_EFFECTS = ~CARRY_EFFECTS
_MEMORY_EFFECTS = Effect.READS_MEMORY | Effect.WRITES_MEMORY
_EFFECTS: dict[type, Effect] = {
    steps.Assign: Effect.NONE,
    steps.Sample: Effect.OTHER,
    steps.MemoryLoad: Effect.READS_MEMORY,
    steps.MemoryStore: Effect.WRITES_MEMORY,
    steps.Atomic: _MEMORY_EFFECTS,
    steps.Jump: Effect.CONTROL,
    steps.Leave: Effect.CONTROL,
    steps.Call: _ALL_EFFECTS,
    **dict.fromkeys((steps.Exchange, MatMul, Redistribute), Effect.EXCHANGES | Effect.SYNCHRONISES),
    **dict.fromkeys(
        (steps.Barrier, steps.Fence, steps.Async, steps.Commit, steps.Wait, steps.RegisterFence, steps.ResizeRegisters),
        Effect.SYNCHRONISES,
    ),
}


def read_cubin(image: bytes, path: str, cache: Store | None = None, budget: Budget | None = None) -> SassProgram:
    """Raises `InputError` for a cubin that cannot be read, and `UnavailableError` if there is no nvdisasm."""
    cubin = CubinFile(image, path)
    return bind_listing(cubin, disassemble(image, path, cache, budget), image, path)


def bind_listing(cubin: CubinFile, listing: Listing, image: bytes, path: str) -> SassProgram:
    printed = (match[1] for line in listing.lines[:8] if (match := _TARGET.match(line)))
    target = next(printed, None) or next(iter(provenance_of_cubin(image).archs), "sm_0")
    architecture = int(target.removeprefix("sm_").rstrip("af"))
    if architecture < _OLDEST_ARCHITECTURE:
        raise InputError(path, f"is a cubin for {target}; ptxrw reads machine code from sm_{_OLDEST_ARCHITECTURE} on")
    if not cubin.is_linked:
        raise InputError(path, "is relocatable code, whose addresses are still open; link it with `nvcc -dlink -cubin`")
    for name, section in listing.sections.items():
        offsets = range(0, cubin.sections[name].size if name in cubin.sections else 0, INSTRUCTION_SIZE)
        if name not in cubin.sections or [each.offset for each in section.instructions] != list(offsets):
            raise InputError(path, f"is a cubin of whose section {name} nvdisasm does not list every instruction")
    variables = module_variables(cubin)
    kernels = _Kernels(ModuleCode(cubin, listing), architecture, variables, path)
    callees = {each.name: Callee(each.name) for each in cubin.symbols if each.is_function and each.section is None}
    return SassProgram(target, 64, variables, callees, tuple(kernels), kernels, path, image, listing)


class _Kernels(Mapping[str, SassRoutine]):
    """Binds each kernel when it is first asked for."""

    def __init__(self, code: ModuleCode, architecture: int, variables: Mapping[str, SassVariable], path: str) -> None:
        self._code, self._architecture, self._variables, self._path = code, architecture, variables, path
        self._bound: dict[str, SassRoutine | None] = {
            name: None for name, function in code.functions.items() if function.is_kernel
        }

    def __getitem__(self, name: str) -> SassRoutine:
        routine = self._bound[name] = self._bound[name] or self._bind(name)
        return routine

    def __contains__(self, name: object) -> bool:
        return name in self._bound

    def __iter__(self) -> Iterator[str]:
        return iter(self._bound)

    def __len__(self) -> int:
        return len(self._bound)

    def _bind(self, name: str) -> SassRoutine:
        cubin, architecture = self._code.cubin, self._architecture
        copies = inlined(self._code, name)
        try:
            parameters, bounds = kernel_parameters(cubin, name), launch_bounds(cubin, name)
        except (ValueError, IndexError):
            raise InputError(self._path, f"is a damaged cubin: the attributes of {name} are cut short") from None
        stack = stack_of(cubin, name, may_grow=any(copy.may_grow_the_stack for copy in copies))
        banks = ConstantBanks(cubin, name, architecture, parameters, self._variables, stack)
        scope = KernelScope(architecture, banks, self._variables, stack)
        operations = tuple(_operations(scope, copies))
        variables = (*shared_memory(cubin, name, architecture), stack)
        registers = tuple(scope.registers.values())
        return SassRoutine(name, True, parameters, (), variables, registers, operations, bounds, True, bounds)


def _operations(scope: KernelScope, copies: Iterable[FunctionCopy]) -> Iterator[SassOperation]:
    known: dict[Hashable, Semantics] = {}
    for code in copies:
        for position, instruction in enumerate(code.function.instructions, code.position):
            key = (code.function.name, instruction.offset)
            semantics = known.get(key) or _semantics(scope, code, instruction)
            if Effect.CONTROL not in semantics.effects:  # where it goes depends on the copy
                known[key] = semantics
            condition = semantics.condition
            guard = None if condition is TRUE else condition
            yield SassOperation(
                position,
                guard,
                (semantics.steps or instruction.text, semantics.requirements),
                (*semantics.sources, *_registers(_symbols([condition]))),
                semantics.writes,
                semantics.effects,
                _signature(instruction, semantics, is_guarded=guard is not None),
                instruction,
                code.function.name,
                semantics,
                condition,
            )


def _signature(instruction: MachineInstruction, semantics: Semantics, *, is_guarded: bool) -> Hashable:
    if semantics.steps is None:
        return instruction.text
    shape = (*map(type, flattened(semantics.steps)), *(each.kind for each in semantics.requirements))
    return instruction.mnemonic, is_guarded, semantics.effects, semantics.traits, semantics.types, shape


def _semantics(scope: KernelScope, code: FunctionCopy, instruction: MachineInstruction) -> Semantics:
    operands = parse_operands(instruction.operands)
    for form, meaning, traits in entries_for(Mnemonic(instruction.mnemonic)):
        if (aligned := form.aligned(operands)) is not None:
            builder = SassBuilder(scope, code, instruction, form, aligned)
            builder.traits = traits
            with suppress(NoMeaningError):
                meaning(builder)
                return _recorded(builder)
    named = _registers(scope.named(each.core) for each in operands if isinstance(each.core, RegisterName))
    return Semantics(None, (), named, named, named, _ALL_EFFECTS, condition=scope.guard_of(instruction))


def _recorded(builder: SassBuilder) -> Semantics:
    outer, requirements = tuple(builder.steps), tuple(builder.requirements)
    inner = list(flattened(outer))
    read = _symbols(term for _, term in terms_in((outer, requirements)))
    writes = _registers(step.register for step in inner if isinstance(step, steps.Assign))
    jumps = (step for step in outer if isinstance(step, steps.Jump))
    targets = (Target(f"operation {position}", position) for step in jumps for position in step.positions)
    sampled = (step.special for step in outer if isinstance(step, steps.Sample))
    effects = Effect.NONE
    for step in inner:
        effects |= _EFFECTS.get(type(step), _MEMORY_EFFECTS | Effect.SYNCHRONISES)
        if isinstance(step, MatMul) and accesses_in(step):
            effects |= Effect.READS_MEMORY
    return Semantics(
        outer,
        requirements,
        (*writes, *read, *sampled, *targets),
        _registers(read),
        writes,
        effects,
        builder.traits,
        builder.types,
        builder.held_registers,
        builder.condition,
    )


def _symbols(terms: Iterable[Term]) -> list[Symbol]:
    return [leaf.attribute for leaf in inputs(terms) if isinstance(leaf.attribute, Symbol)]


def _registers(symbols: Iterable[Symbol | None]) -> tuple[Register, ...]:
    return tuple(dict.fromkeys(each for each in symbols if isinstance(each, Register)))
