"""Bounding boxes: decoding them from anchors, and how much two overlap.

A box is its least y, least x, greatest y and greatest x.
"""

from collections.abc import Sequence
from dataclasses import replace

from snugnet.graph.graph import Node
from snugnet.graph.operator import Operator, RowWise, Site
from snugnet.graph.shapes import MisfitError
from snugnet.graph.tensor import Shape, Tensor
from snugnet.ir import Builder, Expr
from snugnet.ir.expr import maximum, minimum, select
from snugnet.ir.mathlib import libm
from snugnet.ops.elementwise.quantize import Dequantize, real

CORNERS = 4


class ReadsReals(Operator):
    """An operator whose inputs may be float or quantized, so none need be expanded for it."""

    gives = "float32"

    def absorb(self, node: Node, producer: Node, is_only_reader: bool) -> list[Node] | None:
        if not isinstance(producer.operator, Dequantize) or len(producer.inputs) > 1:
            return None
        quantization = producer.inputs[0].quantization
        if quantization is None or len(quantization.scales) > 1:
            return None
        return [replace(node, inputs=(*producer.inputs, *node.inputs[1:]))]


class DecodeBoxes(ReadsReals, RowWise):
    """From encodings of [1, box, at least 4] and anchors of [box, 4] to boxes of [1, box, 4].

    An anchor is a centre's y and x, a height and a width. An encoding shifts the centre by parts
    of the anchor's size, and holds the logarithms of the factors on that size.
    """

    name = "decode_boxes"

    divisors: tuple[float, ...]
    """For the four values of an encoding."""

    def output_shape(self, inputs: Sequence[Tensor]) -> Shape:
        (batch, count, length), anchors = inputs[0].shape, inputs[1].shape
        if length < CORNERS or anchors != (count, CORNERS):
            raise MisfitError("its boxes and anchors do not fit each other")
        return (batch, count, CORNERS)

    def define(self, node: Node, site: Site) -> None:
        b, encodings, anchors, box = site.builder, site.row(0), site.whole(1), site.index[1]
        for axis in range(2):
            shift, growth = (
                real(encodings[at], node.inputs[0]) / self.divisors[at] for at in (axis, 2 + axis)
            )
            size = b.bind("size", real(anchors[box, 2 + axis], node.inputs[1]))
            centre = b.bind("centre", shift * size + real(anchors[box, axis], node.inputs[1]))
            half = b.bind("half", libm("exp", growth) * 0.5 * size)
            b.store(site.line, axis, centre - half)
            b.store(site.line, 2 + axis, centre + half)


def around_centre(b: Builder, box: Sequence[Expr]) -> list[Expr]:
    """The least and the greatest corner of a box that is given as its centre and its size."""
    centre = [b.bind("centre", each) for each in box[:2]]
    halves = [b.bind("half", each * 0.5) for each in box[2:]]
    pairs = list(zip(centre, halves, strict=True))
    corners = [at - half for at, half in pairs] + [at + half for at, half in pairs]
    return [b.bind("corner", corner) for corner in corners]


def overlap(b: Builder, first: Sequence[Expr], second: Sequence[Expr]) -> Expr:
    """The intersection of two boxes over their union, or zero if either has no area."""
    areas = [b.bind("area", (box[2] - box[0]) * (box[3] - box[1])) for box in (first, second)]
    height, width = (
        maximum(minimum(first[2 + axis], second[2 + axis]) - maximum(first[axis], second[axis]), 0)
        for axis in range(2)
    )
    shared = b.bind("shared", height * width)
    return select((areas[0] > 0) & (areas[1] > 0), shared / (areas[0] + areas[1] - shared), 0.0)
