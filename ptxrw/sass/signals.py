"""Finds the accesses to shared memory through which threads may signal to each other.

Every `ld.shared` becomes the same `LDS`, whether it was weak, volatile or acquiring. Taking all as weak would make a
race of each flag and of each atomic that ptxas builds from a loop. So two idioms count as strong: a load that starts a
compare-and-swap, and a load that a loop does nothing but repeat. Beside the second, any store may be the signal.
"""

from collections.abc import Mapping, Sequence

from ptxrw.sass.disassembly import INSTRUCTION_SIZE, MachineInstruction
from ptxrw.sass.operands import CodeLabel, Core, Location, parse_operands

_LONGEST_POLL = 16  # instructions
_PROGRESS = ("ST", "BAR", "RED")


def signalling_accesses(code: Sequence[MachineInstruction], labels: Mapping[str, int]) -> set[int]:
    """Returns their offsets."""
    swapped = {_place(each) for each in code if each.mnemonic.startswith("ATOM") and ".CAS" in each.mnemonic}
    signals = {each.offset for each in code if _is_load(each) and _place(each) in swapped}
    polls = {
        load.offset
        for index, each in enumerate(code)
        if each.mnemonic.startswith("BRA")
        for load in _polls(code, index, labels)
    }
    stores = {each.offset for each in code if polls and each.mnemonic.partition(".")[0] == "STS"}
    return signals | polls | stores


def _is_load(instruction: MachineInstruction) -> bool:
    return instruction.mnemonic.partition(".")[0] in ("LDS", "LD")


def _place(instruction: MachineInstruction) -> tuple[frozenset[Core], int]:
    """Returns the registers and the offset of its address."""
    cores = (each.core for each in parse_operands(instruction.operands))
    location = next((core for core in cores if isinstance(core, Location)), Location((), 0))
    return frozenset(each.core for each in location.registers), location.offset


def _polls(code: Sequence[MachineInstruction], end: int, labels: Mapping[str, int]) -> list[MachineInstruction]:
    """Returns the loads from a fixed address in the short loop that this branch closes, if that stores nothing."""
    target = parse_operands(code[end].operands)[-1].core
    start = labels.get(target.name, 0) if isinstance(target, CodeLabel) else 0
    length = (code[end].offset - start) // INSTRUCTION_SIZE
    body = code[max(end - length, 0) : end] if 0 < length <= _LONGEST_POLL else ()
    if any(each.mnemonic.startswith(_PROGRESS) or ".CAS" in each.mnemonic for each in body):
        return []
    written = {operand.core for each in body for operand in parse_operands(each.operands)[:1]}
    return [each for each in body if each.mnemonic.startswith("LDS") and written.isdisjoint(_place(each)[0])]
