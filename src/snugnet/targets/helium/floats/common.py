"""What the float kernels share."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from snugnet.graph.graph import Node
from snugnet.graph.tensor import Tensor
from snugnet.graph.window import Window
from snugnet.ir import Expr
from snugnet.ops.activation import Clamp
from snugnet.ops.convolution import Convolution
from snugnet.targets.cortex_m.assembler import Register
from snugnet.targets.helium.assembler import Vector, VectorRoutine

LANES = 4
FLOAT_BYTES = 4


def float_convolution(node: Node) -> Convolution | None:
    """Weights of a narrower type are left to a kernel that reads them as they are stored."""
    operator = node.operator
    if isinstance(operator, Convolution) and node.reads("float32"):
        return operator if operator.weights.dtype == np.float32 else None
    return None


@dataclass(frozen=True)
class Stretch:
    """Neighbouring output pixels with the same taps inside the input. Padding adds nothing."""

    first: int
    pixels: int
    taps: range
    column: int
    """What the first pixel's first such tap reads."""


def stretches(window: Window, input_width: int) -> Iterator[Stretch]:
    def inside(pixel: int) -> range:
        taps = [tap for tap, x in enumerate(window.taps(pixel)) if 0 <= x < input_width]
        return range(taps[0], taps[-1] + 1) if taps else range(0)

    for taps, alike in groupby(range(window.output_extent(input_width)), inside):
        pixels = list(alike)
        column = window.taps(pixels[0])[taps.start] if taps else 0
        yield Stretch(pixels[0], len(pixels), taps, column)


def clamped(value: Expr, clamp: Clamp) -> Expr:
    """What `clamp_floats` computes."""
    return clamp.apply(value, Tensor("result", (), np.dtype("float32")))


def clamp_floats(
    asm: VectorRoutine, values: Sequence[Vector], clamp: Clamp, bound: Vector, spare: Register
) -> None:
    def limit(to: float, is_upper: bool) -> None:
        if math.isfinite(to):
            asm.set(spare, int(np.float32(to).view(np.uint32)))
            asm.broadcast(bound, spare)
            for value in values:
                asm.limit_floats("min" if is_upper else "max", value, bound)

    limit(clamp.low, is_upper=False)
    limit(clamp.high, is_upper=True)
