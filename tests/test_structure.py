"""Rules for the source as a whole. `lint-imports` checks the order of the packages."""

import ast
from collections import Counter
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import grimp
import pytest

import srlang


def test_there_is_no_import_cycle_between_files():
    """The graph includes lazy imports."""
    graph = grimp.build_graph("srlang", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    try:
        TopologicalSorter(imports).prepare()
    except CycleError as error:
        pytest.fail("Import cycle: " + " -> ".join(reversed(error.args[1])))


def test_no_class_name_is_used_twice():
    trees = (ast.parse(path.read_bytes()) for path in Path(srlang.__file__).parent.rglob("*.py"))
    nodes = (node for tree in trees for node in ast.walk(tree))
    counts = Counter(node.name.lstrip("_") for node in nodes if isinstance(node, ast.ClassDef))
    assert [name for name, count in counts.items() if count > 1] == []
