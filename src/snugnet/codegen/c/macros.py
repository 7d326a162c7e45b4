"""The macros that stand for named numbers. An enum would be another type in C++."""

from snugnet.codegen.c.identifiers import Namespace, comment, word
from snugnet.codegen.names import NamedNumber

_KEY = """\
/*
 * A run is a list of steps, and each step calls one layer's kernel for some rows. The arguments
 * that change from call to call are read from the columns of a table among the constants. Where
 * a column repeats, only the first trip of that loop is stored.
 *
 *     _AT      An offset in bytes, into the workspace or into the constants.
 *     _COLUMN  Where a column starts in its table. For a buffer, the column holds its offsets.
 *     _UNIT    A column's numbers are its entries times this, plus any _BASE.
 *     _START   With several pools, offsets run on from one into the next. This is a pool's first.
 */"""


class Macros:
    def __init__(self, prefix: str) -> None:
        self._prefix, self._namespace = prefix, Namespace()
        self._groups: dict[str, dict[tuple[str, int, str], str]] = {}

    def name(self, number: NamedNumber) -> str:
        stem = word(f"{self._prefix}_{number.name}").upper()
        if not number.heading:
            return stem

        group = self._groups.setdefault(number.heading, {})
        key = number.name, number.value, number.note
        if key not in group:
            group[key] = self._namespace.claim_as_spelled(stem)
        return group[key]

    def sections(self) -> list[str]:
        """The definitions of every macro that was asked for. A table's columns come in order."""
        sections = [_KEY] if self._groups else []
        for heading, group in self._groups.items():
            lines, width = [comment(heading)], max(map(len, group.values()))
            for key in sorted(group, key=lambda key: (not key[0].endswith("_column"), key[1])):
                _, value, note = key
                lines.append(f"#define {group[key]:{width}} {value}{note and f' /* {note} */'}")
            sections.append("\n".join(lines))
        return sections
