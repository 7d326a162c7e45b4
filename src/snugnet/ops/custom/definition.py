"""What a user writes: a subclass of `CustomOperator`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from numbers import Integral
from typing import Any, ClassVar, Protocol

import numpy as np
from numpy.typing import DTypeLike

from snugnet.graph.tensor import Tensor
from snugnet.graph.window import Window
from snugnet.ir import Buffer, Builder, Expr, IRError
from snugnet.ir.buffer import Index
from snugnet.ir.expr import Operand
from snugnet.support.errors import InputError

_REGISTERED: dict[tuple[str, str], type[CustomOperator]] = {}


class Input(Protocol):
    """An input as a body sees it. It is indexed like the whole tensor, even if it never is one."""

    def __getitem__(self, index: Index) -> Expr: ...

    def row(self, *position: Operand) -> Buffer:
        """The row at a position on the leading axes, such as `x.row(item, y + 1)`."""

    def whole(self) -> Buffer:
        """All of an input that has no window."""


class CustomOperator:
    """Subclass it to teach snugnet an operator, and define either `element` or `row`.

    `class Blur(CustomOperator, tflite="Blur", onnx="com.example::Blur")` registers it under a
    TFLite custom code, an ONNX domain and name, or both. Each output of each use in a model gets an
    instance. The name of a built-in operator replaces that.

    Attributes:
        inputs, output: Tensors, with `shape`, `dtype`, `scale`, `zero_point`, and for a constant
            `data`.
        outputs, output_number: All the outputs, and which of them `output` is.
        options: The bytes that the model file holds for this use.
    """

    elementwise: ClassVar[bool] = False
    """The output is a function of the inputs at its own position, and may overwrite one."""

    channelwise: ClassVar[bool] = False
    """`element` also holds when its last index is a ramp, so that the host can use vectors."""

    channels_last: ClassVar[bool] = False
    """In an ONNX model, every tensor of three or more axes has its axis 1 moved to the end."""

    outputs: tuple[Tensor, ...] = ()
    output_number: int = 0

    def __init_subclass__(cls, *, tflite: str | None = None, onnx: str | None = None) -> None:
        super().__init_subclass__()
        if onnx is not None and not (isinstance(onnx, str) and all(onnx.partition("::"))):
            raise IRError(
                f'an ONNX operator is named "DOMAIN::NAME", as in "ai.onnx::Tanh", not {onnx!r}'
            )
        if tflite is not None and not (isinstance(tflite, str) and tflite):
            raise IRError(f"a TFLite operator is named by the text of its code, not {tflite!r}")
        tflite = tflite and tflite.removeprefix("CUSTOM:")  # As snugnet's own messages spell it.

        names = {key: name for key, name in (("tflite", tflite), ("onnx", onnx)) if name}
        if names:
            check_one_body(cls)
        if cls.writes_rows() and (cls.elementwise or cls.channelwise):
            raise IRError(f"{cls.__name__} needs `element` to be elementwise or channelwise")
        _REGISTERED.update(dict.fromkeys(names.items(), cls))

    def __init__(
        self,
        inputs: Sequence[Tensor],
        output: Tensor,
        options: bytes,
        decode: Callable[[bytes], Mapping[str, Any]],
    ) -> None:
        self.inputs, self.output, self.options = tuple(inputs), output, options
        self._decode = decode

    @classmethod
    def writes_rows(cls) -> bool:
        return cls.row is not CustomOperator.row

    @cached_property
    def attributes(self) -> Mapping[str, Any]:
        """The options by name, where the file holds them in its format's usual way."""
        return self._decode(self.options)

    def output_shape(self) -> Sequence[int]:
        """The shape rule: by default the first input's. Raise `UnsupportedError` to decline."""
        return self.inputs[0].shape

    def output_type(self) -> DTypeLike:
        """The type rule: by default what the model declares, or else the first input's."""
        return self.output.dtype

    def window(self, operand: int) -> Window | None:
        """The rows of an input that one output row reads, or None if it may read any.

        Only inputs that have a window are streamed.
        """
        is_aligned = self.elementwise and self.inputs[operand].shape == self.output.shape
        return Window() if is_aligned else None

    def fill(self, operand: int) -> float:
        """The stored value in the rows that pad a window: by default the one that means zero."""
        return self.inputs[operand].zero_point

    def element(self, b: Builder, inputs: Sequence[Input], index: tuple[Expr, ...]) -> Operand:
        """Return the output's element at an index."""
        raise NotImplementedError

    def row(
        self,
        b: Builder,
        inputs: Sequence[Input],
        position: tuple[Expr, ...],
        output: Buffer,
        *others: Buffer,
    ) -> None:
        """Write each output's row at a position on the leading axes. They start as zeros."""
        raise NotImplementedError


def check_one_body(kind: type[CustomOperator]) -> None:
    """A class with no name may be only a base for others, so it is checked when it is used."""
    if (kind.element is CustomOperator.element) != kind.writes_rows():
        raise IRError(f"{kind.__name__} must define either `element` or `row`")


def find_custom(file_format: str, name: str) -> type[CustomOperator] | None:
    """The latest class registered under a name, for the format "tflite" or "onnx"."""
    return _REGISTERED.get((file_format, name))


def shape_by_rule(definition: CustomOperator) -> tuple[int, ...]:
    shape = definition.output_shape()
    extents: list[Any] = list(shape) if isinstance(shape, Iterable) else [None]
    if not all(isinstance(extent, Integral) and int(extent) > 0 for extent in extents):
        raise InputError(f"its shape rule must give positive integers, not {shape!r}")
    return tuple(map(int, extents))


def type_by_rule(definition: CustomOperator) -> np.dtype[Any]:
    dtype = np.dtype(definition.output_type())
    if dtype.kind not in "biu" and dtype.name not in ("float16", "float32"):
        raise InputError(f"its type rule must give float32, an integer type or bool, not {dtype}")
    return dtype
