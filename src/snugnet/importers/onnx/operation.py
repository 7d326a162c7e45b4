"""One node of an ONNX graph as the import rules see it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike, NDArray
from onnx import AttributeProto, GraphProto, NodeProto, defs, helper, numpy_helper

from snugnet.graph.shapes import axis_among
from snugnet.graph.tensor import ElementType, Quantization, Shape
from snugnet.importers.growth import Growth
from snugnet.importers.onnx.counts import Counts
from snugnet.importers.onnx.library import Inferred, attribute_value
from snugnet.importers.onnx.lookahead import byte_coding, type_ahead
from snugnet.importers.onnx.network import Network
from snugnet.importers.onnx.scope import Item, OnnxScope, domain_of
from snugnet.importers.onnx.types import type_code
from snugnet.importers.onnx.value import Value
from snugnet.importers.refusals import MalformedError, NotSupportedError
from snugnet.ir import Expr
from snugnet.support.text import brief

CALLED_OPSET = 21
"""The version of the operators that rules build others from."""

Imported = Value | Sequence[Item | None]
"""The one output, or each of them."""
Argument = Value | NDArray[Any] | np.generic | None


class Interpreter(Protocol):
    """What a rule may ask of the `Walker`."""

    net: Network
    growth: Growth
    counts: Counts

    def operation(self, node: NodeProto, scope: OnnxScope) -> "OnnxOp": ...

    def apply(self, op: "OnnxOp") -> list[Item | None]: ...

    def expand(self, op: "OnnxOp") -> list[Item | None]: ...

    def run_graph(
        self,
        graph: GraphProto,
        inputs: Sequence[Item],
        scope: OnnxScope,
        wanted: Sequence[int] | None = None,
    ) -> list[Item]: ...


@dataclass
class OnnxOp:
    interpreter: Interpreter
    scope: OnnxScope
    node: NodeProto
    schema: defs.OpSchema | None
    items: Sequence[Item | None]
    inferred: Sequence[Inferred] = ()
    asked_type: ElementType | None = field(default=None, kw_only=True)

    @property
    def net(self) -> Network:
        return self.interpreter.net

    @property
    def opset(self) -> int:
        return self.scope.opsets.get(domain_of(self.node.domain), 1)

    def arguments(self, *defaults: AttributeProto) -> dict[str, AttributeProto]:
        """The node's attributes, over these defaults and the schema's."""
        declared = self.schema.attributes.items() if self.schema else ()
        found = {name: about.default_value for name, about in declared if about.default_value.type}
        return found | {given.name: given for given in (*defaults, *self.node.attribute)}

    @cached_property
    def attributes(self) -> dict[str, Any]:
        return {
            name: attribute_value(given) for name, given in self.arguments().items() if given.type
        }

    @cached_property
    def quantized(self) -> ElementType | None:
        """The quantization that a float result gets next, and so may have at once."""
        return self.asked_type or type_ahead(self.scope, self.node.output[0])

    @property
    def coding(self) -> Quantization | None:
        """The same, for a rule whose kernel gives only int8."""
        return byte_coding(self.quantized)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type that ONNX infers for the first output."""
        if (dtype := self.inferred[0].dtype) is None:
            raise MalformedError("its result has no type")
        return dtype

    @property
    def shape(self) -> Shape:
        """The shape that ONNX infers for the first output."""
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

    @property
    def reads_only_constants(self) -> bool:
        return all(value.data is not None for value in self.present_inputs)

    def producer(self, name: str) -> "OnnxOp | None":
        """What gave the first input, if that is the operator of this name."""
        earlier = self.scope.producers.get(self.node.input[0])
        if earlier is None or (domain_of(earlier.domain), earlier.op_type) != ("", name):
            return None
        return self.interpreter.operation(earlier, self.scope)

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
        return axis_among(axis, self.input().rank if rank is None else rank)

    def order_of_norm(self) -> np.float32:
        if (p := self.attributes["p"]) <= 0:
            raise MalformedError(f"there is no norm of the order {p}")
        return np.float32(p)

    def call(
        self,
        name: str,
        *arguments: Argument,
        quantized: ElementType | None = None,
        **attributes: Any,
    ) -> Value:
        """The result of another standard operator, which may be stored as `quantized` asks."""
        items = [
            Value.constant(given) if isinstance(given, np.ndarray | np.generic) else given
            for given in arguments
        ]
        names = ["" if item is None else f"input_{number}" for number, item in enumerate(items)]
        node = helper.make_node(name, names, ["output"])
        for key, value in attributes.items():
            value = numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
            node.attribute.append(helper.make_attribute(key, value))

        schema, scope = defs.get_schema(name, CALLED_OPSET), OnnxScope({"": CALLED_OPSET})
        inner = OnnxOp(self.interpreter, scope, node, schema, items, asked_type=quantized)
        result = self.interpreter.apply(inner)[0]
        assert isinstance(result, Value)
        return result

    def formula(self, function: Callable[..., Expr]) -> Value:
        """An elementwise function of the inputs, whose kernel is named after this operator."""
        return self.net.formula(
            self.node.op_type.lower(), function, self.present_inputs, self.dtype
        )

    def cast(self, value: Value, dtype: DTypeLike) -> Value:
        return self.call("Cast", value, to=type_code(np.dtype(dtype)))


@dataclass(frozen=True)
class OnnxRule:
    """How an operator is imported. The manual's table is generated from `note`."""

    convert: Callable[[OnnxOp], Imported]
    note: str = ""
    takes_constants: bool = False
    """The rule runs even on constants, which otherwise ONNX's reference evaluator folds."""
    is_checked: bool = True
    """The inputs must be tensors that ONNX's shape inference has accepted."""


def integers(*numbers: int) -> NDArray[np.int64]:
    """An argument for `OnnxOp.call`, such as a shape or some axes."""
    return np.array(numbers, np.int64)
