"""Weights that layers share are stored once, whatever else those layers differ in."""

import numpy as np
import pytest

from support.builds import assert_matches_micro, compile_model
from support.models import Model

SHAPES = {
    "dense": ((1, 64), (48, 64)),
    "conv": ((1, 3, 4, 16), (16, 3, 3, 16)),
    "depthwise": ((1, 3, 3, 48), (1, 5, 5, 48)),
}
FAMILIES = ["generic", "cortex-m0plus", "cortex-m3", "cortex-m4", "cortex-m55", "rv32imc"]


def sharers(kind, dtype, count):
    """Each has its own bias, scales and zero points, and saturates another channel."""
    m, (source, shape) = Model(dtype), SHAPES[kind]
    weights = m.rng.integers(-127, 128, shape) / (1000 if dtype == "float32" else 1)
    channels = shape[-1 if kind == "depthwise" else 0]
    for number in range(count):
        x, bias = (
            m.input(source, zero_point=(-128, 3, 20)[number % 3]),
            m.rng.normal(0, 9, channels),
        )
        if dtype == "int8":
            bias[number] = 4_000_000
        options = {"weights": weights, "bias": bias, "activation": (None, "relu")[number % 2]}
        if kind == "depthwise":
            m.depthwise(x, 5, **options)
        else:
            (m.conv if kind == "conv" else m.dense)(x, channels, **options)
    return m


@pytest.mark.parametrize("target", ["generic", "cortex-m4", "cortex-m55", "esp32"])
def test_one_scale_is_stored_once_despite_a_dead_channel(target):
    m = Model()
    weights = m.rng.integers(-127, 128, (68, 24)) * (np.arange(68) != 5)[:, None]
    m.dense(m.input((1, 24)), 68, weights=weights, per_channel=False)
    program = assert_matches_micro(m, target, samples=m.samples(3)).code.program
    assert program.constant_bytes <= 68 * (24 + 4) + 32


def copies_of_weights(compilation, kind):
    kernels = compilation.schedule.kernels.values()
    distinct = {constant.data.tobytes() for kernel in kernels for constant in kernel.constants}
    return sum(len(data) >= np.prod(SHAPES[kind][1]) for data in distinct)


@pytest.mark.parametrize(
    ("target", "kind", "dtype"),
    [
        ("cortex-m4", "conv", "int8"),
        ("cortex-m4", "depthwise", "int16"),
        ("cortex-m4", "dense", "float32"),
        ("cortex-m3", "conv", "int8"),
        ("cortex-m55", "dense", "int8"),
    ],
)
def test_layers_keep_their_results_with_one_copy(target, kind, dtype):
    m = sharers(kind, dtype, 4)
    compilation = assert_matches_micro(m, target, samples=m.samples(3), optimize="speed")
    assert copies_of_weights(compilation, kind) == 1


@pytest.mark.sweep
@pytest.mark.parametrize("target", [*FAMILIES, "host", "esp32", "esp32-s3"])
@pytest.mark.parametrize("kind", ["dense", "conv"])
def test_every_family_stores_one_copy(target, kind):
    compilation = compile_model(sharers(kind, "int8", 7).content(), target, optimize="speed")
    assert copies_of_weights(compilation, kind) == 1
