"""The tensors that a caller holds, and what is known of their memory."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from snugnet.graph.tensor import Shape, Tensor, describe_type
from snugnet.sketch import checks, scales
from snugnet.support.defaults import none_is_default
from snugnet.support.errors import InputError
from snugnet.support.text import quoted

Kind = Literal["user", "constant", "state", "auxiliary", "virtual"]


@none_is_default
class Description:
    """A shape, outermost axis first, and a type. With a scale, integers stand for real numbers."""

    def __init__(
        self,
        shape: Sequence[int],
        dtype: DTypeLike = "float32",
        *,
        scale: ArrayLike | None = None,
        zero_point: int | None = None,
    ) -> None:
        extents, element = checks.shape(shape), checks.dtype(dtype)
        self._value = Tensor("", extents, element, scales.checked(element, scale, zero_point))

    @property
    def shape(self) -> Shape:
        return self._value.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._value.dtype

    @property
    def scale(self) -> Any:
        """A float, or None if there is none. Weights may have an array, one for each channel."""
        if (own := self._value.quantization) is None or not scales.is_quantized(self._value):
            return None
        return own.scale if len(own.scales) == 1 else own.scales.copy()

    @property
    def zero_point(self) -> int | None:
        return None if self.scale is None else self._value.zero_point

    def __repr__(self) -> str:
        return describe(self._value)


def value_of(description: Description) -> Tensor:
    """What stands for it in a graph."""
    return description._value


def describe(tensor: Tensor) -> str:
    text = describe_type(tensor.dtype, tensor.shape)
    if tensor.quantization is None or not scales.is_quantized(tensor):
        return text
    count = len(tensor.quantization.scales)
    scale = f"{count} scales" if count > 1 else f"scale {tensor.scale:g}"
    return f"{text} ({scale}, zero point {tensor.zero_point})"


_Binary = Callable[["SketchTensor", "Operand"], "SketchTensor"]


def _unary(method: str) -> Callable[["SketchTensor"], "SketchTensor"]:
    return lambda x: x._call(method, x)


def _binary(method: str) -> tuple[_Binary, _Binary]:
    """The second is for a tensor on the right."""
    return (lambda x, y: x._call(method, x, y)), (lambda x, y: x._call(method, y, x))


class SketchTensor(Description):
    """A sketch makes these. The id of an operator's result is negative.

    Python's operators call the sketch's methods. Only `==` does not, so that a tensor can be a key.
    """

    def __init__(self, id: int, value: Tensor, sketch: object) -> None:
        checks.shape(value.shape)
        checks.dtype(value.dtype)
        self._id, self._value, self._sketch = id, value, sketch

    @property
    def id(self) -> int:
        return self._id

    @property
    def name(self) -> str:
        return self._value.name

    def __repr__(self) -> str:
        return f"tensor {self.id} ({quoted(self.name)}, {super().__repr__()})"

    def __bool__(self) -> bool:
        if self.dtype.kind == "b":
            raise InputError(f"{self} has no value until the build runs. Choose with `where`.")
        return True

    def __getitem__(self, index: Any) -> "SketchTensor":
        return self._call("slice", self, index)

    def _call(self, method: str, *arguments: object) -> "SketchTensor":
        result: SketchTensor = getattr(self._sketch, method)(*arguments)
        return result

    # Otherwise Python would iterate by slicing, and NumPy would apply an operator to each element.
    __iter__ = __array_ufunc__ = None

    __neg__, __abs__, __invert__ = _unary("neg"), _unary("abs"), _unary("invert")
    __add__, __radd__ = _binary("add")
    __sub__, __rsub__ = _binary("sub")
    __mul__, __rmul__ = _binary("mul")
    __truediv__, __rtruediv__ = _binary("div")
    __floordiv__, __rfloordiv__ = _binary("floor_div")
    __mod__, __rmod__ = _binary("mod")
    __pow__, __rpow__ = _binary("pow")
    __matmul__, __rmatmul__ = _binary("matmul")
    __and__, __rand__ = _binary("bitwise_and")
    __or__, __ror__ = _binary("bitwise_or")
    __xor__, __rxor__ = _binary("bitwise_xor")
    __lshift__, __rlshift__ = _binary("left_shift")
    __rshift__, __rrshift__ = _binary("right_shift")
    __lt__, __gt__ = _binary("less")[0], _binary("greater")[0]
    __le__, __ge__ = _binary("less_equal")[0], _binary("greater_equal")[0]


Operand = SketchTensor | float | NDArray[Any] | Sequence[float]
"""A number or an array is a constant of its neighbour's type."""


@dataclass(frozen=True)
class Memory:
    """Where a tensor lives. A virtual one has no bytes of its own."""

    kind: Kind
    bytes: int = 0
    alignment: int = 0
    """Zero if there is no requirement."""
    offset: int | None = None
    """Of an auxiliary tensor, in the arena of a GPU build."""
