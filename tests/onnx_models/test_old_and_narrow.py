"""Opset 6, and floats of other widths at a model's ends."""

import numpy as np
import pytest
from onnx import TensorProto, helper

import snugnet
from support.onnx_graphs import OnnxGraph

X = np.random.default_rng(0).uniform(-1, 1, (1, 3, 2, 3)).astype("float32")
SLOPES = np.float32([0.5, 2, -3])
BY_CHANNEL = SLOPES[:, None, None]


def batch_norm(g, x):
    ones, zeros = np.ones(3, "f4"), np.zeros(3, "f4")
    g.add("BatchNormalization", x, SLOPES, zeros, zeros, ones, is_test=1, epsilon=0.0)


def dense(g, x):
    g.add("Gemm", g.add("Flatten", x), np.ones((18, 3), "f4"), SLOPES, broadcast=1)


@pytest.mark.parametrize(
    ("write", "expected"),
    [
        (lambda g, x: g.add("Mul", x, SLOPES, broadcast=1, axis=1), X * BY_CHANNEL),
        (lambda g, x: g.add("Sub", x, SLOPES, broadcast=1), X - SLOPES),
        (lambda g, x: g.add("Less", x, SLOPES / 4, broadcast=1, axis=1), X < BY_CHANNEL / 4),
        (lambda g, x: g.add("PRelu", x, SLOPES), np.where(X < 0, X * BY_CHANNEL, X)),
        (lambda g, x: g.add("Dropout", g.add("Neg", x), is_test=1), -X),
        (lambda g, x: g.add("AveragePool", x, kernel_shape=[2, 1]), X.mean(2, keepdims=True)),
        (lambda g, x: g.add("Upsample", x, height_scale=2.0, width_scale=1.0), X.repeat(2, 2)),
        (batch_norm, X * BY_CHANNEL),
        (dense, X.sum() + SLOPES[None]),
    ],
)
@pytest.mark.parametrize("is_checked", [False, pytest.param(True, marks=pytest.mark.sweep)])
def test_what_opset_7_changed(write, expected, is_checked, tmp_path):
    g = OnnxGraph(opset=6)
    write(g, g.input(X.shape))
    build = snugnet.compile(g.save(tmp_path / "net.onnx"), target="generic")
    if is_checked:
        assert build.check()["agrees"]
    else:
        np.testing.assert_allclose(build.run(X)[0], expected, atol=1e-6)


def recurrent(g, x):
    weights = g.weights(1, 6, 3), g.weights(1, 6, 2)
    g.add("GRU", g.add("Squeeze", x, axes=[0]), *weights, hidden_size=2, output_sequence=1)


def bilinear(g, x):
    g.add("Upsample", x, height_scale=2.0, width_scale=2.0, mode="bilinear")


@pytest.mark.sweep
@pytest.mark.parametrize("write", [recurrent, bilinear])
def test_check_has_a_reference_for_what_onnx_cannot_convert(write, tmp_path):
    g = OnnxGraph(opset=6)
    write(g, g.input(X.shape))
    assert snugnet.compile(g.save(tmp_path / "net.onnx"), target="generic").check()["agrees"]


def test_quantizing_keeps_an_operand_at_its_axis(tmp_path):
    g = OnnxGraph(opset=6)
    same = g.add("Conv", g.input(X.shape), np.eye(3, dtype="f4")[..., None, None])
    g.add("PRelu", g.add("Mul", same, SLOPES, broadcast=1, axis=1), SLOPES / 4)
    source, result = g.save(tmp_path / "net.onnx"), tmp_path / "small.onnx"
    snugnet.quantize(source, [np.linspace(-2 * X, 2 * X, 40)], output=result)
    expected = np.where((scaled := X * BY_CHANNEL) < 0, scaled * BY_CHANNEL / 4, scaled)
    actual = snugnet.compile(result, target="generic").run(X)[0]
    np.testing.assert_allclose(actual, expected, atol=0.1)


def test_an_axis_that_the_operand_does_not_fit(tmp_path):
    g = OnnxGraph(opset=6)
    g.add("Add", g.input(X.shape), SLOPES, broadcast=1, axis=4)
    with pytest.raises(snugnet.UnsupportedError, match="does not fit axis 4"):
        snugnet.compile(g.save(tmp_path / "net.onnx"))


@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_other_floats_at_the_ends_are_float32(dtype, tmp_path):
    g = OnnxGraph()
    first = g.add("Mul", g.input(X.shape, dtype), SLOPES.astype(dtype))
    path = g.save(tmp_path / "net.onnx", first, g.add("Tanh", first))
    build = snugnet.compile(path, target="generic")

    ends = (*build.report["inputs"], *build.report["outputs"])
    assert {end["dtype"] for end in ends} == {"float32"}
    given = X.astype(dtype)
    np.testing.assert_allclose(build.run(given)[1], np.tanh(given * SLOPES), atol=1e-6)
    assert build.check()["agrees"]


def test_an_array_of_bfloat16_is_taken_as_numbers(tmp_path):
    g, given = OnnxGraph(), X.astype(helper.tensor_dtype_to_np_dtype(TensorProto.BFLOAT16))
    g.add("Neg", g.input(X.shape, given.dtype))
    (result,) = snugnet.compile(g.save(tmp_path / "net.onnx"), target="generic").run(given)
    np.testing.assert_array_equal(result, -given.astype("float32"))
