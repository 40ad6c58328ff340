"""Evaluates the pattern or the replacement of a rule as terms, under each choice that the ISA leaves open in floats."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice, product
from typing import NamedTuple

from ptxrw.analysis.contraction import Contractions
from ptxrw.analysis.control_flow import ControlFlow
from ptxrw.analysis.definitions import Definitions
from ptxrw.analysis.fusion import ProductFlow, ResidueOf, assignments_of
from ptxrw.ir.ghosts import RoutineRewrite
from ptxrw.ir.program import LaunchBounds, Operation, Routine
from ptxrw.ir.steps import Result
from ptxrw.ir.symbols import Register
from ptxrw.proof.open_results import Reading, open_nans, open_sums
from ptxrw.terms.term import Term, constant, undefined
from ptxrw.terms.walk import Substitution, subterms

_MOST_READINGS = 27


class SideValues(NamedTuple):
    contents: dict[Register, Term]
    residues: dict[Register, Term]  # of the side's own products, which a sum after the rule may be fused with
    passed_on: dict[Register, set[Register]]  # the inputs whose residues each register may hold
    requirements: dict[Term, str]  # each precondition in words; none of a rule involves other lanes


class RuleSide:
    """Straight-line code whose `inputs` may be products. `constants` gives the registers that stand for none."""

    def __init__(
        self, operations: Sequence[Operation], inputs: Sequence[Register], constants: Mapping[Register, Term]
    ) -> None:
        self._originals = operations
        self._inputs = inputs
        self._constants = constants
        numbered = tuple(replace(operation, position=position) for position, operation in enumerate(operations))
        self._routine = Routine(
            name="rule",
            is_kernel=False,
            parameters=(tuple(inputs),),
            results=(),
            variables=(),
            registers=(),
            operations=numbered,
            bounds=LaunchBounds(),
            may_return=True,
            attributes=None,
        )
        self._flow = ProductFlow(Definitions(ControlFlow(self._routine)), elsewhere=True)
        self._contractions = Contractions(self._flow)

    @property
    def lists_every_fusion(self) -> bool:
        """Whether the readings include every way of fusing the side's own products."""
        flow, direct = self._flow, self._contractions.products_of
        is_direct = all(each in direct(total) for each in flow.products for total in flow.sums_of(each))
        return is_direct and len(list(self.readings(with_open_sums=False))) < _MOST_READINGS

    def readings(self, *, with_open_sums: bool) -> Iterator[Reading]:
        """Yields the ways of fusing each sum or not, and if asked, of leaving that open."""
        options: list[list[Reading]] = [
            [*[{}] * with_open_sums, *({total: each} for each in (None, *self._contractions.products_of(total)))]
            for total in self._flow.open_sums
        ]
        for choices in islice(product(*options), _MOST_READINGS):
            yield {total: chosen for choice in choices for total, chosen in choice.items()}

    def values(self, reading: Reading, *, with_open_nans: bool) -> SideValues:
        rewrite = RoutineRewrite(self._routine)
        self._contractions.contract(rewrite, {total: chosen for total, chosen in reading.items() if chosen})
        open_sums(rewrite, self._flow, [total for total in self._flow.open_sums if total not in reading])
        if with_open_nans:
            open_nans(rewrite, self._routine)
        values = SideValues(dict(self._constants), {}, {each: {each} for each in self._inputs}, {})
        for operation in rewrite.routine().operations:
            self._run(operation, values)
        return values

    def _run(self, operation: Operation, values: SideValues) -> None:
        def instantiate(leaf: Term) -> Term:
            match key := leaf.attribute:
                case Result():
                    return undefined((self._originals[operation.position], key), leaf.width)
                case ResidueOf(register):
                    return values.residues.get(register, constant(0, leaf.width))
            return values.contents.get(key, leaf)

        value_of = Substitution(instantiate)
        for each in operation.requirements():
            values.requirements[value_of(each.condition)] = f"`{operation.kind}` requires that {each.demand}"
        residues = self._flow.residues_after(self._routine.operations[operation.position])
        carried = {register: value_of(residue) for register, residue in residues.items()}
        values.contents.update({step.register: value_of(step.value) for step in assignments_of(operation)})
        values.residues.update(carried)
        values.passed_on.update({register: _inputs_in(residue, values) for register, residue in residues.items()})


def _inputs_in(residue: Term, values: SideValues) -> set[Register]:
    keys = (term.attribute for term in subterms([residue]))
    return {each for key in keys if isinstance(key, ResidueOf) for each in values.passed_on.get(key.register, ())}
