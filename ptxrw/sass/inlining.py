"""Lays a kernel and the functions that it calls out as one list of instructions.

A call in machine code is a jump: the caller leaves the return address in a register. If all calls shared one copy of
a function, the control flow graph would join them, and have loops that no thread can take. So each call gets a copy
of its own. A call that is recursive, indirect or past the limit on size shares a copy, whose return then picks
among the callers.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from ptxrw.ir.recorder import NoMeaningError
from ptxrw.sass.declarations import indirect_targets
from ptxrw.sass.disassembly import INSTRUCTION_SIZE, Listing, MachineInstruction
from ptxrw.sass.elf import Attribute, CubinFile
from ptxrw.sass.operands import CodeLabel, RegisterName, parse_operands
from ptxrw.sass.signals import signalling_accesses

_MOST_INSTRUCTIONS = 200_000  # after which functions are no longer copied
_STACK_POINTER = "R1"
_OTHER_REGISTER = re.compile(rf"\b(?!{_STACK_POINTER}\b)U?R\d+")


@dataclass(eq=False)
class MachineFunction:
    name: str
    section: str
    section_address: int
    start: int  # its offset in the section
    instructions: list[MachineInstruction]
    is_kernel: bool

    @property
    def address(self) -> int:
        return self.section_address + self.start


class ModuleCode:
    """The functions of a cubin. ptxas puts those that only one kernel calls in that kernel's section."""

    def __init__(self, cubin: CubinFile, listing: Listing) -> None:
        self.cubin, self.listing = cubin, listing
        self.functions: dict[str, MachineFunction] = {}
        for name, section in listing.sections.items():
            address, size, *_ = cubin.sections[name]
            symbols = [each for each in cubin.symbols if each.is_function and each.section == name]
            for symbol in symbols:
                end = min((each.offset for each in symbols if each.offset > symbol.offset), default=size)
                code = section.instructions[symbol.offset // INSTRUCTION_SIZE : end // INSTRUCTION_SIZE]
                while code and code[-1].mnemonic == "NOP":
                    code.pop()
                self.functions[symbol.name] = MachineFunction(
                    symbol.name, name, address, symbol.offset, code, symbol.is_kernel
                )

    @cached_property
    def mnemonics(self) -> set[str]:
        return {each.mnemonic for function in self.functions.values() for each in function.instructions}


@dataclass(eq=False)
class FunctionCopy:
    module: ModuleCode
    function: MachineFunction
    position: int  # of its first instruction
    caller: FunctionCopy | None
    callees: dict[int, list[FunctionCopy]] = field(default_factory=dict)  # by the offset of the call
    returns: list[tuple[FunctionCopy, int]] = field(default_factory=list)  # the offsets after the calls to it

    def position_of(self, offset: int) -> int:
        index, misalignment = divmod(offset - self.function.start, INSTRUCTION_SIZE)
        if misalignment or not 0 <= index < len(self.function.instructions):
            raise NoMeaningError
        return self.position + index

    def offset_of(self, label: str) -> int:
        labels = self.module.listing.sections[self.function.section].labels
        if label not in labels:
            raise NoMeaningError
        return labels[label]

    def encoding_at(self, offset: int) -> int:
        content = self.module.cubin.sections[self.function.section].content
        return int.from_bytes(content[offset : offset + INSTRUCTION_SIZE], "little")

    @cached_property
    def indirect_targets(self) -> dict[int, tuple[int, ...]]:
        return indirect_targets(self.module.cubin, self.function.section.removeprefix(".text."))

    @cached_property
    def signals(self) -> set[int]:
        """The offsets of the plain loads and stores that count as strong."""
        labels = self.module.listing.sections[self.function.section].labels
        return signalling_accesses(self.function.instructions, labels)

    @cached_property
    def warp_barriers(self) -> set[int]:
        """The offsets of the instructions that stand for a `.sync` of the PTX, though some are a mere NOP."""
        owner = self.function.section.removeprefix(".text.")
        return set(self.module.cubin.attribute(owner, Attribute.COOP_GROUP_INSTR_OFFSETS))

    @property
    def may_grow_the_stack(self) -> bool:
        """Whether it may be recursive, or moves the stack pointer by a register's value, as `alloca` does."""
        writers = (each for each in self.function.instructions if each.operands.startswith(f"{_STACK_POINTER},"))
        return len(self.returns) > 1 or any(_OTHER_REGISTER.search(each.operands) for each in writers)

    def before(self, instruction: MachineInstruction) -> Iterator[MachineInstruction]:
        """Yields the instructions above this one, the nearest first."""
        index = (instruction.offset - self.function.start) // INSTRUCTION_SIZE
        return (self.function.instructions[each] for each in reversed(range(index)))

    def with_callers(self) -> Iterator[FunctionCopy]:
        copy: FunctionCopy | None = self
        while copy:
            yield copy
            copy = copy.caller


def inlined(module: ModuleCode, kernel: str) -> list[FunctionCopy]:
    """Returns the kernel and then the copies of the functions, in the order of their positions."""
    copies = [FunctionCopy(module, module.functions[kernel], 0, None)]
    for caller in copies:  # it grows meanwhile
        for call in caller.function.instructions:
            functions = _called(module, caller.function, call)
            for function in functions:
                end = copies[-1].position + len(copies[-1].function.instructions)
                shareable = copies if end > _MOST_INSTRUCTIONS or len(functions) > 1 else caller.with_callers()
                callee = next((each for each in shareable if each.function is function), None)
                if callee is None:
                    copies.append(callee := FunctionCopy(module, function, end, caller))
                caller.callees.setdefault(call.offset, []).append(callee)
                callee.returns.append((caller, call.offset + INSTRUCTION_SIZE))
    return copies


def _called(module: ModuleCode, caller: MachineFunction, call: MachineInstruction) -> list[MachineFunction]:
    """A call through a register may reach any function that it can address."""
    if not call.mnemonic.startswith("CALL"):
        return []
    functions = [each for each in module.functions.values() if not each.is_kernel]
    match [operand.core for operand in parse_operands(call.operands)]:
        case [CodeLabel(name)]:
            return [each for each in functions if each.name == name]
        case [RegisterName(), CodeLabel()]:
            return [each for each in functions if each.section == caller.section]
        case [RegisterName(), *_]:
            return [each for each in functions if each.start == 0]
    return []
