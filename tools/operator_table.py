"""Write docs/operator-table.md from the import rules."""

from collections import defaultdict
from pathlib import Path

from onnx import defs

from snugnet.importers.onnx import library
from snugnet.importers.onnx import rules as onnx_rules
from snugnet.importers.tflite import rules as tflite_rules
from snugnet.importers.tflite.control import CONTROL_OPERATORS
from snugnet.importers.tflite.tensor_lists import LIST_OPERATORS
from snugnet.importers.tflite.types import ANY
from snugnet.importers.tflite.variables import VARIABLE_OPERATORS

PAGE = Path(__file__).resolve().parents[1] / "docs" / "operator-table.md"

_HEAD = """\
# Operator table

`make docs` generates this page from the import rules. [Operators](operators.md) explains the types,
state and exactness.
"""


def _names(names):
    return ", ".join(f"`{name}`" for name in sorted(names))


def _table(headers, rows):
    """Operators whose other cells are equal share a row."""
    alike = defaultdict(list)
    for name, *cells in sorted(rows):
        alike[tuple(cell.rstrip(".") for cell in cells)].append(name)
    lines = [headers, *([_names(names), *cells] for cells, names in alike.items())]
    first, *rest = (f"| {' | '.join(line)} |" for line in lines)
    return "\n".join([first, "|---" * len(headers) + "|", *rest])


def _tflite():
    rows = [
        (name, "any" if set(rule.types) >= set(ANY) else ", ".join(rule.types), rule.note)
        for name, rule in tflite_rules.RULES.items()
    ]
    rows += [(name, "any", "Real control flow in the C") for name in CONTROL_OPERATORS]
    rows += [(name, "any", "See [lists](operators.md#keras-and-flex)") for name in LIST_OPERATORS]
    rows += [(name, "any", "See [state](operators.md#state)") for name in VARIABLE_OPERATORS]
    return f'"Any" is {", ".join(ANY)}.\n\n' + _table(["Operators", "Types", "Notes"], rows)


def _onnx():
    rules, newest = onnx_rules.RULES, onnx_rules.NEWEST_OPSET
    rows = [(name, rule.note) for name, rule in rules.items()]
    ml = {f"{s.domain}::{s.name}" for s in defs.get_all_schemas() if s.domain == "ai.onnx.ml"}
    refused = list(ml - {*rules})
    for name in {schema.name for schema in defs.get_all_schemas() if not schema.domain} - {*rules}:
        schema = library.find_schema(name, "", newest)
        if schema and library.has_function_body(schema) and name not in onnx_rules.NEVER_STATIC:
            rows.append((name, "Through ONNX's own function body"))
        elif schema:
            refused.append(name)
    rest = f"These are refused, unless they fold at compile time: {_names(refused)}."
    return f"{_table(['Operators', 'Notes'], rows)}\n\n{rest}"


def page():
    return f"{_HEAD}\n## TensorFlow Lite\n\n{_tflite()}\n\n## ONNX\n\n{_onnx()}\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
