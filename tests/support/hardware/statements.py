"""Every register-only statement that the instruction table gives a meaning."""

import itertools
import re

from support.hardware.selectors import with_selectors
from support.kernels import kernel
from support.programs import routine_of

from ptxrw.ir.effects import Effect
from ptxrw.ir.steps import Assign
from ptxrw.isa.forms import OperandShape, Spelling
from ptxrw.isa.table import forms_by_opcode, has_meaning

REGISTER_PREFIXES = {1: "%p", 8: "%b", 16: "%h", 32: "%r", 64: "%d"}

_CARRY_EFFECTS = Effect.READS_CARRY | Effect.WRITES_CARRY
_CONSTANTS = ("0x1B", "0x96", "0xE8")
_ON_OPAQUE_VALUES = {"cvta", "isspacep", "mapa", "getctarank", "createpolicy", "mbarrier"}


def spellings_of(form):
    choices = [(*slot.choices, *[""] * slot.optional) for slot in form.slots]
    spellings = (Spelling.of(".".join(filter(None, (form.opcode, *chosen)))) for chosen in itertools.product(*choices))
    return [spelling for spelling in spellings if form.spells(spelling)]


def statements_of(form, spelling):
    """With a register of its own for each operand, and again with a wide destination where that is allowed."""
    numbers = itertools.count()

    def register(width):
        return f"{REGISTER_PREFIXES[width]}{next(numbers)}"

    operands = []
    for role in form.all_roles(spelling):
        wanted = role.type_in(spelling)
        if role.shape is OperandShape.CONSTANT:
            operands.append(_CONSTANTS)
        elif wanted is None or wanted.width not in REGISTER_PREFIXES or role.length == 0:
            return []
        elif role.length:
            operands.append(["{" + ", ".join(register(wanted.width) for _ in range(role.length)) + "}"])
        elif role.written and role.relaxed:
            operands.append([register(wanted.width), "%d0"])
        else:
            operands.append([register(wanted.width) + (f"|{register(1)}" if role.second_type_name else "")])
    return [f"{spelling} {', '.join(chosen)};" for chosen in dict.fromkeys(itertools.product(*operands))]


def operations_of(statements):
    return routine_of(kernel("\n".join(statements))).operations[: len(statements)]


def _only_assigns(operation):
    steps = operation.steps()
    return bool(steps) and all(isinstance(step, Assign) for step in steps)


def register_only_statements():
    forms = [form for forms in forms_by_opcode().values() for form in forms if form.opcode not in _ON_OPAQUE_VALUES]
    pure = [form for form in forms if has_meaning(form) and not form.effects & ~_CARRY_EFFECTS]
    texts = (text for form in pure for spelling in spellings_of(form) for text in statements_of(form, spelling))
    statements = list(dict.fromkeys(texts))
    statements += dict.fromkeys(with_selectors(statement) for statement in statements if statement.startswith("v"))
    return list(itertools.compress(statements, map(_only_assigns, operations_of(statements))))


def refused_by(ptxas, statements, target, version):
    """ptxas names all the faulty lines of one phase, so this asks until the rest assembles."""
    remaining = list(statements)
    while True:
        text = kernel("\n".join(["// first", *remaining]), target=target, version=version)
        first_line = text.split("\n").index("// first") + 2
        assembly = ptxas.assemble(text, target, level=0)
        if assembly.cubin:
            return set(statements) - set(remaining)
        faulty = {int(line) - first_line for line in re.findall(r"line (\d+); (?:error|fatal)", assembly.log)}
        assert faulty & set(range(len(remaining))), assembly.log
        remaining = [statement for index, statement in enumerate(remaining) if index not in faulty]
