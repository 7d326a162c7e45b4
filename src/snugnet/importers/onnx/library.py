"""What the `onnx` package knows of an operator: its schema, shapes, function body and results."""

import math
import re
import warnings
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import (
    AttributeProto,
    FunctionProto,
    NodeProto,
    TensorProto,
    TypeProto,
    defs,
    helper,
    numpy_helper,
)

from snugnet.graph.tensor import Shape
from snugnet.importers.onnx.scope import Item
from snugnet.importers.onnx.types import array_of, declared_type, type_code, type_name, working_type
from snugnet.importers.onnx.value import Value
from snugnet.importers.refusals import MalformedError
from snugnet.support import limits
from snugnet.support.text import brief, printable

_LARGEST_SHAPE_INPUT = 1024
"""In elements. Larger constants decide no shape, so inference need not copy them."""

_INFERENCE_FAULTS = (
    onnx.shape_inference.InferenceError,
    onnx.checker.ValidationError,
    RuntimeError,
)
"""The last is for an input or output that a variadic operator needs, and its schema does not."""

_POOLS = ("AveragePool", "LpPool", "MaxPool")

_INFERENCE_MENDED = {**dict.fromkeys(_POOLS, 22), "Squeeze": 11}
"""Before these opsets, inference counts windows that start in padding, and skips unsorted axes."""

_LOOPING = re.compile("Conv|[Pp]ool$|Resize|Upsample|Sample|LRN|Col2Im|Scatter|STFT|Erf")
"""The operators whose reference implementation visits each element in Python."""

_MULTIPLYING = re.compile("MatMul|Gemm|Einsum")

_MISREAD_BEFORE = {
    **dict.fromkeys([*_POOLS, "ConvTranspose", "GRU", "LSTM", "QLinearConv", "RNN"], math.inf),
    **dict.fromkeys(["Hardmax", "LogSoftmax", "Softmax"], 13),
}
"""Before these opsets, the reference implementation ignores or mistakes some of the arguments."""

_UNBOUNDED = ("MaxRoiPool", "RoiAlign")
"""No size of a tensor bounds the time that the reference implementation takes for these."""

_CONTRIB_ATTRIBUTES = {
    **dict.fromkeys(["axis", "channels_last", "opset", "transA", "transB"], AttributeProto.INT),
    **dict.fromkeys(["hidden_size", "input_forget", "layout"], AttributeProto.INT),
    **dict.fromkeys(["K", "N", "bits", "block_size", "weight_prepacked"], AttributeProto.INT),
    **dict.fromkeys(["gather_axis", "quantize_axis"], AttributeProto.INT),
    **dict.fromkeys(["alpha", "clip"], AttributeProto.FLOAT),
    **dict.fromkeys(["activation_alpha", "activation_beta"], AttributeProto.FLOATS),
    "activations": AttributeProto.STRINGS,
    "direction": AttributeProto.STRING,
}
"""The attributes that rules read. Others go on to a standard operator, whose schema checks them."""


class Inferred(NamedTuple):
    dtype: np.dtype[Any] | None = None
    shape: Shape | None = None


@cache
def find_schema(name: str, domain: str, opset: int) -> defs.OpSchema | None:
    try:
        return defs.get_schema(name, opset, domain)
    except (defs.SchemaError, TypeError):
        return None


def attribute_value(attribute: AttributeProto) -> Any:
    """Text as `str`, and a tensor as an array."""
    value = helper.get_attribute_value(attribute)
    if attribute.type == AttributeProto.TENSOR:
        return array_of(value)
    if attribute.type == AttributeProto.STRINGS:
        return [text.decode(errors="replace") for text in value]
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def check_signature(
    schema: defs.OpSchema | None, node: NodeProto, items: Sequence[Item | None]
) -> None:
    """For a node that inference does not check."""
    for position, item in enumerate(items):
        if isinstance(item, Value) and not _admits(schema, position, item.dtype):
            raise MalformedError(f"its input {position} cannot be {type_name(item.dtype)}")
    if schema is None:
        return

    _check_attributes(schema, node)
    for position, formal in enumerate(schema.inputs):
        is_given = position < len(items) and items[position] is not None
        if formal.option == defs.OpSchema.FormalParameterOption.Single and not is_given:
            raise MalformedError(f"input {position} is missing")


def _admits(schema: defs.OpSchema | None, position: int, dtype: np.dtype[Any]) -> bool:
    if schema is None:
        return dtype.kind not in "OSUc"
    if position >= schema.max_input:
        return False
    name = TensorProto.DataType.Name(type_code(dtype)).lower()
    return f"tensor({name})" in schema.inputs[min(position, len(schema.inputs) - 1)].types


def check_contrib_attributes(node: NodeProto) -> None:
    """The package has no schemas for onnxruntime's own operators."""
    for given in node.attribute:
        if given.type != _CONTRIB_ATTRIBUTES.get(given.name, given.type):
            raise _wrong_attribute(given)


def _check_attributes(schema: defs.OpSchema, node: NodeProto) -> None:
    declared: Any = schema.attributes  # onnx's stubs lack the numbers of types.
    for given in node.attribute:
        if given.name.startswith("__"):
            continue  # The standard leaves these to each tool.
        if given.name not in declared or given.type != int(declared[given.name].type):
            raise _wrong_attribute(given)


def _wrong_attribute(given: AttributeProto) -> MalformedError:
    return MalformedError(f"it cannot have an attribute {brief(given.name)} of that type")


