"""Reshape: the same bytes under another shape."""

from dataclasses import dataclass

from snugnet.errors import InternalError
from snugnet.graph.graph import Node
from snugnet.graph.operator import Element, Operator, Site


@dataclass(frozen=True)
class Reshape(Operator):
    name = "reshape"
    is_view = True

    def define(self, node: Node, site: Site) -> Element:
        raise InternalError(f"{node.origin} is a view, so it has no kernel")
