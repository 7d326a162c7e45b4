"""Groups of things that are tied in pairs."""

from collections.abc import Hashable, Iterable
from typing import TypeVar

_Item = TypeVar("_Item", bound=Hashable)


def tied(items: Iterable[_Item], pairs: Iterable[tuple[Hashable, Hashable]]) -> list[list[_Item]]:
    """The groups keep the items' order. A pair may tie them through something that is no item."""
    parents: dict[Hashable, Hashable] = {}

    def root(item: Hashable) -> Hashable:
        while (parent := parents.get(item, item)) != item:
            parents[item] = parents.get(parent, parent)
            item = parents[item]
        return item

    for one, other in pairs:
        parents[root(one)] = root(other)

    groups: dict[Hashable, list[_Item]] = {}
    for item in dict.fromkeys(items):
        groups.setdefault(root(item), []).append(item)
    return list(groups.values())
