"""Operators that work along axes, and detection."""

import numpy as np

from fuzz.tflite_graphs.drawing import ANY, NUMBERS, REAL, require, step
from fuzz.tflite_graphs.records import Value
from fuzz.tflite_graphs.references import by_micro
from support.models import limits

_TYPE_CODES = {"int32": 2, "int64": 4}


@step(ANY, weight=7)
def reduction(d, x):
    axes, keeps = [1, 2] if x.rank == 4 and d.chance(0.5) else d.axes(x), d.chance(0.6)
    functions = {"MEAN": np.mean, "SUM": np.sum, "REDUCE_MAX": None, "REDUCE_MIN": None}
    if x.dtype == "bool":
        functions = {"REDUCE_ALL": None, "REDUCE_ANY": None}
    elif not x.is_quantized and x.size <= 8 * np.empty(x.shape).max(axis=tuple(axes)).size:
        functions["REDUCE_PROD"] = np.prod

    function = functions[name := d.one_of(*functions)]
    real = (function or np.max)(x.real, axis=tuple(axis + 1 for axis in axes), keepdims=keeps)
    require(np.abs(real).max() < 2**30)
    y = d.suiting(real, x.dtype) if function and d.chance(0.8) else x.like(real.shape[1:])
    inputs = [x, d.integers([d.one_of(axis, axis - x.rank) for axis in axes])]
    return d.apply(name, inputs, y, "ReducerOptions", {"keepDims": keeps}, is_exact=not function)


@step(ANY)
def position_of_extreme(d, x):
    require(x.shadow is None)
    axis, kind, dtype = d.axis(x), d.one_of("Max", "Min"), d.one_of("int32", "int32", "int64")
    y = Value(x.shape[:axis] + x.shape[axis + 1 :], dtype)
    options = {"outputType": _TYPE_CODES[dtype]}
    return d.apply(f"ARG_{kind.upper()}", [x, d.integers([axis])], y, f"Arg{kind}Options", options)


@step(NUMBERS)
def top_values(d, x):
    require(x.rank and x.shadow is None)
    count = d.random.randint(1, min(x.shape[-1], 6))
    values = x.like((*x.shape[:-1], count))
    outputs = [values, Value(values.shape, "int32")]
    return d.apply("TOPK_V2", [x, d.integers(count)], outputs, is_exact=True)


@step("float32 int8 int32 int64")
def running_total(d, x):
    axis, options = d.axis(x), {"exclusive": d.chance(0.5), "reverse": d.chance(0.5)}
    real = np.cumsum(np.abs(x.real), axis + 1)
    require(real.max() < 2**30)
    inputs = [x, d.integers(axis)]
    return d.apply("CUMSUM", inputs, d.suiting(real, x.dtype), "CumsumOptions", options)


@step(REAL, weight=5)
def softmax(d, x):
    """Micro's sum of 512 or more exponentials may overflow."""
    require(x.rank and x.shape[-1] < 512)
    y = x.like()
    if x.dtype == "int16":
        y.scale = 2**-15
    elif x.is_quantized:
        y.dtype = "int16" if x.dtype == "int8" and d.chance(0.2) else x.dtype
        low, high = limits(y.dtype)
        y.scale, y.zero_point = 1 / (high - low + 1), low
    d.apply("SOFTMAX", [x], y, "SoftmaxOptions", {"beta": d.one_of(1.0, 1.0, 0.3, 2.5)})
    if y.dtype != x.dtype:
        d.values.remove(y)  # No other operator takes int16 with a zero point.
    return y if y in d.values else x


@step("float32 int8 uint8")
def normalization(d, x):
    require(0 < x.rank <= 4 and x.shape[-1] < 512)
    y, is_logarithm = x.like(), d.chance(0.5)
    if x.is_quantized:
        low, high = limits(x.dtype)
        y.scale, y.zero_point = (1 / 16, high) if is_logarithm else (1 / 128, low + 128)
    if is_logarithm:
        return d.apply("LOG_SOFTMAX", [x], y)
    return d.apply("L2_NORMALIZATION", [x], y, "L2NormOptions")


@step("float32")
def detection(d, x):
    """The value gives the scores."""
    require(x.shadow is None and x.rank > 1 and x.shape[-1] <= 8 and x.size <= 100 * x.shape[-1])
    boxes, classes, places = x.size // x.shape[-1], x.shape[-1], d.one_of(1, 4, 10)
    shape = (1, boxes, classes)
    scores = d.apply("RESHAPE", [x, d.integers(shape)], x.like(shape), is_exact=True)
    encodings, anchors = d.fed_or_filled(x.like((1, boxes, 4))), x.like((boxes, 4))
    options = {
        "max_detections": places,
        "max_classes_per_detection": 1,
        "num_classes": max(classes - d.one_of(0, 1), 1),
        "use_regular_nms": d.chance(0.5),
        "nms_score_threshold": d.one_of(0.0, 0.5),
        "nms_iou_threshold": d.one_of(0.3, 0.6),
        **{f"{side}_scale": d.between(3, 10) for side in "xywh"},
    }

    def with_zeros_in_unused_places(operator, arrays):
        *parts, counts = by_micro(operator, arrays)
        for part in parts:
            part[np.arange(places) >= counts[..., None]] = 0
        return [*parts, counts]

    inputs = [encodings, scores, d.filled(anchors, (0.2, 0.6))]
    outputs = [x.like(shape) for shape in ((1, places, 4), (1, places), (1, places), (1,))]
    name = "CUSTOM:TFLite_Detection_PostProcess"
    return d.apply(name, inputs, outputs, custom=options, reference=with_zeros_in_unused_places)
