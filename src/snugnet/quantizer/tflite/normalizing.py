"""Rewrites a float model into the one of the same meaning that quantizes best."""

import struct
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from snugnet.checking.frameworks.schema import integers, type_name
from snugnet.importers.tflite.list_updates import with_list_updates
from snugnet.importers.tflite.records import FileSubgraph, FileTensor, TfliteFile
from snugnet.importers.tflite.tensors import import_tensor, real_values, storage_of
from snugnet.quantizer.network import Array
from snugnet.quantizer.refusals import already_quantized
from snugnet.quantizer.tflite.editing import EditedFile, changed, made
from snugnet.quantizer.tflite.forms import WEIGHTED
from snugnet.support.tflite_schema import schema

_HYBRID = (
    *WEIGHTED,
    *("BATCH_MATMUL", "EMBEDDING_LOOKUP", "UNIDIRECTIONAL_SEQUENCE_RNN"),
    *("BIDIRECTIONAL_SEQUENCE_LSTM", "BIDIRECTIONAL_SEQUENCE_RNN"),
)
_FUSING = ("ADD", "CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "MUL", "SUB")


def normalized(stored: TfliteFile, main: int) -> EditedFile:
    file = EditedFile.read(stored.content)
    for number, graph in enumerate(stored.subgraphs):
        _expand_palettes(file, number, graph.tensors)

    for number in called_graphs(file, main):
        graph = file.graphs[number]
        if any(_has_integer_weights(file, number, op) for op in graph.operators):
            raise already_quantized(stored.path)

        _update_lists_in_place(file, number, stored.subgraphs[number])
        _expand_constants(file, number, stored.subgraphs[number].tensors)
        for at, op in enumerate(graph.operators):
            rewrite = _REWRITES.get(file.name(op))
            if rewrite and file.is_float((number, op.outputs[0])):
                graph.operators[at] = rewrite(file, number, op) or op
        _fuse_activations(file, number)
    return file


def branches(op: Any) -> list[int]:
    """A loop's condition and body, or an IF's two branches."""
    names = ("cond", "body", "then", "else")
    found = (getattr(op.builtinOptions, f"{name}SubgraphIndex", None) for name in names)
    return [number for number in found if number is not None]


def called_graphs(file: EditedFile, number: int) -> list[int]:
    """The graph itself, and all in its branches and loops."""
    inner = (each for op in file.graphs[number].operators for each in branches(op))
    return list(dict.fromkeys([number, *(n for each in inner for n in called_graphs(file, each))]))


def _has_integer_weights(file: EditedFile, number: int, op: Any) -> bool:
    is_weighted = file.name(op) in (*WEIGHTED, "BATCH_MATMUL")
    return is_weighted and "int" in type_name(file.tensor((number, op.outputs[0])))


def _update_lists_in_place(file: EditedFile, number: int, stored: FileSubgraph) -> None:
    """The converter's way to set a list's item has shapes that change, which Micro cannot run."""
    operators = file.graphs[number].operators
    for at, op in with_list_updates(stored).items():
        if op.name != stored.operators[at].name:
            operators[at] = file.operator(op.name, 1, op.inputs, op.outputs)


def _expand_palettes(file: EditedFile, number: int, tensors: Sequence[FileTensor]) -> None:
    """Their tables are in metadata, which names tensors by indices that will change."""
    own = file.graphs[number].tensors
    for index, tensor in enumerate(tensors):
        if tensor.palette and (values := import_tensor(tensor, tensor.name).data) is not None:
            own[index] = changed(own[index], buffer=file.constant(None, values).buffer)


def _expand_constants(file: EditedFile, number: int, tensors: Sequence[FileTensor]) -> None:
    """Float16, hybrid, sparse and compressed weights all become plain float32."""
    graph = file.graphs[number]

    @cache
    def expanded(index: int) -> int:
        constant = file.constant(graph.tensors[index].name, _real(tensors[index]))
        return file.add_tensor(number, constant)

    def is_small(tensor: FileTensor, op: Any) -> bool:
        if tensor.type == "float32":
            return bool(tensor.expander or tensor.sparsity)
        is_hybrid = file.name(op) in _HYBRID and file.is_float((number, op.outputs[0]))
        is_constant = tensor.data is not None or bool(tensor.expander)
        return is_hybrid and is_constant and bool(len(tensor.scales) or tensor.blocks)

    for at, op in enumerate(graph.operators):
        inputs = [expanded(i) if i >= 0 and is_small(tensors[i], op) else i for i in op.inputs]
        graph.operators[at] = changed(op, inputs=inputs)
    drop_unread(file, number)


def _real(stored: FileTensor) -> Array:
    tensor = import_tensor(stored, stored.name)
    tensor = storage_of(tensor).dequantized_from or tensor
    return np.asarray(tensor.data if tensor.quantization is None else real_values(tensor), "f4")


def drop_unread(file: EditedFile, number: int) -> None:
    """Leaves the operators that the graph's outputs need, and those that may change state."""
    graph, kept = file.graphs[number], []
    read = set(graph.outputs)
    for op in reversed(graph.operators):
        has_state = any(graph.tensors[index].isVariable for index in op.inputs if index >= 0)
        if read.intersection(op.outputs) or not op.outputs or has_state or branches(op):
            read.update(op.inputs)
            kept.append(op)
    graph.operators = kept[::-1]


def _pool_as_mean(file: EditedFile, number: int, op: Any) -> Any:
    """A pool must keep its input's grid, which is far too coarse for the mean of a whole image."""
    options, source = op.builtinOptions, file.tensor((number, op.inputs[0]))
    sides = (integers(source.shapeSignature) or integers(source.shape))[1:3]
    is_whole = sides == (options.filterHeight, options.filterWidth)
    is_one = integers(file.tensor((number, op.outputs[0])).shape)[1:3] == (1, 1)
    if not (is_whole and is_one) or options.fusedActivationFunction:
        return None
    axes = file.add_tensor(number, file.constant(b"axes", np.array([1, 2], np.int32)))
    keeping = made("ReducerOptions", keepDims=True)
    return file.operator("MEAN", 1, [op.inputs[0], axes], op.outputs, keeping)


def _product_as_dense(file: EditedFile, number: int, op: Any) -> Any:
    """A dense layer has a scale for each channel, and a bias."""
    left, right = ((number, index) for index in op.inputs)
    options = op.builtinOptions or made("BatchMatMulOptions")
    if not file.is_constant(right) or file.is_constant(left) or options.adjX:
        return None
    matrix = file.values(right)
    if np.prod(matrix.shape[:-2]) > 1 or matrix.ndim > len(file.tensor(left).shape):
        return None
    matrix = matrix.reshape(matrix.shape[-2:])
    weights = file.constant(file.tensor(right).name, matrix if options.adjY else matrix.T)
    inputs = [left[1], file.add_tensor(number, weights), -1]
    keeping = made("FullyConnectedOptions", keepNumDims=True)
    return file.operator("FULLY_CONNECTED", 5, inputs, op.outputs, keeping)


def _mediapipe_as_builtin(file: EditedFile, number: int, op: Any) -> Any:
    padding, across, down = struct.unpack_from("<3i", bytes(op.customOptions))
    sizes = np.array(file.tensor((number, op.outputs[0])).shape, np.int32)
    source, weights, *bias = op.inputs
    inputs = [file.add_tensor(number, file.constant(b"shape", sizes)), weights, source, *bias]
    options = made("TransposeConvOptions", padding=padding - 1, strideW=across, strideH=down)
    return file.operator("TRANSPOSE_CONV", 3, inputs, op.outputs, options)


def _with_bias(file: EditedFile, number: int, op: Any) -> Any:
    """Micro runs a convolution that has none, but LiteRT refuses it or crashes."""
    if op.inputs[2:] not in ([], [-1]):
        return None
    zeros = np.zeros(file.tensor((number, op.outputs[0])).shape[-1], np.float32)
    bias = file.add_tensor(number, file.constant(b"bias", zeros))
    return changed(op, inputs=[*op.inputs[:2], bias])


_REWRITES: dict[str, Callable[[EditedFile, int, Any], Any]] = {
    "AVERAGE_POOL_2D": _pool_as_mean,
    "BATCH_MATMUL": _product_as_dense,
    "CONV_2D": _with_bias,
    "DEPTHWISE_CONV_2D": _with_bias,
    "CUSTOM:Convolution2DTransposeBias": _mediapipe_as_builtin,
}


def _fuse_activations(file: EditedFile, number: int) -> None:
    """The tensor before a ReLU then needs no grid."""
    graph = file.graphs[number]
    reads = Counter([*graph.outputs, *(index for op in graph.operators for index in op.inputs)])
    operators: list[Any] = []
    fusing: dict[int, int] = {}
    for op in graph.operators:
        name = file.name(op)
        if name in ("RELU", "RELU6", "RELU_N1_TO_1") and op.inputs[0] in fusing:
            writer = operators[at := fusing[op.inputs[0]]]
            code = getattr(schema.ActivationFunctionType, name)
            options = changed(writer.builtinOptions, fusedActivationFunction=code)
            operators[at] = changed(writer, builtinOptions=options, outputs=op.outputs)
            continue

        is_open = name in _FUSING and getattr(op.builtinOptions, "fusedActivationFunction", 1) == 0
        if is_open and reads[op.outputs[0]] == 1 and file.is_float((number, op.outputs[0])):
            fusing[op.outputs[0]] = len(operators)
        operators.append(op)
    graph.operators = operators
