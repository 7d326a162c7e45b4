"""The operators' signatures, which recording, validating and asking for support all share."""

import inspect
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, Literal, TypeVar

from numpy.typing import DTypeLike

from snugnet.errors import InputError
from snugnet.graph.graph import Origin
from snugnet.graph.tensor import Tensor
from snugnet.ops.add import Add
from snugnet.ops.curves import Logistic, Tanh
from snugnet.ops.multiply import Multiply
from snugnet.sketch.checks import Padding, Pair
from snugnet.sketch.rules import elementwise, images, matrices
from snugnet.sketch.step import Step
from snugnet.sketch.tensors import SketchTensor

Rule = Callable[..., Tensor]
"""From a step and the inputs to the result."""
Result = TypeVar("Result")


@dataclass(frozen=True)
class Status:
    """It is true if the call would succeed."""

    reason: str | None = None

    def __bool__(self) -> bool:
        return self.reason is None


class Operators(ABC, Generic[Result]):
    @abstractmethod
    def _apply(self, name: str, rule: Rule, *inputs: SketchTensor) -> Result: ...

    @abstractmethod
    def _output(self, x: SketchTensor, into: SketchTensor | None, name: str | None) -> Result: ...

    def add(self, left: SketchTensor, right: SketchTensor) -> Result:
        """The two broadcast as in NumPy, as they do for `sub` and `mul`."""
        return self._apply("add", partial(elementwise.plain, operator=Add()), left, right)

    def sub(self, left: SketchTensor, right: SketchTensor) -> Result:
        rule = partial(elementwise.plain, operator=Add(subtracts=True))
        return self._apply("sub", rule, left, right)

    def mul(self, left: SketchTensor, right: SketchTensor) -> Result:
        return self._apply("mul", partial(elementwise.plain, operator=Multiply()), left, right)

    def clamp(self, x: SketchTensor, low: float = -math.inf, high: float = math.inf) -> Result:
        return self._apply("clamp", partial(elementwise.clamp, low=low, high=high), x)

    def sigmoid(self, x: SketchTensor) -> Result:
        return self._apply("sigmoid", partial(elementwise.plain, operator=Logistic()), x)

    def tanh(self, x: SketchTensor) -> Result:
        return self._apply("tanh", partial(elementwise.plain, operator=Tanh()), x)

    def cast(
        self,
        x: SketchTensor,
        dtype: DTypeLike,
        *,
        overflow: Literal["saturate", "wrap"] = "saturate",
    ) -> Result:
        """A float that becomes an integer loses its fraction. `overflow` is only for integers."""
        return self._apply("cast", partial(elementwise.cast, dtype=dtype, overflow=overflow), x)

    def conv2d(
        self,
        x: SketchTensor,
        weights: SketchTensor,
        bias: SketchTensor | None = None,
        *,
        stride: Pair = 1,
        padding: Padding = 0,
        dilation: Pair = 1,
    ) -> Result:
        """The weights are (out, height, width, in)."""
        rule = partial(images.conv2d, stride=stride, padding=padding, dilation=dilation)
        return self._apply("conv2d", rule, x, weights, *_optional(bias))

    def depthwise_conv2d(
        self,
        x: SketchTensor,
        weights: SketchTensor,
        bias: SketchTensor | None = None,
        *,
        stride: Pair = 1,
        padding: Padding = 0,
        dilation: Pair = 1,
        rounding: Literal["floor", "ceil"] = "floor",
    ) -> Result:
        """The weights are (height, width, channels * multiplier)."""
        rule = partial(
            images.depthwise_conv2d,
            stride=stride,
            padding=padding,
            dilation=dilation,
            rounding=rounding,
        )
        return self._apply("depthwise_conv2d", rule, x, weights, *_optional(bias))

    def pool2d(
        self,
        x: SketchTensor,
        kind: Literal["max", "average"],
        size: Pair,
        *,
        stride: Pair | None = None,
        padding: Padding = 0,
    ) -> Result:
        """The stride is the size unless given. Padding does not count toward an average."""
        rule = partial(images.pool2d, kind=kind, size=size, stride=stride, padding=padding)
        return self._apply("pool2d", rule, x)

    def resize(
        self,
        x: SketchTensor,
        size: Pair,
        method: Literal["nearest", "bilinear"] = "bilinear",
        *,
        sampling: Literal["center", "top_left"] = "center",
        align_corners: bool = False,
    ) -> Result:
        rule = partial(
            images.resize, size=size, method=method, sampling=sampling, align_corners=align_corners
        )
        return self._apply("resize", rule, x)

    def reshape(self, x: SketchTensor, shape: Sequence[int]) -> Result:
        return self._apply("reshape", partial(matrices.reshape, shape=shape), x)

    def matmul(
        self,
        left: SketchTensor,
        right: SketchTensor,
        *,
        transpose_left: bool = False,
        transpose_right: bool = False,
    ) -> Result:
        """The last two axes are the matrices, and the others broadcast."""
        rule = partial(
            matrices.matmul, transpose_left=transpose_left, transpose_right=transpose_right
        )
        return self._apply("matmul", rule, left, right)

    def softmax(self, x: SketchTensor, *, beta: float = 1.0, log: bool = False) -> Result:
        """Of `beta * x`, along the last axis."""
        return self._apply("softmax", partial(matrices.softmax, beta=beta, log=log), x)

    def output(
        self, x: SketchTensor, into: SketchTensor | None = None, *, name: str | None = None
    ) -> Result:
        """Store a tensor in a user tensor: `into`, or a new one."""
        return self._output(x, into, name)


_NAMES = [name for name in vars(Operators) if not name.startswith("_")]


def _optional(tensor: SketchTensor | None) -> list[SketchTensor]:
    return [] if tensor is None else [tensor]


class Trial(Operators[None]):
    """Operators that raise what a sketch would, and record nothing."""

    def __init__(
        self,
        resolve: Callable[[object], Tensor],
        check_output: Callable[[SketchTensor, SketchTensor | None, str | None], None],
    ) -> None:
        self._resolve, self._check_output = resolve, check_output

    def status(self, operator: str, *arguments: Any, **attributes: Any) -> Status:
        if operator not in _NAMES:
            return Status(f"there is no operator {operator!r}. Use {', '.join(_NAMES)}.")

        method = getattr(self, operator)
        try:
            inspect.signature(method).bind(*arguments, **attributes)
        except TypeError as error:
            return Status(f"{error}.")
        try:
            method(*arguments, **attributes)
        except InputError as error:
            return Status(str(error))
        return Status()

    def _apply(self, name: str, rule: Rule, *inputs: SketchTensor) -> None:
        rule(Step(Origin(0, name), name), *map(self._resolve, inputs))

    def _output(self, x: SketchTensor, into: SketchTensor | None, name: str | None) -> None:
        self._check_output(x, into, name)
