"""Quantizing ONNX files: what becomes integer, and what the written file keeps."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import snugnet
from snugnet.importers import import_model
from snugnet.quantizer.equalizing import equalize
from snugnet.quantizer.fitting import fit_weights
from snugnet.quantizer.onnx import OnnxNetwork
from snugnet.quantizer.ranges import find_grids
from snugnet.quantizer.samples import Samples
from snugnet.quantizer.simulation import Simulation, relative_error
from support.onnx_graphs import OnnxGraph, runtime, runtime_outputs

HALF = np.float32(0.5)


@pytest.fixture(autouse=True)
def _has_runtime():
    runtime()


def batch_norm(g, x, channels):
    scale, bias, mean = (g.weights(channels) + centre for centre in (1, 0, 0))
    return g.add("BatchNormalization", x, scale, bias, mean, np.abs(g.weights(channels)) + HALF)


def dense(g, x, depth, channels):
    return g.add("Add", g.add("MatMul", x, g.weights(depth, channels)), g.weights(channels))


def mobile_block(g):
    x = g.add("Div", g.input([1, 4, 8, 8]), np.abs(g.weights(4, 1, 1)) + HALF)
    y = batch_norm(g, g.add("Conv", x, g.weights(4, 1, 3, 3), group=4, pads=[1] * 4), 4)
    y = g.add("Mul", y, g.add("Sigmoid", y))
    gate = g.add("HardSigmoid", g.add("Conv", g.add("GlobalAveragePool", y), g.weights(4, 4, 1, 1)))
    g.add("Concat", g.add("Add", x, g.add("Mul", y, gate)), y, axis=1)


def transposed_convolutions(g):
    x = g.add("ConvTranspose", g.input([1, 4, 6]), g.weights(4, 3, 3), strides=[2], group=2)
    x = g.add("Relu", batch_norm(g, x, 6))
    g.add("ConvTranspose", x, g.weights(6, 2, 4), strides=[2], pads=[1, 1])


def matrices(g):
    x = g.add("Gemm", g.input([5, 3]), g.weights(4, 5), g.weights(4), transA=1, transB=1, alpha=0.5)
    g.add("MatMul", g.weights(6, 3), batch_norm(g, x, 4))


def attention(g, mask=None):
    x = g.add("Gather", g.weights(9, 8) * 3, g.input([1, 6], "int64"))
    query, key, value = (dense(g, x, 8, 8) for _ in range(3))
    scores = g.add("MatMul", query, g.add("Transpose", key, perm=[0, 2, 1]))
    scores = g.add("Div", scores, np.float32(3))
    scores = scores if mask is None else g.add("Add", scores, mask)
    g.add("MatMul", g.add("Softmax", scores), value)


def masked_attention(g):
    attention(g, np.triu(np.full((6, 6), -np.inf, "float32"), 1))


def attention_operator(g):
    g.opset, x = 23, g.input([1, 6, 8])
    g.add("Attention", *(dense(g, x, 8, 8) for _ in range(3)), q_num_heads=2, kv_num_heads=2)


def einsums(g):
    x = g.add("Einsum", g.weights(2, 3, 8), g.input([1, 6, 8]), equation="hdc,...c->...hd")
    scores = g.add("Einsum", x, x, equation="bihd,bjhd->bhij")
    x = g.add("Einsum", g.add("Softmax", scores), x, equation="bhij,bjhd->bihd")
    g.add("Einsum", x, g.weights(3, 2, 4), equation="bihd,dhc")


def einsum_that_is_no_product(g):
    g.add("Einsum", dense(g, g.input([4, 8]), 8, 4), g.weights(4, 3), equation="ii,ij->j")


def stacked_cells(g):
    x, weights = g.input([7, 1, 5]), (g.weights(2, 16, 5), g.weights(2, 16, 4), g.weights(2, 32))
    x = g.add("LSTM", x, *weights, hidden_size=4, direction="bidirectional")
    x = g.add("Reshape", x, [7, 1, 8])
    last = g.add("GRU", x, g.weights(1, 12, 8), g.weights(1, 12, 4), hidden_size=4)
    g.nodes[-1].output[:] = ["", last]
    g.add("RNN", last, g.weights(1, 3, 4), g.weights(1, 3, 3), hidden_size=3)


def packed_state_in_a_branch(g):
    x, state = g.input([1, 1, 5]), g.input([2, 1, 4], name="state")
    states = [g.add("Slice", state, [k], [k + 1]) for k in range(2)]
    condition = g.add("Equal", g.add("Size", x), 5)
    g.add("LSTM", x, g.weights(1, 16, 5), g.weights(1, 16, 4), "", "", *states, hidden_size=4)
    g.nodes[-1].output[:] = ["", "h", "c"]
    body = [g.nodes.pop(), helper.make_node("Concat", ["h", "c"], ["packed"], axis=0)]
    branch = helper.make_graph(body, "branch", [], [helper.make_empty_tensor_value_info("packed")])
    g.add("If", condition, then_branch=branch, else_branch=branch)


def hybrid(g):
    steps = g.add("DynamicQuantizeLinear", g.input([2, 8]))
    g.nodes[-1].output.extend(["scale", "zero"])
    weights = g.rng.integers(0, 256, (8, 3)).astype("uint8")
    sums = g.add("MatMulInteger", steps, weights, "zero", np.uint8(120))
    scales = g.add("Mul", "scale", np.float32([0.01, 0.02, 0.03]))
    g.add("Mul", g.add("Cast", sums, to=TensorProto.FLOAT), scales)


def float16(g):
    g.add("Relu", g.add("MatMul", g.input([2, 8], "float16"), g.weights(8, 3).astype("float16")))


def old_resize(g):
    g.opset, x = 10, g.add("Conv", g.input([1, 2, 9, 9]), g.weights(3, 2, 1, 1))
    g.add("Resize", x, np.float32([1, 1, 0.6, 0.6]))


def float_front_end(g):
    x = g.add("Log", g.add("ReduceSumSquare", g.add("Mul", g.input([4, 6, 3]), HALF), axes=[2]))
    dense(g, g.add("Flatten", x), 6, 3)


FORMS = {
    mobile_block: ([], 3),
    transposed_convolutions: ([], 2),
    matrices: ([], 2),
    attention: ([], 3),
    masked_attention: (["Add", "Mul", "Softmax"], 3),
    attention_operator: ([], 3),
    einsums: ([], 2),
    einsum_that_is_no_product: (["Einsum"], 1),
    stacked_cells: ([], 6),
    packed_state_in_a_branch: ([], 2),
    hybrid: ([], 1),
    float16: ([], 1),
    old_resize: ([], 1),
    float_front_end: (["Log", "Mul", "ReduceSumSquare"], 1),
}
"""With the operators that stay float, and the number of layers once others are folded in."""


def written(folder, build, bits=8, has_int4=False):
    """The network, its plan, and the samples. The file is standard, and near the original."""
    build(g := OnnxGraph())
    source, path = g.save(folder / "float.onnx"), folder / "small.onnx"
    model = import_model(source)
    graph, network = model.require_graph(), OnnxNetwork(model)
    samples = [
        g.rng.normal(size=(24, *t.shape)).astype("f4")
        if t.is_float
        else g.rng.integers(9, size=(24, *t.shape))
        for t in graph.inputs
    ]
    simulation = Simulation(network, graph, {}, Samples(samples, None), lambda stage: None)
    exact = equalize(simulation)
    grids = {key: each.get(bits, each[8]) for key, each in find_grids(simulation, exact).items()}
    plan = fit_weights(simulation, replace(exact, grids=grids), network.layers * has_int4)
    path.write_bytes(network.write(plan))

    onnx.checker.check_model(path, full_check=True)
    types = [helper.tensor_dtype_to_np_dtype(i.type.tensor_type.elem_type) for i in g.inputs]
    (expected,) = runtime_outputs(source, list(map(np.ndarray.astype, samples, types)))
    allowed = 0.2 if has_int4 else 0.05
    for is_optimized in (False, True):
        (found,) = runtime_outputs(path, samples, is_optimized=is_optimized)
        assert relative_error(found, expected) < allowed
    return network, plan, samples


@pytest.mark.parametrize("build", FORMS)
def test_what_becomes_integer(tmp_path, build):
    network, plan, _ = written(tmp_path, build)
    assert (sorted(set(network.float_operators(plan))), len(network.layers)) == FORMS[build]


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("build", "bits"), [(mobile_block, 16), (attention, 8), (packed_state_in_a_branch, 16)]
)
def test_the_build_agrees_with_onnxruntime(tmp_path, build, bits):
    _, _, samples = written(tmp_path, build, bits)
    assert snugnet.compile(tmp_path / "small.onnx").check(*samples)["agrees"]


@pytest.mark.parametrize(
    ("bits", "has_int4", "stored"), [(16, False, TensorProto.INT16), (8, True, TensorProto.INT4)]
)
def test_other_widths_stay_integer(tmp_path, bits, has_int4, stored):
    network, plan, _ = written(tmp_path, transposed_convolutions, bits, has_int4)
    assert network.float_operators(plan) == []
    assert stored in {t.data_type for t in onnx.load(tmp_path / "small.onnx").graph.initializer}


def long_recurrence(g, kind, gain, **attributes):
    rows = 32 * {"GRU": 3, "LSTM": 4}[kind]
    scale = np.float32(gain / 0.3 / 32**0.5)
    weights = g.weights(1, rows, 8), g.weights(1, rows, 32) * scale, g.weights(1, 2 * rows)
    g.add(kind, g.input([200, 1, 8]), *weights, hidden_size=32, **attributes)


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("kind", "gain", "attributes", "is_integer"),
    [
        ("GRU", 1, {}, True),
        ("LSTM", 1, {}, True),
        ("GRU", 3, {}, False),
        ("LSTM", 4.5, {}, False),
        ("LSTM", 1, {"clip": 2.0}, False),
    ],
)
def test_cells_are_integer_only_if_they_stay_close(tmp_path, kind, gain, attributes, is_integer):
    long_recurrence(g := OnnxGraph(), kind, gain, **attributes)
    samples, path = g.rng.normal(size=(48, 200, 1, 8)).astype("f4"), tmp_path / "small.onnx"
    report = snugnet.quantize(g.save(tmp_path / "float.onnx"), samples[:40], path, target="generic")

    assert report["float_operators"] == ({} if is_integer else {kind: 1})
    assert [(layer["weights"], layer["activations"]) for layer in report["layers"]] == [
        ("int8", "int8" if is_integer else "float32")
    ] * 2
    assert snugnet.compile(path, target="generic").check(samples[40:])["agrees"]


def test_no_byte_is_signed_since_onnxruntime_would_saturate(tmp_path):
    written(tmp_path, attention)
    types = {t.data_type for t in onnx.load(tmp_path / "small.onnx").graph.initializer}
    assert types & {TensorProto.INT8, TensorProto.UINT8} == {TensorProto.UINT8}


def test_channels_are_linked_only_through_what_commutes(tmp_path):
    def build(g):
        x = g.add("Relu", g.add("Conv", g.input([1, 2, 6, 6]), g.weights(4, 2, 3, 3)))
        x = g.add("Conv", g.add("MaxPool", x, kernel_shape=[2, 2]), g.weights(4, 4, 1, 1))
        g.add("Conv", g.add("Tanh", x), g.weights(3, 4, 1, 1))

    network, _, _ = written(tmp_path, build)
    first, second, _ = network.layers
    assert [(link.writers, link.readers) for link in network.links] == [((first,), (second,))]


def test_ends_and_metadata_are_kept(tmp_path):
    g = OnnxGraph(9)
    x = g.add("Conv", g.input(["batch", 2, "time"], name="sound"), g.weights(4, 2, 3))
    hidden = g.add("Clip", batch_norm(g, x, 4), min=0.0, max=6.0)
    total = g.add("Add", g.add("ReduceMean", hidden, axes=[2], keepdims=0), g.input(["batch", 4]))
    model = onnx.load(g.save(tmp_path / "float.onnx", total, hidden))
    model.doc_string = "Hears."
    helper.set_model_props(model, {"classes": "yes,no"})
    onnx.save(model, tmp_path / "float.onnx", save_as_external_data=True, size_threshold=64)

    samples = [g.weights(100, *shape).clip(-HALF, HALF) for shape in [(1, 2, 10), (1, 4)]]
    path, options = tmp_path / "small.onnx", {"target": "host", "shape": {"sound": (1, 2, 10)}}
    report = snugnet.quantize(tmp_path / "float.onnx", samples, path, **options)
    assert report["float_operators"] == {}
    assert max(output["relative_error"] for output in report["outputs"]) < 0.1

    small = onnx.load(path, load_external_data=False)
    assert (small.doc_string, small.metadata_props) == (model.doc_string, model.metadata_props)
    assert [info.name for info in small.graph.input] == ["sound", "x"]
    assert [info.name for info in small.graph.output] == [total, hidden]
    assert not any(tensor.external_data for tensor in small.graph.initializer)
    with pytest.raises(snugnet.InputError, match="already quantized"):
        snugnet.quantize(path, samples, tmp_path / "again.onnx")
