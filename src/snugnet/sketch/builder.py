"""The graph builder for one call of a sketch. It adds literals, float16 and changes of scale."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from snugnet.graph.builder import GraphBuilder, Like
from snugnet.graph.graph import Origin, State
from snugnet.graph.operator import Operator
from snugnet.graph.passes.feed_back import rounds_back
from snugnet.graph.shapes import MisfitError
from snugnet.graph.tensor import ElementType, Shape, Tensor
from snugnet.importers.model import ListedOperator
from snugnet.importers.refusals import NotSupportedError
from snugnet.ops.elementwise.broadcasting import Elementwise
from snugnet.ops.elementwise.flip_sign import FlipSign, flipped
from snugnet.ops.elementwise.float16 import OnHalves
from snugnet.ops.elementwise.formula import Formula
from snugnet.ops.elementwise.quantize import (
    Dequantize,
    Quantize,
    Requantize,
    dequantized,
    quantized,
)
from snugnet.ops.movement.dynamic_slice import ReplaceSlice, SliceAt
from snugnet.ops.movement.gather import Gather, GatherElements
from snugnet.sketch import checks, scales
from snugnet.sketch.record import Recording
from snugnet.sketch.scales import is_quantized
from snugnet.sketch.tensors import Description, Operand, SketchTensor, describe, value_of
from snugnet.support.errors import InputError, UnsupportedError

FLOAT, HALF = np.dtype("float32"), np.dtype("float16")
_UNCHANGED = Formula("convert", lambda x: x)
_PICKING = (Gather, GatherElements, ReplaceSlice, SliceAt)
"""These copy stored values, so float16 need not be widened."""

Results = Tensor | Sequence[Tensor] | None


class SketchBuilder(GraphBuilder):
    """It changes no sketch. Without a record, any `Description` serves as a tensor."""

    def __init__(self, method: str, record: Recording | None) -> None:
        self.record, self._first_id = record, record.next_id if record else 1
        origin = Origin(record.operators if record else 0, method)
        super().__init__(origin, f"{method}_{self._first_id}")
        self.read: list[Any] = []
        self.state: list[State] = []
        self.spliced: list[ListedOperator] = []
        """The operators of a model, with the numbers that they have in the sketch."""
        self._unrounded: dict[Tensor, Tensor] = {}

    def apply(
        self, operator: Callable[..., Results], /, *arguments: Any, **attributes: Any
    ) -> Results:
        """Each result is a new tensor, which is named after the call unless it is a model's."""
        try:
            results = operator(self, *arguments, **attributes)
        except MisfitError as error:
            raise InputError(f"{error}.") from None
        except NotSupportedError as error:
            raise UnsupportedError(f"{error}.") from None

        if results is None:
            return None
        listed = [results] if isinstance(results, Tensor) else results
        for result in listed:
            checks.shape(result.shape)
            checks.dtype(result.dtype)
        named = listed if self.spliced else self._named(listed)
        return named[0] if isinstance(results, Tensor) else named

    def _named(self, results: Sequence[Tensor]) -> list[Tensor]:
        named = [
            replace(result, name=f"{self.origin.name}_{id}", alias="")
            for id, result in enumerate(results, self._first_id)
        ]
        computed = ([tensor for tensor in each if tensor.data is None] for each in (results, named))
        self.nodes = self.finish(*computed)
        return named

    def weights(self, given: object) -> Tensor:
        """A tensor that may have a scale for each channel."""
        value = described(given) if self.record is None else self.record.value(given)
        self.read.append(given)
        return value

    def value(self, given: object) -> Tensor:
        return with_one_scale(self.weights(given))

    def value_or_literal(self, given: object) -> Tensor:
        """For an operand whose type does not follow from a neighbour's."""
        return own_literal(given) if is_literal(given) else self.value(given)

    def operands(self, *given: Operand) -> list[Tensor]:
        """Inputs of one type, whose scales may differ. Numbers and arrays become constants."""
        tensors = [None if is_literal(each) else self.value(each) for each in given]
        first = next(filter(None, tensors), None) or self.value(given[0])
        for other in filter(None, tensors):
            if other.dtype != first.dtype:
                raise InputError(
                    f"it cannot mix {first.dtype} and {other.dtype}. "
                    "Cast, quantize or dequantize one of them."
                )
            if is_quantized(other) != is_quantized(first):
                raise InputError("only one of its inputs has a scale. Use `with_scale` or `cast`.")
        return [t or self.literal(each, first) for t, each in zip(tensors, given, strict=True)]

    def literal(self, given: object, neighbour: Tensor) -> Tensor:
        """A constant of the neighbour's type. A quantized one has the scale that suits it."""
        if not is_quantized(neighbour):
            return own_literal(given, neighbour.dtype)
        reals = own_literal(given, FLOAT)
        assert reals.data is not None
        rounded = self.recoded(reals, scales.literal_type(reals.data, neighbour))
        self._unrounded[rounded] = reals
        return rounded

    def unrounded(self, x: Tensor) -> Tensor:
        """The floats that a quantized literal was given as. Any other tensor stays as it is."""
        return self._unrounded.get(x, x)

    def rounding_of(self, x: Tensor) -> float:
        """The most that quantizing changed a literal's numbers. For any other tensor, zero."""
        if (reals := self.unrounded(x)) is x:
            return 0
        assert x.data is not None and reals.data is not None
        return float(np.abs(dequantized(x.data, x) - reals.data).max())

    def floats(self, *given: Operand) -> list[Tensor]:
        first, *_ = inputs = self.operands(*given)
        if not first.is_float:
            remedy = "Dequantize" if is_quantized(first) else "Cast"
            raise UnsupportedError(
                f"it takes float32 or float16, not {first.dtype}. {remedy} it first."
            )
        return inputs

    def reals(self, *given: Operand) -> list[Tensor]:
        """Floats, or quantized integers."""
        first, *_ = inputs = self.numbers(*given)
        if not (first.is_float or is_quantized(first)):
            raise UnsupportedError(
                f"it takes floats or quantized integers, not {first.dtype} with no scale. "
                "Cast it, or use `with_scale`."
            )
        return inputs

    def numbers(self, *given: Operand) -> list[Tensor]:
        """Floats, or integers with or without a scale."""
        checks.no_truth_value(*given)
        for tensor in (inputs := self.operands(*given)):
            if tensor.dtype.kind == "b":
                raise UnsupportedError("it takes numbers, not bool. Cast it first.")
            if is_quantized(tensor) and tensor.dtype == np.int16 and tensor.zero_point:
                raise UnsupportedError("its int16 input has a zero point. Quantize it without one.")
        return inputs

    def add(
        self, operator: Operator, *inputs: Tensor, like: Like | None = None, name: str | None = None
    ) -> Tensor:
        dtype = (like or inputs[0]).dtype
        has_halves = HALF in (dtype, *(tensor.dtype for tensor in inputs))
        if not has_halves or operator.only_moves or isinstance(operator, _PICKING):
            return super().add(operator, *inputs, like=like, name=name)
        if isinstance(operator, Elementwise):
            # One node, so that no kernel can end between widening and narrowing.
            return super().add(OnHalves(operator.name, operator), *inputs, like=like, name=name)
        wide = [self.converted(tensor, FLOAT) for tensor in inputs]
        return self.converted(super().add(operator, *wide, name=name), dtype)

    def converted(self, tensor: Tensor, dtype: np.dtype[Any]) -> Tensor:
        """From one type of float to another. Integers stay as they are."""
        if tensor.dtype == dtype or not tensor.is_float:
            return tensor
        if tensor.data is not None and dtype == FLOAT:
            return Tensor.constant(tensor.name, tensor.data.astype(FLOAT))
        return self.add(_UNCHANGED, tensor, like=ElementType(dtype))

    def recoded(self, x: Tensor, like: Like) -> Tensor:
        """The same real numbers in another type or scale, as nearly as that holds them.

        Where one side is integers with no scale, the stored values are kept.
        """
        x, result = self.unrounded(x), self.tensor(x.shape, like)
        if not all(t.is_float or is_quantized(t) for t in (x, result)):
            if x.dtype != like.dtype:
                raise InputError(
                    f"{describe(x)} cannot become {describe(result)}, since one of them has no "
                    "scale. Use `cast` or `with_scale`."
                )
            return self.labelled(x, like)

        if x.is_float and result.is_float:
            return self.converted(x, like.dtype)
        if rounds_back(x, result):
            return self.labelled(x, like)
        if x.data is not None:
            with np.errstate(over="ignore"):
                reals = x.data if x.is_float else dequantized(x.data, x)
                data = reals.astype(like.dtype) if result.is_float else quantized(reals, result)
            return replace(result, data=data)

        if x.is_float or result.is_float:
            return self.add(Quantize() if x.is_float else Dequantize(), x, like=like)
        if rounds_back(flipped(x), result):
            return self.add(FlipSign(), x, like=like)
        scales.check_factor(x.scale / result.scale, bits=8 * x.dtype.itemsize)
        return self.add(Requantize(), x, like=like)

    def labelled(self, x: Tensor, like: Like) -> Tensor:
        """The same stored values, with another scale or with none."""
        result = replace(x, quantization=like.quantization)
        if is_quantized(x) == is_quantized(result) and x.is_coded_like(result):
            return x
        return result if x.data is not None else self.view(x, result)

    def as_floats(self, x: Tensor) -> Tensor:
        return x if x.is_float else self.recoded(x, ElementType(FLOAT))

    def check_result(self, shape: Shape, dtype: np.dtype[Any]) -> None:
        checks.shape(shape)