def infer(
    schema: defs.OpSchema,
    node: NodeProto,
    inputs: Sequence[Value | None],
    opsets: Mapping[str, int],
) -> list[Inferred]:
    """Check a node against its schema, and tell what follows for each output."""
    if schema.since_version < (mended := _INFERENCE_MENDED.get(schema.name, 0)):
        schema = defs.get_schema(schema.name, mended)
    if schema.inputs and schema.inputs[-1].option == defs.OpSchema.FormalParameterOption.Variadic:
        for position in range(len(schema.inputs) - 1, len(inputs)):
            if inputs[position] is None:
                raise MalformedError(f"input {position} is missing")

    present = {name: value for name, value in zip(node.input, inputs, strict=True) if value}
    known = {
        name: numpy_helper.from_array(value.data)
        for name, value in present.items()
        if value.data is not None and value.count <= _LARGEST_SHAPE_INPUT
    }
    try:
        types = onnx.shape_inference.infer_node_outputs(
            schema,
            node,
            {name: _type_of(value) for name, value in present.items()},
            known,
            opset_imports=[helper.make_opsetid(*opset) for opset in opsets.items()],
        )
    except _INFERENCE_FAULTS as error:
        raise MalformedError(printable(" ".join(str(error).split())).rstrip(".")) from None
    return [_inferred(types.get(name, TypeProto())) for name in node.output]


def has_function_body(schema: Any) -> bool:
    return bool(schema.has_function or schema.has_context_dependent_function)


def function_body(
    schema: defs.OpSchema, node: NodeProto, inputs: Sequence[Value | None], opset: int
) -> FunctionProto | None:
    """The operator in terms of simpler ones, if the standard defines it so."""
    library: Any = schema  # onnx's stubs lack these members.
    fixed = library.function_opset_versions
    dependent = library.context_dependent_function_opset_versions
    versions = fixed or dependent
    if not versions:
        return None

    version = max((number for number in versions if number <= opset), default=min(versions))
    if fixed:
        content = library.get_function_with_opset_version(version)
    else:
        types = [_type_of(value) if value else TypeProto() for value in inputs]
        try:
            content = library.get_context_dependent_function_with_opset_version(
                version, node.SerializeToString(), [type.SerializeToString() for type in types]
            )
        except RuntimeError:  # onnx writes the body as text, which a model's name can spoil.
            return None
    body = FunctionProto.FromString(content)
    return body if body.node else None


def passed_limit(
    node: NodeProto, inputs: Sequence[Value], results: Sequence[Inferred]
) -> limits.Limit | None:
    """The limit, if any, by which the reference implementation would take too long."""
    counts = [*(math.prod(r.shape or ()) for r in results), *(value.count for value in inputs)]
    if node.op_type == "Conv":
        limit, work = limits.FOLDED_CONVOLUTION, counts[0] * math.prod(inputs[1].shape[1:])
    elif _MULTIPLYING.search(node.op_type):
        # Of m x k and k x n, and their product, the sizes multiply to the square of mkn.
        factors = counts if node.op_type == "Einsum" else sorted(counts)[-3:]
        limit, work = limits.FOLDED_PRODUCT, math.isqrt(math.prod(factors))
    elif _LOOPING.search(node.op_type):
        limit, work = limits.SLOWLY_FOLDED, max(counts)
    else:
        return None
    return limit if work > limit.most else None


_CURVES = re.compile(r"A?(Sin|sin|Cos|cos|Tan|tan)h?|Exp|Log|Pow|Sigmoid|Softplus|(Log)?Softmax")
"""In single precision, the last bit of NumPy's results varies with the system."""


def evaluate(
    node: NodeProto, arrays: Sequence[NDArray[Any] | None], opsets: Mapping[str, int]
) -> list[NDArray[Any]] | None:
    """A node's results by the reference implementation, or None if that cannot give them."""
    if node.op_type in _UNBOUNDED or opsets.get("", 1) < _MISREAD_BEFORE.get(node.op_type, 0):
        return None
    from onnx.reference import ReferenceEvaluator  # This module is slow to load.

    feeds = {name: array for name, array in zip(node.input, arrays, strict=True) if name}
    is_widened = bool(_CURVES.fullmatch(node.op_type)) and all(
        array is not None and array.dtype == np.float32 for array in arrays
    )
    try:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            if is_widened:
                feeds = {name: np.asarray(array, np.float64) for name, array in feeds.items()}
            results = ReferenceEvaluator(node, opsets=dict(opsets)).run(None, feeds)
            if is_widened:
                results = [np.asarray(result, np.float32) for result in results]
    except Exception:  # The evaluator raises anything. The node then runs later, or is refused.
        return None
    is_tensors = all(isinstance(result, np.ndarray | np.generic) for result in results)
    return [np.asarray(result) for result in results] if is_tensors else None


def _type_of(value: Value) -> TypeProto:
    return helper.make_tensor_type_proto(type_code(value.dtype), value.shape)


def _inferred(type: TypeProto) -> Inferred:
    tensor = type.tensor_type
    dtype = working_type(declared_type(tensor.elem_type)) if tensor.elem_type else None
    if not tensor.HasField("shape") or not all(d.HasField("dim_value") for d in tensor.shape.dim):
        return Inferred(dtype)
    shape = tuple(dimension.dim_value for dimension in tensor.shape.dim)
    if min(shape, default=0) < 0:
        raise MalformedError(f"its result would have the shape {list(shape)}")
    return Inferred(dtype, shape)
