"""The DSP cores' convolution and depthwise kernels against TensorFlow Lite Micro."""

import re
from dataclasses import replace

import pytest

from snugnet.runners import toolchain
from snugnet.runners.arrays import run_all
from snugnet.targets.platform import Platform
from snugnet.targets.registry import find_target
from support import needs
from support.builds import (
    STRICT_C99,
    assert_matches_micro,
    compile_model,
    dear_flash,
    emulator,
    has_own_kernels,
    run_program,
)
from support.models import Model
from support.random_filters import convolutions, depthwise_layers, samples_of
from support.reference import assert_same, micro_outputs
from support.strict_core import StrictCore


@pytest.mark.parametrize("dtype", ["int8", "int16", "float32"])
@pytest.mark.parametrize("layers", [depthwise_layers, convolutions])
@pytest.mark.sweep
def test_random_layers(layers, dtype):
    m = layers(dtype)
    compilation = assert_matches_micro(m, "cortex-m4", samples=samples_of(m), optimize="speed")
    assert has_own_kernels(compilation)

    if dtype != "float32":
        code, samples = compilation.code, m.samples(1)
        runner = StrictCore(code, flags=["-mno-unaligned-access"])
        actual = run_all(code.program, samples, lambda: runner)
        assert_same(actual, micro_outputs(m.content(), samples))


@pytest.mark.parametrize("dtype", ["int8", "int16"])
@pytest.mark.parametrize("layers", [depthwise_layers, convolutions])
def test_portable_bodies_mean_the_same(layers, dtype):
    m = layers(dtype, seed=1, count=4)
    samples, target = samples_of(m), replace(find_target("cortex-m4"), platform=Platform())
    code = compile_model(m.content(), target, optimize="speed").code
    assert_same(run_program(code, samples, STRICT_C99), micro_outputs(m.content(), samples))


@pytest.mark.parametrize("target", ["cortex-m4", "cortex-m0plus"])
def test_tiles_span_rows_whose_windows_are_evenly_spaced(target):
    m = Model()
    for depth, kernel in ((3, 2), (4, (1, 2))):
        m.conv(m.input((2, 6, 10, depth)), 5, kernel, stride=(1, 2), padding="valid")
    assert has_own_kernels(assert_matches_micro(m, target, optimize="speed"))


@pytest.mark.parametrize("dtype", ["int8", "int16"])
@dear_flash()
def test_layers_that_give_up_speed_for_flash(dtype):
    """Depthwise weights stay bytes, and the GEMM's loops are as short as they can be."""
    m = depthwise_layers(dtype, seed=3, count=6)
    for kernel, depth in ((3, 8), (1, 22)):
        m.conv(m.input((1, 2, 5, depth)), 7, kernel, activation="relu")
    m.depthwise(m.input((1, 3, 8, 5)), 3, activation="relu")
    samples, compilation = samples_of(m), compile_model(m.content(), "cortex-m4", optimize="speed")

    expected, code = micro_outputs(m.content(), samples), compilation.code
    runner = StrictCore(code, flags=["-mno-unaligned-access"])
    assert_same(run_all(code.program, samples, lambda: runner), expected)
    assert_same(run_program(code, samples, STRICT_C99), expected)
    kernels = compilation.schedule.kernels.values()
    assert 4 + 5 * 20 in {each.data.nbytes for kernel in kernels for each in kernel.constants}


@pytest.mark.parametrize(("dtype", "width"), [("int8", 5), ("int16", 4)])
def test_long_layers_of_other_sizes_share_their_gemm(dtype, width):
    m = Model(dtype)
    for depth, channels in ((96, 17), (128, 19), (160, 21)):
        m.conv(m.input((1, 2, width, depth)), channels, 1, activation="relu", zero_point=-128)
    samples = m.samples(3)
    with dear_flash():
        code = assert_matches_micro(m, "cortex-m4", samples=samples, optimize="speed").code
    assert_same(run_program(code, samples, STRICT_C99), micro_outputs(m.content(), samples))
    assert len(set(re.findall(r"net_matmul_tile\w*", code.files["net.c"]))) == 2


def test_pixels_further_apart_than_an_instruction_reaches():
    m = Model()
    x = m.input((1, 2, 7, 1101))
    m.depthwise(x, 3)
    m.depthwise(x, 5, activation="relu")
    assert_matches_micro(m, "cortex-m4", samples=m.samples(3))


@pytest.mark.sweep
@pytest.mark.parametrize("name", ["cortex-m7", "cortex-m33"])
@pytest.mark.parametrize("find", [toolchain.cross_gcc, toolchain.zig])
def test_other_cores(name, find):
    m = depthwise_layers("int8", seed=2, count=2)
    m.conv(m.unread[0], 5)
    samples, code = m.samples(3), compile_model(m.content(), name).code
    runner = emulator(code, find(code.target) or needs.missing(f"{find.__name__} is not installed"))
    assert_same(run_all(code.program, samples, lambda: runner), micro_outputs(m.content(), samples))


@pytest.mark.parametrize(
    ("channels", "depth", "least"), [(5, 8, -127), (1, 7, -127), (3, 70, -128), (7, 531, -127)]
)
def test_a_last_channel_without_a_partner_takes_no_more_flash(channels, depth, least):
    m = Model()
    x = m.conv(m.input((1, 9, 1, 2)), depth, 1)
    weights = m.rng.integers(least, 128, (channels, 9 * depth))
    weights[:, 0] = least
    m.dense(x, channels, depth=9 * depth, weights=weights)

    compilation, samples = assert_matches_micro(m, "cortex-m4", optimize="ram"), m.samples(3)
    portable = run_program(compilation.code, samples, STRICT_C99)
    assert_same(portable, micro_outputs(m.content(), samples))

    kernels = compilation.schedule.kernels
    (summing,) = (kernels[layer] for layer in kernels if layer.node.operator.accumulates)
    stored = max(constant.data.nbytes for constant in summing.constants)
    assert stored == 9 * (channels * (depth + depth % 2) + (depth % 4 + depth % 2))
