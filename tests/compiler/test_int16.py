"""Int16 activations with int8 weights, against TensorFlow Lite Micro."""

import numpy as np
import pytest

from support import cases
from support.builds import assert_matches_micro
from support.models import Model, small_network


@pytest.mark.parametrize(
    "case",
    [
        cases.convolutions,
        cases.depthwise_convolutions,
        cases.grouped_convolutions,
        cases.transposed_convolutions,
        cases.dense_layers,
        cases.pools,
        cases.matrix_products,
    ],
)
def test_shapes_and_options(case):
    assert_matches_micro(case("int16"), "generic")


def test_small_network(target):
    assert_matches_micro(small_network("int16"), target)


@pytest.mark.parametrize("options", [{"bias": None}, {"bias_type": "int32"}, {}], ids=str)
@pytest.mark.parametrize("per_channel", [False, True])
def test_the_bias_decides_how_sums_are_scaled(options, per_channel):
    m = Model("int16")
    x, options = m.input((1, 6, 6, 8)), {"per_channel": per_channel, **options}
    m.conv(x, 8, **options)
    m.dense(x, 8, **options)
    m.dense(x, 8, depth=288, **options)
    if "bias_type" not in options:
        m.transposed_conv(x, 4, 2, 2, **options)
        m.depthwise(x, **options)
    assert_matches_micro(m, "generic")


def test_elementwise_and_reductions(target):
    m = Model("int16")
    x, y = m.input((1, 9, 5, 11)), m.input((1, 9, 5, 11))
    m.add(x, y, activation="relu")
    m.add(x, x, name="Sub")
    m.add(y, m.constant((11,)), name="Sub")
    m.multiply(x, y)
    m.relu(x, scale=x.scale * 0.7)
    m.mean(x, [1, 2])
    m.mean(x, [3], name="SUM")
    m.resize("nearest", x, (4, 7))
    m.quantize(x, "int32", x.scale * 0.3)
    assert_matches_micro(m, target)


def test_curves_on_every_input():
    m = Model("int16")
    scales = [2**-12, 2**-11, 2**-12 * 1.0003, 1e-5, 3.3e-4, 0.004]
    for scale in scales:
        x = m.input((65536,), scale)
        m.curve("LOGISTIC", x)
        m.curve("TANH", x)
        m.curve("LEAKY_RELU", x, alpha=0.3)
        m.relu(x, scale=scale * m.rng.uniform(0.9, 1.1))
    every = np.arange(-32768, 32768).astype("int16")[None]
    assert_matches_micro(m, "generic", samples=[every] * len(scales), optimize="speed")


def test_softmax():
    m = Model("int16")
    for length, scale in [(1, 1e-4), (2, 1e-4), (3, 2e-4), (10, 6e-5), (500, 1e-5), (7, 0.01)]:
        m.softmax(m.input((50, length), scale))
    assert_matches_micro(m, "generic", samples=m.samples(40))
