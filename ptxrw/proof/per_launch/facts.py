"""What is known of a launch's inputs, and the prover that reasons under it."""

from __future__ import annotations

from ptxrw.ir.program import parameters_of
from ptxrw.launch import Launch
from ptxrw.launch.assumptions import Assumption, Parameter, Quantity, SpecialQuantity
from ptxrw.launch.model import argument_name
from ptxrw.launch.parameters import fill_parameters
from ptxrw.machine.kernels import slots_of
from ptxrw.machine.symbolic.inputs import SymbolicInputs, scalar_of
from ptxrw.proof.assumptions import assumption_term
from ptxrw.proof.ladder import Prover
from ptxrw.proof.outcomes import Proved
from ptxrw.proof.problem import Problem
from ptxrw.terms.term import Term


class Facts:
    """The machine's oracle."""

    def __init__(self, problem: Problem, launch: Launch) -> None:
        self.inputs = SymbolicInputs(launch)
        self.prover = Prover([*self.inputs.facts, *_assumed(problem, launch)], problem.budget)
        self.normaliser = self.prover.normaliser()

    def is_possible(self, condition: Term) -> bool:
        return not isinstance(self.prover.find_example(condition, effort=2), Proved)


def _assumed(problem: Problem, launch: Launch) -> list[Term]:
    slots = slots_of(parameters_of(problem.first.kernel))
    filled = fill_parameters(launch, slots)

    def value_of(quantity: Quantity) -> Term:
        assert isinstance(quantity, Parameter)
        return scalar_of(argument_name(int(quantity.key)), filled[int(quantity.key)])

    return [assumption_term(each, value_of, slots) for each in problem.assumptions if _is_on_parameters(each)]


def _is_on_parameters(assumption: Assumption) -> bool:
    """The others can be done without, as the launch fixes every index and dimension."""
    return not any(isinstance(side, SpecialQuantity) for side in (assumption.left, assumption.right))
