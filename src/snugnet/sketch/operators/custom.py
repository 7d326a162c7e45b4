"""A user's own operator in a sketch."""

from collections.abc import Mapping
from dataclasses import replace
from types import MappingProxyType
from typing import Any, Unpack

from numpy.typing import DTypeLike

from snugnet.graph.tensor import ElementType, Tensor
from snugnet.importers.custom import checked_custom
from snugnet.ops.custom.definition import CustomOperator, shape_by_rule
from snugnet.sketch import checks, scales
from snugnet.sketch.builder import HALF, SketchBuilder
from snugnet.sketch.scales import ResultScale
from snugnet.sketch.tensors import SketchTensor
from snugnet.support.errors import InputError, UnsupportedError


def custom(
    g: SketchBuilder,
    definition: type[CustomOperator],
    *inputs: SketchTensor,
    attributes: Mapping[str, Any] = MappingProxyType({}),
    dtype: DTypeLike | None = None,
    **result: Unpack[ResultScale],
) -> Tensor:
    """Apply a subclass of `CustomOperator`, which need not be registered.

    `output_shape` gives the result's shape. Its type and scale default to the first input's.
    """
    if not (isinstance(definition, type) and issubclass(definition, CustomOperator)):
        raise InputError(f"{definition!r} is no subclass of CustomOperator.")
    if not inputs or not isinstance(attributes, Mapping):
        raise InputError("it needs at least one input, and its attributes as a dict.")

    first, *_ = sources = list(map(g.value, inputs))
    own = first if dtype is None else ElementType(checks.dtype(dtype))
    like, named = scales.given_type(own.dtype, result) or own, dict(attributes)
    if HALF in (like.dtype, *(source.dtype for source in sources)):
        raise UnsupportedError("a custom operator cannot read float16, or write it.")

    def define() -> CustomOperator:
        like_first = replace(first, dtype=like.dtype, quantization=like.quantization, data=None)
        shape = shape_by_rule(definition(sources, like_first, b"", lambda _: named))
        return definition(sources, g.tensor(shape, like), b"", lambda _: named)

    operator = checked_custom(define, g.origin)
    output = operator.definition.output
    return g.reshape(g.add(operator, *sources, like=output), output.shape)
