"""The constant banks of a kernel: what an operand such as `c[0x0][0x210]` stands for.

Bank 0 has the driver's values and then the parameters, bank 2 the assembler's own constants, bank 3 the module's
`.const` variables, and bank 4 the addresses of its `.global` variables and of the functions that it imports.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import cast

from ptxrw.ir.recorder import NoMeaningError, StepRecorder
from ptxrw.ir.spaces import ADDRESS_WIDTH, Space, window
from ptxrw.ir.specials import axes, special
from ptxrw.ir.steps import Access, MemoryLoad
from ptxrw.ir.symbols import Callee, Special, Variable, content
from ptxrw.ir.types import TYPES
from ptxrw.sass.declarations import ASSEMBLER_CONSTANTS, RESERVED_SHARED_SIZE, SassVariable, contents_of
from ptxrw.sass.elf import CubinFile
from ptxrw.terms.operators import Operator
from ptxrw.terms.term import TRUE, Term, concat, constant, select, symbol

_DRIVER_BANK, _ASSEMBLER_BANK, _USER_BANK, _ADDRESS_BANK = 0, 2, 3, 4
_WIDEST_SCALAR = 8
_LARGEST_CLUSTER = 16


def address_of(named: Variable | Callee) -> Term:
    return symbol(named, ADDRESS_WIDTH)


def _driver_values(architecture: int, stack: Variable) -> dict[int, Term]:
    """Returns what the driver puts before the parameters, by offset."""
    block, grid = concat(axes("%ntid")), concat(axes("%nctaid"))
    stack_top = (address_of(stack) + (stack.size or 0)).resized(32)
    policy = constant(0, 64)  # the default cache policy, which no access depends on
    is_in_cluster = content(Special("%is_explicit_cluster", TYPES["pred"])).resized(32)
    grid_number, dynamic_size = content(Special("%gridid", TYPES["u64"])), special("%dynamic_smem_size")
    workspace = concat(content(Special(name, TYPES["b32"])) for name in ("%envreg1", "%envreg2"))
    if architecture >= 100:
        return {
            0x140: grid_number,
            0x16C: constant(RESERVED_SHARED_SIZE, 32),
            0x254: workspace,
            0x2A0: concat([*axes("%cluster_nctaid"), dynamic_size]),
            0x2C0: concat([*axes("%nclusterid"), special("%cluster_nctarank"), special("%nsmid")]),
            0x2F8: window("local"),
            0x358: policy,
            0x360: concat([block, is_in_cluster, grid, stack_top]),
        }
    common = {0x0: concat([block, grid]), 0x18: window("shared"), 0x20: window("local"), 0x28: stack_top}
    common |= {0x2C: dynamic_size, 0x30: grid_number}
    if architecture < 90:
        return common | {0x118: policy}
    return common | {
        0x44: workspace,
        0x68: concat([constant(0, 32), constant(64, 32)]),  # `%reserved_smem_offset_0` and `_1`
        0x10C: special("%nsmid"),
        0x114: constant(RESERVED_SHARED_SIZE, 32),
        0x140: is_in_cluster,
        0x144: concat(axes("%cluster_nctaid")),
        0x150: concat(map(_reciprocal, axes("%cluster_nctaid"))),
        0x15C: concat(axes("%nclusterid")),
        0x188: special("%cluster_nctarank"),
        0x208: policy,
    }


def _reciprocal(side: Term) -> Term:
    """Returns the float by which code multiplies to divide by a side of a cluster. It is rounded up."""
    value = constant(0, 32)
    for number in range(1, _LARGEST_CLUSTER + 1):
        exponent = (number - 1).bit_length()
        significand = -(-(1 << 23 + exponent) // number)
        value = select(side.equals(number), constant((126 - exponent << 23) + significand, 32), value)
    return value


def _bank_starts(
    architecture: int, parameters: Sequence[SassVariable], constants: Sequence[SassVariable]
) -> dict[int, Term]:
    """Returns the generic addresses of the parameters and of the user's bank, by their offsets in bank 0."""
    start = window("const") + (address_of(constants[0]) - constants[0].offset if constants else 0)
    if architecture < 90:
        return {0x50: start} if architecture >= 80 else {}
    of_constants, of_parameters, first_parameter = (0xD0, 0x198, 0x210) if architecture == 90 else (0x120, 0x348, 0x380)
    starts = {of_constants: start}
    if parameters:  # the first may lie after padding
        starts[of_parameters] = window("param") + address_of(parameters[0]) - (parameters[0].offset - first_parameter)
    return starts


