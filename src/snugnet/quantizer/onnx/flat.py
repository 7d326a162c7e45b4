"""An ONNX model with fixed shapes, in which all that follows from constants is a constant."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, helper, numpy_helper

from snugnet.graph.tensor import Shape, Tensor
from snugnet.importers.batches import Spans
from snugnet.importers.onnx import library
from snugnet.importers.onnx.boundary import input_value
from snugnet.importers.onnx.graphs import (
    graphs_within,
    in_working_order,
    names_read,
    read_initializers,
)
from snugnet.importers.onnx.scope import OnnxScope, domain_of
from snugnet.importers.onnx.types import type_code
from snugnet.importers.onnx.value import Value
from snugnet.importers.onnx.walker import Walker
from snugnet.quantizer.network import Array


@dataclass
class FlatGraph:
    frame: ModelProto
    """The model without nodes and constants: its inputs, outputs, opsets and metadata."""
    nodes: list[NodeProto] = field(default_factory=list)
    constants: dict[str, Array] = field(default_factory=dict)
    floats: dict[str, Shape] = field(default_factory=dict)
    """The float tensors that depend on the inputs."""
    taken: set[str] = field(default_factory=set)
    """Every name, those in subgraphs too."""

    @property
    def inputs(self) -> list[str]:
        return [info.name for info in self.frame.graph.input]

    @property
    def outputs(self) -> list[str]:
        return [info.name for info in self.frame.graph.output]

    def fresh(self, hint: str) -> str:
        name, number = hint, 1
        while name in self.taken:
            name = f"{hint}_{(number := number + 1)}"
        self.taken.add(name)
        return name

    def constant(self, hint: str, data: Array) -> str:
        self.constants[name := self.fresh(hint)] = data
        return name

    def add(self, kind: str, inputs: Sequence[str], result: str, **attributes: Any) -> str:
        self.nodes.append(helper.make_node(kind, inputs, [result], **attributes))
        return result

    def take_nodes(self) -> list[NodeProto]:
        """For a rewrite, which adds them again."""
        nodes, self.nodes = self.needed(self.outputs), []
        return nodes

    def needed(self, results: Iterable[str]) -> list[NodeProto]:
        wanted, kept = set(results), []
        for node in reversed(self.nodes):
            if not wanted.isdisjoint(node.output):
                kept.append(node)
                wanted.update(names_read(node))
        return kept[::-1]

    def readers(self) -> dict[str, list[NodeProto | None]]:
        """None stands for the model's caller."""
        found: dict[str, list[NodeProto | None]] = {name: [None] for name in self.outputs}
        for node in self.nodes:
            for name in dict.fromkeys(names_read(node)):
                found.setdefault(name, []).append(node)
        return found

    def model(self, results: Sequence[str] | None = None) -> ModelProto:
        """With only what the outputs need, or other `results` in their place."""
        model = deepcopy(self.frame)
        graph = model.graph
        if results is not None:
            del graph.output[:]
            graph.output.extend(map(helper.make_empty_tensor_value_info, results))

        outputs = [info.name for info in graph.output]
        graph.node.extend(self.needed(outputs))
        for name in dict.fromkeys(
            [*(n for node in graph.node for n in names_read(node)), *outputs]
        ):
            if name in self.constants:
                graph.initializer.append(numpy_helper.from_array(self.constants[name], name))
        return model


def attributes_of(node: NodeProto) -> dict[str, Any]:
    return {given.name: library.attribute_value(given) for given in node.attribute}


def kind_of(node: NodeProto) -> str:
    """Empty for an operator that is not the standard's."""
    return "" if domain_of(node.domain) else node.op_type


def operand(node: NodeProto, position: int) -> str:
    """Empty if it is left out."""
    return node.input[position] if position < len(node.input) else ""


