"""The values that the nodes of one graph or function can see."""

from collections import ChainMap
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from onnx import AttributeProto, NodeProto

from snugnet.importers.onnx.value import Value

if TYPE_CHECKING:
    from snugnet.importers.onnx.operation import Operation

Item = Value | list[Value]
"""A tensor, or a sequence of them whose length is known at compile time."""


@dataclass(frozen=True)
class Scope:
    opsets: Mapping[str, int]
    """By domain. The default domain is the empty string."""
    items: ChainMap[str, Item | None] = field(default_factory=ChainMap)
    """None stands for an input that was left out."""
    arguments: Mapping[str, AttributeProto] = field(default_factory=dict)
    """The attributes that a function was called with."""
    readers: dict[str, list[NodeProto | None]] = field(default_factory=dict)
    """None stands for a reader outside this graph."""
    producers: dict[str, "Operation"] = field(default_factory=dict)
    aliases: dict[str, str] = field(default_factory=dict)
    """Results of nodes whose work their producer has already done, and where those are."""

    def inner(self) -> "Scope":
        return Scope(self.opsets, self.items.new_child(), self.arguments)

    def constant(self, name: str) -> Value | None:
        item = self.items.get(name)
        return item if isinstance(item, Value) and item.data is not None else None


def domain_of(domain: str) -> str:
    return "" if domain == "ai.onnx" else domain
