"""`check` passes right code, and fails code that is wrong in the ways that tolerances hide."""

import re
from dataclasses import replace

import numpy as np
import pytest

import snugnet
from snugnet import pipeline
from snugnet.numerics.activation import Clamping
from support import needs
from support.commands import command
from support.models import Model
from support.onnx_graphs import OnnxGraph


@pytest.fixture(autouse=True)
def frameworks():
    for package in ("tflite_micro", "ai_edge_litert", "onnxruntime"):
        needs.package(package)


@pytest.fixture
def tamper(monkeypatch):
    """Gives `net_run` another body in every build, which may call the true one as `real_run`."""

    def replace_run(body):
        def tampered(*arguments):
            code = print_program(*arguments)
            text, count = re.subn(r"int net_run\(void\)", "int real_run(void)", code.files["net.c"])
            assert count == 1
            text += f"#include <string.h>\nint net_run(void) {{ {body}; return 0; }}\n"
            return replace(code, files={**code.files, "net.c": text})

        print_program = pipeline.print_program
        monkeypatch.setattr(pipeline, "print_program", tampered)

    return replace_run


def filling(byte):
    return f"memset((void *)net_output_0(), {byte}, NET_OUTPUT_0_BYTES)"


def saturated(folder):
    """Its output is 127 for every input."""
    m = Model()
    m.dense(m.dense(m.input((1, 16)), 8), 2, bias=10**6)
    return m.save(folder / "net.tflite")


def many_classes(folder):
    """Nearly all of its scores are the least, and its SHAPE has a free batch."""
    m = Model()
    x = m.input((1, 16))
    m.writer.graph.tensors[x.index].shapeSignature = [-1, 16]
    scores = m.dense(x, 600, scale=0.2)
    shape = m.apply("SHAPE", [scores], m.tensor((2,), dtype="int32"), "ShapeOptions", outType=2)
    m.softmax(m.unchanged("RESHAPE", [scores, shape], scores.shape))
    return m.save(folder / "net.tflite")


def quantized_onnx(g, x, scale=0.05):
    coding = np.float32(scale), np.int8(0)
    return g.add("DequantizeLinear", g.add("QuantizeLinear", x, *coding), *coding)


def quantized_layers(g, count, classes):
    x = quantized_onnx(g, g.input([1, 16]), 0.02)
    for width in [16] * (count - 1) + [classes]:
        stored = g.rng.integers(-127, 128, (16, width), np.int8)
        weights = g.add("DequantizeLinear", stored, np.float32(0.004))
        x = quantized_onnx(g, g.add("MatMul", x, weights))
    return x


def few_classes(folder):
    g = OnnxGraph()
    g.add("ArgMax", quantized_layers(g, 1, 4), axis=1)
    return g.save(folder / "net.onnx")


def faint(folder):
    g = OnnxGraph()
    g.add("Mul", g.add("Tanh", g.input([1, 8])), np.float32(1e-9))
    return g.save(folder / "net.onnx")


@pytest.mark.parametrize(
    ("write", "byte"), [(saturated, 127), (many_classes, 128), (few_classes, 0), (faint, 0)]
)
@pytest.mark.sweep
def test_the_likeliest_constant_fails_where_the_code_passes(write, byte, tamper, tmp_path):
    path = write(tmp_path)
    assert command("check", path).exit_code == 0
    tamper(filling(byte))
    assert command("check", path).exit_code == 1


def test_one_given_input_does_not_let_a_constant_pass(tamper, tmp_path):
    m = Model()
    m.relu(m.input((1, 4), zero_point=0))
    path, negative = m.save(tmp_path / "net.tflite"), np.int8([[-1, -2, -3, -4]])
    tamper(filling(0))
    report = snugnet.compile(path).check(negative)
    assert (report["agrees"], report["runs"], report["added_runs"]) == (False, 1, 8)


def test_a_model_with_shape_arithmetic_is_held_to_every_bit(tamper, tmp_path):
    tamper("real_run(); ((int8_t *)net_output_0())[7] ^= 1")
    report = snugnet.compile(many_classes(tmp_path)).check()
    assert (report["agrees"], report["reference"]) == (False, "TensorFlow Lite Micro")


@pytest.mark.sweep
def test_steps_may_add_up_but_no_layer_may_take_two(tamper, tmp_path):
    g = OnnxGraph()
    quantized_layers(g, 8, 16)
    path = g.save(tmp_path / "net.onnx")
    samples = g.rng.uniform(-2, 2, (300, 16))
    report = snugnet.compile(path).check(samples)
    assert report["agrees"]
    assert report["outputs"][0]["end_to_end_error"] > 0.07

    tamper("real_run(); ((float *)net_output_0())[3] += 0.05f")
    assert not snugnet.compile(path).check(samples)["agrees"]


def test_a_fault_of_the_build_alone_is_not_excused_by_its_layers(tamper, monkeypatch, tmp_path):
    tamper("real_run(); ((int8_t *)net_output_0())[0] ^= 1")
    build = snugnet.compile(saturated(tmp_path))
    monkeypatch.undo()
    report = build.check()
    assert (report["agrees"], report["first_layer"], report["compared_layers"]) == (False, None, 2)


@pytest.mark.sweep
def test_a_wrong_fold_is_found_in_its_layers(monkeypatch, tmp_path):
    g = OnnxGraph()
    g.add("Tanh", g.add("Relu", g.add("Conv", g.input([1, 2, 4, 4]), g.weights(3, 2, 3, 3))))
    monkeypatch.setattr(Clamping, "clamped", lambda self, bounds: self)
    report = snugnet.compile(g.save(tmp_path / "net.onnx")).check()
    assert (report["agrees"], report["first_layer"]["operator"]) == (False, "Relu")


def test_it_tells_of_an_output_that_never_moved(tmp_path):
    report = snugnet.compile(saturated(tmp_path)).check()
    (note,) = report["notes"]
    assert (report["agrees"], note.startswith("No input moved output 0")) == (True, True)


@pytest.mark.sweep
def test_it_does_not_agree_when_nothing_moves(tmp_path):
    g = OnnxGraph()
    g.add("Greater", g.input([1, 4]), np.float32(1e6))
    path = g.save(tmp_path / "net.onnx")
    result = command("check", path)
    assert (result.exit_code, "could not be checked" in result.output) == (1, True)
    assert snugnet.compile(path).check(np.float32([[2e6, 0, 0, 0]]))["agrees"]


def test_fainter_and_louder_inputs_are_tried(tmp_path):
    g = OnnxGraph()
    g.add("Greater", g.input([1, 4]), np.float32(100))
    assert snugnet.compile(g.save(tmp_path / "net.onnx")).check()["agrees"]