class ConstantBanks:
    def __init__(
        self,
        cubin: CubinFile,
        kernel: str,
        architecture: int,
        parameters: Sequence[SassVariable],
        variables: Mapping[str, SassVariable],
        stack: Variable,
    ) -> None:
        constants = [each for each in variables.values() if each.space == "const"]
        self._variables: dict[int, Sequence[SassVariable]] = {_DRIVER_BANK: parameters, _USER_BANK: constants}
        # From sm_100 on, the driver has these values once for each size of cluster, and code picks by `SR_CgaSize`.
        self._indexed_values = range(0x250, 0x2F0) if architecture >= 100 else range(0)
        self._values: dict[int, dict[int, Term]] = {
            _DRIVER_BANK: _driver_values(architecture, stack) | _bank_starts(architecture, parameters, constants),
            _ADDRESS_BANK: dict(_addresses(cubin, variables)),
        }
        name = f".nv.constant{_ASSEMBLER_BANK}.{kernel}"
        if (section := cubin.sections.get(name)) and (contents := contents_of(cubin, name, 0, section.size)):
            table = SassVariable(ASSEMBLER_CONSTANTS, "const", TYPES["b8"], section.size, 16, contents=contents)
            self._variables[_ASSEMBLER_BANK] = [table]
            if not contents.may_hold_addresses:
                self._values[_ASSEMBLER_BANK] = {
                    0: constant(int.from_bytes(contents.image, "little"), 8 * section.size)
                }

    def imported_at(self, offset: int) -> Callee | None:
        """Returns the function whose address lies there in the bank of addresses."""
        address = self._values[_ADDRESS_BANK].get(offset)
        return address.attribute if address is not None and isinstance(address.attribute, Callee) else None

    def read(self, recorder: StepRecorder, bank: int, offset: Term, size: int) -> Term:
        """Returns the bytes at an offset, and records the loads that fetch them."""
        if offset.value is None:
            return self._indexed(recorder, bank, offset, size)
        parts, start, end = [], offset.value, offset.value + size
        while start < end:
            parts.append(self._piece(recorder, bank, start, end))
            start += parts[-1].width // 8
        return concat(parts)

    def _piece(self, recorder: StepRecorder, bank: int, start: int, end: int) -> Term:
        """Returns as many of these bytes as belong to one thing."""
        for offset, value in self._values.get(bank, {}).items():
            if 0 <= (low := 8 * (start - offset)) < value.width:
                return value.bits(low, min(8 * (end - start), value.width - low))
        variables = self._variables.get(bank, ())
        for variable in variables:
            if 0 <= (within := start - variable.offset) < (size := variable.size or 0):
                length = min(end - start, size - within)
                if variable.type.size == size:  # loaded whole, so that the halves of a pointer are those of one value
                    return _load(recorder, variable, constant(0, 32), size).bits(8 * within, 8 * length)
                length = min(1 << length.bit_length() - 1, within & -within or _WIDEST_SCALAR, variable.alignment)
                return _load(recorder, variable, constant(within, 32), length)
        if variables and start > min(each.offset for each in variables):
            return recorder.undefined(8)  # padding
        raise NoMeaningError

    def _indexed(self, recorder: StepRecorder, bank: int, offset: Term, size: int) -> Term:
        """An offset at which nothing lies gives undefined bits, since the device does not fault on it."""
        if bank not in self._variables and bank != _ADDRESS_BANK:
            raise NoMeaningError
        value = recorder.undefined(8 * size)
        base = offset.operands[1].value if offset.operator is Operator.ADD else None
        if bank == _DRIVER_BANK and base is not None and base in self._indexed_values:
            return select(offset.equals(base), self.read(recorder, bank, constant(base, offset.width), size), value)
        if bank == _ADDRESS_BANK:
            for start, address in self._values[bank].items():
                for number, part in enumerate(address.split(8 * size)):
                    value = select(offset.equals(start + number * size), part, value)
        for variable in self._variables.get(bank, ()):
            if (room := (variable.size or 0) - size) >= 0:
                inside = (offset - variable.offset).less(room + 1)
                value = select(inside, _load(recorder, variable, offset - variable.offset, size, inside), value)
        return value


def _load(recorder: StepRecorder, variable: Variable, offset: Term, size: int, when: Term = TRUE) -> Term:
    address, value = address_of(variable) + offset.resized(ADDRESS_WIDTH), recorder.result(8 * size)
    access = Access(cast("Space", variable.space), address, size, min(size, variable.alignment), when=when)
    recorder.do(MemoryLoad(access, (value,)))
    return value


def _addresses(cubin: CubinFile, variables: Mapping[str, Variable]) -> Iterator[tuple[int, Term]]:
    name = f".nv.constant{_ADDRESS_BANK}"
    contents = contents_of(cubin, name, 0, cubin.sections[name].size) if name in cubin.sections else None
    imported = {each.name for each in cubin.symbols if each.is_function and each.section is None}
    for each in contents.relocations if contents else ():
        if each.name in imported:
            yield each.offset, address_of(Callee(each.name))
        elif (variable := variables.get(each.name)) and variable.space == "global":
            yield each.offset, address_of(variable) + each.addend
