"""The rules of docs/architecture.md that lint-imports cannot state."""

import ast
from collections import defaultdict
from importlib.util import resolve_name
from pathlib import Path

import networkx as nx
import pytest

import ptxrw

ROOT = Path(__file__).parent.parent
ENGINES = ("analysis", "confirmation", "gpu", "inputs", "machine", "proof", "sanitizer", "tracing")
PTX_ATTRIBUTES = {"form", "instruction", "modifiers", "opcode", "spelling"}


def module_name(path):
    parts = path.relative_to(ROOT).with_suffix("").parts
    return ".".join(["ptxrw", *(part for part in parts if part not in ("ptxrw", "__init__"))])


@pytest.fixture(scope="module")
def modules():
    paths = [path for folder in ("ptxrw", "passes") for path in (ROOT / folder).rglob("*.py")]
    return {module_name(path): ast.parse(path.read_text(encoding="utf-8")) for path in paths}


def import_cycles(modules):
    """Counts every import, also those inside functions and under TYPE_CHECKING."""
    graph = nx.DiGraph()
    for name, tree in modules.items():
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                graph.add_edges_from((name, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                home = resolve_name("." * node.level + (node.module or ""), name.rpartition(".")[0])
                members = (f"{home}.{alias.name}" for alias in node.names)
                graph.add_edges_from((name, member if member in modules else home) for member in members)
    return [sorted(component) for component in nx.strongly_connected_components(graph) if len(component) > 1]


def ptx_reads(tree):
    return [node.lineno for node in ast.walk(tree) if isinstance(node, ast.Attribute) and node.attr in PTX_ATTRIBUTES]


def test_no_modules_import_each_other(modules):
    assert import_cycles(modules) == []


def test_a_cycle_under_type_checking_is_found():
    sources = {"p.a": "if TYPE_CHECKING:\n    from p.b import B", "p.b": "def f():\n    from p import a"}
    assert import_cycles({name: ast.parse(text) for name, text in sources.items()}) == [["p.a", "p.b"]]


@pytest.mark.parametrize("engine", ENGINES)
def test_an_engine_reads_no_opcode_or_spelling(modules, engine):
    inside = {name: ptx_reads(tree) for name, tree in modules.items() if f"{name}.".startswith(f"ptxrw.{engine}.")}
    assert inside
    assert {name: lines for name, lines in inside.items() if lines} == {}


def test_a_read_of_an_opcode_is_found():
    assert ptx_reads(ast.parse("is_load = operation.opcode == 'ld'")) == [1]


def test_no_two_public_classes_share_a_name(modules):
    homes = defaultdict(list)
    for name, tree in modules.items():
        for node in tree.body:
            if isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
                homes[node.name].append(name)
    assert {name: found for name, found in homes.items() if len(found) > 1} == {}


def test_no_submodule_hides_a_name_of_the_package(modules):
    assert [name for name in ptxrw.__all__ if f"ptxrw.{name}" in modules] == []
