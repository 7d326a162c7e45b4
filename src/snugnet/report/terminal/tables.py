"""What all reports for the terminal are printed with."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from rich.console import Console, Group
from rich.table import Table
from rich.text import Text

from snugnet.graph.tensor import describe_type
from snugnet.support.text import printable

_WIDTH_WHEN_PIPED = 200


def open_console() -> Console:
    width = None if sys.stdout.isatty() else _WIDTH_WHEN_PIPED
    return Console(width=width, markup=False, emoji=False, highlight=False)


def print_table(console: Console, rows: Iterable[Sequence[str]], *columns: str) -> None:
    """Each column is its title, if it has one, after "<" or ">" for its alignment."""
    table = Table(box=None, show_header=any(x[1:] for x in columns), header_style="dim")
    for column in columns:
        is_right, title = column.startswith(">"), column[1:]
        table.add_column(title, justify="right" if is_right else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    console.print(Group("", table))


def type_of(tensor: dict[str, Any]) -> str:
    return describe_type(tensor["dtype"], tensor["shape"])


def nested(layers: Sequence[dict[str, Any]]) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each layer with its depth. A subgraph's layers follow the one that runs it."""
    for layer in layers:
        yield 0, layer
        for subgraph in layer.get("subgraphs", ()):
            yield from ((depth + 1, inner) for depth, inner in nested(subgraph))
