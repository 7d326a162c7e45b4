"""The values that a model expects in an input, going by what reads it."""

from dataclasses import dataclass, replace

import numpy as np

from snugnet.graph.graph import Graph, Node
from snugnet.graph.structure import Copy, is_layout
from snugnet.graph.tensor import Tensor
from snugnet.ops.elementwise.add import Add
from snugnet.ops.elementwise.affine import Affine
from snugnet.ops.elementwise.multiply import Multiply
from snugnet.ops.movement.concatenate import Concatenate
from snugnet.ops.movement.dynamic_slice import ReplaceSlice, SliceAt
from snugnet.ops.movement.embedding import Embedding
from snugnet.ops.movement.gather import Gather, GatherElements
from snugnet.ops.movement.pad import Pad
from snugnet.ops.movement.remap import Remap
from snugnet.ops.movement.scatter import ScatterElements, ScatterPoints
from snugnet.ops.movement.slice import Slice
from snugnet.ops.movement.splice import Splice
from snugnet.ops.movement.transpose import Interleave, Transpose
from snugnet.ops.trees.ensemble import TreeEnsemble
from snugnet.ops.trees.forest import Forest
from snugnet.ops.trees.keys import floats_of

_MOVES = (Concatenate, Copy, Interleave, Pad, Remap, Slice, Splice, Transpose)
_NEED_POSITIVE = ("DIV", "FLOOR_DIV", "FLOOR_MOD", "POW", "BitShift", "Div", "Mod", "Pow")
"""Frameworks stop at an integer divisor of zero, or at a negative exponent."""
_LARGEST = 1e30


@dataclass(frozen=True)
class InputRange:
    low: float
    high: float
    is_strict: bool = False
    """The model is defined only for whole numbers in the range."""
    by_feature: tuple[tuple[float, float], ...] = ()
    """A narrower range for each position of the last axis."""


def input_ranges(graph: Graph) -> dict[Tensor, InputRange]:
    """Ranges go backward from their readers, through moves, casts and constant scaling."""
    ranges: dict[Tensor, InputRange] = {}
    for node in reversed(graph.nodes):
        for tensor, wanted in _wanted_by(node, ranges.get(node.output)):
            if tensor.quantization is None and -_LARGEST < wanted.low <= wanted.high < _LARGEST:
                ranges[tensor] = _stricter(ranges.get(tensor, wanted), wanted)
    return ranges


def _wanted_by(node: Node, result: InputRange | None) -> list[tuple[Tensor, InputRange]]:
    operator = node.operator
    if (extent := _indexed_extent(node)) is not None:
        indices = node.inputs[-1 if isinstance(operator, Embedding | ReplaceSlice) else 1]
        return [(indices, InputRange(0, extent - 1, is_strict=True))]
    if node.origin.name in _NEED_POSITIVE and len(node.inputs) == 2 and not node.output.is_float:
        return [(node.inputs[1], InputRange(1, 7, is_strict=True))]
    if isinstance(operator, TreeEnsemble):
        return [(node.inputs[0], _around_thresholds(operator.forest, node.inputs[0].shape[-1]))]
    if operator.name == "quantize" and (coded := _quantizer_range(node)):
        return [(node.inputs[0], coded)]

    if result is None:
        return []
    if is_layout(node) or isinstance(operator, _MOVES) or node.origin.name.lower() == "cast":
        return [(tensor, result) for tensor in node.inputs]
    return _before_scaling(node, result)


def _around_thresholds(forest: Forest, features: int) -> InputRange:
    """Values outside its thresholds would all reach the same few leaves."""
    keys: list[list[int]] = [[] for _ in range(features)]
    for tree in forest.trees:
        for split in tree.splits:
            keys[split.feature].append(split.threshold)

    ranges = []
    for thresholds in map(floats_of, keys):
        usual = thresholds[np.abs(thresholds) < _LARGEST]
        low, high = (float(usual.min()), float(usual.max())) if usual.size else (0, 0)
        margin = (high - low) / 4 or max(abs(low), 1)
        ranges.append((low - margin, high + margin))
    return InputRange(float(np.min(ranges)), float(np.max(ranges)), by_feature=tuple(ranges))


def _indexed_extent(node: Node) -> int | None:
    """How many positions the node's indices can name."""
    match node.operator:
        case Embedding(table=table):
            return table.shape[0]
        case Gather():
            return min(node.inputs[0].shape[2:-1], default=None)
        case ScatterPoints():
            return min(node.inputs[0].shape[:-1], default=None)
        case GatherElements(axis=axis) | ScatterElements(axis=axis):
            return node.inputs[0].shape[axis]
        case SliceAt() | ReplaceSlice():
            block = node.output if isinstance(node.operator, SliceAt) else node.inputs[1]
            return 1 + int(np.subtract(node.inputs[0].shape, block.shape).min())
    return None


def _quantizer_range(node: Node) -> InputRange | None:
    """The scale and zero point are the output's, or else constant operands, as in ONNX."""
    output = node.output
    operands = [tensor.data for tensor in node.inputs[1:] if tensor.data is not None]
    if output.quantization is not None:
        scale, zero_point = output.scale, float(output.zero_point)
    elif len(operands) == 2:
        scale, zero_point = (float(np.mean(data)) for data in operands)
    else:
        return None
    stored = np.iinfo(output.dtype)
    return InputRange((stored.min - zero_point) * scale, (stored.max - zero_point) * scale)


def _before_scaling(node: Node, result: InputRange) -> list[tuple[Tensor, InputRange]]:
    """Undo a factor and an offset, such as the normalization of an image."""
    sources = [tensor for tensor in node.inputs if tensor.data is None]
    constants = [float(np.mean(t.data)) for t in node.inputs if t.data is not None]
    if len(sources) != 1 or not (constants or isinstance(node.operator, Affine)):
        return []

    match node.operator:
        case Affine(factor=factor, offset=offset):
            factor = constants[0] if factor is None else factor
            offset = constants[-1] if offset is None else offset
        case Add(subtracts=True) if sources[0] is node.inputs[0]:
            factor, offset = 1, -constants[0]
        case Add(subtracts=subtracts):
            factor, offset = -1 if subtracts else 1, constants[0]
        case Multiply():
            factor, offset = constants[0], 0
        case _:
            return []
    low, high = sorted((end - offset) / (factor or 1) for end in (result.low, result.high))
    return [(sources[0], replace(result, low=low, high=high, by_feature=()))]


def _stricter(one: InputRange, other: InputRange) -> InputRange:
    """A table's range binds more than a quantizer's, which only saturates."""
    return min(one, other, key=lambda each: (not each.is_strict, each.high - each.low))
