"""The types that TensorFlow Lite Micro lacks, against LiteRT's reference kernels."""

import numpy as np
import pytest

from support import cases
from support.builds import compile_model, run_on_target
from support.models import Model, small_network
from support.reference import assert_same, litert_outputs

FILTERS = [cases.convolutions, cases.depthwise_convolutions, cases.dense_layers]


def both_outputs(model, target, samples=None):
    content, samples = model.content(), samples or model.samples(6)
    return run_on_target(compile_model(content, target).code, samples), litert_outputs(
        content, samples
    )


@pytest.mark.parametrize("case", [*FILTERS, cases.pools, cases.additions])
def test_uint8(case):
    assert_same(*both_outputs(case("uint8"), "generic"))


def test_uint8_multipliers_in_their_last_bits():
    m = Model("uint8")
    x = m.input((1, 8, 8, 64))
    for _ in range(8):
        options = {"factors": m.rng.uniform(3e-5, 6e-5), "bias": 10**6}
        m.conv(x, 64, 1, **options)
        m.depthwise(x, **options)
        m.dense(x, 64, **options)
    assert_same(*both_outputs(m, "generic", m.samples(30)))


def test_uint8_softmax():
    m = Model("uint8")
    m.softmax(m.input((200, 10), 0.06))
    assert_same(*both_outputs(m, "generic"))


@pytest.mark.parametrize("dtype", ["uint8", "float32/float16"])
def test_small_network(dtype, target):
    assert_same(*both_outputs(small_network(dtype), target))


def test_every_finite_float16_weight():
    halves = np.arange(2**16, dtype="u2").view("f2")
    halves = halves[np.isfinite(halves)].astype("f4")
    m = Model("float32/float16")
    m.dense(m.input((1, 1)), len(halves), weights=halves[:, None], bias=None)
    (output,), _ = both_outputs(m, "generic", [np.ones((1, 1, 1), "f4")])
    np.testing.assert_array_equal(output.ravel(), halves)


@pytest.mark.parametrize(("dtype", "size"), [("float32/float16", 2), ("float32/int8", 1)])
def test_weights_stay_small_in_flash(dtype, size):
    m = Model(dtype)
    m.dense(m.input((1, 40, 10)), 50, depth=400)
    assert (
        compile_model(m.content(), "cortex-m4").code.program.constant_bytes < 20_000 * size + 1000
    )


def test_uint8_weights_stay_bytes_in_flash():
    """Thirteen blocks of four channels. Each has a bias and its zero point twice, but no scale."""
    m = Model("uint8")
    m.dense(m.input((1, 40, 10)), 50, depth=400)
    program = compile_model(m.content(), "cortex-m4").code.program
    assert program.constant_bytes == 52 * (400 + 2 + 4) + 32 + 256  # The sign flips share a table.
