"""One node of an ONNX graph as the import rules see it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from onnx import GraphProto, NodeProto, defs, helper, numpy_helper

from snugnet.graph.tensor import Quantization, Shape
from snugnet.importers.growth import Growth
from snugnet.importers.onnx.library import Inferred, attribute_value
from snugnet.importers.onnx.lookahead import coding_ahead
from snugnet.importers.onnx.network import Network
from snugnet.importers.onnx.scope import Item, Scope, domain_of
from snugnet.importers.onnx.value import Value
from snugnet.importers.refusals import MalformedError, NotSupportedError
from snugnet.text import brief

CALLED_OPSET = 21
"""The version of the operators that rules build others from."""

Imported = Value | Sequence[Item | None]
"""The one output, or each of them."""
Argument = Value | NDArray[Any] | np.generic | None


class Interpreter(Protocol):
    """What turns nodes into values."""

    net: Network
    growth: Growth

    def apply(self, op: "Operation") -> list[Item | None]: ...

    def expand(self, op: "Operation") -> list[Item | None]: ...

    def run_graph(
        self,
        graph: GraphProto,
        inputs: Sequence[Item],
        scope: Scope,
        wanted: Sequence[int] | None = None,
    ) -> list[Item]: ...


@dataclass
class Operation:
    interpreter: Interpreter
    scope: Scope
    node: NodeProto
    schema: defs.OpSchema | None
    items: Sequence[Item | None]
    inferred: Sequence[Inferred] = ()
    asked_coding: Quantization | None = field(default=None, kw_only=True)

    @property
    def net(self) -> Network:
        return self.interpreter.net

    @property
    def opset(self) -> int:
        return self.scope.opsets.get(domain_of(self.node.domain), 1)

    @cached_property
    def attributes(self) -> dict[str, Any]:
        """With the schema's defaults."""
        declared = self.schema.attributes.items() if self.schema else ()
        defaults = {name: about.default_value for name, about in declared}
        given = {**defaults, **{attribute.name: attribute for attribute in self.node.attribute}}
        return {name: attribute_value(value) for name, value in given.items() if value.type}

    @cached_property
    def coding(self) -> Quantization | None:
        """The int8 coding that a float result will be given next, and so may have at once."""
        return self.asked_coding or coding_ahead(self.scope, self.node.output[0])

    @property
    def dtype(self) -> np.dtype[Any]:
        """The first output's."""
        if (dtype := self.inferred[0].dtype) is None:
            raise MalformedError("its result has no type")
        return dtype

    @property
    def shape(self) -> Shape:
        """The first output's."""
        if (shape := self.inferred[0].shape) is None:
            for position in range(1, len(self.items)):
                self.constant(position)
            raise MalformedError("its inputs give its result no shape")
        return shape

    @property
    def inputs(self) -> list[Value | None]:
        return [self.optional_input(position) for position in range(len(self.items))]

    @property
    def present_inputs(self) -> list[Value]:
        return [value for value in self.inputs if value is not None]

    def producer(self, name: str) -> "Operation | None":
        """What gave the first input, if that is the operator of this name."""
        earlier = self.scope.producers.get(self.node.input[0])
        return earlier if earlier and earlier.node.op_type == name else None

    def wants(self, output: int) -> bool:
        return output < len(self.node.output) and bool(self.node.output[output])

    def optional_input(self, position: int) -> Value | None:
        item = self.items[position] if position < len(self.items) else None
        if isinstance(item, list):
            raise NotSupportedError("a sequence is not supported here")
        return item

    def input(self, position: int = 0) -> Value:
        if (value := self.optional_input(position)) is None:
            raise MalformedError(f"input {position} is missing")
        return value

    def constant(self, position: int) -> NDArray[Any] | None:
        """The data of an input that fixes a shape, or None if it was left out."""
        value = self.optional_input(position)
        if value is not None and value.data is None:
            raise NotSupportedError(
                f"{brief(value.name)} decides a shape, but is known only at run time. "
                "Export the model with that value fixed"
            )
        return None if value is None else value.data

    def integers(self, position: int, attribute: str = "") -> list[int] | None:
        """From an input, or from the attribute that older versions have in its place."""
        data = self.attributes.get(attribute, self.constant(position))
        return None if data is None else [int(number) for number in np.ravel(data)]

    def axis(self, axis: int | None = None, rank: int | None = None) -> int:
        """By default the attribute `axis`, among the first input's."""
        axis = self.attributes["axis"] if axis is None else axis
        rank = self.input().rank if rank is None else rank
        if not -rank <= axis < rank:
            raise MalformedError(f"there is no axis {axis} among {rank}")
        return axis % rank

    def order_of_norm(self) -> np.float32:
        if (p := self.attributes["p"]) <= 0:
            raise MalformedError(f"there is no norm of the order {p}")
        return np.float32(p)

    def call(
        self, name: str, *arguments: Argument, coding: Quantization | None = None, **attributes: Any
    ) -> Value:
        """The result of another standard operator. It may have the `coding` that is asked for."""
        items = [
            Value.constant(given) if isinstance(given, np.ndarray | np.generic) else given
            for given in arguments
        ]
        names = ["" if item is None else f"input_{number}" for number, item in enumerate(items)]
        node = helper.make_node(name, names, ["output"])
        for key, value in attributes.items():
            value = numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
            node.attribute.append(helper.make_attribute(key, value))

        schema, scope = defs.get_schema(name, CALLED_OPSET), Scope({"": CALLED_OPSET})
        inner = Operation(self.interpreter, scope, node, schema, items, asked_coding=coding)
        result = self.interpreter.apply(inner)[0]
        assert isinstance(result, Value)
        return result

    def expand(self) -> list[Item | None]:
        """Through the function body that the standard gives."""
        return self.interpreter.expand(self)


@dataclass(frozen=True)
class Rule:
    """How an operator is imported. The manual's table is generated from `note`."""

    convert: Callable[[Operation], Imported]
    note: str = ""
    takes_constants: bool = False
    """It is called even if all inputs are constant. Otherwise the reference computes those."""
    is_checked: bool = True
    """Its inputs are tensors, and ONNX's shape inference has accepted them."""


def integers(*numbers: int) -> NDArray[np.int64]:
    """An argument for `Operation.call`, such as a shape or some axes."""
    return np.array(numbers, np.int64)
