"""Which inputs of a launch can bear on whether an operation runs, and on where it accesses memory.

Registers are not told apart by time, so this may name too many inputs, and never too few.
"""

from __future__ import annotations

from collections import defaultdict
from enum import Flag, auto
from functools import cached_property

from ptxrw.analysis.control_flow import ControlFlow
from ptxrw.analysis.pointers import ParameterUses
from ptxrw.ir.effects import Effect
from ptxrw.ir.program import Operation, Routine
from ptxrw.ir.specials import is_steady
from ptxrw.ir.symbols import Register, Special, Variable
from ptxrw.isa.operands import Address, Operand, atoms


class LaunchInput(Flag):
    NONE = 0
    SCALARS = auto()
    CONTENTS = auto()
    GRID = auto()


ANY_INPUT = ~LaunchInput.NONE
_GRID_SPECIALS = ("%ctaid", "%nctaid", "%clusterid", "%nclusterid", "%dynamic_smem_size")


class Influences:
    def __init__(self, kernel: Routine) -> None:
        self._flow = flow = ControlFlow(kernel)
        self._parameters = ParameterUses(kernel)
        self._brought = {operation: self._brought_by(operation) for operation in flow.operations}
        self._deciders = flow.control_dependences
        self._on_registers: dict[Register, LaunchInput] = defaultdict(lambda: LaunchInput.NONE)
        self._on_blocks = dict.fromkeys(flow.order, LaunchInput.NONE)
        while self._spread():
            pass

    def on_place(self, operation: Operation) -> LaunchInput:
        """On whether it runs and on all its operands, but for the data that it stores or exchanges."""
        if operation not in self._brought:
            return ANY_INPUT
        operands = operation.operands
        if operation.opcode in ("ld", "ldu", "st", "atom", "red", "ldmatrix", "stmatrix"):
            operands = tuple(operand for operand in operands if isinstance(operand, Address))
        elif operation.opcode == "wgmma":
            operands = tuple(operand for operand in operands[1:3] if isinstance(operand, Register))
        elif Effect.EXCHANGES in operation.effects:
            operands = operands[2:] if operation.opcode == "shfl" else operands[-1:]
        elif operation.writes:
            operands = operands[1:]
        return self._on_operands(operands) | self.on_running(operation)

    def on_running(self, operation: Operation) -> LaunchInput:
        if operation not in self._brought:
            return ANY_INPUT
        return self._on_operands((operation.guard,)) | self._on_blocks[self._flow.block_of(operation)]

    def on_data(self, operation: Operation) -> LaunchInput:
        return self._on_reads(operation) if operation in self._brought else ANY_INPUT

    @cached_property
    def on_synchronisation(self) -> LaunchInput:
        found = LaunchInput.NONE
        for operation in self._flow.operations:
            if Effect.SYNCHRONISES in operation.effects and operation.opcode not in ("wgmma", "mma"):
                found |= self.on_place(operation)
        return found

    def _spread(self) -> bool:
        """One pass over the kernel. Says whether it found anything new."""
        before = (dict(self._on_registers), dict(self._on_blocks))
        for block in self._flow.order:
            for decider in self._deciders[block]:
                self._on_blocks[block] |= self._on_blocks[decider] | self._on_reads(decider.operations[-1])
            for operation in block.operations:
                found = self._on_blocks[block] | self._on_reads(operation) | self._brought[operation]
                for register in operation.writes:
                    self._on_registers[register] |= found
        return before != (self._on_registers, self._on_blocks)

    def _on_reads(self, operation: Operation) -> LaunchInput:
        specials = (atom for operand in operation.operands for atom in atoms(operand) if isinstance(atom, Special))
        return self._on_operands((*operation.reads, *specials))

    def _on_operands(self, operands: tuple[Operand | None, ...]) -> LaunchInput:
        found = LaunchInput.NONE
        for atom in (atom for operand in operands for atom in atoms(operand)):
            if isinstance(atom, Register):
                found |= self._on_registers[atom]
            elif isinstance(atom, Special) and (atom.name.startswith(_GRID_SPECIALS) or not is_steady(atom)):
                found |= LaunchInput.GRID
            elif isinstance(atom, Variable) and atom.space == "param":
                found |= LaunchInput.SCALARS
        return found

    def _brought_by(self, operation: Operation) -> LaunchInput:
        if (read := self._parameters.reads.get(operation)) is not None:
            return LaunchInput.NONE if all(each in self._parameters.pointees for each in read) else LaunchInput.SCALARS
        if (
            operation.writes
            and operation.opcode != "mbarrier"
            and (Effect.READS_MEMORY in operation.effects or operation.steps() is None)
        ):
            return ANY_INPUT  # what is loaded may have been stored from anything
        return LaunchInput.NONE
