"""Forms that exporters and quantizers write, and that ONNX's node tests lack."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper, parser

import snugnet
from snugnet.job import Job
from support.builds import run_program
from support.onnx_graphs import OnnxGraph


@pytest.fixture
def save(tmp_path):
    def save(text, opset=17, **constants):
        header = f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1]>'
        model = parser.parse_model(header + text)
        for name, data in constants.items():
            model.graph.initializer.append(numpy_helper.from_array(np.asarray(data), name))
        onnx.save(model, path := tmp_path / "model.onnx")
        return path

    return save


def noise(*shape):
    return np.random.default_rng(0).uniform(-1, 1, shape).astype(np.float32)


def check(path, x, tolerance, target="generic"):
    build = snugnet.compile(path, target=target)

    # Its optimizer would round the inputs of a layer with quantized weights.
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    expected = onnxruntime.InferenceSession(path, options).run(None, {"x": x})
    for result, wanted in zip(build.run(x), expected, strict=True):
        np.testing.assert_allclose(result, wanted, rtol=0, atol=tolerance, strict=True)
    return build


def test_no_window_of_a_pool_starts_in_the_padding(save):
    window = "<kernel_shape = [2], strides = [2], pads = [1, 1], ceil_mode = 1>"
    text = f"""g (float[1, 2, 5] x) => (float[1, 2, 3] largest, float[1, 2, 3] mean) {{
        largest = MaxPool {window} (x)
        mean = AveragePool {window} (x)
    }}"""
    check(save(text), noise(1, 2, 5), 1e-6)


@pytest.mark.parametrize("code", ["int8", "uint8"])
def test_quantized_integers_are_interpolated(code, save):
    text = f"""g ({code}[1, 2, 4, 4] x) => ({code}[1, 2, 8, 8] even, {code}[1, 2, 6, 3] odd) {{
        even = Resize <mode = "linear"> (x, , twice)
        odd = Resize <mode = "linear"> (x, , uneven)
    }}"""
    path = save(text, twice=np.float32([1, 1, 2, 2]), uneven=np.float32([1, 1, 1.5, 0.75]))

    # onnxruntime cuts the fraction off, where the standard's reference rounds.
    check(path, (noise(1, 2, 4, 4) * 127).astype(np.int8).view(code), 1)


def test_a_quantized_batch_norm_is_an_integer_kernel(save):
    text = """g (int8[1, 3, 4, 4] x) => (int8[1, 3, 4, 4] y) {
        real = DequantizeLinear (x, step, zero)
        normal = BatchNormalization (real, scale, bias, bias, variance)
        y = QuantizeLinear (normal, step, zero)
    }"""
    path = save(
        text,
        step=np.float32(0.02),
        zero=np.int8(-5),
        scale=np.float32([0.7, -1.3, 0.01]),
        bias=noise(3),
        variance=noise(3) + 2,
    )
    build = check(path, (noise(1, 3, 4, 4) * 127).astype(np.int8), 1)
    assert "QuantizeLinear" not in [layer["operator"] for layer in build.report["layers"]]


@pytest.mark.parametrize("scales", [(2,), (2, 12)], ids=["per-tensor", "per-channel"])
def test_a_dynamically_quantized_lstm(scales, save):
    text = """g (float[5, 1, 4] x) => (float[5, 2, 1, 3] y) {
        y = com.microsoft.DynamicQuantizeLSTM <hidden_size = 3, direction = "bidirectional">
            (x, w, r, bias, , , , , scale, zero, scale, zero)
    }"""
    path = save(
        text,
        w=(noise(2, 4, 12) * 60).astype(np.int8),
        r=(noise(2, 3, 12) * 60).astype(np.int8),
        bias=noise(2, 24),
        scale=(noise(*scales) + 2) / 200,
        zero=np.zeros(scales, np.int8),
    )
    check(path, noise(5, 1, 4), 5e-3)


def test_a_name_has_one_writer(save):
    path = save("g (float[2] x) => (float[2] y) { y = Relu (x) y = Neg (x) }")
    with pytest.raises(snugnet.InputError, match="two operators write 'y'"):
        snugnet.compile(path)


@pytest.mark.parametrize("is_hybrid", [False, True], ids=["integer", "hybrid"])
def test_uint8_weights_take_a_byte_each(is_hybrid, save, target):
    layer = "y = MatMul (x, w)"
    if not is_hybrid:
        layer = """whole = QuantizeLinear (x, step, zero)
            real = DequantizeLinear (whole, step, zero)
            product = MatMul (real, w)
            coded = QuantizeLinear (product, coarse, zero)
            y = DequantizeLinear (coded, coarse, zero)"""
    text = f"""g (float[1, 64] x) => (float[1, 32] y) {{
        w = DequantizeLinear (bytes, step, zero)
        {layer}
    }}"""
    weights = (noise(64, 32) * 127 + 128).astype(np.uint8)
    steps = {"step": np.float32(0.01), "coarse": np.float32(0.1)}
    path = save(text, bytes=weights, zero=np.uint8(100), **steps)

    build = check(path, noise(1, 64), 1e-4 if is_hybrid else 0.11, target)
    if target != "host":  # Its kernels widen the weights, for speed.
        assert build.report["constant_bytes"] < 1.5 * weights.size


def test_a_scale_for_each_position_stays_behind_a_reshape(save):
    text = """g (float[1, 2, 2, 3] x) => (float[1, 6] y) {
        plane = Conv (x, w)
        flat = Flatten (plane)
        y = Mul (flat, factors)
    }"""
    check(save(text, w=noise(1, 2, 1, 1), factors=noise(6)), noise(1, 2, 2, 3), 1e-6)


def test_a_scale_for_each_position_stays_before_a_streamed_reshape(save):
    text = """g (float[1, 24] x) => (float[1, 4, 3, 2] y) {
        scaled = Mul (x, factors)
        image = Reshape (scaled, shape)
        y = Tanh (image)
    }"""
    x, factors = noise(1, 24), noise(24) + 2
    path = save(text, factors=factors, shape=[1, 4, 3, 2])
    (y,) = snugnet.compile(path, stream_input=True).run(x)
    np.testing.assert_allclose(y.ravel(), np.tanh(x * factors).ravel(), atol=1e-6)


def test_a_uint8_is_read_both_as_integers_and_as_floats(save):
    path = save(
        """graph (float[2, 3] x) => (uint8[2, 3] whole, float[2, 3] real) {
            whole = QuantizeLinear(x, scale, zero)
            real = DequantizeLinear(whole, scale, zero)
        }""",
        scale=np.float32(0.01),
        zero=np.uint8(120),
    )
    check(path, noise(2, 3), 0)


def test_operators_of_constants_that_the_reference_implementation_gets_wrong(save):
    path = save(
        """graph (float[1] x) => (float[1] y, float[2, 4, 3] shares, int64[2, 4, 3] places,
                float[2, 4, 2] means, float[2, 1, 4, 2] states, float[2, 6, 3] spread) {
            y = Neg(x)
            shares = Softmax<axis = 1>(c)
            largest, places = MaxPool<kernel_shape = [1]>(c)
            means = AveragePool<kernel_shape = [3], pads = [1, 0], strides = [2], ceil_mode = 1,
                count_include_pad = 1>(c)
            states = RNN<hidden_size = 2, clip = 0.3>(c, w, r)
            spread = ConvTranspose<group = 2>(c, taps, bias)
        }""",
        opset=12,
        c=noise(2, 4, 3),
        w=noise(1, 2, 3),
        r=noise(1, 2, 2),
        taps=noise(4, 3, 1),
        bias=noise(6),
    )
    check(path, noise(1), 1e-6)


def test_an_affine_grid_of_one_image(save):
    path = save(
        "graph (float[1, 2, 3] x) => (float[1, 4, 5, 2] y) { y = AffineGrid(x, size) }",
        opset=20,
        size=[1, 3, 4, 5],
    )
    check(path, noise(1, 2, 3), 1e-6)


def test_a_map_over_a_sequence(save):
    path = save(
        """graph (float[3, 2] x) => (float[9, 2] y) {
            rows = SplitToSequence(x)
            sums = SequenceMap<body = each (float[1, 2] row, float[3, 2] all) => (float[3, 2] sum) {
                sum = Add(row, all)
            }>(rows, x)
            y = ConcatFromSequence<axis = 0>(sums)
        }"""
    )
    check(path, noise(3, 2), 0)


def test_a_function_body_keeps_a_scalar_a_scalar(save):
    check(save("graph (float x) => (float y) { y = Celu(x) }"), np.array(-0.5, "float32"), 1e-6)


def test_an_old_squeeze_of_unsorted_axes(save):
    text = "graph (float[1, 2, 1, 1] x) => (float[1, 2] y) { y = Squeeze<axes = [3, 2]>(x) }"
    check(save(text, opset=9), noise(1, 2, 1, 1), 0)


def test_nan_is_found_even_with_fast_math(tmp_path):
    g = OnnxGraph()
    g.add("IsNaN", g.input([6]))
    code = Job(g.save(tmp_path / "net.onnx"), "generic").compile().code
    values = np.float32([[np.nan, -np.nan, np.inf, -np.inf, 0, -1]])
    (found,) = run_program(code, [values], ["-O2", "-ffast-math"])
    assert found.tolist() == np.isnan(values).tolist()


def test_gather_nd_may_give_a_scalar(tmp_path):
    g = OnnxGraph()
    g.add("GatherND", g.input((2, 3)), g.input((2,), "int64", "at"))
    build = snugnet.compile(g.save(tmp_path / "net.onnx"))
    (found,) = build.run(np.float32([[1, 2, 3], [4, 5, 6]]), np.int64([1, 0]))
    assert (found.shape, found) == ((), 4)


def test_a_bilinear_resize_is_as_accurate_at_the_far_end(tmp_path):
    g, height = OnnxGraph(), 400
    ends = {"coordinate_transformation_mode": "align_corners"}
    g.add("Resize", g.input((1, 1, height, 2)), "", np.float32([1, 1, 3, 3]), mode="linear", **ends)
    zigzag = np.float32(np.arange(height) % 2)

    build = snugnet.compile(g.save(tmp_path / "net.onnx"))
    (found,) = build.run(zigzag.repeat(2).reshape(1, 1, height, 2))
    exact = np.interp(np.linspace(0, height - 1, 3 * height), np.arange(height), zigzag)
    np.testing.assert_allclose(found[0, 0, :, 0], exact, rtol=0, atol=2e-7)


def test_a_crop_ends_at_its_region_where_the_scaled_length_is_rounded(tmp_path):
    g, crop = OnnxGraph(), {"coordinate_transformation_mode": "tf_crop_and_resize"}
    region, scales = np.float32([0, 0.2, 1, 0.8]), np.float32([1, 1.45])
    g.add("Resize", g.input((1, 6)), region, scales, mode="linear", **crop)

    (found,) = snugnet.compile(g.save(tmp_path / "net.onnx")).run(np.float32([range(6)]))
    np.testing.assert_allclose(found[0], np.linspace(1, 4, 8), atol=1e-6)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("start", [-np.inf, np.nan])
def test_a_crop_of_no_finite_region_is_refused(tmp_path, mode, start):
    g, crop = OnnxGraph(), {"coordinate_transformation_mode": "tf_crop_and_resize"}
    region, scales = np.float32([0, start, 1, 0.8]), np.float32([1, 2])
    g.add("Resize", g.input((1, 6)), region, scales, mode=mode, **crop)
    with pytest.raises(snugnet.InputError, match=r"its region is .* not finite"):
        snugnet.compile(g.save(tmp_path / "net.onnx"))


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_signalling_nan_is_folded_quietly():
    g, nan = OnnxGraph(), np.uint32([0x7F800001]).view("float32")
    g.add("Add", g.input((1,)), g.add("Exp", nan))
    assert np.isnan(snugnet.compile(g.content()).run(np.float32([1]))[0]).all()


@pytest.mark.parametrize(("scale", "stored"), [(0.1, "int8"), (0.11, "float32")])
def test_a_quantized_bilinear_resize_rounds_once(scale, stored, tmp_path):
    g, zero = OnnxGraph(), np.int8(0)
    real = g.add("DequantizeLinear", g.input((1, 2, 6, 6), "int8"), np.float32(0.1), zero)
    large = g.add("Resize", real, "", np.float32([1, 1, 4, 4]), mode="linear")
    g.add("QuantizeLinear", large, np.float32(scale), zero)

    layers = snugnet.compile(g.save(tmp_path / "net.onnx")).report["layers"]
    resized = [layer["writes"] for layer in layers if layer["operator"] == "Resize"]
    assert resized[-1] == f"{stored}[1,24,24,2]"
