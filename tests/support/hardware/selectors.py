"""Video statements again, with seeded selectors on their operands."""

import random


def _digits(choices, count, draw):
    return "".join(draw.choices(choices, k=count))


def _mask(lanes, draw):
    return "".join(sorted(draw.sample(lanes, draw.randint(1, len(lanes))), reverse=True))


def _selectors(opcode, merges, draw):
    """For the destination and the first two sources."""
    if opcode.endswith("2"):
        return [f".h{_mask('01', draw)}", *(f".h{_digits('0123', 2, draw)}" for _ in range(2))]
    if opcode.endswith("4"):
        return [f".b{_mask('0123', draw)}", *(f".b{_digits('01234567', 4, draw)}" for _ in range(2))]
    destination, *sources = draw.choices([".b0", ".b1", ".b2", ".b3", ".h0", ".h1"], k=3)
    return [destination if merges else "", *(draw.choice([source, source, ""]) for source in sources)]


def with_selectors(statement):
    draw = random.Random(statement)
    spelling, *operands = statement.removesuffix(";").replace(",", "").split()
    opcode, *modifiers = spelling.split(".")
    merges = opcode != "vmad" and not {"add", "min", "max"} & set(modifiers)
    if merges and len(operands) == 3:
        operands.append("%r3")
    for index, selector in enumerate(_selectors(opcode, merges, draw)):
        operands[index] += selector
    if opcode == "vmad" and "po" not in modifiers:
        negated = draw.randint(1, 3)
        operands[negated] = f"-{operands[negated]}"
    return f"{spelling} {', '.join(operands)};"
