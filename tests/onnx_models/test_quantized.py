"""Models as onnxruntime's own quantizer writes them."""

import numpy as np
import pytest

from support import needs
from support.onnx_graphs import OnnxGraph, assert_matches_runtime, runtime


def quantized(folder, form, activations, weights, per_channel):
    g = OnnxGraph()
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
    assert weights == "QUInt8" or all(layer.kernel.name != "portable" for layer in filters)
