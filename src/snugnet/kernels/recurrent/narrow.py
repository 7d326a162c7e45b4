"""A pass over a cell's units whose weights stay codes of a few bits.

No matvec reads codes. So the gates of each vector are posed as one dense layer, which takes any of
the core's kernels for such weights, and leaves all its accumulators in scratch.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from snugnet.graph.graph import Node, Origin
from snugnet.graph.tensor import Quantization, Tensor
from snugnet.ir import Buffer, Builder, Expr
from snugnet.kernels.recurrent.stacked import StackedLayers
from snugnet.kernels.recurrent.sweep import CYCLES_PER_SUM, Core, TiledSweep, stacks_of
from snugnet.kernels.recurrent.unit_vectors import LanesFor, vector_runs
from snugnet.kernels.slices import OneRow
from snugnet.numerics.filter_arithmetic import Finish
from snugnet.numerics.integer_filter import channel_bias
from snugnet.numerics.weight_codes import BlockScales
from snugnet.ops.linear.convolution import Convolution
from snugnet.ops.recurrent.dense import Dense
from snugnet.ops.recurrent.scope import Sweep, add_up, units_of


class NarrowSweep:
    def __init__(self, sweep: Sweep, core: Core, lanes_for: LanesFor | None) -> None:
        self._sweep, self._units, self._sides = sweep, units_of(sweep), stacks_of(sweep)
        self._nodes = {stack: _as_dense_layer(stack) for stack in self._sides}
        self._kernels = {stack: core.kernels_for(node)[0] for stack, node in self._nodes.items()}
        takes_vectors = all(stack.takes_vectors for stack in self._sides)
        self._runs = vector_runs(self._units, lanes_for if takes_vectors else None)

        kernels, results = self._kernels.values(), [node.output for node in self._nodes.values()]
        sums = sum(len(stack.layers) * run.vectors for stack in self._sides for run in self._runs)
        self.name = next(reversed(kernels)).name
        self.cycles = CYCLES_PER_SUM * sums + sum(kernel.cycles(1) for kernel in kernels)
        self.scratch_bytes = sum(kernel.scratch_bytes(1) for kernel in kernels)
        self.scratch_bytes += sum(result.bytes for result in results)

    def write(
        self, b: Builder, vectors: Sequence[Buffer], *, saturates: bool = True
    ) -> Iterator[tuple[Expr, list[Expr]]]:
        """As `CellScope.sums`."""
        sums: dict[StackedLayers, Buffer] = {}
        finishers: dict[Dense, Finish] = {}
        for stack, side in self._sides.items():
            sums[stack] = b.scratch("sums", stack.accumulator, (len(stack.layers), self._units))
            frame = OneRow(b, self._nodes[stack], vectors[side].data, sums[stack].data)
            self._kernels[stack].write(frame)
            if not frame.node.output.is_float:
                finishers |= dict(zip(stack.layers, stack.finishers(b, saturates), strict=True))

        for run in self._runs:
            with b.serial(run.counter, run.vectors) as vector:
                unit = run.units(vector)
                values = {
                    layer: totals[gate, unit]
                    for stack, totals in sums.items()
                    for gate, layer in enumerate(stack.layers)
                }
                values |= {
                    layer: finish(values[layer], unit) for layer, finish in finishers.items()
                }
                yield unit, add_up(b, self._sweep, values)


def plan_sweep(sweep: Sweep, core: Core, lanes_for: LanesFor | None) -> TiledSweep | NarrowSweep:
    def has_codes(stack: StackedLayers) -> bool:
        node = _as_dense_layer(stack)
        assert isinstance(node.operator, Convolution)
        return node.operator.filter(node).codes is not None

    is_packed = any(layer.has_packed_weights for gate in sweep for layer in gate.layers)
    if is_packed and not core.widens_weights and any(map(has_codes, stacks_of(sweep))):
        return NarrowSweep(sweep, core, lanes_for)
    return TiledSweep(sweep, core, lanes_for)


def _as_dense_layer(stack: StackedLayers) -> Node:
    """It gives floats their scales and biases, and leaves integers as raw accumulators."""
    layers, (channels, length) = stack.layers, stack.matrix.shape
    source, coding = layers[0].source, None
    if not stack.is_plain_sum:
        scales = np.concatenate([np.asarray(layer.weight_scales) for layer in layers])
        coding = Quantization(scales, np.zeros(1, np.int64))
    if source.is_float:
        bias = np.concatenate([layer.float_bias for layer in layers])
    else:
        bias = np.concatenate([channel_bias(x.weights, x.bias) for x in layers]).astype(np.int32)

    dense = Convolution(
        Tensor.constant("weights", stack.matrix[:, None, None], coding),
        Tensor.constant("bias", bias),
        has_packed_weights=any(layer.has_packed_weights for layer in layers),
        block_scales=BlockScales.stacked([layer.block_scales for layer in layers]),
    )
    vector = Tensor("vector", (1, 1, 1, length), source.dtype, source.quantization)
    sums = Tensor("sums", (1, 1, 1, channels), bias.dtype)
    return Node(dense, (vector,), sums, Origin(0, "gates"))
