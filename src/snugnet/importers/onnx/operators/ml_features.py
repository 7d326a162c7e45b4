"""Import rules for the operators of `ai.onnx.ml` that scale, fill in, encode and pick features."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from snugnet.importers.onnx.ml.scores import floats, ml_rules
from snugnet.importers.onnx.operation import OnnxOp, integers
from snugnet.importers.onnx.types import FLOAT, INT64, in_working_type
from snugnet.importers.onnx.value import Value
from snugnet.importers.refusals import MalformedError, NotSupportedError
from snugnet.ir.expr import select
from snugnet.support.text import brief

_NORMS = {"MAX": "ReduceMax", "L1": "ReduceL1", "L2": "ReduceL2"}
_TEXT = "it encodes text, which is not supported. Encode that as numbers before training"


def scaler(op: OnnxOp) -> Value:
    centred = op.call("Sub", op.cast(op.input(), FLOAT), floats(_per_feature(op, "offset", 0)))
    return op.call("Mul", centred, floats(_per_feature(op, "scale", 1)))


def _per_feature(op: OnnxOp, name: str, default: int) -> NDArray[Any]:
    numbers, shape = np.array(op.attributes.get(name, [default])), op.input().shape
    if len(numbers) not in (1, *shape[-1:]):
        raise MalformedError(f"it has {len(numbers):,} of {name} for an input of {list(shape)}")
    return numbers.squeeze()


def normalizer(op: OnnxOp) -> Value:
    """A line whose norm is zero stays as it is."""
    source, norm = op.cast(op.input(), FLOAT), op.attributes["norm"]
    if norm not in _NORMS:
        raise MalformedError(f"there is no norm {brief(norm)}")
    norms = op.call(_NORMS[norm], source, integers(-1))
    return op.net.formula(
        "normalizer", lambda x, norm: select(norm.equals(0.0), x, x / norm), [source, norms], FLOAT
    )


def binarizer(op: OnnxOp) -> Value:
    is_above = op.call("Greater", op.cast(op.input(), FLOAT), floats(op.attributes["threshold"]))
    return op.cast(is_above, op.input().dtype)


def imputer(op: OnnxOp) -> Value:
    source = op.input()
    kind = "float" if source.is_float else "int64"
    if f"imputed_value_{kind}s" not in op.attributes:
        raise MalformedError(f"it has no imputed_value_{kind}s")
    missing = np.array(op.attributes[f"replaced_value_{kind}"]).astype(source.dtype)
    fills = _per_feature(op, f"imputed_value_{kind}s", 0).astype(source.dtype)
    return op.call("Where", _matches(op, source, missing), fills, source)


def _matches(op: OnnxOp, source: Value, keys: NDArray[Any]) -> Value:
    """Here one NaN matches another."""
    are_nan = np.asarray(np.isnan(keys))
    if are_nan.all() and keys.size == 1:
        return op.call("IsNaN", source)
    equal = op.call("Equal", source, keys)
    if not are_nan.any():
        return equal
    return op.call("Where", op.call("IsNaN", source), are_nan, op.call("And", equal, ~are_nan))


def one_hot_encoder(op: OnnxOp) -> Value:
    if "cats_int64s" not in op.attributes:
        raise NotSupportedError(_TEXT)
    source = op.call("Unsqueeze", op.cast(op.input(), INT64), integers(-1))
    return op.cast(op.call("Equal", source, integers(*op.attributes["cats_int64s"])), FLOAT)


def label_encoder(op: OnnxOp) -> Value:
    source, keys, values = op.input(), _listed(op, "keys"), _listed(op, "values")
    if len(keys) != len(values):
        raise MalformedError(f"it has {len(keys):,} keys, but {len(values):,} values")
    if (keys.dtype == FLOAT) != source.is_float:
        raise MalformedError(f"its keys are {keys.dtype}, but its input is {source.dtype}")
    usual = op.attributes["default_float" if values.dtype == FLOAT else "default_int64"]
    default = np.ravel(op.attributes.get("default_tensor", usual))[:1].astype(values.dtype)

    # The last key that matches counts. Where none does, the position is that of the default.
    found = _matches(op, op.call("Unsqueeze", source, integers(-1)), keys.astype(source.dtype))
    places = op.call("Where", found, np.arange(1, len(keys) + 1, dtype=np.int32), np.int32(0))
    place = op.call("ReduceMax", places, integers(-1), keepdims=0)
    return op.call("Gather", np.concatenate([default, values]), place)


def _listed(op: OnnxOp, name: str) -> NDArray[Any]:
    for suffix, dtype in (("tensor", None), ("int64s", INT64), ("floats", FLOAT)):
        array = np.array(op.attributes.get(f"{name}_{suffix}", []), dtype).ravel()
        if array.size and array.dtype.kind in "iuf":
            return in_working_type(array)
    raise NotSupportedError(_TEXT)


def array_feature_extractor(op: OnnxOp) -> Value:
    source, indices = op.input(), op.input(1)
    picked = op.call("Gather", source, op.net.reshaped(indices, [indices.count]), axis=-1)
    return op.net.reshaped(picked, (1, indices.count)) if source.rank == 1 else picked


def feature_vectorizer(op: OnnxOp) -> Value:
    """Each input is cut or padded to its width."""
    widths, parts = op.attributes.get("inputdimensions", []), []
    if len(widths) != len(op.present_inputs) or min(widths, default=0) < 1:
        raise MalformedError("its inputdimensions do not give a width to each input")
    for source, width in zip(op.present_inputs, widths, strict=True):
        part = op.call("Flatten", op.cast(source, FLOAT), axis=int(source.rank > 1))
        extra = width - part.shape[1]
        parts.append(op.call("Pad", part, integers(0, 0, 0, extra)) if extra else part)
    return op.call("Concat", *parts, axis=1)


RULES = ml_rules(
    ArrayFeatureExtractor=(array_feature_extractor, ""),
    Binarizer=(binarizer, ""),
    FeatureVectorizer=(feature_vectorizer, ""),
    Imputer=(imputer, ""),
    LabelEncoder=(label_encoder, "Of numbers"),
    Normalizer=(normalizer, ""),
    OneHotEncoder=(one_hot_encoder, "Of numbers. An unknown category gives zeros"),
    Scaler=(scaler, ""),
    ZipMap=(OnnxOp.input, "Gives its plain tensor"),
)
