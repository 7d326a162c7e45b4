"""What every part of a function is: a frozen tree node that equals only itself."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    def __init_subclass__(cls) -> None:
        # A dataclass would spell out every field of every node below it.
        cls.__repr__ = Node.__str__  # type: ignore[assignment]

    def children(self) -> list[Node]:
        """The nodes directly inside this one."""
        found = []
        for value in vars(self).values():
            if isinstance(value, Node):
                found.append(value)
            elif type(value) is tuple:
                found += [item for item in value if isinstance(item, Node)]
        return found

    def __str__(self) -> str:
        # The printer knows every kind of node, so it can only be imported after them.
        from snugnet.ir.printing.statements import python_text

        return python_text(self)
