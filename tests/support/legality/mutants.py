"""Random statements: drawn from the forms of the instruction table, and then often damaged."""

import math

from ptxrw.isa.forms import OperandShape, Spelling
from ptxrw.isa.table import forms_by_opcode

_TYPED = ("u8", "s8", "u16", "s16", "u32", "s32", "u64", "s64", "f16", "f16x2", "f32", "f64")
_PREFIXES = {1: "%p", 8: "%b", 16: "%h", 32: "%r", 64: "%d", 128: "%q"}

MODULE_SCOPE = ".global .b64 in_global; .const .b64 in_const; .shared .b64 in_shared;"
DECLARATIONS = " ".join([".local .b64 in_local; target:", *(f".reg .{name} %{name}_;" for name in _TYPED)])

_REGISTERS = ("%p1", "%b1", "%h1", "%r1", "%d1", *(f"%{name}_" for name in _TYPED))
_STRANGERS = (
    *_REGISTERS,
    *("0", "4", "16", "-1", "300", "1.5", "0f3F800000", "0d3FF0000000000000"),
    *("_", "!%p1", "%r1|%p1", "%p1|%p2", "%tid.x", "%clock64", "in_shared", "target", "%undeclared"),
    *("{%r1}", "{%h1, %h2}", "{%r1, %r2}", "{%r1, _}", "{%d1, %d2}", "{%r1, %r2, %r3, %r4}"),
    *("[%d1+8]", "[%r1]", "[%f32_]", "[in_global]", "[in_shared]", "[in_const]", "[in_local]", "[src]", "[16]"),
)
_COMMON_MODIFIERS = ("sat", "ftz", "rn", "global", "shared", "sync", "v2", "lo", "b32", "u8", "f16", "u64", "bogus")
_CONSTANTS = ("0", "1", "4", "16", "128")
_SPELLING_TRIES = 30


def _has_known_operands(form):
    return not form.approximate and not (isinstance(form.operands, str) and "any" in form.operands)


def _written(opcode, modifiers, operands):
    return f"{'.'.join((opcode, *modifiers))} {', '.join(operands)}".strip() + ";"


class Generator:
    def __init__(self, random, opcodes=None):
        self._random = random
        forms = {opcode: list(filter(_has_known_operands, forms)) for opcode, forms in forms_by_opcode().items()}
        self._forms = {opcode: forms[opcode] for opcode in opcodes or sorted(forms) if forms[opcode]}
        self._weights = [math.sqrt(sum(len(form.slots) + 1 for form in forms)) for forms in self._forms.values()]

    def statement(self):
        random = self._random
        (opcode,) = random.choices(list(self._forms), self._weights)
        form = random.choice(self._forms[opcode])
        modifiers, operands = self._parts(form)
        damage = random.choice((None, self._damage_modifiers, self._damage_operands))
        if damage:
            damage(opcode, modifiers, operands)
        return _written(opcode, modifiers, operands)

    def statement_of(self, form):
        """An undamaged one."""
        return _written(form.opcode, *self._parts(form))

    def _parts(self, form):
        spelling = self._spelling(form)
        roles = form.all_roles(spelling) if form.spells(spelling) else ()
        present = [role for role in roles if not role.optional or self._random.random() < 0.5]
        return list(spelling.modifiers), [self._operand(role, spelling) for role in present]

    def _spelling(self, form):
        """One that the form takes, if that can be found."""
        for _ in range(_SPELLING_TRIES):
            slots = [slot for slot in form.slots if not slot.optional or self._random.random() < 0.35]
            spelling = Spelling.of(".".join((form.opcode, *(self._random.choice(slot.choices) for slot in slots))))
            if form.spells(spelling):
                break
        return spelling

    def _operand(self, role, spelling):
        if role.shape is OperandShape.CONSTANT:
            return self._random.choice(_CONSTANTS)
        wanted = role.type_in(spelling)
        if wanted is None:
            return "[%d1]" if role.shape is OperandShape.ADDRESS else "target"
        prefix = _PREFIXES.get(wanted.width, "%b")
        length = role.length_in(spelling) or 2
        text = ", ".join(f"{prefix}{number % 8}" for number in range(length))
        text = f"{{{text}}}" if length > 1 or role.length else text
        return f"{text}|%p7" if role.second_type_name and self._random.random() < 0.5 else text

    def _damage_modifiers(self, opcode, modifiers, _operands):
        random = self._random
        form = random.choice(self._forms[opcode])
        familiar = [choice for slot in form.slots for choice in slot.choices]
        other = random.choice(familiar if familiar and random.random() < 0.8 else _COMMON_MODIFIERS)
        place = random.randrange(len(modifiers) + 1)
        dropped = modifiers[place : place + 1]
        match random.choice(("drop", "add", "add", "replace", "replace", "move")):
            case "drop":
                modifiers[place : place + 1] = []
            case "add":
                modifiers.insert(place, other)
            case "replace":
                modifiers[place : place + 1] = [other]
            case "move":
                modifiers[place:] = modifiers[place + 1 :] + dropped

    def _damage_operands(self, _opcode, _modifiers, operands):
        random = self._random
        place = random.randrange(len(operands) + 1) if random.random() < 0.3 else random.randrange(len(operands) or 1)
        operands[place : place + 1] = [] if random.random() < 0.08 else [random.choice(_STRANGERS)]
