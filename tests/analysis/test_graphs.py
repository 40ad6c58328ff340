import random

import networkx as nx
import pytest
from support.kernels import kernel, line_of
from support.programs import routine_of

from ptxrw.analysis.control_flow import ControlFlow
from ptxrw.analysis.definedness import early_reads
from ptxrw.analysis.definitions import Definitions
from ptxrw.analysis.liveness import Liveness
from ptxrw.analysis.values import Values
from ptxrw.undecided import UndecidedError

NESTED = kernel("""
    mov.u32 %r1, 0;
    OUTER: mov.u32 %r2, 0;
    INNER: add.u32 %r2, %r2, 1;
    setp.lt.u32 %p1, %r2, 4; @%p1 bra INNER;
    add.u32 %r1, %r1, %r2;
    setp.lt.u32 %p1, %r1, 9; @%p1 bra OUTER;
    mov.u32 %r3, %r1;
""")


def at(flow, text, fragment):
    return next(operation for operation in flow.routine.operations if operation.line == line_of(text, fragment))


def test_loops_nest_and_headers_dominate():
    flow = ControlFlow(routine_of(NESTED))
    outer, inner = flow.loops.values()
    assert [loop.header for loop in (outer, inner)] == [
        flow.block_of(at(flow, NESTED, s)) for s in ("OUTER:", "INNER:")
    ]
    assert inner.blocks < outer.blocks
    assert flow.dominates(outer.header, inner.header)
    assert not flow.dominates(inner.header, outer.header)
    assert flow.is_reducible


def test_liveness_sees_round_loops_and_past_guarded_writes():
    flow = ControlFlow(routine_of(NESTED))
    liveness = Liveness(flow)
    assert {register.name for register in liveness.live_in(flow.block_of(at(flow, NESTED, "INNER:")))} == {"%r1", "%r2"}
    guarded = ControlFlow(routine_of(kernel("@%p1 mov.u32 %r1, 2; st.global.u32 [%d1], %r1;")))
    assert "%r1" in {register.name for register in Liveness(guarded).live_in(guarded.entry)}


def test_the_def_use_graph_links_each_read_to_its_writes():
    flow = ControlFlow(routine_of(NESTED))
    increment = at(flow, NESTED, "INNER:")
    assert set(Definitions(flow).graph.predecessors(increment)) == {increment, at(flow, NESTED, "OUTER:")}


def test_a_loop_with_two_ways_in_is_undecided():
    flow = ControlFlow(routine_of(kernel("@%p1 bra B; A: add.u32 %r1, %r1, 1; B: @%p2 bra A;")))
    with pytest.raises(UndecidedError, match="more than one way in"):
        Values(Definitions(flow))


def test_a_long_chain_does_not_overflow_the_stack():
    flow = ControlFlow(routine_of(kernel("mov.u32 %r1, 0;\n" + "add.u32 %r1, %r1, 1;\n" * 3000)))
    last = flow.operations[-2]
    assert Values(Definitions(flow)).after(last, last.writes[0]).value == 3000


def tangle(rng):
    def statement():
        guard = rng.choice(["", "", "@%p1 "])
        move = f"{guard}mov.u32 %r{rng.randrange(3)}, %r{rng.randrange(3)};"
        return rng.choice([move, move, f"@%p1 bra L{rng.randrange(12)};", f"{guard}bra L{rng.randrange(12)};"])

    return kernel("\n".join(f"L{number}: {statement()}" for number in range(12)))


def seen_by_search(flow, reader, register):
    """The writes from which a path leads to the reader with no unguarded write on it; None for the entry."""
    paths = nx.DiGraph()
    for block in flow.order:
        nx.add_path(paths, [block, *block.operations])
        paths.add_edges_from(([block, *block.operations][-1], successor) for successor in flow.graph.successors(block))
    writes = {operation for operation in flow.operations if register in operation.writes}
    paths.add_edges_from((source, "read") for source in list(paths.predecessors(reader)))
    paths.remove_edges_from([edge for write in writes if write.guard is None for edge in paths.in_edges(write)])
    return {
        None if node is flow.entry else node for node in nx.ancestors(paths, "read") if node in {*writes, flow.entry}
    }


@pytest.mark.parametrize("seed", range(60))
def test_reaching_definitions_agree_with_a_plain_search(seed):
    flow = ControlFlow(routine_of(tangle(random.Random(seed))))
    definitions = Definitions(flow)
    early = early_reads(definitions)
    for reader in flow.operations:
        for register in reader.reads:
            expected = seen_by_search(flow, reader, register)
            assert {None if d is flow.entry else d for d in definitions.reaching(reader, register)} == expected
            assert (reader in early.get(register, ())) == (None in expected)


@pytest.mark.parametrize("seed", range(20))
def test_frontiers_are_those_of_networkx(seed):
    flow = ControlFlow(routine_of(tangle(random.Random(seed))))
    expected = {block: ends for block, ends in nx.dominance_frontiers(flow.graph, flow.entry).items() if ends}
    assert {block: set(ends) for block, ends in flow.frontiers.items()} == expected


def test_operations_are_picked_in_their_order_if_they_can_run():
    flow = ControlFlow(routine_of(kernel("add.u32 %r1, %r1, 1; add.s64 %d1, %d1, 2; add.u32 %r2, %r1, 3; add.no %r1;")))
    dead = ControlFlow(routine_of(kernel("add.u32 %r1, %r1, 1; ret; add.u32 %r1, %r1, 2;")))
    for each, constants in ((flow, [1, 2, 3]), (dead, [1])):
        additions = each.operations_where(lambda operation: operation.opcode == "add")
        assert [addition.operands[2].value for addition in additions] == constants


def test_post_dominators_can_leave_out_traps():
    flow = ControlFlow(routine_of(kernel("@%p1 bra ELSE; @%p2 trap; ELSE: add.u32 %r1, %r1, 1;")))
    branch, join = (flow.block_of(named(flow, opcode)) for opcode in ("bra", "add"))
    assert flow.immediate_post_dominator[branch] is flow.exit
    assert flow.post_dominator_ignoring_traps[branch] is join


def test_post_dominators_can_end_with_the_iteration():
    flow = ControlFlow(routine_of(kernel("TOP: add.u32 %r1, %r1, 1; @%p1 bra TOP; sub.u32 %r1, %r1, 1;")))
    body, after = (flow.block_of(named(flow, opcode)) for opcode in ("add", "sub"))
    assert flow.immediate_post_dominator[body] is after
    assert flow.post_dominator_within_iteration[body] is flow.exit


def test_an_endless_loop_is_control_dependent_on_the_branch_into_it():
    flow = ControlFlow(routine_of(kernel("@%p1 ret; SPIN: add.u32 %r1, %r1, 1; bra SPIN;")))
    branch, spin = (flow.block_of(named(flow, opcode)) for opcode in ("ret", "add"))
    assert branch in flow.control_dependences[spin]
    assert flow.control_dependences[branch] == []


def named(flow, opcode):
    return next(operation for operation in flow.operations if operation.opcode == opcode)
