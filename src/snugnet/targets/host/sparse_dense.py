"""A float dense layer on one item, which waits on its weights and so skips those of zero inputs.

After a ReLU about half of the inputs are zero.
"""

import numpy as np

from snugnet.graph.graph import Node
from snugnet.graph.window import Window
from snugnet.ir.types import INT32
from snugnet.ops.convolution import Convolution
from snugnet.targets.host.channels import ChannelVectors
from snugnet.targets.host.cpu import Cpu
from snugnet.targets.host.matmul import PackedFilter
from snugnet.targets.host.threads import WHOLE, BlockedKernel, Part
from snugnet.targets.host.tiles import choose_tile, tile_cycles
from snugnet.targets.kernel import Kernel, RowFrame

_LEAST_CHANNELS = 64
"""With fewer, finding the zeros costs about as much as it saves."""


def offer_sparse_dense(cpu: Cpu, node: Node) -> Kernel | None:
    operator = node.operator
    if not isinstance(operator, Convolution) or not node.reads("float32"):
        return None
    channels, depth = node.output.shape[3], node.inputs[0].shape[3]
    is_dense = operator.rows == operator.columns == Window() and operator.groups(node) == 1
    if not is_dense or not node.output.count == channels >= _LEAST_CHANNELS:
        return None
    weights, bias = operator.float_filter()
    if not np.isfinite(weights).all():
        return None

    tile = choose_tile(cpu, 1, -(-channels // cpu.lanes))
    width, blocks = tile.vectors, -(-channels // (cpu.lanes * tile.vectors))

    def write(frame: RowFrame, part: Part = WHOLE) -> None:
        b = frame.builder
        vectors = ChannelVectors(b, node, cpu.lanes, blocks * width)
        packed = PackedFilter(b, vectors, weights, None, width)
        biases, finisher = vectors.constant("offsets", bias), vectors.finisher(None)
        source = b.view("source", frame.row_pointer(0, 0, 0), (depth,))

        live, found = b.scratch("live", INT32, (depth,)), b.variable("found", 0)
        with b.serial("i", depth) as i:
            b.store(live, found.value, i)
            b.assign(found, found.value + (source[i] != 0).cast(INT32))

        with part.loop(b, "block", blocks) as block:
            numbers = [block * width + vector for vector in range(width)]
            totals = [[b.variable(f"total_{v}", biases(n))] for v, n in enumerate(numbers)]
            with b.serial("entry", found.value) as entry:
                step = b.bind("step", live[entry])
                packed.add_step(totals, (block, 0, 0, step), source.address(step), 0)

            for number, (total,) in zip(numbers, totals, strict=True):
                vectors.store(frame.output, 0, vectors.start(number), finisher(number)(total.value))

    cycles = depth * tile_cycles(tile, 1, blocks * width) / 2
    return BlockedKernel(
        "sparse",
        write,
        lambda rows: cycles,
        lambda rows: 4 * depth,
        write_part=write,
        blocks=lambda rows: blocks,
    )
