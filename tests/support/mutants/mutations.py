"""Small, seeded changes to a kernel that leave it legal PTX."""

import re
from dataclasses import dataclass
from functools import partial

from ptxrw.analysis.control_flow import ControlFlow
from ptxrw.errors import InputError
from ptxrw.ir.symbols import Register
from ptxrw.isa.binding import bind
from ptxrw.isa.legality.checks import routine_problems
from ptxrw.syntax.parser import parse_text

ALTERNATIVES = [
    group.split()
    for group in (
        "add sub", "min max", "and or xor", "shl shr", "div rem", "lo hi", "rn rz rm rp", "eq ne lt le gt ge",
        "ltu gtu", "s16 u16", "s32 u32", "s64 u64", "s8 u8", "f16 bf16", "up down bfly idx", "all any",
    )
]  # fmt: skip
OPTIONAL = (".ftz", ".sat", ".NaN", ".volatile")
REGISTER = re.compile(r"%[A-Za-z_]+\d+")
NUMBER = re.compile(r"(?<![\w%$.])(?:0[fdx][0-9A-Fa-f]+|\d+)\b")
PARTS = re.compile(r"(?P<guard>@\S+\s+)?(?P<spelling>[\w.:]+)(?P<operands>.*)", re.DOTALL)
ASYNCHRONOUS = ("cp", "mbarrier", "wgmma", "tcgen05")
ORDERING = re.compile(r"bar\.|barrier\.|fence|wait|commit|mbarrier\.(arrive|init)")
# For each kind, the spellings that it changes, and the operand's width and pattern. The operand is the first group.
LAST = r"[ ,]\s*(%?\w+)\s*;"
PROTOCOL_OPERANDS = {
    "pending groups": (r"wait_group", 0, LAST),
    "parity": (r"wait\.parity", 32, LAST),
    "count": (r"expect_tx|mbarrier\.init", 32, LAST),
    "descriptor": (r"mma_async|tcgen05\.mma", 64, r"(%rd\d+)"),
}
CHANGES = {
    "parity": ("xor.b32 changed, {}, 1", "mov.b32 changed, 0", "mov.b32 changed, 1"),
    "count": ("shr.u32 changed, {}, 1", "add.u32 changed, {}, 1", "sub.u32 changed, {}, 16", "shl.b32 changed, {}, 1"),
    # The address, each offset, and the swizzle.
    "descriptor": tuple(f"xor.b64 changed, {{}}, {1 << bit:#x}" for bit in (0, 1, 6, 19, 20, 36, 37, 62, 63)),
}


@dataclass(frozen=True)
class Mutant:
    kind: str
    line: int
    change: str
    text: str


