"""Integer dense layers as a cell of one gate, where the core's GEMM would not do."""

from dataclasses import replace

import numpy as np

from snugnet.graph.graph import Node
from snugnet.graph.tensor import Tensor
from snugnet.kernels.filters.driver import pose_filter
from snugnet.kernels.kernel import RowFrame, RowKernel, require
from snugnet.kernels.recurrent.narrow import plan_sweep
from snugnet.kernels.recurrent.sweep import Core
from snugnet.ops.linear.convolution import Convolution
from snugnet.ops.recurrent.dense import Dense
from snugnet.ops.recurrent.scope import Gate

_LEAST_SHARED_DEPTH = 32
"""With fewer inputs, a channel's own constants and their time outweigh its weights."""
_LONGEST_COPIED_ROW = {"int8": 1024, "int16": 384}
"""A GEMM's copy of a longer row is not worth its scratch."""


def widening_dense_kernel(core: Core, node: Node) -> RowKernel | None:
    """From int8 to int16, as an SVDF starts."""
    is_widening = node.reads("int8") and node.output.dtype == np.int16
    return _dense_kernel(core, node) if is_widening else None


def shared_dense_kernel(core: Core, node: Node) -> RowKernel | None:
    """A step of an unrolled cell. Its weights lie apart from its scales, to be stored once."""
    operator = node.operator
    if not isinstance(operator, Convolution) or not operator.shares_weights:
        return None
    is_int8 = node.reads("int8") and node.output.dtype == np.int8
    is_one_long_row = node.output.rows == 1 and node.inputs[0].count >= _LEAST_SHARED_DEPTH
    return _dense_kernel(core, node) if is_int8 and is_one_long_row else None


def long_dense_kernel(core: Core, node: Node) -> RowKernel | None:
    """For a core whose GEMM would copy all of one long row of inputs into scratch."""
    if not isinstance(node.operator, Convolution) or node.output.rows > 1:
        return None
    source = node.inputs[0]
    is_long = source.count > _LONGEST_COPIED_ROW.get(source.dtype.name, source.count)
    is_one_pixel = node.output.shape[2] == 1 and node.output.dtype == source.dtype
    return _dense_kernel(core, node) if is_long and is_one_pixel else None


def _dense_kernel(core: Core, node: Node) -> RowKernel | None:
    if (problem := pose_filter(node)) is None:
        return None
    numbers, weights = problem.filter, problem.filter.weights
    is_dense = problem.has_contiguous_patches and problem.patch == node.inputs[0].row_elements
    require(is_dense, "it is not a dense layer")
    is_int8 = weights.dtype == np.int8 and not weights.zero_point
    is_widening = problem.output_type != problem.input_type
    require(is_widening or not numbers.is_narrow, "the GEMM reads its weights of a few bits")
    rounds_as_a_gate = numbers.has_wide_sums == node.reads("int16")
    require(is_int8 and rounds_as_a_gate, "its weights or its sums are of another type")

    assert weights.data is not None
    rows = weights.data.reshape(problem.channels, -1)
    matrix = Tensor.constant(weights.name, rows, weights.quantization)
    layer = Dense(numbers.source, matrix, numbers.bias, numbers.result)
    layer = replace(layer, has_packed_weights=numbers.has_packed_weights)
    plan = plan_sweep((Gate(of_input=layer),), core, core.lanes_for)

    def write(frame: RowFrame) -> None:
        b = frame.builder
        with b.serial("row", frame.count) as row:
            x = b.view("x", frame.row_pointer(0, 0, row), (problem.patch,))
            for unit, (total,) in plan.write(b, [x], saturates=False):
                b.store(frame.output, (row, unit), numbers.clamp.apply(total, node.output))

    return RowKernel(
        plan.name, write, lambda rows: rows * plan.cycles, lambda rows: plan.scratch_bytes
    )
