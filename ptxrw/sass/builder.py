"""The interface that the meanings of machine instructions are written against. It records what they do as steps.

A method raises `NoMeaningError` for a sign, bars or a suffix that it does not apply, so none is ever ignored.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from ptxrw.ir.effects import Trait
from ptxrw.ir.recorder import NoMeaningError, StepRecorder
from ptxrw.ir.spaces import ADDRESS_WIDTH
from ptxrw.ir.steps import Assign
from ptxrw.ir.symbols import CARRY, Callee, Register, Variable, content
from ptxrw.ir.types import TYPES, Type
from ptxrw.sass.banks import ConstantBanks, address_of
from ptxrw.sass.disassembly import MachineInstruction
from ptxrw.sass.forms import Mnemonic, SassForm
from ptxrw.sass.inlining import FunctionCopy
from ptxrw.sass.operands import (
    AddressHalf,
    Core,
    Immediate,
    Keyword,
    Location,
    RegisterName,
    SassOperand,
    parse_operand,
)
from ptxrw.terms.term import TRUE, Term, concat, constant

REGISTER_WIDTH = 32

_SCALES = {"X4": 2, "X8": 3, "X16": 4}


@dataclass
class KernelScope:
    """What the instructions of one kernel share."""

    architecture: int  # 90 for sm_90a
    banks: ConstantBanks
    variables: Mapping[str, Variable]
    stack: Variable
    registers: dict[str, Register] = field(default_factory=lambda: {CARRY.name: CARRY})

    def register(self, name: str, type_name: str = "b32") -> Register:
        """Returns the register of that name, such as `R5`. An entry may make one up for hidden state."""
        if name not in self.registers:
            self.registers[name] = Register(len(self.registers), name, TYPES[type_name])
        return self.registers[name]

    def named(self, name: RegisterName, later: int = 0) -> Register | None:
        """Returns that register or one after it, or None for RZ and PT."""
        if name.number is None:
            return None
        return self.register(f"{name.file}{name.number + later}", "pred" if name.is_predicate else "b32")

    def guard_of(self, instruction: MachineInstruction) -> Term:
        return self.predicate(parse_operand(instruction.guard)) if instruction.guard else TRUE

    def predicate(self, operand: SassOperand) -> Term:
        if not (isinstance(operand.core, RegisterName) and operand.core.is_predicate) or operand.suffixes:
            raise NoMeaningError
        register = self.named(operand.core)
        value = content(register) if register else TRUE
        return ~value if operand.sign == "!" else value


class SassBuilder(StepRecorder):
    """Records the steps of one instruction. Operands are named by their index in the form."""

    def __init__(
        self,
        scope: KernelScope,
        code: FunctionCopy,
        instruction: MachineInstruction,
        form: SassForm,
        operands: Sequence[SassOperand | None],
    ) -> None:
        super().__init__()
        self.scope = scope
        self.code = code
        self.instruction = instruction
        self.mnemonic = Mnemonic(instruction.mnemonic)
        self.form = form
        self.operands = operands
        self.traits = Trait.NONE
        self.types: tuple[Type, ...] = ()  # as `Operation.types`
        self.held_registers: tuple[Register, ...] = ()  # as `Operation.held_registers`
        self.condition = scope.guard_of(instruction)  # under which the steps happen; a meaning may change it

    def has(self, index: int) -> bool:
        return self.operands[index] is not None

    def operand(self, index: int) -> SassOperand:
        if (operand := self.operands[index]) is None:
            raise NoMeaningError
        return operand

    def _plain(self, index: int) -> Core:
        if not self.operand(index).is_plain:
            raise NoMeaningError
        return self.operand(index).core

    @property
    def immediate_field(self) -> Term:
        """The 32 bits of the encoding that hold an immediate: a float, two halves, or the high half of a double."""
        return constant(self.code.encoding_at(self.instruction.offset) >> 32, 32)

    def read(self, index: int, width: int = REGISTER_WIDTH) -> Term:
        """Reads an integer, with its `-` or `~`, or a predicate. A wide value lies in consecutive registers."""
        operand = self.operand(index)
        if isinstance(operand.core, RegisterName) and operand.core.is_predicate:
            return self.scope.predicate(operand)
        if operand.is_absolute or operand.suffixes or operand.sign == "!":
            raise NoMeaningError
        value = self.bare(index, width)
        return -value if operand.sign == "-" else ~value if operand.sign == "~" else value

    def sources(self) -> list[Term]:
        return [self.read(index) for index in range(self.form.destinations, len(self.operands)) if self.has(index)]

    def bare(self, index: int, width: int = REGISTER_WIDTH) -> Term:
        """Reads an operand without its sign, bars and suffixes. The caller must apply or refuse them."""
        return self.value_of(self.operand(index).core, width)

    def value_of(self, core: Core, width: int = REGISTER_WIDTH) -> Term:
        match core:
            case RegisterName(file, None) if not core.is_predicate:
                return constant(0, width)
            case RegisterName(file, int(first)) if not core.is_predicate:
                numbers = range(first, first - (-width // REGISTER_WIDTH))
                return concat(content(self.scope.register(f"{file}{number}")) for number in numbers).resized(width)
            case Immediate(value):
                return constant(value, width)
            case Location(_, _, "c", SassOperand(Immediate(bank))):
                return self.scope.banks.read(self, bank, self.sum_of(core, REGISTER_WIDTH), width // 8)
            case AddressHalf(is_high) if width == REGISTER_WIDTH:
                return self._relocated(core).split(REGISTER_WIDTH)[is_high]
        raise NoMeaningError

    def _relocated(self, half: AddressHalf) -> Term:
        if function := self.code.module.functions.get(half.name):
            offset = self.code.offset_of(half.label) if half.label else half.addend
            return constant(function.address + offset, ADDRESS_WIDTH)
        if (variable := self.scope.variables.get(half.name)) and variable.space == "global":
            return address_of(variable) + half.addend
        if any(each.name == half.name and each.is_function for each in self.code.module.cubin.symbols):
            return address_of(Callee(half.name))
        raise NoMeaningError

    def constant(self, index: int) -> int:
        if not isinstance(core := self._plain(index), Immediate):
            raise NoMeaningError
        return core.value

    def keyword(self, index: int) -> str:
        if not isinstance(core := self._plain(index), Keyword):
            raise NoMeaningError
        return core.text

    def registers(self, index: int, count: int) -> list[Register]:
        """Returns the operand's register and those after it. RZ has none."""
        if not isinstance(core := self.operand(index).core, RegisterName):
            raise NoMeaningError
        return [register for later in range(count) if (register := self.scope.named(core, later))]

    def write(self, index: int, value: Term) -> None:
        """Writes a predicate, or as many registers as the value fills. A missing operand, RZ or PT takes nothing."""
        if not self.has(index):
            return
        if not isinstance(core := self._plain(index), RegisterName):
            raise NoMeaningError
        width = 1 if core.is_predicate else REGISTER_WIDTH
        if value.width % width or (core.is_predicate and value.width != 1):
            raise NoMeaningError
        for register, part in zip(self.registers(index, value.width // width), value.split(width), strict=False):
            self.do(Assign(register, part))

    def is_discarded(self, index: int) -> bool:
        """Whether a destination is missing, RZ or PT."""
        return not (self.has(index) and self.registers(index, 1))

    def address(self, index: int, width: int = REGISTER_WIDTH) -> Term:
        """Returns an address of that width, widened to 64 bits. A cache policy in `desc[]` changes no value."""
        if not isinstance(core := self._plain(index), Location) or core.prefix not in ("", "desc"):
            raise NoMeaningError
        return self.sum_of(core, width).resized(ADDRESS_WIDTH)

    def sum_of(self, location: Location, width: int) -> Term:
        """In a 64-bit sum each register is a pair, unless it is marked `.U32`."""
        total = constant(0, width)
        for part in location.registers:
            if not replace(part, suffixes=()).is_plain:
                raise NoMeaningError
            match part.suffixes:
                case () | ("64",) if width == ADDRESS_WIDTH or not part.suffixes:
                    total += self.value_of(part.core, width)
                case ("U32",):
                    total += self.value_of(part.core).resized(width)
                case (scale,) if scale in _SCALES:
                    total += self.value_of(part.core, width) << _SCALES[scale]
                case _:
                    raise NoMeaningError
        return total + location.offset