def is_literal(given: object) -> bool:
    return isinstance(given, Real | np.ndarray | np.bool_ | list | tuple)


def own_literal(given: object, dtype: DTypeLike | None = None) -> Tensor:
    """With no type given, Python's numbers and NumPy's 64 bits become 32."""
    values = checks.array("it", given)
    narrow = f"{values.dtype.kind}4" if values.dtype.itemsize > 4 else None
    return Tensor.constant("literal", checks.constant(values, narrow if dtype is None else dtype))


def stored(reals: Any, like: Tensor) -> NDArray[Any]:
    """What a tensor holds for these numbers. A quantized one saturates only infinities."""
    if not is_quantized(like):
        return checks.constant(reals, like.dtype)
    if np.isnan(values := checks.constant(reals, FLOAT)).any():
        raise InputError("a quantized tensor cannot hold nan.")

    # A step of slack admits 1 where the scale is 1 / 128.
    low, high = scales.range_of(replace(like, data=None))
    is_beyond = np.abs(values - values.clip(low, high)) > 1.001 * like.scale
    if (lost := values[is_beyond & np.isfinite(values)]).size:
        raise InputError(f"{describe(like)} holds {low:g} to {high:g}, and not {lost[0]:g}.")
    return quantized(values, like)


def with_one_scale(tensor: Tensor) -> Tensor:
    if tensor.quantization is not None and len(tensor.quantization.scales) > 1:
        raise InputError("only the weights of a layer may have a scale for each channel.")
    return tensor


def described(given: object) -> Tensor:
    """Only a constant has several scales, so such a description stands for one."""
    if not isinstance(given, Description):
        raise InputError(f"a {type(given).__name__} is neither a tensor nor a Description.")
    value = value_of(given)
    if np.ndim(given.scale) and not isinstance(given, SketchTensor):
        return replace(value, data=np.zeros(value.shape, value.dtype))
    return value
