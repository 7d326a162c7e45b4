"""A short, seeded part of `make fuzz`, and what longer runs have found."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from onnx import TensorProto

import snugnet
from compiler.test_weights import behind_dequantize, records
from fuzz import damage
from support import needs, oversized
from support.builds import compile_model
from support.models import Model
from support.onnx_graphs import OnnxGraph


@pytest.mark.parametrize("kind", damage.SHARES)
def test_a_damaged_file_is_accepted_or_refused_by_name(kind, tmp_path):
    if kind == "onnx":
        needs.package("onnxruntime")
    judge = damage.Judge(tmp_path, sanitizes=False)
    files = (damage.damaged(kind, seed, is_thorough=False) for seed in range(60))
    outcomes = {judge.verdict(kind, content).outcome for content in files}
    assert outcomes > {"refused"}


def test_an_onnx_name_need_not_be_utf8(tmp_path):
    graph = OnnxGraph()
    graph.add("Relu", graph.input((1, 4), name="cafe"))
    path = graph.save(tmp_path / "net.onnx")
    path.write_bytes(path.read_bytes().replace(b"cafe", "café".encode("latin-1")))
    assert snugnet.compile(path).report["inputs"][0]["name"] == r"caf\xe9"


SCAN = """y = Scan (x) <num_scan_inputs = 1, scan_input_directions = 0.0,
    body = s (float a) => (float b) { b = Neg (a) }>"""


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Range ()", "input 0 is missing"),
        ('y = Max (x, "")', "input 1 is missing"),
        ('s = Constant <value_string = "a"> ()  y = Range (s, s, s)', "input 0 cannot be string"),
        ('y = Constant <value_string = "a"> ()', "has the type string"),
        ('y = Constant <value_float = "a"> ()', "attribute 'value_float' of that type"),
        (SCAN, "attribute 'scan_input_directions' of that type"),
        ("y = Swish (x)", "opset does not have this operator"),
    ],
)
def test_a_node_that_inference_skips_is_held_to_its_schema(body, message, tmp_path):
    with pytest.raises(snugnet.InputError, match=message):
        snugnet.compile(oversized.parsed(tmp_path, f"g (float[2] x) => (float[2] y) {{ {body} }}"))


def test_an_operator_of_onnxruntime_has_attributes_of_the_right_types(tmp_path):
    g, coding = OnnxGraph(), (np.float32(0.1), np.int8(0))
    x = g.input((2, 3), "int8")
    g.add("QLinearSoftmax", x, *coding, *coding, domain="com.microsoft", axis=0.0, opset=11)
    with pytest.raises(snugnet.InputError, match="attribute 'axis' of that type"):
        snugnet.compile(g.save(tmp_path / "net.onnx"))


def test_an_unpooled_shape_is_checked_before_it_is_filled(tmp_path):
    g = OnnxGraph()
    operands = g.input((1, 1, 1)), np.int64([[[0]]]), [1, 2**50, 2]
    g.add("MaxUnpool", *operands, kernel_shape=[2])
    with pytest.raises(snugnet.InputError, match="which is the limit"):
        snugnet.compile(g.save(tmp_path / "net.onnx"))


@pytest.mark.filterwarnings("error")
def test_a_factor_that_would_overflow_a_bias_is_not_folded_into_it(tmp_path):
    g, huge = OnnxGraph(), np.float32([2.0**127])
    total = g.add("Conv", g.input((1, 1, 1, 1)), np.ones((1, 1, 1, 1), "float32"), huge)
    g.add("Mul", total, np.float32(2))
    build = snugnet.compile(g.save(tmp_path / "net.onnx"))
    assert build.run(-huge.reshape(1, 1, 1, 1))[0].item() == 0


def test_nothing_cannot_be_resized_to_something(tmp_path):
    g = OnnxGraph()
    g.add("Resize", g.weights(0, 3), "", "", [2, 3], mode="linear")
    with pytest.raises(snugnet.InputError, match=r"cannot resize \[0, 3\], which is empty"):
        snugnet.compile(g.save(tmp_path / "net.onnx"))


@pytest.mark.parametrize(
    ("tensor", "message"),
    [
        (TensorProto(), "does not fit its type and shape"),
        (TensorProto(data_type=TensorProto.FLOAT, dims=[-1], raw_data=bytes(8)), r"shape \[-1\]"),
    ],
)
def test_a_tensor_in_an_attribute_is_checked_like_any_other(tensor, message, tmp_path):
    graph = OnnxGraph()
    graph.add("Constant", value=tensor)
    with pytest.raises(snugnet.InputError, match=message):
        snugnet.compile(graph.save(tmp_path / "net.onnx"))


def test_a_bool_is_never_quantized():
    m = Model("float32")
    m.conv(m.input((1, 4, 4, 2)), 3)
    records(behind_dequantize(m, zero_point=0), "small")[0].type = schema.TensorType.BOOL
    with pytest.raises(snugnet.InputError, match="bool"):
        compile_model(m.content(), "generic")


@pytest.mark.parametrize("kind", ["GlobalLpPool", "LpPool"])
def test_a_norm_has_a_positive_order(kind, tmp_path):
    graph, window = OnnxGraph(), {"kernel_shape": [2]} if kind == "LpPool" else {}
    graph.add(kind, graph.input((1, 1, 4)), p=0, **window)
    with pytest.raises(snugnet.InputError, match="no norm of the order 0"):
        snugnet.compile(graph.save(tmp_path / "net.onnx"))


@pytest.mark.parametrize(
    ("coding", "message"),
    [((np.nan, 0), "scale nan"), ((-1, 0), "scale -1"), ((1, 2**40), "zero point 1099")],
)
def test_a_scale_that_no_operator_uses_is_checked_too(coding, message):
    m = Model()
    m.reshape(m.input((1, 4), *coding), (4,))
    with pytest.raises(snugnet.InputError, match=message):
        compile_model(m.content(), "generic")


def test_the_header_tells_no_scale_that_is_not_a_number(tmp_path):
    graph = OnnxGraph()
    graph.add("DequantizeLinear", graph.input((4,), "int8"), np.float32("nan"), np.int8(0))
    snugnet.compile(graph.save(tmp_path / "net.onnx")).save(tmp_path)
    assert "NAN" not in (tmp_path / "net.h").read_text()


def test_an_output_that_only_inference_misses(tmp_path):
    g, one = OnnxGraph(), np.float32([1])
    g.add("Adagrad", g.input([]), np.int64(0), one, one, one, domain="ai.onnx.preview.training")
    with pytest.raises(snugnet.UnsupportedError, match=r"\(Adagrad\): the operator is not"):
        snugnet.compile(g.save(tmp_path / "net.onnx"))


def test_a_bias_that_would_overflow_its_rescaling_is_refused():
    m = Model("int16")
    m.conv(m.input((1, 3, 3, 2)), 2)
    bias = next(t for t in m.writer.graph.tensors if t.type == schema.TensorType.INT64)
    m.writer.model.buffers[bias.buffer].data = np.int64([5, -(2**54)]).view(np.uint8)
    with pytest.raises(snugnet.UnsupportedError, match="has over 47 bits"):
        compile_model(m.content(), "generic")


def test_shapes_of_too_many_axes_are_not_broadcast():
    m = Model("float32")
    shape = m.integers([1] * 48)
    m.apply("BROADCAST_ARGS", [shape, shape], m.writer.tensor("both", [48], "int32"))
    with pytest.raises(snugnet.UnsupportedError, match="a shape of 48 axes"):
        compile_model(m.content(), "generic")
