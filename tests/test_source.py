"""Rules about the source as a whole, which no linter checks."""

import ast
from collections import defaultdict
from graphlib import TopologicalSorter
from pathlib import Path

import grimp

import snugnet

SOURCE = Path(snugnet.__file__).parent

BACKWARD_IMPORTS = {
    # The IR's recursion: a load names its buffer, whose extents are expressions, and a call names
    # its function, whose body is statements.
    ("ir.expr", "ir.buffer"),
    ("ir.expr", "ir.function"),
    ("ir.stmt", "ir.buffer"),
    ("ir.stmt", "ir.function"),
    # The graph's recursion: a node holds an operator, whose methods take the node.
    ("graph.operator", "graph.graph"),
    # The public `ir.build` needs the C printer, and is loaded on first use.
    ("ir", "runners.function"),
}


def test_no_import_circle_but_the_named_ones():
    """Imports under TYPE_CHECKING and inside functions count."""
    graph = grimp.build_graph("snugnet", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    for importer, imported in BACKWARD_IMPORTS:
        imports[f"snugnet.{importer}"].remove(f"snugnet.{imported}")

    order = list(TopologicalSorter(imports).static_order())  # A CycleError lists the circle.
    assert "snugnet.pipeline" in order


def test_no_public_class_name_is_defined_twice():
    files = defaultdict(list)
    for path in SOURCE.rglob("*.py"):
        for node in ast.parse(path.read_bytes()).body:
            if isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
                files[node.name].append(path.relative_to(SOURCE).as_posix())

    assert "Builder" in files
    assert {name: paths for name, paths in files.items() if len(paths) > 1} == {}


def test_no_array_is_converted_to_the_default_integer():
    """In NumPy 1 on Windows it has 32 bits."""
    found = [path.name for path in SOURCE.rglob("*.py") if b".astype(int" in path.read_bytes()]
    assert found == []
