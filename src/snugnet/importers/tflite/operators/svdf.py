"""Import rules for the operators that remember their latest inputs."""

from dataclasses import replace

import numpy as np

from snugnet.graph.builder import GraphBuilder
from snugnet.graph.graph import State
from snugnet.graph.structure import Copy, Join
from snugnet.graph.tensor import Tensor
from snugnet.importers.refusals import MalformedError, NotSupportedError
from snugnet.importers.tflite.custom import read_attributes
from snugnet.importers.tflite.operation import Imported, Rule, TfliteOp
from snugnet.importers.tflite.recurrent_inputs import checked, state, weights
from snugnet.importers.tflite.requantizing import requantizing
from snugnet.importers.tflite.tensors import storage_of
from snugnet.importers.tflite.weights import expect_modest_scales
from snugnet.ir import Expr
from snugnet.ir.expr import select
from snugnet.numerics.activation import Clamp
from snugnet.ops.compose.layers import LinearLayer, dense
from snugnet.ops.elementwise.formula import Formula
from snugnet.ops.movement.scatter import ScatterPoints, overwrite
from snugnet.ops.movement.transpose import Transpose
from snugnet.ops.recurrent.ring_filter import RingFilter
from snugnet.support import limits
from snugnet.support.errors import InputError
from snugnet.support.text import quoted

_LENGTHS_WITHOUT_STRIDE = (5, 13, 25)
"""A circular buffer that names no stride has the stride 2, unless it has one of these lengths."""


def svdf(op: TfliteOp) -> Tensor:
    """A dense layer, whose latest results are filtered over time.

    The state is a ring of [slot, item, rank, unit], where the file has [item, unit, rank, time].
    """
    source, output, rank = op.input(0, rank=2), op.output, op.options.get("Rank", 0)
    op.expect_one_type(source)
    (batch, depth), (filters, length) = source.shape, op.input(2, rank=2).shape
    if rank < 1 or filters % rank:
        raise MalformedError(f"its {filters} filters do not divide by the rank {rank}")
    units = filters // rank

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

    if memory.zero_point:
        op.depart("Micro adds the state's zero point after saturating, and lets it wrap")
    clamp = op.clamp()
    if not is_float and clamp.stored_bounds(output) != Clamp().stored_bounds(output):
        op.depart("Micro leaves out the fused activation of an integer SVDF")

    g = op.net
    is_packed = storage_of(of_features).is_packed
    layer = LinearLayer(_by_rank(of_features, rank), like=memory, has_packed_weights=is_packed)
    features = dense(g, layer, source)
    ring, oldest = _pushed(op, memory, g.reshape(features, (1, features.count)))
    taps = g.add(Transpose((0, 2, 1)), g.reshape(of_time, (units, rank, length)))
    slots = g.reshape(ring, (length, batch, rank, units))
    return g.add(RingFilter(taps, bias, clamp=clamp), slots, oldest, like=output)


def _by_rank(matrix: Tensor, rank: int) -> Tensor:
    """Reorder the filters from [unit, rank] to [rank, unit]."""
    assert matrix.data is not None
    order = np.arange(matrix.shape[0]).reshape(-1, rank).T.ravel()
    coding = matrix.quantization
    if coding is not None and len(coding.scales) > 1:
        coding = replace(coding, scales=coding.scales[order])
    return Tensor.constant(matrix.name, matrix.data[order], coding)


def _pushed(op: TfliteOp, memory: Tensor, row: Tensor) -> tuple[Tensor, Tensor]:
    """Write a row over a ring's oldest. Gives the ring, and the slot that is the oldest now."""
    g, slots = op.net, memory.count // row.count

    def following(slot: Expr) -> Expr:
        return select(slot < slots - 1, slot + 1, 0)

    oldest = op.own_variable.read(Tensor("oldest slot", (1, 1), np.dtype(np.int32)))
    ring = g.add(ScatterPoints(overwrite), g.reshape(memory, (slots, row.count)), oldest, row)
    op.updates[memory] = g.view(ring, replace(memory))
    return ring, op.own_variable.assign(g.add(Formula("next_slot", following), oldest))


def circular_buffer(op: TfliteOp) -> Imported:
    source, output = op.input(0, rank=4), op.output
    op.expect_types([source], ("int8", "int8"))
    if len(output.shape) != 4 or source.shape != (output.shape[0], 1, *output.shape[2:]):
        raise MalformedError("its input is not one row of its output")
    if source.shape[0] != 1:
        raise NotSupportedError("a batch is not supported")

    memory, zeros = replace(output), np.full(output.shape, output.zero_point, output.dtype)
    latest = _shifted(op.net, memory, source)
    op.own_state.append(State(memory, latest, zeros))
    result = op.add(Copy(), latest)

    stride = _stride(op)
    if len(op.outputs) > 1:
        return [result, _every(op, stride)]
    if stride > 1:
        raise NotSupportedError(
            "with a stride it would cut runs short; give it a second output, and test that"
        )
    return result


def _stride(op: TfliteOp) -> int:
    try:
        stride = read_attributes(op.custom_options).get("cycles_max", 0)
    except InputError:
        raise MalformedError("its options are not a FlexBuffers map") from None
    if not isinstance(stride, int) or stride > limits.WINDOW.most:
        raise MalformedError(f"cycles_max is not an integer up to {limits.WINDOW.most:,}")
    return stride if stride > 0 else 1 if op.output.shape[1] in _LENGTHS_WITHOUT_STRIDE else 2


def _every(op: TfliteOp, stride: int) -> Tensor:
    """The second output is true once in so many runs: it is the head of a ring that turns."""
    flag = op.outputs[1]
    if len(op.outputs) > 2 or flag.dtype != np.bool_ or flag.count != 1:
        raise MalformedError("beside its buffer, it must give one bool")
    ring = replace(flag, shape=(stride,))
    head = op.net.view(ring, replace(flag))
    result = op.net.add(Copy(), head)
    op.own_state.append(State(ring, _shifted(op.net, ring, head), np.arange(stride) == stride - 1))
    return result


def _shifted(g: GraphBuilder, old: Tensor, newest: Tensor) -> Tensor:
    """`old` with `newest` at its end, less as much of its start."""
    return g.view(g.add(Join(), old, newest, name=old.name), replace(old), newest.bytes)


RULES = {
    "CUSTOM:CIRCULAR_BUFFER": Rule(
        requantizing(circular_buffer, 0),
        ("int8",),
        "A stride needs the second output, which says when the buffer is ready.",
    ),
    "SVDF": Rule(svdf, ("float32", "int8"), "Integer time weights and state are int16 or int8."),
}
