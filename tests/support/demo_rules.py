"""A plug-in whose findings a test can order by number, so that commands are tested apart from the real rules."""

import os
import signal
import time
from contextlib import contextmanager, suppress

import pytest

from ptxrw.findings import Category, Severity
from ptxrw.rewrite import catalogue
from ptxrw.rewrite.passes import Diagnosis, Remedy, rule
from ptxrw.syntax.edits import replace
from ptxrw.undecided import UndecidedError

FIXABLE, UNSAFELY_FIXABLE, NOTE, UNFIXABLE, UNDECIDED, BUG, DEATH, HURRIED = (
    f"mov.u32 %r1, {number};" for number in range(7001, 7009)
)
ENDLESS, GREEDY, STUCK = (f"mov.u32 %r1, {number};" for number in range(7009, 7012))
FIXED, UNSAFELY_FIXED = "add.u32 %r1, 7000, 1;", "mov.u32 %r1, 0;"
MESSAGE = "this constant is unlucky. It was picked to be found."

checked = []  # the names of the functions that the rule has seen in this process


@rule("unlucky-constant", Category.HAZARD)
def unlucky_constant(subject):
    """A constant is unlucky.

    Tests plant these.
    """
    checked.append(subject.routine.name)
    for operation in subject.routine.operations:
        node = operation.instruction
        number = subject.source.text[node.start : node.end][-5:]
        related = ((subject.routine.operations[-1], "the kernel ends here"),)
        if number == FIXABLE[-5:]:
            remedy = Remedy("add it up instead", (replace(subject.source, node, FIXED),))
            yield Diagnosis(Severity.ERROR, operation, MESSAGE, related, (remedy,))
        elif number == UNSAFELY_FIXABLE[-5:]:
            remedy = Remedy("use zero", (replace(subject.source, node, UNSAFELY_FIXED),), safe=False)
            yield Diagnosis(Severity.WARNING, operation, MESSAGE, remedies=(remedy,))
        elif number == NOTE[-5:]:
            yield Diagnosis(Severity.NOTE, operation, MESSAGE)
        elif number == UNFIXABLE[-5:]:
            yield Diagnosis(Severity.ERROR, operation, MESSAGE)
        elif number == UNDECIDED[-5:]:
            raise UndecidedError("luck cannot be decided", operation.line)
        elif number == BUG[-5:]:
            raise ZeroDivisionError("planted")
        elif number == DEATH[-5:]:
            os._exit(9)
        elif number == HURRIED[-5:]:
            with suppress(UndecidedError):
                subject.deadline.within(0).check()
        else:
            _run_away(f"mov.u32 %r1, {number}")


def _run_away(statement):
    """Passes the limits without a look at its budget. Each way ends by itself at last, in case a limit fails."""
    if statement == STUCK:
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGALRM, signal.SIGTERM])  # as native code that never returns
    if statement in (ENDLESS, STUCK):
        time.sleep(100)
    elif statement == GREEDY:
        hoard = []
        for _ in range(100):
            hoard.append(b"x" * 2**22)
            time.sleep(0.02)


@contextmanager
def installed(folder):
    """Installs this module as a distribution in a new folder, which is put on the path."""
    metadata = folder / "demo_rules-1.0.dist-info"
    metadata.mkdir(parents=True)
    (metadata / "METADATA").write_text("Name: demo-rules\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text(f"[ptxrw.passes]\ndemo = {__name__}\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        catalogue._installed_rules.cache_clear()
        yield
    catalogue._installed_rules.cache_clear()
