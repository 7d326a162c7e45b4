"""What a newer converter adds to a file is refused by name, and a sound file is never damaged."""

import inspect
import re

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from onnx import helper

import snugnet
from snugnet.importers.tflite.known_fields import FIELD_COUNTS
from snugnet.pin import pin_model
from support.models import Model
from support.onnx_graphs import OnnxGraph, runtime_outputs


def dense():
    m = Model()
    x = m.input((1, 4))
    m.writer.signature("serving_default", {"x": x}, {"y": m.dense(x, 3)})
    return m


def refusal(path, **options):
    with pytest.raises(snugnet.UnsupportedError) as caught:
        snugnet.compile(path, **options)
    assert "damaged" not in str(caught.value).replace(str(path), "")
    return str(caught.value)


def test_every_field_of_the_schema_is_known_or_has_a_name():
    found = re.findall(
        r"def (\w+)Start\(builder\):\s+builder.StartObject\((\d+)\)", inspect.getsource(schema)
    )
    counts = {name: int(count) for name, count in found if name in FIELD_COUNTS}
    counts["FullyConnectedOptions"] -= 1  # Its quant_spec is refused.
    assert counts == FIELD_COUNTS


def weights(m):
    return next(tensor for tensor in m.writer.graph.tensors if tensor.name == "weights")


def with_quant_spec(m):
    m.writer.graph.operators[0].builtinOptions.quantSpec = [1, 2, 3]


def with_square_blocks(m):
    weights(m).quantization.detailsType = schema.QuantizationDetails.BlockwiseQuantization
    weights(m).quantization.details = schema.BlockwiseQuantizationT(blockShape=[2, 2])


def with_small_floats(m):
    weights(m).type = schema.TensorType.FLOAT8_E5M2


def with_newer_compression(m):
    builder, model = flatbuffers.Builder(), m.writer.model
    builder.StartObject(1)
    builder.PrependUint32Slot(0, 2, 1)
    builder.Finish(builder.EndObject())
    model.metadata = [schema.MetadataT("COMPRESSION_METADATA", len(model.buffers))]
    model.buffers.append(schema.BufferT(data=np.frombuffer(builder.Output(), np.uint8)))


def with_further_options(m):
    operator = m.writer.graph.operators[0]
    operator.builtinOptions2Type = schema.BuiltinOptions2.DilateOptions
    operator.builtinOptions2 = schema.DilateOptionsT()


def with_a_stale_shape(m):
    m.writer.graph.tensors[m.unread[0].index].shape = []


def with_a_tiny_scale(m):
    m.writer.graph.tensors[m.unread[0].index].quantization.scale = [1e-20]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (with_quant_spec, "(FULLY_CONNECTED): it has the field quant_spec of FullyConnected"),
        (with_square_blocks, "'weights' has the quantization details BlockwiseQuantization"),
        (with_small_floats, "'weights' has the type float8_e5m2"),
        (with_newer_compression, "COMPRESSION_METADATA has the unknown version 2"),
        (with_further_options, "builtin_options_2"),
        (with_a_stale_shape, "has the shape [], but its inputs give 3 elements"),
        (with_a_tiny_scale, "scale is far too small"),
        (lambda m: setattr(m.writer.model, "version", 4), "schema version is 4"),
    ],
)
def test_what_a_sound_file_may_hold_is_refused_by_name(change, words, tmp_path):
    change(m := dense())
    assert words in refusal(m.save(tmp_path / "net.tflite"))


def test_an_empty_quant_spec_says_nothing(tmp_path):
    m = dense()
    m.writer.graph.operators[0].builtinOptions.quantSpec = []
    assert snugnet.compile(m.save(tmp_path / "net.tflite")).report["kernels"] == 1


def test_a_file_that_does_not_compile_for_a_new_field_can_be_pinned(tmp_path):
    with_quant_spec(m := dense())
    pin_model(m.save(tmp_path / "net.tflite"), tmp_path / "pinned.tflite")
    assert "quant_spec" in refusal(tmp_path / "pinned.tflite")


@pytest.mark.parametrize(
    "table",
    [
        *("Model", "SubGraph", "Buffer", "OperatorCode", "SignatureDef", "TensorMap"),
        *("Operator", "FullyConnectedOptions", "Tensor", "QuantizationParameters"),
    ],
)
def test_a_field_of_a_later_schema_is_refused_by_its_number(table, tmp_path, monkeypatch):
    def start(builder):
        builder.StartObject(21)
        builder.PrependInt32Slot(20, 1, 0)

    monkeypatch.setattr(schema, f"{table}Start", start)
    assert f"the field number 20 of {table}" in refusal(dense().save(tmp_path / "net.tflite"))


def test_options_after_the_flatbuffer_are_read(tmp_path):
    m = Model("float32")
    x, filters = m.input((1, 2, 2, 1)), m.constant((1, 2, 2, 1))
    inputs = [x, filters, m.constant((1,))]
    m.apply("CUSTOM:Convolution2DTransposeBias", inputs, m.tensor((1, 4, 4, 1)))
    operator = m.writer.graph.operators[0]
    operator.largeCustomOptionsOffset, operator.largeCustomOptionsSize = 2048, 12
    content = m.content().ljust(2048, b"\0") + np.int32([1, 2, 2]).tobytes()
    (path := tmp_path / "net.tflite").write_bytes(content)
    assert snugnet.compile(path).report["outputs"][0]["shape"] == [1, 4, 4, 1]


def test_an_operator_that_bends_the_onnx_standard_is_refused_as_itself(tmp_path):
    """A determinant takes matrices, and this has a vector."""
    g = OnnxGraph()
    g.add("Det", g.add("Reshape", g.input([1, 32]), g.add("Abs", [32])))
    assert "(Det): the operator is not supported" in refusal(g.save(tmp_path / "net.onnx"))


def test_a_shape_that_does_not_fit_is_not_the_fault_of_the_file(tmp_path):
    g = OnnxGraph()
    g.add("MatMul", g.input([1, "features"]), g.weights(4, 2))
    assert "with --shape" in refusal(g.save(tmp_path / "net.onnx"), shape="x=1x5")


def test_a_branch_that_never_runs_may_not_fit(tmp_path):
    def arm(*node):
        result = helper.make_empty_tensor_value_info("y")
        return helper.make_graph([helper.make_node(node[0], node[1:], ["y"])], "arm", [], [result])

    g = OnnxGraph()
    x, flag = g.input([3]), g.input([], "bool", "flag")
    far = g.add("Abs", np.int64(7))
    g.add("If", flag, then_branch=arm("Neg", x), else_branch=arm("Gather", x, far))
    path = g.save(tmp_path / "net.onnx")
    assert runtime_outputs(path, [np.float32([[1, 2, 3]]), [np.array(True)]])
    assert "an index lies outside" in refusal(path)
