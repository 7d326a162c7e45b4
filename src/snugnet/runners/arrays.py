"""Check users' arrays against a model's inputs, and run it on each sample in them."""

import logging
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from snugnet.codegen.program import Program
from snugnet.gpu.program import GpuProgram
from snugnet.graph.tensor import Shape, Tensor, describe_type
from snugnet.ops.elementwise.quantize import quantized
from snugnet.runners.runner import Runner
from snugnet.sliding.signal import Signal
from snugnet.support.errors import InputError
from snugnet.support.text import counted, quoted


class TakesInputs(Protocol):
    @property
    def inputs(self) -> Sequence[Tensor]: ...

    @property
    def signal(self) -> Signal | None: ...


def run_all(
    program: Program | GpuProgram, arrays: Sequence[ArrayLike], runner: Callable[[], Runner]
) -> list[NDArray[Any]]:
    """The runner is asked for only when the arrays are known to be right."""
    inputs, runs = _checked_inputs(program, arrays)
    outputs = [np.empty((*runs, *tensor.shape), tensor.dtype) for tensor in program.outputs]
    for index in np.ndindex(runs):
        results = runner().run([array[index] for array in inputs])
        for output, result in zip(outputs, results, strict=True):
            output[index] = result
    return outputs


def checked_runs(program: TakesInputs, arrays: Sequence[ArrayLike]) -> list[NDArray[Any]]:
    """The arrays in the model's types, each with a leading axis of at least one run."""
    inputs, runs = _checked_inputs(program, arrays)
    if runs == (0,):
        raise InputError("the inputs hold no run. Give at least one.")
    return inputs if runs else [array[None] for array in inputs]


def _checked_inputs(
    program: TakesInputs, arrays: Sequence[ArrayLike]
) -> tuple[list[NDArray[Any]], Shape]:
    """The arrays in the model's types, and their leading axis of runs, if they have one."""
    if len(arrays) != len(program.inputs):
        wanted = ", ".join(map(_described, program.inputs))
        raise InputError(
            f"the model has {counted(len(program.inputs), 'input')} ({wanted}), "
            f"but got {counted(len(arrays), 'array')}. Give one for each."
        )

    pairs = list(zip(arrays, program.inputs, strict=True))
    inputs = [_conformed(number, *pair, program.signal) for number, pair in enumerate(pairs)]
    leading = {_leading_axis(*pair) for pair in zip(inputs, program.inputs, strict=True)}
    if len(leading) > 1:
        raise InputError("the inputs hold different numbers of runs. Give each the same.")

    return inputs, leading.pop() if leading else ()


def _described(tensor: Tensor) -> str:
    return f"{quoted(tensor.name)} {describe_type(tensor.dtype, tensor.shape)}"


def _leading_axis(array: NDArray[Any], tensor: Tensor) -> Shape:
    return array.shape[: array.ndim - len(tensor.shape)]


def _conformed(
    number: int, given: ArrayLike, tensor: Tensor, signal: Signal | None
) -> NDArray[Any]:
    def refusal(found: str, remedy: str) -> InputError:
        return InputError(f"input {number} must be {_described(tensor)}, but is {found}. {remedy}")

    try:
        array = np.asarray(given)
    except ValueError:
        raise refusal("ragged", "Give a rectangular array.") from None

    found = describe_type(array.dtype, array.shape)
    if tensor.shape not in (array.shape, array.shape[1:]):
        if array.ndim and tensor.shape == (1, *array.shape[1:]):
            array = array[:, None]  # A batch for a model that takes one item at a time.
        elif signal is None:
            raise refusal(found, "Reshape it. One extra leading axis is a sequence of runs.")
        elif (hops := _cut_into_hops(array, signal)) is not None:
            array = hops
        else:
            whole = ", ".join(["rows", *map(str, signal.shape[2:])])
            raise refusal(found, f"Give a hop, a sequence of hops, or a signal as [{whole}].")
    if array.dtype.name == "bfloat16":  # NumPy does not count this type among its floats.
        array = array.astype(np.float32)
    if array.dtype.kind not in "iufb":
        raise refusal(found, "Give numbers.")
    if tensor.is_float:
        return array.astype(tensor.dtype)

    if array.dtype.kind == "f":
        if tensor.quantization is None:
            raise refusal(found, "It has no scale, so give integers.")
        if np.isnan(array).any():
            raise refusal(found, "It holds NaN, which cannot be quantized.")
        return _quantized(number, array, tensor)
    converted = array.astype(tensor.dtype)
    if not np.array_equal(converted, array):
        raise refusal(found, f"Its values, {array.min()} to {array.max()}, do not fit that type.")
    return converted


def _cut_into_hops(array: NDArray[Any], signal: Signal) -> NDArray[Any] | None:
    """For a signal with time first, of at least one hop. Axes of one element do not matter."""
    given, row = ([n for n in shape if n != 1] for shape in (array.shape, signal.shape[2:]))
    if row not in (given, given[1:]):
        return None
    rows = array.reshape(given[0] if given != row else 1, *signal.shape[2:])
    hops, rest = divmod(len(rows), signal.hop)
    if hops and rest:
        logging.getLogger("snugnet").warning(
            "note: the signal ends with %s of a further hop, which was left out.",
            counted(rest, "row"),
        )
    return rows[: len(rows) - rest].reshape(hops, *signal.hop_shape) if hops else None


def _quantized(number: int, reals: NDArray[Any], tensor: Tensor) -> NDArray[Any]:
    limits, steps = np.iinfo(tensor.dtype), reals.astype(float) / tensor.scale + tensor.zero_point
    clipped = (
        np.mean((steps <= limits.min - 0.5) | (steps >= limits.max + 0.5)) if steps.size else 0
    )
    logging.getLogger("snugnet").warning(
        "note: input %d is float, so it was quantized with the scale %.6g and the zero point %d.%s",
        *(number, tensor.scale, tensor.zero_point),
        f" That clipped {clipped:.1%} of it." if clipped else "",
    )
    return quantized(reals, tensor)
