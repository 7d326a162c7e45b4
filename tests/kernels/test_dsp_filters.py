"""The DSP cores' convolution and depthwise kernels against TensorFlow Lite Micro."""

from dataclasses import replace

import numpy as np
import pytest

from snugnet.runners import toolchain
from snugnet.runners.arrays import run_all
from snugnet.targets.registry import find_target
from support import needs
from support.builds import (
    STRICT_C99,
    assert_matches_micro,
    compile_model,
    emulator,
    kernel_names,
    run_program,
)
from support.models import Model
from support.reference import assert_same, micro_outputs


def random_input(m, shape):
    return m.input(shape, zero_point=m.rng.choice([-128, -3, 127]))


def random_options(m, channels, shape):
    """Half of the layers have scales up to 4 and tiny weights, so that they round and tie."""
    rng = m.rng
    options = {"activation": rng.choice([None, None, "relu", "relu6", "relu1"])}
    if m.dtype == "int16":
        options["bias_type"] = rng.choice(["int32", "int64"])
    if m.dtype != "float32":
        options["zero_point"] = rng.choice([-128, 0, 9])
        if rng.random() < 0.5:
            options["factors"] = rng.choice([0.01, 0.125, 0.3, 0.5, 0.7, 1, 3.7], channels)
            options["weights"] = rng.integers(-1, 2, shape) * (rng.random(shape) < 0.4)
            options["bias"] = rng.integers(-20, 20, channels)
    return options


def random_window(rng):
    return {
        "stride": tuple(rng.choice([1, 1, 2, 3], 2)),
        "dilation": tuple(rng.choice([1, 1, 2], 2)),
    }


def depthwise_layers(dtype, seed=0, count=14):
    m = Model(dtype, seed)
    for _ in range(count):
        x = random_input(m, (1, m.rng.integers(1, 5), m.rng.integers(1, 24), m.rng.integers(2, 10)))
        kernel = m.rng.choice([1, 2, 3, 3, 5]), m.rng.choice([1, 2, 3, 3, 4, 5, 7, 9])
        multiplier = int(m.rng.choice([1, 1, 1, 3]))
        channels = x.shape[3] * multiplier
        options = random_options(m, channels, (1, *kernel, channels))
        options.pop("bias_type", None)  # Micro reads any int16 depthwise bias as int64.
        m.depthwise(x, kernel, multiplier=multiplier, **random_window(m.rng), **options)
    return m


def convolutions(dtype, seed=0, count=10):
    m = Model(dtype, seed)
    for number in range(count):
        # Every third is three taps wide on whole words of channels, whose pixels share inputs.
        slides, groups = number % 3 == 0, int(m.rng.choice([1, 1, 1, 3]))
        depth = m.rng.choice([4, 8, 20]) if slides else m.rng.integers(1, 20)
        x = random_input(m, (1, m.rng.integers(1, 5), m.rng.integers(1, 14), groups * depth))
        kernel = m.rng.choice([1, 2, 3]), 3 if slides else m.rng.choice([1, 2, 3])
        channels, window = groups * m.rng.integers(1, 12), {} if slides else random_window(m.rng)
        options = random_options(m, channels, (channels, *kernel, depth))
        m.conv(x, channels, kernel, groups=groups, **window, **options)
    for depth, channels in ((3, 4), (70, 7), (72, 65), (8, 70)):
        options = random_options(m, channels, (channels, 1, 1, depth))
        m.conv(random_input(m, (1, 1, 1, depth)), channels, 1, **options)
    return m


def samples_of(m):
    """Small steps from the zero point too, which large scales do not saturate."""
    samples = m.samples(8)
    for tensor, sample in zip(m.inputs, samples, strict=True):
        if tensor.dtype != "float32":
            near = tensor.zero_point + m.rng.integers(-9, 10, sample[5:].shape)
            sample[5:] = np.clip(near, -128, 127)
    return samples


@pytest.mark.parametrize("dtype", ["int8", "int16", "float32"])
@pytest.mark.parametrize("layers", [depthwise_layers, convolutions])
def test_random_layers(layers, dtype):
    m = layers(dtype)
    compilation = assert_matches_micro(m, "cortex-m4", samples=samples_of(m), optimize="speed")
    assert "portable" not in kernel_names(compilation)


@pytest.mark.parametrize("dtype", ["int8", "int16"])
@pytest.mark.parametrize("layers", [depthwise_layers, convolutions])
def test_portable_bodies_mean_the_same(layers, dtype):
    m = layers(dtype, seed=1, count=4)
    samples, target = samples_of(m), replace(find_target("cortex-m4"), zig_flags=())
    code = compile_model(m.content(), target, optimize="speed").code
    assert_same(run_program(code, samples, STRICT_C99), micro_outputs(m.content(), samples))


@pytest.mark.parametrize("target", ["cortex-m4", "cortex-m0plus"])
def test_tiles_span_rows_whose_windows_are_evenly_spaced(target):
    m = Model()
    for depth, kernel in ((3, 2), (4, (1, 2))):
        m.conv(m.input((2, 6, 10, depth)), 5, kernel, stride=(1, 2), padding="valid")
    assert "portable" not in kernel_names(assert_matches_micro(m, target, optimize="speed"))


def test_pixels_further_apart_than_an_instruction_reaches():
    m = Model()
    x = m.input((1, 2, 7, 1101))
    m.depthwise(x, 3)
    m.depthwise(x, 5, activation="relu")
    assert_matches_micro(m, "cortex-m4", samples=m.samples(3))


@pytest.mark.parametrize("name", ["cortex-m7", "cortex-m33"])
@pytest.mark.parametrize("find", [toolchain.arm_gcc, toolchain.zig])
def test_other_cores(name, find):
    m = depthwise_layers("int8", seed=2, count=2)
    m.conv(m.unread[0], 5)
    samples, code = m.samples(3), compile_model(m.content(), name).code
    runner = emulator(code, find(code.target) or needs.missing(f"{find.__name__} is not installed"))
    assert_same(run_all(code.program, samples, lambda: runner), micro_outputs(m.content(), samples))
