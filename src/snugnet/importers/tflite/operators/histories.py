"""Import rules for the operators that remember their latest inputs, and shift them in place."""

from dataclasses import replace

import numpy as np

from snugnet import limits
from snugnet.errors import InputError
from snugnet.graph.graph import Node, State
from snugnet.graph.structure import Copy, Join, View, as_shape, reshaped
from snugnet.graph.tensor import Tensor
from snugnet.graph.window import Window
from snugnet.importers.refusals import MalformedError, NotSupportedError
from snugnet.importers.tflite.custom import read_attributes
from snugnet.importers.tflite.operation import INT8_ONLY, Operation, Rule
from snugnet.importers.tflite.recurrent_inputs import checked, expect_modest_scales, state, weights
from snugnet.ops.activation import Clamp
from snugnet.ops.convolution import Convolution
from snugnet.ops.formula import Formula
from snugnet.text import quoted

_LENGTHS_WITHOUT_STRIDE = (5, 13, 25)
"""A circular buffer that names no stride has the stride 2, unless it has one of these lengths."""


def svdf(op: Operation) -> list[Node]:
    """A dense layer, whose latest results a grouped convolution filters over time.

    The state is stored as [time, item, filter], where the file has [item, filter, time].
    """
    source, output, rank = op.input(0, rank=2), op.output, op.options.get("Rank", 0)
    op.expect_one_type(source, quantized=INT8_ONLY)
    (batch, depth), (filters, length) = source.shape, op.input(2, rank=2).shape
    if rank < 1 or filters % rank:
        raise MalformedError(f"its {filters} filters do not divide by the rank {rank}")
    units = filters // rank
    op.expect_output_shape((batch, units))

    is_float = source.is_float
    types = ["float32"] if is_float else ["int16", "int8"]
    memory = state(op, 4, (batch, filters, length), *types)
    if memory in op.shared_variables:
        raise NotSupportedError("its state is stored in another order, so nothing else may read it")
    of_features = weights(op, 1, (filters, depth), source.dtype.name)
    of_time = weights(op, 2, (filters, length), memory.dtype.name)
    bias = op.optional_input(3) and checked(op, 3, (units,), "float32" if is_float else "int32")
    for tensor in (of_features, of_time, bias):
        if tensor is not None and tensor.data is None:
            raise NotSupportedError(f"{quoted(tensor.name)} is not constant")
    if of_time.quantization is not None and len(of_time.quantization.scales) > 1:
        raise NotSupportedError(f"{quoted(of_time.name)} must have one scale")
    expect_modest_scales(op, source, of_features, memory)
    expect_modest_scales(op, memory, of_time, output)

    features = _features(op, of_features, replace(memory, shape=(1, batch, 1, filters)))
    op.updates[memory] = replace(memory)
    shift = _shift(op, memory, features[-1].output, op.updates[memory])

    # Both interpreters ignore the activation of an integer SVDF.
    clamp = op.clamp() if is_float else Clamp()
    history = reshaped(op.updates[memory], (1, length, batch, filters), op.origin)
    over_time = Convolution(_as_filter(of_time, rank, (0, 2, 1)), bias, Window(length), clamp=clamp)
    result = op.node(over_time, history.output, output=replace(output, shape=(1, 1, batch, units)))
    return [*features, *shift, history, *as_shape(result, output)]


def _features(op: Operation, matrix: Tensor, newest: Tensor) -> list[Node]:
    rows = reshaped(op.input(0), (*newest.shape[:3], matrix.shape[1]), op.origin)
    dense = Convolution(_as_filter(matrix, 1, (0, 1, 2)), None)
    if newest.quantization is None or newest.zero_point == 0:
        return [rows, op.node(dense, rows.output, output=newest)]

    # TensorFlow Lite Micro saturates first, and then adds the zero point, which may wrap.
    coding = replace(newest.quantization, zero_points=np.zeros(1, np.int64))
    centred = op.node(dense, rows.output, output=replace(newest, quantization=coding))
    offset = Formula("offset", lambda x: x + newest.zero_point)
    return [rows, centred, op.node(offset, centred.output, output=newest)]


def _as_filter(matrix: Tensor, rank: int, order: tuple[int, ...]) -> Tensor:
    """Split the rows into groups of `rank`, and order the three axes as channel, row and depth."""
    assert matrix.data is not None
    data = matrix.data.reshape(-1, rank, matrix.shape[1]).transpose(order)[:, :, None].copy()
    return replace(matrix, shape=data.shape, data=data)


def circular_buffer(op: Operation) -> list[Node]:
    source, output = op.input(0, rank=4), op.output
    op.expect_types([source], ("int8", "int8"))
    if len(output.shape) != 4 or source.shape != (output.shape[0], 1, *output.shape[2:]):
        raise MalformedError("its input is not one row of its output")
    if source.shape[0] != 1:
        raise NotSupportedError("a batch is not supported")

    memory, latest = replace(output), replace(output)
    op.own_state.append(
        State(memory, latest, np.full(output.shape, output.zero_point, output.dtype))
    )
    nodes = [*_shift(op, memory, source, latest), op.node(Copy(), latest)]

    stride = _stride(op)
    if len(op.outputs) > 1:
        return nodes + _every(op, stride)
    if stride > 1:
        raise NotSupportedError(
            "with a stride it would cut runs short; give it a second output, and test that"
        )
    return nodes


def _stride(op: Operation) -> int:
    try:
        stride = read_attributes(op.custom_options).get("cycles_max", 0)
    except InputError:
        raise MalformedError("its options are not a FlexBuffers map") from None
    if not isinstance(stride, int) or stride > limits.WINDOW.most:
        raise MalformedError(f"cycles_max is not an integer up to {limits.WINDOW.most:,}")
    return stride if stride > 0 else 1 if op.output.shape[1] in _LENGTHS_WITHOUT_STRIDE else 2


def _every(op: Operation, stride: int) -> list[Node]:
    """The second output is true once in so many runs: it is the head of a ring that turns."""
    flag = op.outputs[1]
    if len(op.outputs) > 2 or flag.dtype != np.bool_ or flag.count != 1:
        raise MalformedError("beside its buffer, it must give one bool")
    ring, turned = replace(flag, shape=(stride,)), replace(flag, shape=(stride,))
    op.own_state.append(State(ring, turned, np.arange(stride) == stride - 1))
    head = op.node(View(), ring, output=replace(flag))
    return [head, op.node(Copy(), head.output, output=flag), *_shift(op, ring, head.output, turned)]


def _shift(op: Operation, old: Tensor, newest: Tensor, new: Tensor) -> list[Node]:
    """`new` is `old` with `newest` at its end, less as much of its start."""
    both = replace(old, shape=(old.count + newest.count,))
    return [
        op.node(Join(), old, newest, output=both),
        op.node(View(newest.bytes), both, output=new),
    ]


RULES = {
    "CUSTOM:CIRCULAR_BUFFER": Rule(
        circular_buffer,
        ("int8",),
        "A stride needs the second output, which says when the buffer is ready.",
        has_several_outputs=True,
    ),
    "SVDF": Rule(svdf, ("float32", "int8"), "Integer time weights and state are int16 or int8."),
}
