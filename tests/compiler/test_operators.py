"""Every operator against TensorFlow Lite Micro, on every target."""

from unittest import mock

import numpy as np
import pytest

from snugnet.numerics.fixed_point_functions import exp_of_fixed_point
from snugnet.numerics.fixed_point_math import exp_of_negative
from snugnet.ops.elementwise.lookup_tables import evaluated
from support import cases
from support.builds import (
    PORTABLE,
    assert_matches_micro,
    compile_model,
    has_own_kernels,
    run_on_target,
)
from support.models import Model
from support.reference import micro_outputs


@pytest.mark.parametrize("case", cases.IN_BOTH_TYPES)
@pytest.mark.sweep
def test_shapes_and_options(case, dtype, target):
    assert_matches_micro(case(dtype), target)


@pytest.mark.parametrize(
    "case", [cases.convolutions, cases.grouped_convolutions, cases.pools, cases.additions]
)
def test_the_portable_kernel_of_layers_that_every_target_has_a_faster_one_for(case, dtype):
    assert_matches_micro(case(dtype), PORTABLE)


@pytest.mark.sweep
@pytest.mark.parametrize("case", cases.INTEGER_EDGES)
def test_integer_edges(case, target):
    model = case()
    assert_matches_micro(model, target, samples=model.samples(20))


@pytest.mark.parametrize("target", ["host", "cortex-m4"])
def test_usual_layers_get_tuned_kernels(target):
    for case in (cases.convolutions, cases.dense_layers, cases.extreme_values):
        compilation = compile_model(case().content(), target, optimize="speed")
        assert has_own_kernels(compilation)


@pytest.mark.sweep
@pytest.mark.parametrize(
    "case", [cases.convolutions, cases.dense_layers, cases.pools, cases.reductions]
)
@pytest.mark.parametrize("optimize", ["speed", "ram"])
def test_kernels_for_whole_tensors_and_for_the_least_ram(case, optimize):
    assert_matches_micro(case(), "cortex-m4", optimize=optimize)


def test_wide_filters_take_little_flash():
    code = compile_model(cases.wide_filters().content(), "cortex-m4").code
    assert code.program.constant_bytes < 4000
    assert len(code.files["net.c"]) < 150_000


def test_dense_multiplier_is_formed_in_double(target):
    """A float32 product of the scales is wrong on about one input in a hundred."""
    m = Model(seed=1)
    x = m.input((1, 64))
    for _ in range(8):
        m.dense(x, 64, per_channel=False, factors=m.rng.uniform(3e-5, 6e-5), bias=10**6)
    assert_matches_micro(m, target, samples=m.samples(60 if target == "cortex-m4" else 2000))


@pytest.mark.sweep
def test_curves_on_every_input(dtype, target):
    m = Model(dtype)
    scales = np.geomspace(0.001, 2, 40 if dtype == "int8" else 1)
    for scale in scales:
        x = m.input((256,), scale, m.rng.integers(-128, 128))
        for name in ("LOGISTIC", "TANH", "HARD_SWISH"):
            m.curve(name, x)
        m.curve("LEAKY_RELU", x, alpha=m.rng.uniform(-0.5, 1.5))

    values = np.arange(-128, 128) if dtype == "int8" else np.sinh(np.linspace(-5.5, 5.5, 256))
    assert_matches_micro(
        m, target, samples=[values.astype(dtype)[None]] * len(scales), optimize="speed"
    )


@pytest.mark.parametrize("scales", [(0.17959522, 0.047782402), (0.031274624, 0.012139098)])
def test_hard_swish_divides_its_scales_in_double(scales):
    """With these, single precision gives another 16-bit multiplier."""
    m = Model()
    m.apply("HARD_SWISH", [m.input((256,), scales[0], 0)], m.tensor((256,), scales[1], -100))
    assert_matches_micro(m, "generic", samples=[np.arange(-128, 128).astype("i1")[None]])


def test_softmax(dtype, target):
    m = Model(dtype)
    for length, scale, beta in [(1, 0.1, 1), (2, 0.9, 1), (10, 0.06, 1), (12, 0.3, 0.5)]:
        m.softmax(m.input((3, length), scale), beta)
    m.softmax(m.input((400,), 0.004))
    m.softmax(m.input((2, 3, 4, 5), 0.02), beta=3.0)
    m.softmax(m.input((1, 9), 50.0))
    if dtype == "int8":
        m.softmax(m.input((40, 7), 0.05), dtype="int16")
    assert_matches_micro(m, target, samples=m.samples(30))


