"""A core that snugnet does not know, defined here with one micro-kernel."""

from functools import cache

import numpy as np
import pytest

from snugnet.ir import Builder
from snugnet.ir.types import INT8
from snugnet.kernels.filters.gemm import GemmMicroKernel
from snugnet.kernels.kernel import require
from snugnet.kernels.plain import PLAIN_C
from snugnet.kernels.selection import KernelSet
from snugnet.numerics.activation import saturate_between
from snugnet.numerics.fixed_point import rescale
from snugnet.targets.target import Target
from support.builds import assert_matches_micro, kernel_names
from support.models import Model


class ToyMatmul(GemmMicroKernel):
    name, most_pixels = "toy", 3

    def __init__(self, problem):
        super().__init__(problem)
        self.constants = problem.require_bytes(INT8)
        require(self.constants.fits_shifted(1), "its accumulators may pass 2^30")

    def pack(self, channels):
        constants = self.constants
        records = np.column_stack([constants.bias, constants.multipliers, constants.shifts])
        return {"weights": constants.weights[channels], "records": records[channels].astype("i4")}

    def multiply_cycles(self, pixels):
        return 3 * pixels * self.problem.patch * self.problem.group_channels

    def multiply(self, b, pixels, output, panel, *packed, group):
        b.call(toy_gemm(self.problem, pixels), output, panel, *packed)


@cache
def toy_gemm(problem, pixels):
    b, constants, channels = Builder(), problem.filter.integer, problem.group_channels
    with b.function("toy_gemm"):
        output = b.output("output", "int8", (pixels, problem.channels))
        panel = b.input("panel", "int8", (problem.patch, pixels))
        weights = b.input("weights", "int8", (channels, problem.patch))
        records = b.input("records", "int32", (channels, 3))

        with b.grid(channel=channels, pixel=pixels) as (channel, pixel):
            total = b.variable("total", records[channel, 0])
            with b.serial("i", problem.patch) as i:
                value = panel[i, pixel].cast("int32") - constants.input_zero_point
                b.assign(total, total.value + value * weights[channel, i].cast("int32"))

            scaled = rescale(total.value, records[channel, 1], records[channel, 2])
            bounds = (constants.low, constants.high, problem.input_type)
            result = saturate_between(scaled + constants.output_zero_point, *bounds)
            b.store(output, (pixel, channel), result)
    return b.result


TOY = Target(
    "toy",
    "Any C99 compiler builds it.",
    kernels=KernelSet("toy", matmul=[ToyMatmul], fallback=PLAIN_C),
)


@pytest.mark.parametrize("optimize", ["speed", "balanced"])
def test_convolutions_and_dense_layers_take_its_micro_kernel(optimize):
    m = Model()
    x = m.conv(m.input((1, 11, 10, 3)), 8, 3, stride=2, activation="relu")
    x = m.conv(x, 6, (2, 3), groups=2, dilation=2)
    x = m.conv(x, 5, 1)
    m.dense(m.dense(x, 7, depth=5), 4, depth=7)
    assert kernel_names(assert_matches_micro(m, TOY, optimize=optimize)) == ["toy"] * 5


def test_it_inherits_plain_c_for_the_rest_and_says_why():
    m = Model("float32")
    m.conv(m.depthwise(m.input((1, 6, 6, 4))), 8)
    depthwise, convolution = assert_matches_micro(m, TOY, optimize="speed").schedule.layers

    assert (depthwise.kernel.name, depthwise.kernel.declined) == ("tiled", ())
    assert convolution.kernel.name == "tiled"
    assert convolution.kernel.declined == ("toy matmul: its inputs and outputs are not int8",)
