"""Models as onnxruntime's own quantizer writes them."""

import numpy as np
import pytest

from snugnet.job import Job
from snugnet.options import Options
from support import needs
from support.builds import filter_kernels, run_on_target
from support.onnx_graphs import OnnxGraph, assert_matches_runtime, runtime, runtime_outputs


def quantized(folder, form, activations, weights, per_channel):
    g = OnnxGraph(21 if "16" in activations else 17)
    x = g.add("Relu", g.add("Conv", g.input([1, 3, 12, 12]), g.weights(8, 3, 3, 3), g.weights(8)))
    y = g.add("Conv", x, g.weights(8, 1, 3, 3), group=8, pads=[1] * 4)
    x = g.add("MaxPool", g.add("Add", x, y), kernel_shape=[2, 2], strides=[2, 2])
    x = g.add("Flatten", g.add("GlobalAveragePool", g.add("Mul", x, g.add("Sigmoid", x))))
    g.add("Gemm", x, g.weights(6, 8), g.weights(6), transB=1)

    runtime()
    tools = needs.package("onnxruntime.quantization")
    feeds = iter({"x": g.rng.uniform(-1, 1, (1, 3, 12, 12)).astype("float32")} for _ in range(8))

    class Reader(tools.CalibrationDataReader):
        def get_next(self):
            return next(feeds, None)

    tools.quantize_static(
        g.save(folder / "float.onnx"),
        folder / "net.onnx",
        Reader(),
        quant_format=tools.QuantFormat[form],
        activation_type=tools.QuantType[activations],
        weight_type=tools.QuantType[weights],
        per_channel=per_channel,
        reduce_range=form == "QOperator",  # Without VNNI, its own kernels would saturate.
    )
    return folder / "net.onnx"


@pytest.mark.parametrize(
    ("form", "activations", "weights", "per_channel"),
    [
        ("QDQ", "QInt8", "QInt8", True),
        ("QDQ", "QUInt8", "QUInt8", False),
        ("QOperator", "QUInt8", "QInt8", True),
    ],
)
def test_only_the_edges_are_float(tmp_path, form, activations, weights, per_channel):
    path = quantized(tmp_path, form, activations, weights, per_channel)
    compilation = assert_matches_runtime(path, "cortex-m4", tolerance=0.02, optimize="speed")

    layers = list(compilation.schedule.kernels)
    assert [layer.node.output.dtype for layer in layers[:-1]] == [np.int8] * (len(layers) - 1)
    filters = [layer for layer in layers if layer.node.operator.name == "convolution"]
    assert len(filters) == 3
    assert {layer.kernel.name for layer in filters} == {"dsp"}


@pytest.mark.parametrize(
    ("activations", "target"), [("QInt16", "cortex-m4"), ("QUInt16", "cortex-m0plus")]
)
def test_filters_pools_and_arithmetic_of_16_bits_stay_in_integers(tmp_path, activations, target):
    path = quantized(tmp_path, "QDQ", activations, "QInt8", per_channel=True)
    compilation = assert_matches_runtime(path, target, tolerance=2e-4, optimize="speed")

    names = ("convolution", "max_pool", "mean", "add", "multiply_elements")
    layers = [layer for layer in compilation.schedule.kernels if layer.node.operator.name in names]
    assert [layer.node.output.dtype for layer in layers] == [np.int16] * 7
    assert "portable" not in filter_kernels(compilation)


@pytest.mark.parametrize("target", ["cortex-m4", "host"])
def test_arithmetic_of_16_bits_is_within_a_step_whatever_the_zero_points(tmp_path, target):
    g, results = OnnxGraph(21), []
    x, y = (g.input((64,), "int16", name) for name in "xy")
    for name, scale in (("Add", 7e-4), ("Sub", 5e-7), ("Mul", 9e-3), ("Mul", 2e-6)):
        for zero_points in ((-32768, -32768), (32767, -9000), (0, 0)):
            left, right = (
                g.add("DequantizeLinear", steps, np.float32(own), np.int16(zero_point))
                for steps, own, zero_point in zip((x, y), (3e-4, 2e-4), zero_points, strict=True)
            )
            coding = np.float32(scale), np.int16(-700)
            results.append(g.add("QuantizeLinear", g.add(name, left, right), *coding))
    path = g.save(tmp_path / "net.onnx", *results)

    samples = g.rng.integers(-32768, 32768, (2, 40, 64), np.int16)
    samples[:, :20] >>= np.arange(20)[:, None] % 10
    samples[:, 0, :4] = [[-32768, -32768, 32767, 32767], [-32768, 32767, -32768, 32767]]
    compilation = Job(path, target, "net", Options()).compile()
    assert not any(layer.node.output.is_float for layer in compilation.schedule.kernels)
    found = run_on_target(compilation.code, list(samples))
    assert np.abs(np.subtract(found, runtime_outputs(path, samples), dtype=int)).max() <= 1