@pytest.mark.parametrize("target", ["generic", "cortex-m0plus", "cortex-m55"])
def test_a_short_softmax_computes_its_exponentials_where_flash_is_dear(target):
    m = Model()
    for length, scale, dtype in [(2, 0.2, "int8"), (16, 0.03, "int16"), (5, 0.11, "int16")]:
        m.softmax(m.input((8, length), scale), dtype=dtype)
    with mock.patch("snugnet.ops.linear.flash_price.cycles_per_byte", return_value=1e6):
        compilation = assert_matches_micro(m, target, samples=m.samples(8))
    assert compilation.code.program.constant_bytes < 100


def test_exp_at_run_time_is_that_of_the_tables():
    rng = np.random.default_rng(0)
    ends = [0, -1, -(2**31), *(-(2**24) * n + step for n in (1, 2, 127) for step in (-1, 0, 1))]
    x = np.array([*ends, *(rng.integers(-(2**31), 0, 300) >> rng.integers(0, 12, 300))], np.int32)
    results = evaluated(lambda b, value: exp_of_fixed_point(b, value, 26), x)
    assert results.tolist() == [exp_of_negative(value, 26) for value in x.tolist()]


def test_softmax_of_very_many_equal_values_is_zero(target):
    """Here TensorFlow Lite Micro shifts by more than 31 bits, so it is no reference."""
    m = Model()
    m.softmax(m.input((1, 5000)))
    (output,) = run_on_target(
        compile_model(m.content(), target).code, [np.zeros((1, 1, 5000), "i1")]
    )
    assert np.all(output == -128)


def test_quantize_and_dequantize(target):
    m = Model()
    ties = m.input((1, 600), dtype="float32")
    m.quantize(ties, scale=0.5, zero_point=-3)
    m.quantize(ties, scale=0.3, zero_point=127)
    m.quantize(ties, "int16", scale=0.001, zero_point=0)

    for source in ("int8", "uint8", "int16"):
        x = m.input((2, 3, 45), dtype=source)
        m.dequantize(x)
        m.quantize(x, scale=x.scale * (300 if source == "int16" else 0.4))
    x = m.input((256,), scale=0.25, zero_point=0)
    m.quantize(x, scale=1.0, zero_point=1)
    m.quantize(x, "uint8", scale=0.25, zero_point=128)
    m.quantize(x, "int16", scale=0.003, zero_point=0)

    samples = m.samples(4)
    samples[0][0], samples[-1][2] = np.arange(-300, 300) / 4, np.arange(-128, 128)
    assert_matches_micro(m, target, samples=samples)


def test_quantize_saturates_what_no_integer_holds(target):
    m = Model()
    m.quantize(m.input((5,), dtype="float32"), scale=0.1, zero_point=5)
    values = np.float32([[1e30, -1e30, np.inf, -np.inf, np.nan]])
    (output,) = run_on_target(compile_model(m.content(), target).code, [values])
    assert output.tolist() == [[127, -128, 127, -128, -128]]


def test_layers_wider_than_an_instruction_can_reach(target):
    m = Model()
    m.conv(m.input((1, 2, 3, 4)), 4200, 1)
    m.conv(m.input((1, 1, 7, 2100)), 2, (1, 3), dilation=2)
    m.depthwise(m.input((1, 2, 4, 2200)), 3)
    assert_matches_micro(m, target, samples=m.samples(3))


@pytest.mark.parametrize("target", ["generic", "host", "cortex-m4", "cortex-m55"])
def test_no_activation_hides_a_nan(target):
    m = Model("float32", seed=1)
    x = m.input((1, 4, 4, 7))
    m.conv(x, 9, 2, activation="relu")
    m.depthwise(x, 3, activation="relu6")
    m.dense(x, 5, depth=7, activation="relu6")
    samples = m.samples(1)
    samples[0][0, 0, 1, 1, 3] = np.nan

    found = run_on_target(compile_model(m.content(), target).code, samples)
    for actual, expected in zip(found, micro_outputs(m.content(), samples), strict=True):
        assert 0 < np.isnan(expected).sum() < expected.size
        np.testing.assert_allclose(actual, expected, atol=1e-5, equal_nan=True)
