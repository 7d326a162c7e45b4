"""How far each result of a right implementation may be from the reference's.

Moves add no error, nor does arithmetic on exact integers. Other operators add their own rounding,
or one step if they quantize, to what they make of their inputs' errors. That is measured: the
reference runs again on inputs that are off by so much. An operator with jumps is unfit where those
runs reach one.
"""

import math

import numpy as np

from fuzz.onnx_graphs.tensor import Accuracy, UnfitError

ROUNDING = 2**-19
"""Of one float operator, as a share of the largest number that it reads or writes."""

MOVES = {
    *("Abs", "CenterCropPad", "Clip", "Compress", "Concat", "ConcatFromSequence", "DepthToSpace"),
    *("Dropout", "Expand", "Flatten", "Gather", "GatherElements", "GatherND", "GlobalMaxPool"),
    *("Identity", "Max", "MaxPool", "MaxUnpool", "Min", "Neg", "OneHot", "Pad", "ReduceMax"),
    *("ReduceMin", "Relu", "Reshape", "ReverseSequence", "Scatter", "SequenceAt", "Slice"),
    *("SequenceConstruct", "SequenceErase", "SequenceInsert", "SpaceToDepth", "Split", "Squeeze"),
    *("SplitToSequence", "TensorScatter", "Tile", "TopK", "Transpose", "Trilu", "Unsqueeze"),
    "Where",
}
"""Each element of the first result is an element of an input, perhaps with the other sign."""

_OF_SHAPES = {"Constant", "ConstantOfShape", "EyeLike", "SequenceLength", "Shape", "Size"}
_OF_EXACT_JUMPS = {"BitCast", "Ceil", "Floor", "Hardmax", "Round", "Sign"}
_WITH_JUMPS = {"DynamicQuantizeLinear", "Mod", "Shrink", "ThresholdedRelu"}
_FINE = 1e-3
_OUTWARD = "away from zero"
"""That is how a result that is rounded differs from one that onnxruntime truncates."""
_POSITION_ROUNDING = 2**-23
"""As a share of an axis: onnxruntime works out in float32 where it interpolates."""


def accuracies(node, known):
    """One for each result. `known` has the accuracy of each tensor that the node reads."""
    name, given = node.proto.op_type, [known[tensor] for tensor in node.reads]
    if name in _OF_SHAPES:
        return [Accuracy()] * len(node.writes)
    if name == "QuantizeLinear":
        return [_quantized(node, given)]
    if name == "DequantizeLinear" and not any(other.error for other in given[1:]):
        scale = node.reads[1]
        step = scale.high if scale.low == scale.high else None
        rounding = ROUNDING * node.writes[0].magnitude if given[0].error else 0
        return [Accuracy(given[0].error * scale.high + rounding, step, True)]
    return [_of_result(node, known, number) for number in range(len(node.writes))]


def _quantized(node, given):
    source, scale = given[0], node.reads[1]
    if source.step == scale.low == scale.high:
        return Accuracy(round(source.error / scale.low), None, True)
    if not any(accuracy.is_computed for accuracy in given):
        return Accuracy(0, None, True)
    return Accuracy(math.floor(source.error / scale.low) + 1, None, True)


def _of_result(node, known, number):
    name, result = node.proto.op_type, node.writes[number]
    is_float = result.is_sequence or result.is_float
    if _moves(node) and (number == 0 or name == "Split"):
        given = [known[tensor] for tensor in node.reads]
        steps = {known[t].step for t in node.reads if t.is_sequence or t.is_float}
        return Accuracy(max(a.error for a in given), steps.pop() if len(steps) == 1 else None, True)

    rounds_to_steps = not is_float and (name.startswith(("QLinear", "QGemm")) or name == "Resize")
    if rounds_to_steps or name in ("ConvInteger", "MatMulInteger"):
        return Accuracy(_spread(node, known, number) + rounds_to_steps, None, True)

    if not is_float or name in _OF_EXACT_JUMPS:
        if _spread(node, known, number, has_jumps=True) or (node.inner_error and not is_float):
            raise UnfitError("rounding could decide the result")
        return Accuracy(0, None, True)

    error = _spread(node, known, number, has_jumps=name in _WITH_JUMPS) + node.inner_error
    if name in _WITH_JUMPS and error > _FINE * result.magnitude:
        raise UnfitError("rounding could cross a jump")
    if name in ("Resize", "Upsample"):
        error += _POSITION_ROUNDING * max(node.reads[0].shape) * 2 * node.reads[0].magnitude
    floats = [t for t in (*node.reads, result) if t.is_sequence or t.is_float]
    return Accuracy(error + ROUNDING * max(0.5, *(t.magnitude for t in floats)), None, True)


def _moves(node):
    name, texts = node.proto.op_type, {a.name: a.s for a in node.proto.attribute}
    if name in ("ScatterElements", "ScatterND"):
        return texts.get("reduction", b"none") in (b"none", b"max", b"min")
    if name in ("Resize", "Upsample"):
        crops = texts.get("coordinate_transformation_mode") == b"tf_crop_and_resize"
        return texts.get("mode", b"nearest") == b"nearest" and not crops
    return name in MOVES


def _spread(node, known, number, has_jumps=False):
    """The sum, over the inputs, of the most that their errors were seen to change a result."""
    numbers, total = np.random.default_rng(0), 0
    for tensor in node.reads:
        if not (error := known[tensor].error):
            continue
        if has_jumps and error > _FINE * tensor.magnitude:
            raise UnfitError("the input is too coarse for an operator with jumps")

        changes = []
        for run, expected in enumerate(node.writes[number].runs):
            feeds = {t.name: t.runs[run] for t in node.reads}
            for sign in (1, -1, _OUTWARD, *[None] * (8 if has_jumps else 2)):
                feeds[tensor.name] = _disturbed(tensor.runs[run], error, sign, numbers)
                changes.append(_distance(node.run(feeds)[number], expected))
        total += np.max(changes)
    if not np.isfinite(total):
        raise UnfitError("an input is at the edge of the operator's domain")
    return float(total)


def _disturbed(array, error, sign, numbers):
    if isinstance(array, list):
        return [_disturbed(item, error, sign, numbers) for item in array]
    signs = sign or numbers.integers(0, 2, array.shape) * 2.0 - 1
    moved = array + float(error) * (np.sign(array * 1.0) if sign == _OUTWARD else signs)
    if array.dtype.kind != "f":
        moved = np.clip(moved, np.iinfo(array.dtype).min, np.iinfo(array.dtype).max)
    return np.asarray(moved).astype(array.dtype)


def _distance(one, other):
    if isinstance(one, list):
        return max(map(_distance, one, other), default=0)
    if one.shape != other.shape:
        return math.inf
    return np.abs(one.astype(float) - other).max(initial=0)
