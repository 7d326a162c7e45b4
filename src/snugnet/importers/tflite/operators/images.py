"""Import rules for pooling and resizing."""

from dataclasses import replace
from functools import partial

from snugnet.graph.graph import Node
from snugnet.importers.refusals import MalformedError, check_tabulated
from snugnet.importers.tflite.operation import FLOAT, QUANTIZED, Operation, Rule
from snugnet.ir import libm
from snugnet.ops.activation import Clamp
from snugnet.ops.formula import Formula
from snugnet.ops.pooling import AveragePool, MaxPool, Pool
from snugnet.ops.resize import Resize, ResizeBilinear, ResizeNearest

_ALL = (*FLOAT, *QUANTIZED)


def pool(kind: type[Pool], op: Operation) -> list[Node]:
    source = op.input(0, rank=4)
    op.expect_one_type(source, quantized=QUANTIZED)

    batch, height, width, channels = source.shape
    rows = op.window("H", op.options.get("FilterHeight", 0), height)
    columns = op.window("W", op.options.get("FilterWidth", 0), width)
    op.expect_output_shape(
        (batch, rows.output_extent(height), columns.output_extent(width), channels)
    )
    return [op.node(kind(rows, columns, op.clamp()), source)]


def root_mean_square(op: Operation) -> list[Node]:
    op.expect_one_type(op.input(0), quantized=())
    (pooling,), clamp = pool(AveragePool, op), op.clamp()
    assert isinstance(pooling.operator, AveragePool)
    squares, means = replace(op.input(0), data=None), replace(op.output)
    return [
        op.node(Formula("square", lambda x: x * x), op.input(0), output=squares),
        op.node(replace(pooling.operator, clamp=Clamp()), squares, output=means),
        op.node(Formula("root", lambda x: clamp.apply(libm("sqrt", x), op.output)), means),
    ]


def resize(kind: type[Resize], op: Operation) -> list[Node]:
    source, size = op.input(0, rank=4), op.integers(1)
    op.expect_stored_type(source, types=_ALL)
    check_tabulated(op.output.shape)
    if len(size) != 2:
        raise MalformedError(f"{size} is not a height and a width")
    op.expect_output_shape((source.shape[0], *size, source.shape[3]))
    corners, centres = (bool(op.options.get(name)) for name in ("AlignCorners", "HalfPixelCenters"))
    if corners and centres and kind is ResizeBilinear:
        raise MalformedError("it cannot both align corners and use half-pixel centres")
    return [op.node(kind(corners, centres), source)]


_WINDOWS = "Any window, stride and padding."
_GRIDS = "With aligned corners or half-pixel centres."

RULES = {
    "AVERAGE_POOL_2D": Rule(partial(pool, AveragePool), _ALL, _WINDOWS),
    "L2_POOL_2D": Rule(root_mean_square, FLOAT, _WINDOWS),
    "MAX_POOL_2D": Rule(partial(pool, MaxPool), _ALL, _WINDOWS),
    "RESIZE_BILINEAR": Rule(partial(resize, ResizeBilinear), _ALL, _GRIDS),
    "RESIZE_NEAREST_NEIGHBOR": Rule(partial(resize, ResizeNearest), _ALL, _GRIDS),
}
