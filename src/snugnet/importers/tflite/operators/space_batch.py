"""Import rules for moving pixels to the batch and back."""

import math

from snugnet.graph.graph import Node
from snugnet.graph.tensor import Shape
from snugnet.importers.refusals import MalformedError, NotSupportedError
from snugnet.importers.tflite.operation import Operation, Rule
from snugnet.ops.space_batch import BatchToSpace, Margins, SpaceToBatch


def space_to_batch(op: Operation) -> list[Node]:
    blocks, padding = _layout(op, spatial=op.input(0).shape, batched=op.output.shape)
    return [op.node(SpaceToBatch(blocks, padding), op.input(0))]


def batch_to_space(op: Operation) -> list[Node]:
    blocks, crops = _layout(op, spatial=op.output.shape, batched=op.input(0).shape)
    return [op.node(BatchToSpace(blocks, crops), op.input(0))]


def _layout(op: Operation, spatial: Shape, batched: Shape) -> tuple[Shape, Margins]:
    """The block and the margins of each spatial axis, checked against the shapes."""
    op.expect_unchanged_type(op.input(0))
    blocks, amounts = tuple(op.integers(1)), op.integers(2)
    if not blocks or len(amounts) != 2 * len(blocks) or min(blocks) < 1 or min(amounts) < 0:
        raise MalformedError("its blocks or margins are out of range")
    if len(spatial) != len(blocks) + 2:
        raise NotSupportedError("it needs a block for each axis but the first and the last")

    margins = tuple(zip(amounts[::2], amounts[1::2], strict=True))
    extents = (
        (extent + sum(margin)) / block
        for extent, margin, block in zip(spatial[1:-1], margins, blocks, strict=True)
    )
    if batched != (spatial[0] * math.prod(blocks), *extents, spatial[-1]):
        raise MalformedError("its blocks and margins do not fit the input and output")
    return blocks, margins


RULES = {
    "BATCH_TO_SPACE_ND": Rule(
        batch_to_space,
        ("any",),
        "Around a convolution, it and SPACE_TO_BATCH_ND become its dilation.",
    ),
    "SPACE_TO_BATCH_ND": Rule(
        space_to_batch, ("any",), "It pads with the zero point, as LiteRT does."
    ),
}
