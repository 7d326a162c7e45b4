"""Import rules for moving pixels to the batch and back."""

import math

import numpy as np

from snugnet.graph.graph import Node
from snugnet.graph.tensor import Shape
from snugnet.importers.refusals import MalformedError, NotSupportedError
from snugnet.importers.tflite.operation import ANY, Operation, Rule
from snugnet.ops.space_batch import BatchToSpace, Margins, SpaceToBatch


def space_to_batch(op: Operation) -> list[Node]:
    source, (blocks, padding) = op.input(0), _layout(op)
    batch, *extents, channels = source.shape
    padded = np.add(extents, np.sum(padding, axis=1))
    if np.any(padded % blocks):
        raise MalformedError("its blocks do not divide the padded input")
    op.expect_output_shape((batch * math.prod(blocks), *(padded // blocks).tolist(), channels))
    return [op.node(SpaceToBatch(blocks, padding), source)]


def batch_to_space(op: Operation) -> list[Node]:
    source, (blocks, crops) = op.input(0), _layout(op)
    batch, *extents, channels = source.shape
    if batch % math.prod(blocks):
        raise MalformedError("its blocks do not divide the batch")
    cropped = np.multiply(extents, blocks) - np.sum(crops, axis=1)
    op.expect_output_shape((batch // math.prod(blocks), *cropped.tolist(), channels))
    return [op.node(BatchToSpace(blocks, crops), source)]


def _layout(op: Operation) -> tuple[Shape, Margins]:
    """The block and the margins of each spatial axis."""
    op.expect_unchanged_type(op.input(0))
    blocks, amounts = tuple(op.integers(1)), op.integers(2)
    if not blocks or len(amounts) != 2 * len(blocks) or min(blocks) < 1 or min(amounts) < 0:
        raise MalformedError("its blocks or margins are out of range")
    if len(op.input(0).shape) != len(blocks) + 2:
        raise NotSupportedError("it needs a block for each axis but the first and the last")
    return blocks, tuple(zip(amounts[::2], amounts[1::2], strict=True))


RULES = {
    "BATCH_TO_SPACE_ND": Rule(
        batch_to_space,
        ANY,
        "Around a convolution, it and SPACE_TO_BATCH_ND become its dilation.",
    ),
    "SPACE_TO_BATCH_ND": Rule(space_to_batch, ANY, "It pads with the zero point, as LiteRT does."),
}