class Mutator:
    def __init__(self, text, random, *, only_protocol=False):
        self._text, self._random = text, random
        self._program = bind(parse_text(text))
        self._routines = list(self._program.routines.values())
        self._kinds = {
            "operand": self._operand,
            "modifier": self._modifier,
            "constant": self._constant,
            "guard": self._guard,
            "dropped": self._dropped,
            "reordered": self._reordered,
            "loop bound": self._loop_bound,
        }
        if any(operation.opcode in ASYNCHRONOUS for operation in self._program.operations()):
            protocol = {kind: partial(self._protocol_operand, kind) for kind in PROTOCOL_OPERANDS}
            protocol |= {"dropped order": self._dropped_order, "moved order": self._moved_order}
            self._kinds = protocol if only_protocol else self._kinds | protocol

    def mutant(self):
        """Each kind is as likely as another, among those that the kernel has room for."""
        while True:
            kind = self._random.choice(list(self._kinds))
            for _ in range(50):
                routine = self._random.choices(self._routines, [len(each.operations) for each in self._routines])[0]
                is_about_order = kind in PROTOCOL_OPERANDS or kind.endswith(" order")
                with_effects = [each for each in routine.operations if each.effects] if is_about_order else []
                operation = self._random.choice(with_effects or routine.operations)
                edits = self._kinds[kind](routine, operation)
                if any(self._source(old) != new for old, new in edits) and _is_legal(text := self._edited(edits)):
                    change = "; ".join(f"`{self._source(old)}` -> `{' '.join(new.split())}`" for old, new in edits)
                    return Mutant(kind, operation.line, change, text)

    def _source(self, operation):
        return " ".join(self._text[operation.instruction.start : operation.instruction.end].split())

    def _edited(self, edits):
        text = self._text
        for operation, replacement in reversed(edits):
            text = text[: operation.instruction.start] + replacement + text[operation.instruction.end :]
        return text

    def _replace_one(self, operation, pattern, replacement):
        text = self._source(operation)
        matches = list(pattern.finditer(text, PARTS.match(text).start("operands")))
        if not matches:
            return []
        match = self._random.choice(matches)
        return [(operation, text[: match.start()] + replacement(match[0]) + text[match.end() :])]

    def _operand(self, routine, operation):
        """Another register of the same type, from among those written just before."""
        nearby = routine.operations[max(operation.position - 8, 0) : operation.position + 1]
        registers = [register for each in nearby for register in (*each.writes, *each.reads)]

        def other(name):
            types = {register.type for register in registers if register.name == name}
            return self._random.choice([name, *(each.name for each in registers if each.type in types)])

        return self._replace_one(operation, REGISTER, other)

    def _modifier(self, routine, operation):
        parts = PARTS.match(self._source(operation))
        words = parts["spelling"].split(".")
        spellings = [
            ".".join([*words[:index], other, *words[index + 1 :]])
            for index, word in enumerate(words)
            for group in ALTERNATIVES
            if word in group
            for other in group
        ]
        spellings += [f"{'.'.join(words[:-1])}{extra}.{words[-1]}" for extra in OPTIONAL if len(words) > 1]
        spelling = self._random.choice([parts["spelling"], *spellings])
        return [(operation, f"{parts['guard'] or ''}{spelling}{parts['operands']}")] * (spelling != parts["spelling"])

    def _constant(self, routine, operation):
        return self._replace_one(operation, NUMBER, self._other_number)

    def _other_number(self, number):
        if number[:2] in ("0f", "0d"):
            flipped = int(number[2:], 16) ^ 1 << self._random.randrange(4 * len(number[2:]))
            return f"{number[:2]}{flipped:0{len(number[2:])}X}"
        value = int(number, 16 if number.startswith("0x") else 10)
        return str(
            self._random.choice([value + 1, max(value - 1, 0), 2 * value, value // 2, value + 4, value ^ 1 << 20])
        )

    def _guard(self, routine, operation):
        """Negated, removed, or added from a predicate that is at hand."""
        parts = PARTS.match(self._source(operation))
        written = (register for each in routine.operations[: operation.position] for register in each.writes)
        predicates = [each.name for each in written if isinstance(each, Register) and each.type.width == 1][-3:]
        guards = [f"@{sense}{name} " for name in predicates for sense in ("", "!")]
        if guard := parts["guard"]:
            guards += ["", guard.replace("@!", "@") if "!" in guard else guard.replace("@", "@!")] * 2
        guards = [each for each in guards if each != guard]
        return guards and [(operation, self._random.choice(guards) + parts["spelling"] + parts["operands"])]

    def _dropped(self, routine, operation):
        return [(operation, "")]

    def _reordered(self, routine, operation):
        later = routine.operations[operation.position + 1 : operation.position + 4]
        if not later:
            return []
        other = self._random.choice(later)
        return [(operation, self._source(other)), (other, self._source(operation))]

    def _loop_bound(self, routine, operation):
        """The test or a step of a loop."""
        flow = ControlFlow(routine) if operation.opcode in ("setp", "add") else None
        if flow is None or not flow.loops_around(flow.block_of(operation)):
            return []
        changes = (self._constant, self._modifier) if operation.opcode == "setp" else (self._constant,)
        return self._random.choice(changes)(routine, operation)

    def _protocol_operand(self, kind, routine, operation):
        spelling, width, pattern = PROTOCOL_OPERANDS[kind]
        text = self._source(operation)
        matches = list(re.finditer(pattern, text)) if re.search(spelling, PARTS.match(text)["spelling"]) else []
        if not matches:
            return []
        start, end = self._random.choice(matches).span(1)
        if not width:
            return [(operation, text[:start] + str(int(text[start:end]) + self._random.choice((1, 1, 2))) + text[end:])]
        change = self._random.choice(CHANGES[kind]).format(text[start:end])
        return [(operation, f"{{ .reg .b{width} changed; {change}; {text[:start]}changed{text[end:]} }}")]

    def _dropped_order(self, routine, operation):
        """A wait, fence, commit, arrival or barrier goes. A test of an mbarrier succeeds at once."""
        parts = PARTS.match(self._source(operation))
        if re.search("(try|test)_wait", parts["spelling"]):
            return [(operation, f"setp.eq.u32 {parts['operands'].split(',')[0]}, 0, 0;")]
        return [(operation, "")] if ORDERING.search(parts["spelling"]) else []

    def _moved_order(self, routine, operation):
        """Such a statement changes places with a nearby one that also has an effect."""
        if not ORDERING.search(PARTS.match(self._source(operation))["spelling"]):
            return []
        block = ControlFlow(routine).block_of(operation)
        others = [each for each in block.operations if each.effects and each is not operation and not each.targets]
        others = sorted(others, key=lambda each: abs(each.position - operation.position))[:4]
        if not others:
            return []
        first, second = sorted((operation, self._random.choice(others)), key=lambda each: each.position)
        return [(first, self._source(second)), (second, self._source(first))]


def _is_legal(text):
    try:
        program = bind(parse_text(text))
        return not any(next(routine_problems(program, routine), None) for routine in program.routines.values())
    except InputError:
        return False