def flatten(model: ModelProto, shapes: Mapping[str, Shape]) -> FlatGraph:
    """`shapes` are the inputs'. The importer tells all others, and computes the constants."""
    flattener = _Flattener(model)
    flat, scope = flattener.flat, flattener.scope
    for info in model.graph.input:
        if info.name in shapes:
            dtype = helper.tensor_dtype_to_np_dtype(info.type.tensor_type.elem_type)
            scope.items[info.name] = input_value(Tensor(info.name, shapes[info.name], dtype))
            flat.frame.graph.input.append(info)
    flattener.add_graph(model.graph)

    values = {name: item for name, item in scope.items.items() if name and isinstance(item, Value)}
    for name, value in values.items():
        if _is_constant(value) and name not in shapes:
            flat.constants[name] = np.asarray(value.data)
        elif value.is_float and value.count:
            flat.floats[name] = value.shape

    for info in (*flat.frame.graph.input, *flat.frame.graph.output):
        value = values[info.name]
        info.type.CopyFrom(helper.make_tensor_type_proto(type_code(value.dtype), value.shape))
    flat.nodes = flat.needed(flat.outputs)
    return flat


def _is_constant(item: object) -> bool:
    return isinstance(item, Value) and item.data is not None and item.data.dtype == item.dtype


class _Flattener:
    def __init__(self, model: ModelProto) -> None:
        frame = deepcopy(model)
        for part in ("node", "input", "initializer", "sparse_initializer", "value_info"):
            frame.graph.ClearField(part)
        self.flat = FlatGraph(frame, taken={"", *_names_within(model.graph)})
        self.scope = OnnxScope(
            {domain_of(each.domain): each.version for each in model.opset_import}
        )
        self._walker = Walker(model, Spans())

    def add_graph(self, graph: GraphProto) -> None:
        self.scope.items.update(read_initializers(graph))
        outputs = [info.name for info in graph.output]
        for _, node in in_working_order(graph.node, outputs, self.scope):
            if not (self._add_branch(node) or self._add_attention(node)):
                self._add_node(node)

    def _add_node(self, node: NodeProto) -> None:
        self._walker.run_node(node, self.scope)
        results = [name for name in node.output if name]
        constants = [name for name in results if _is_constant(self.scope.items[name])]
        if constants != results:
            kept = deepcopy(node)
            kept.output[:] = [self.flat.fresh(n) if n in constants else n for n in node.output]
            self.flat.nodes.append(kept)

    def _add_branch(self, node: NodeProto) -> bool:
        """Exporters put whole layers under conditions on shapes."""
        if kind_of(node) != "If" or not (condition := self.scope.constant(node.input[0])):
            return False
        side = "then_branch" if np.any(condition.data) else "else_branch"
        self._add_body(attributes_of(node)[side], {}, node.output)
        return True

    def _add_attention(self, node: NodeProto) -> bool:
        """Its body has the products that can be integer."""
        if kind_of(node) != "Attention":
            return False
        op = self._walker.operation(node, self.scope)
        assert op.schema is not None
        body = library.function_body(op.schema, node, op.inputs, op.opset)
        assert body is not None
        results = map(helper.make_empty_tensor_value_info, body.output)
        arguments = dict(zip(body.input, node.input, strict=False))
        self._add_body(helper.make_graph(body.node, "", [], list(results)), arguments, node.output)
        return True

    def _add_body(
        self, body: GraphProto, arguments: Mapping[str, str], results: Sequence[str]
    ) -> None:
        own = [*(t.name for t in body.initializer), *(n for node in body.node for n in node.output)]
        self.flat.taken.update(_names_within(body))
        names = {**{name: self.flat.fresh(name) for name in own if name}, **arguments}
        body = deepcopy(body)
        for graph in graphs_within(body):
            del graph.value_info[:]
            for named in (*graph.initializer, *graph.input, *graph.output):
                named.name = names.get(named.name, named.name)
            for node in graph.node:
                node.input[:] = [names.get(name, name) for name in node.input]
                node.output[:] = [names.get(name, name) for name in node.output]

        pairs = [(i.name, name) for i, name in zip(body.output, results, strict=False) if name]
        del body.output[:]
        for inner, name in pairs:
            body.node.append(helper.make_node("Identity", [inner], [name]))
            body.output.append(helper.make_empty_tensor_value_info(name))
        self.add_graph(body)


def _names_within(outermost: GraphProto) -> Iterator[str]:
    for graph in graphs_within(outermost):
        yield from (named.name for named in (*graph.input, *graph.initializer))
        yield from (name for node in graph.node for name in (*node.input, *node.output))
