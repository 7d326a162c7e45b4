"""Import rules for TensorFlow's pools of three axes, which have no built-in operator."""

from dataclasses import replace
from functools import partial

from snugnet.graph.tensor import Tensor
from snugnet.importers.refusals import MalformedError, NotSupportedError
from snugnet.importers.tflite.operation import Rule, TfliteOp
from snugnet.importers.tflite.tensorflow_attributes import read_attributes, under_both_names
from snugnet.importers.tflite.types import FLOAT
from snugnet.ops.compose.layers import pool
from snugnet.ops.window.pooling import AveragePool, MaxPool, Pooling
from snugnet.support.tflite_schema import schema

_PADDINGS = {"SAME": schema.Padding.SAME, "VALID": schema.Padding.VALID}


def volume_pool(kind: type[Pooling], op: TfliteOp) -> Tensor:
    source, attributes = op.input(0, rank=5), read_attributes(op.custom_options)
    op.expect_one_type(source)
    if attributes.get("data_format", "NDHWC") != "NDHWC":
        raise NotSupportedError("its channels must come last")
    if (padding := _PADDINGS.get(str(attributes.get("padding")))) is None:
        raise MalformedError("its padding is neither SAME nor VALID")

    sizes, strides = (_spatial(attributes.get(name), name) for name in ("ksize", "strides"))
    options = {f"Stride{axis}": stride for axis, stride in zip("DHW", strides, strict=True)}
    windows = replace(op, options={**options, "Padding": padding}).windows(sizes, source.shape)
    return pool(op.net, kind, source, windows)


def _spatial(values: object, name: str) -> tuple[int, int, int]:
    match values:
        case [1, int(depth), int(height), int(width), 1]:
            return depth, height, width
    raise MalformedError(f"its {name} are not five numbers with a 1 at each end")


_NOTE = "TensorFlow's own, which Keras's 3-D pools need."

RULES = under_both_names(
    {
        "AvgPool3D": Rule(partial(volume_pool, AveragePool), FLOAT, _NOTE),
        "MaxPool3D": Rule(partial(volume_pool, MaxPool), FLOAT, _NOTE),
    }
)
