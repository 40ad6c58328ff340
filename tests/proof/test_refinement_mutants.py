"""No edit that the executor shows to change a kernel's results is ever proved."""

import random
import re
from collections import Counter

from support.kernels import BASIC_KERNELS
from support.programs import program_of

from ptxrw.deadline import Deadline
from ptxrw.launch import load_launch
from ptxrw.machine.grid import run_grid
from ptxrw.machine.settings import Settings
from ptxrw.proof.edit import check_refinement
from ptxrw.proof.outcomes import Proved
from ptxrw.undecided import UndecidedError

SMALL_KERNELS = [path for path in BASIC_KERNELS if path.read_text().count(";") < 70]
REGISTER = re.compile(r"(%[a-z]+)\d+")


def mutant_of(text, routine, generator):
    """The text with one instruction dropped, repeated, moved up or changed."""
    position = generator.randrange(1, len(routine.operations))
    previous, operation = routine.operations[position - 1].instruction, routine.operations[position].instruction
    earlier, statement = text[previous.start : previous.end], text[operation.start : operation.end]
    between = text[previous.end : operation.start]

    def neighbour(register):
        alike = [other.name for other in routine.registers if other.name.rstrip("0123456789") == register[1]]
        return generator.choice(alike) if alike and generator.random() < 0.4 else register[0]

    changes = [
        "",
        statement * 2,
        REGISTER.sub(neighbour, statement),
        re.sub(r"(?<= )\d+;", lambda number: f"{int(number[0][:-1]) ^ 1};", statement),
        statement.replace(".s32", ".u32").replace("@%", "@!%"),
    ]
    if generator.random() < 0.2:
        return text[: previous.start] + statement + between + earlier + text[operation.end :]
    changed = generator.choice([change for change in changes if change != statement])
    return text[: operation.start] + changed + text[operation.end :]


def results(program, launch):
    try:
        run = run_grid(program, launch, Settings(step_limit=20_000))
    except UndecidedError:
        return None
    return run.fault is None and {name: buffer.read().tobytes() for name, buffer in run.buffers.items()}


def judge_mutants(paths, count, seed):
    """How many mutants were proved or refused, and how many of the proved ones the executor could compare."""
    generator, tally = random.Random(seed), Counter()
    for _ in range(count):
        path = generator.choice(paths)
        text, launch = path.read_text(), load_launch(path.with_suffix(".json"))
        before = program_of(text)
        routine = generator.choice(list(before.routines.values()))
        after = program_of(mutant_of(text, routine, generator))
        outcome = check_refinement(before, after, routine.name, Deadline.after(60))
        tally[type(outcome).__name__] += 1
        if isinstance(outcome, Proved) and (expected := results(before, launch)):
            assert results(after, launch) == expected, after.source.text
            tally["compared"] += 1
    return tally


def test_proved_mutants_give_the_same_results():
    tally = judge_mutants(SMALL_KERNELS, 40, seed=1)
    assert tally["compared"] >= 5
    assert tally["Refuted"] >= 15
