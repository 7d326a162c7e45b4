"""The strongest reference is used, and a wrong one is not held against the build."""

from itertools import count

import numpy as np
import onnx
import pytest

import snugnet
from fuzz import onnx_graphs, tflite_graphs
from snugnet.checking import evidence, harness, reference
from snugnet.checking.frameworks.interpreters import _INTERPRETERS
from snugnet.checking.frameworks.request import ONNX_EVALUATOR
from support import needs
from support.models import Model
from support.onnx_graphs import OnnxGraph
from support.subgraphs import Nesting

MICRO, LITERT = "TensorFlow Lite Micro", "LiteRT's reference kernels"


@pytest.fixture(autouse=True)
def frameworks():
    for package in ("tflite_micro", "ai_edge_litert", "onnxruntime"):
        needs.package(package)


def checked(model, tmp_path, *arrays, **options):
    return snugnet.compile(model.save(tmp_path / "net.tflite"), **options).check(*arrays)


def test_micro_computes_the_layers_of_a_model_that_it_cannot_run(tmp_path):
    m = Model()
    x = m.dense(m.dense(m.input((4, 64)), 64), 64)
    m.unchanged("TILE", [x, m.integers([1, 2])], (4, 128))
    report = checked(m, tmp_path)
    assert (report["agrees"], report["reference"]) == (True, f"{MICRO} and {LITERT}")
    assert (report["outputs"][0]["largest_error"], report["compared_layers"]) == (0, 0)


def test_micro_gets_the_real_extent_of_a_free_axis(tmp_path):
    m = Model()
    m.dense(m.input((1, 16)), 8)
    for tensor in (*m.inputs, *m.unread):
        m.writer.graph.tensors[tensor.index].shapeSignature = [-1, tensor.shape[1]]
    report = checked(m, tmp_path, shape="0=5x16")
    assert (report["agrees"], report["reference"]) == (True, MICRO)


def counting_loop(step):
    """Applies one int8 layer until a counter, which moves by `step`, reaches 20."""

    def is_unfinished(m, count, x):
        return [m.apply("LESS", [count, m.integers(20)], m.plain((), "bool"))]

    def trip(m, count, x):
        y = m.dense(x, 16, scale=x.scale, zero_point=x.zero_point, factors=0.004)
        return [m.apply("ADD", [count, m.integers(step)], m.plain((), "int32"), "AddOptions"), y]

    m = Nesting()
    _, y = m.while_([m.integers(0), m.input((1, 16))], is_unfinished, trip)
    m.unchanged("TILE", [y, m.integers([1, 2])], (1, 32))
    return m


@pytest.mark.sweep
def test_an_int8_loop_is_held_to_micro_trip_by_trip(tmp_path):
    report = checked(counting_loop(1), tmp_path)
    assert report["agrees"]
    assert [output["largest_error"] for output in report["outputs"]] == [0, 0]
    assert not any("end_to_end_error" in output for output in report["outputs"])


@pytest.mark.sweep
def test_each_reference_has_a_limited_time(tmp_path, monkeypatch):
    monkeypatch.setattr(harness, "_LEAST_SECONDS", 0.2)
    monkeypatch.setattr(reference, "_PATIENCE", 1)
    with pytest.raises(snugnet.ToolError, match="LiteRT did not finish a run"):
        checked(counting_loop(0), tmp_path)


def test_a_departure_from_micro_is_explained(tmp_path):
    m = Model()
    m.dense(m.relu(m.input((1, 16), 0.1, 0), "RELU6", scale=6 / 255, zero_point=-128), 4)
    report = checked(m, tmp_path)
    (note,) = report["notes"]
    assert report["agrees"]
    assert note.startswith(f"On purpose, operator 0 (RELU6) differs from {MICRO}")


def test_int8_weights_on_floats_are_held_to_float_precision(tmp_path):
    m = Model("float32/int8")
    m.dense(m.input((1, 32)), 8)
    report = checked(m, tmp_path)
    assert report["agrees"]
    assert report["outputs"][0]["allowed"] < 1e-3


