"""Shows that a failed test of an mbarrier only delays its thread.

A test may fail because it comes early, and a `try_wait` may fail for no reason at all. So a run stands for every
schedule only if the test is part of a wait: after any number of failures, the thread tests the same phase again, has
done nothing else, and on success goes on with the same registers as if the first test had succeeded.
"""

from collections.abc import Hashable
from dataclasses import replace
from functools import lru_cache

from ptxrw.analysis.control_flow import ControlFlow
from ptxrw.analysis.liveness import liveness_of
from ptxrw.ir.program import Operation
from ptxrw.ir.steps import Assign, Jump, MbarrierTest, Result
from ptxrw.ir.structure import map_terms, terms_in
from ptxrw.ir.symbols import Register, content
from ptxrw.terms.operators import Operator
from ptxrw.terms.term import FALSE, TRUE, Term, select, symbol
from ptxrw.terms.walk import Substitution, inputs

_MOST_RETRIES = 4  # after which the registers must have come to repeat


@lru_cache(maxsize=256)
def only_delays(flow: ControlFlow, test: Operation) -> bool:
    """Says whether the failures of this test have no effect."""
    thread = _Thread.before(flow, test)
    question, outcome = thread.question(), thread.after_test(TRUE).state()
    seen = set()
    for _ in range(_MOST_RETRIES):
        thread = thread.after_test(FALSE)
        if thread.question() != question or thread.after_test(TRUE).state() != outcome:
            return False
        if thread.state() in seen:
            return True
        seen.add(thread.state())
    return False


class _Thread:
    """A position, and the registers as terms over their contents at the start of the first test's block."""

    def __init__(self, flow: ControlFlow, position: int, registers: dict[Register, Term], known: Term = TRUE) -> None:
        self._flow, self._operations = flow, flow.routine.operations
        self._position = position
        self._registers = registers
        self._known = known  # the guard of the first test, which has held

    @classmethod
    def before(cls, flow: ControlFlow, test: Operation) -> "_Thread":
        thread = cls(flow, flow.block_of(test).start, {})
        for operation in flow.routine.operations[thread._position : test.position]:
            if not thread._step():
                thread._registers |= {each: symbol((operation, each), each.type.width) for each in operation.writes}
                thread._position += 1
        thread._known = thread._value(test.condition())
        return thread

    def question(self) -> MbarrierTest | None:
        """Returns the test that the thread is certain to run next, if its next operation is one."""
        if self._position < len(self._operations) and self._guard() is TRUE:
            for step in self._operations[self._position].steps() or ():
                if isinstance(step, MbarrierTest):
                    return map_terms(replace(step, done=TRUE), self._value)
        return None

    def after_test(self, done: Term) -> "_Thread":
        """Gives the test that outcome, and runs on until an effect, a branch that is not decided, or a repetition."""
        assigned = self._assigned(self._operations[self._position], TRUE, done)
        thread = _Thread(self._flow, self._position + 1, self._registers | assigned, self._known)
        visited = set()
        while thread._position not in visited and thread._position < len(self._operations):
            visited.add(thread._position)
            if not thread._step():
                break
        return thread

    def state(self) -> Hashable:
        """Returns the position, with the contents of the live registers."""
        live = liveness_of(self._flow).live_at(self._position)
        return self._position, frozenset((register, self._value(content(register))) for register in live)

    def _step(self) -> bool:
        """Runs the next operation, if it only computes or jumps and where it goes is decided."""
        operation, guard = self._operations[self._position], self._guard()
        steps = operation.steps()
        if steps is None or not all(isinstance(step, Assign | Jump) for step in steps):
            return False
        if any(term.operator is Operator.UNDEFINED for term in inputs(term for _, term in terms_in(steps))):
            return False
        jump = next((step for step in steps if isinstance(step, Jump)), None)
        if jump is None or guard is FALSE:
            self._registers |= self._assigned(operation, guard)
            self._position += 1
        elif guard is TRUE and jump.index.value == 0:
            self._position = jump.positions[0]
        else:
            return False
        return True

    def _guard(self) -> Term:
        guard = self._value(self._operations[self._position].condition())
        return TRUE if guard is self._known else guard

    def _assigned(self, operation: Operation, guard: Term, done: Term | None = None) -> dict[Register, Term]:
        return {
            step.register: select(guard, self._value(step.value, done), self._value(content(step.register)))
            for step in operation.steps() or ()
            if isinstance(step, Assign)
        }

    def _value(self, term: Term, done: Term | None = None) -> Term:
        def value_of(leaf: Term) -> Term:
            if done is not None and isinstance(leaf.attribute, Result):
                return done
            return self._registers.get(leaf.attribute, leaf) if isinstance(leaf.attribute, Register) else leaf

        return Substitution(value_of)(term)
