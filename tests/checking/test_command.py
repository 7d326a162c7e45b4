import json

import numpy as np
import pytest
from click.testing import CliRunner

import snugnet
from snugnet.checking.labels import checked_labels, count_right
from snugnet.cli import main
from snugnet.importers import import_model
from snugnet.ops.elementwise.add import Add
from support import needs
from support.models import Model
from support.onnx_graphs import OnnxGraph


@pytest.fixture
def model():
    needs.package("tflite_micro")
    model = Model()
    x = model.conv(model.input((1, 6, 6, 2)), 4)
    model.dense(model.add(x, model.depthwise(x)), 3, depth=6 * 6 * 4)
    return model


def check(*arguments):
    return CliRunner().invoke(main, ["check", *map(str, arguments)])


def make_additions_subtract(monkeypatch):
    """The fault is in the operator's field, so that it reaches whichever kernel is chosen."""
    monkeypatch.setattr(Add, "subtracts", property(lambda self: True, lambda self, value: None))


def test_labels_give_both_accuracies(model, tmp_path):
    path, (samples,) = model.save(tmp_path / "net.tflite"), model.samples(10)
    labels = snugnet.compile(path).run(samples)[0].reshape(10, -1).argmax(axis=1)
    labels[:3] += 1
    np.savez(tmp_path / "set.npz", x0=samples, label=labels)

    result = check(path, "--target", "cortex-m4", "--input", tmp_path / "set.npz")
    assert result.exit_code == 0, result.output
    assert "cortex-m4 agrees with TensorFlow Lite Micro on 10 inputs" in result.output
    assert result.output.count("7 of 10 right") == 2


def test_a_mismatch_names_the_first_layer(model, tmp_path, monkeypatch):
    monkeypatch.setattr("snugnet.kernels.selection.map_kernel", lambda factory, node: None)
    make_additions_subtract(monkeypatch)

    result = check(model.save(tmp_path / "net.tflite"), "--json")
    layer = json.loads(result.stdout)["first_layer"]
    assert (result.exit_code, layer["index"], layer["operator"]) == (1, 2, "ADD")


@pytest.mark.sweep
def test_the_reference_feeds_state_back_too(tmp_path, monkeypatch):
    needs.package("onnxruntime")
    g = OnnxGraph()
    total = g.add("Add", g.input([1, 3], name="total"), g.add("Tanh", g.input([1, 3])))
    path = g.save(tmp_path / "net.onnx", g.add("Identity", total), g.add("Neg", total))
    assert snugnet.compile(path, state="0:total").check()["agrees"]

    make_additions_subtract(monkeypatch)
    assert snugnet.compile(path, state="0:total").check()["first_layer"]["operator"] == "Add"


def test_litert_stands_in_where_micro_cannot_run(tmp_path):
    model = Model("uint8")
    model.conv(model.input((1, 4, 4, 2)), 3)
    report = snugnet.compile(model.save(tmp_path / "net.tflite")).check()
    assert (report["agrees"], report["reference"]) == (True, "LiteRT's reference kernels")


def test_a_missing_framework_gives_the_install_command(model, tmp_path, monkeypatch):
    monkeypatch.setattr("snugnet.checking.reference.is_installed", lambda framework: False)
    result = check(model.save(tmp_path / "net.tflite"))
    assert result.exit_code == 2
    assert 'pip install ".[check]"' in result.output


def test_labels_must_match_the_runs(model, tmp_path):
    build = snugnet.compile(model.save(tmp_path / "net.tflite"))
    with pytest.raises(snugnet.InputError, match="the inputs hold 4 runs"):
        build.check(*model.samples(4), labels=[0, 1])


def test_floats_are_quantized_with_a_note(model, tmp_path, caplog):
    build, (samples,) = snugnet.compile(model.save(tmp_path / "net.tflite")), model.samples(3)
    reals = (samples.astype(float) - model.inputs[0].zero_point) * model.inputs[0].scale
    np.testing.assert_array_equal(build.run(reals)[0], build.run(samples)[0])
    assert "input 0 is float, so it was quantized" in caplog.text


def scores_of(path, dtype, classes):
    model = Model(dtype)
    model.dense(model.input((1, 4)), classes)
    return import_model(model.save(path), {}).require_graph().outputs[0]


def test_nan_is_not_quantized(model, tmp_path):
    build = snugnet.compile(model.save(tmp_path / "net.tflite"))
    with pytest.raises(snugnet.InputError, match="It holds NaN"):
        build.run(np.full(build.report["inputs"][0]["shape"], np.nan))


def test_a_gpu_build_is_summed_up_in_its_own_terms(model, tmp_path):
    path = model.save(tmp_path / "net.tflite")
    arguments = ["compile", str(path), "--target", "opencl", "-o", str(tmp_path / "out")]
    shown = CliRunner().invoke(main, arguments).output
    assert "launched in a run" in shown
    assert "flash" not in shown


def test_labels_that_are_no_classes_are_named(tmp_path, caplog):
    scores = scores_of(tmp_path / "net.tflite", "int8", 3)
    for label in (0.5, np.nan, np.inf):
        with pytest.raises(snugnet.InputError, match="not all are whole numbers"):
            checked_labels([1, label], 2, scores)

    assert checked_labels([1.0, 2.0, 3.0], 3, scores).tolist() == [1, 2, 3]
    assert "are 0 to 2, so 1 label cannot be right" in caplog.text


def test_a_lone_score_is_read_through_its_scale(tmp_path):
    scores = scores_of(tmp_path / "net.tflite", "int16", 1)
    stored = np.array([[0.2], [0.8]]) / scores.scale + scores.zero_point
    assert count_right(stored.astype("i2"), scores, np.array([0, 1])) == 2


def test_an_input_may_be_named_like_labels(tmp_path):
    model = Model()
    model.add(model.input((1, 4)), model.input((1, 4)))
    x, y = model.samples(2)
    np.savez(tmp_path / "set.npz", x=x, y=y)

    result = check(model.save(tmp_path / "net.tflite"), "--input", tmp_path / "set.npz", "--json")
    report = json.loads(result.stdout)
    assert (report["agrees"], report["runs"], report["right"]) == (True, 2, None)


def test_an_empty_archive_is_not_taken_for_no_input(model, tmp_path):
    np.savez(tmp_path / "set.npz")
    result = check(model.save(tmp_path / "net.tflite"), "--input", tmp_path / "set.npz")
    assert (result.exit_code, "holds no array" in result.output) == (2, True)