def test_a_reference_that_drifts_is_outvoted(tmp_path):
    m = Model("float32")
    m.mean(m.input((1, 400, 400, 1)), [1, 2])
    report = checked(m, tmp_path, np.full((1, 400, 400, 1), 0.7))
    assert report["agrees"]
    assert "the references disagree" in report["notes"][0]


@pytest.mark.sweep
def test_dynamic_quantization_agrees_layer_by_layer(tmp_path):
    g = OnnxGraph()
    x = g.input([64, 64])
    for _ in range(4):
        stored = g.add("DynamicQuantizeLinear", x)
        g.nodes[-1].output.extend([scale := f"{stored}_scale", zero := f"{stored}_zero"])
        sums = g.add("MatMulInteger", stored, g.rng.integers(-127, 128, (64, 64), np.int8), zero)
        x = g.add("Mul", g.add("Cast", sums, to=1), g.add("Mul", scale, np.float32(0.002)))
        x = g.add("Tanh", x)
    report = snugnet.compile(g.save(tmp_path / "net.onnx")).check(g.weights(100, 64, 64))
    assert report["agrees"]
    assert "end_to_end_error" in report["outputs"][0]


@pytest.mark.sweep
def test_rounding_that_folded_layers_change_is_no_difference(tmp_path):
    g = OnnxGraph()
    x = g.add("Conv", g.input([1, 4, 32, 32]), g.weights(8, 4, 3, 3))
    x = g.add("BatchNormalization", x, *(np.abs(g.weights(8)) for _ in range(4)))
    g.add("Cast", g.add("Mul", x, np.float32(1000)), to=6)
    report = snugnet.compile(g.save(tmp_path / "net.onnx")).check()
    assert report["agrees"]
    assert report["outputs"][0]["end_to_end_error"] == 1


@pytest.mark.sweep
def test_a_dynamically_quantized_lstm_is_held_to_its_real_weights(tmp_path):
    g = OnnxGraph()
    matrices = (g.rng.integers(-60, 60, (1, depth, 12), np.int8) for depth in (4, 3))
    coding = np.float32([0.01]), np.int8([0])
    inputs = g.input([5, 1, 4]), *matrices, *[""] * 5, *coding, *coding
    g.add("DynamicQuantizeLSTM", *inputs, domain="com.microsoft", hidden_size=3)
    report = snugnet.compile(g.save(tmp_path / "net.onnx")).check()
    assert report["agrees"]
    assert "onnxruntime also quantizes its activations" in report["notes"][0]


def test_the_evaluator_is_not_asked_about_the_lengths_that_it_ignores(tmp_path):
    g = OnnxGraph()
    g.add("GRU", g.input([5, 1, 4]), g.weights(1, 9, 4), g.weights(1, 9, 3), "", np.int32([2]))
    run = _INTERPRETERS[ONNX_EVALUATOR]
    with pytest.raises(RuntimeError, match="ignores the sequence_lens of a GRU"):
        run(g.save(tmp_path / "net.onnx").read_bytes())


def has_a_framework(specimen):
    """The generator also draws opsets that onnxruntime does not take yet."""
    if specimen.suffix != ".onnx":
        return set(specimen.operators).isdisjoint(tflite_graphs.plugins.NAMES)
    return all(each.version <= 23 for each in onnx.load_from_string(specimen.content).opset_import)


@pytest.mark.parametrize("first_seed", [1, 100])
@pytest.mark.parametrize("graphs", [tflite_graphs, onnx_graphs], ids=["tflite", "onnx"])
@pytest.mark.sweep
def test_every_layer_of_a_random_graph_agrees(graphs, first_seed, tmp_path, monkeypatch):
    monkeypatch.setattr(evidence, "_ENOUGH_DISTINCT", 1000)
    specimen = next(filter(has_a_framework, map(graphs.generate, count(first_seed))))
    (path := tmp_path / f"net{specimen.suffix}").write_bytes(specimen.content)
    report = snugnet.compile(path).check(*specimen.samples)
    assert (report["agrees"], report["compared_layers"] > 0) == (True, True)
