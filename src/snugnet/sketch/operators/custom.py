"""A user's own operator in a sketch."""

from collections.abc import Mapping
from dataclasses import replace
from types import MappingProxyType
from typing import Any, Unpack

import numpy as np
from numpy.typing import DTypeLike

from snugnet.graph.tensor import ElementType, Quantization, Tensor
from snugnet.importers.custom import Declared, Use
from snugnet.ops.custom.definition import CustomOperator
from snugnet.sketch import checks, scales
from snugnet.sketch.builder import SketchBuilder
from snugnet.sketch.scales import ResultScale
from snugnet.sketch.tensors import Operand
from snugnet.support.errors import InputError

_MOST_OUTPUTS = 256


def custom(
    g: SketchBuilder,
    definition: type[CustomOperator],
    *inputs: Operand,
    attributes: Mapping[str, Any] = MappingProxyType({}),
    outputs: int = 1,
    dtype: DTypeLike | None = None,
    **result: Unpack[ResultScale],
) -> Tensor | list[Tensor]:
    """Apply a subclass of `CustomOperator`, which need not be registered.

    Its rules give each output's shape and type. Type and scale default to the first input's.
    A given scale goes to every output whose type can have one.
    """
    if not (isinstance(definition, type) and issubclass(definition, CustomOperator)):
        raise InputError(f"{definition!r} is no subclass of CustomOperator.")
    if not inputs or not isinstance(attributes, Mapping):
        raise InputError("it needs at least one input, and its attributes as a dict.")
    scales.check_keywords(result)

    def coding(stored: np.dtype[Any]) -> Quantization | None:
        given = scales.given_type(stored, result) if stored.name in scales.QUANTIZED else None
        return given.quantization if given else None

    first, *_ = sources = list(map(g.value_or_literal, inputs))
    own, named = first if dtype is None else ElementType(checks.dtype(dtype)), dict(attributes)
    quantization = coding(own.dtype) or own.quantization
    assumed = replace(first, dtype=own.dtype, quantization=quantization, data=None)

    count = checks.integer("outputs", outputs, most=_MOST_OUTPUTS)
    declared = [Declared(assumed, is_typed=dtype is not None, coding=coding)] * count
    results = Use(definition, sources, declared, lambda _: named).add_to(g)
    if not any(each.quantization for each in results):
        scales.given_type(results[0].dtype, result)  # It refuses a scale that no output took.
    return results[0] if len(results) == 1 else results
