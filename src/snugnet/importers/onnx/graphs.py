"""Questions about the structure of an ONNX graph: its constants, and who reads what."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import GraphProto, ModelProto, NodeProto, SparseTensorProto, TensorProto, numpy_helper

from snugnet.importers.onnx.scope import OnnxScope
from snugnet.importers.onnx.types import OTHER_FLOATS, array_of, declared_type, in_working_type
from snugnet.importers.onnx.value import Value
from snugnet.importers.refusals import DamageError
from snugnet.support.text import brief


def read_initializers(graph: GraphProto) -> dict[str, Value]:
    arrays = {tensor.name: array_of(tensor) for tensor in graph.initializer}
    arrays |= {sparse.values.name: densified(sparse) for sparse in graph.sparse_initializer}
    return {name: Value.constant(array, name) for name, array in arrays.items()}


def densified(sparse: SparseTensorProto) -> NDArray[Any]:
    values, indices = array_of(sparse.values), array_of(sparse.indices)
    dense = np.zeros(sparse.dims, values.dtype)
    try:
        places = indices if indices.ndim == 1 else np.ravel_multi_index(indices.T, dense.shape)
        dense.reshape(-1)[places] = values
    except (IndexError, TypeError, ValueError):
        raise DamageError(f"the indices of {brief(sparse.values.name)} do not fit it") from None
    return dense


def subgraphs(node: NodeProto) -> list[GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def graphs_within(graph: GraphProto) -> Iterator[GraphProto]:
    yield graph
    for node in graph.node:
        for inner in subgraphs(node):
            yield from graphs_within(inner)


def in_float32(model: ModelProto) -> ModelProto:
    return retyped(model, OTHER_FLOATS, TensorProto.FLOAT)


def retyped(model: ModelProto, old: Sequence[int], new: int) -> ModelProto:
    """Change the type of all the model's values that have one of the old types."""
    for graph in graphs_within(model.graph):
        attributes = [given for node in graph.node for given in node.attribute]
        for tensor in (*graph.initializer, *(given.t for given in attributes)):
            if tensor.data_type in old:
                data = in_working_type(array_of(tensor)).astype(declared_type(new), copy=False)
                tensor.CopyFrom(numpy_helper.from_array(data, tensor.name))
        for given in attributes:
            if given.name in ("to", "dtype") and given.i in old:
                given.i = new
        for info in (*graph.input, *graph.output, *graph.value_info):
            if info.type.tensor_type.elem_type in old:
                info.type.tensor_type.elem_type = new
    return model


def names_read(node: NodeProto) -> Iterator[str]:
    """A node's inputs, and the names that its subgraphs capture."""
    yield from filter(None, node.input)
    for graph in subgraphs(node):
        own = {given.name for given in (*graph.input, *graph.initializer)}
        own.update(name for inner in graph.node for name in inner.output)
        read = [name for inner in graph.node for name in names_read(inner)]
        yield from (name for name in (*read, *(o.name for o in graph.output)) if name not in own)


def untouched_values(
    graph: GraphProto, *, first_input: int, first_output: int, count: int
) -> set[int]:
    """The carried values that a body only hands on. Weights among them stay constants."""
    sources: dict[str, str] = {}
    for node in graph.node:
        if node.op_type == "Identity" and not node.domain:
            sources[node.output[0]] = sources.get(node.input[0], node.input[0])

    inputs, outputs = graph.input[first_input:][:count], graph.output[first_output:]
    pairs = enumerate(zip(inputs, outputs, strict=False))
    return {slot for slot, (old, new) in pairs if sources.get(new.name, new.name) == old.name}


def note_readers(nodes: Sequence[NodeProto], outputs: Sequence[str], scope: OnnxScope) -> None:
    for name in outputs:
        scope.readers.setdefault(name, []).append(None)
    for node in nodes:
        is_plain = node.output and not node.domain
        for name in names_read(node):
            scope.readers.setdefault(name, []).append(node if is_plain else None)


def _writers(nodes: Sequence[NodeProto]) -> dict[str, int]:
    writers: dict[str, int] = {}
    for number, node in enumerate(nodes):
        for name in filter(None, node.output):
            if writers.setdefault(name, number) != number:
                raise DamageError(f"two operators write {brief(name)}")
    return writers


def in_working_order(
    nodes: Sequence[NodeProto], outputs: Sequence[str], scope: OnnxScope
) -> list[tuple[int, NodeProto]]:
    """The numbered nodes that the outputs need, each after its producers.

    Nodes that follow from constants come first, so that a rule can see the scales ahead of it.
    """
    writers = _writers(nodes)
    is_constant: dict[int, bool] = {}
    waiting, started = sorted((writers[n] for n in outputs if n in writers), reverse=True), set()

    while waiting:
        number = waiting[-1]
        read = list(names_read(nodes[number]))
        missing = {writers[n] for n in read if n in writers and writers[n] not in is_constant}
        if missing and number in started:
            raise DamageError(f"{brief(nodes[number].output[0])} depends on itself")
        started.add(number)
        waiting += sorted(missing, reverse=True)
        if not missing:
            known = (is_constant[writers[n]] if n in writers else scope.constant(n) for n in read)
            is_constant.setdefault(waiting.pop(), all(known))

    # Exporters nearly always sort their nodes, and their order then stands.
    order = list(is_constant)
    if all(writers.get(name, -1) < at for at in order for name in names_read(nodes[at])):
        order.sort()
    return [(at, nodes[at]) for at in sorted(order, key=lambda at: not is_constant[at])]
