"""`snugnet quantize` and `snugnet.quantize`, from file to file."""

import json
import sys

import numpy as np
import pytest

import snugnet
from snugnet.importers import import_model
from snugnet.quantizer.samples import split_samples
from support import needs
from support.commands import command, snapshot
from support.models import Model, small_network


@pytest.fixture(autouse=True)
def litert():
    needs.package("ai_edge_litert")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    m = small_network("float32")
    m.save(tmp_path / "net.tflite")
    np.save(tmp_path / "x.npy", m.samples(40)[0])
    monkeypatch.chdir(tmp_path)
    return tmp_path


def quantize(*words, model="net.tflite", output="small.tflite"):
    return command("quantize", model, "--input", "x.npy", "-o", output, *words)


def test_it_writes_the_same_standard_file_each_time_and_reports_on_it(folder):
    inputs = np.load("x.npy")
    (scores,) = snugnet.compile("net.tflite").run(inputs)
    np.save("y.npy", scores.argmax(axis=-1).ravel())
    result = quantize("--labels", "y.npy", "--target", "generic")
    assert result.exit_code == 0
    for words in ("on 32 samples", "on 8 others", "RAM", "Flash", "Loses most", "100.0%"):
        assert words in result.stdout
    assert result.stderr.count("Rounding the weights of layer") == 1

    report = snugnet.quantize("net.tflite", inputs, "again.tflite", target="generic")
    assert (folder / "again.tflite").read_bytes() == (folder / "small.tflite").read_bytes()
    assert 0 < report["outputs"][0]["relative_error"] < 0.05
    assert report["after"]["ram_bytes"] < report["before"]["ram_bytes"]
    assert report["float_operators"] == {}

    build = snugnet.compile("small.tflite")
    assert build.report["inputs"][0]["name"] == "image"
    assert np.abs(build.run(inputs)[0] - scores).max() < 0.03


@pytest.mark.sweep
def test_flash_gives_int4_to_the_layer_that_misses_it_least(tmp_path):
    m = Model("float32")
    x = m.input((1, 6, 6, 32))
    m.add(m.conv(x, 32), m.multiply(m.conv(x, 32), m.tensor((1,), data=[0.02])))
    path, output = m.save(tmp_path / "net.tflite"), tmp_path / "small.tflite"
    samples = m.samples(20)
    whole = snugnet.quantize(path, samples, output)["after"]["flash_bytes"]

    report = snugnet.quantize(path, samples, output, flash=whole - 1500)
    assert [layer["weights"] for layer in report["layers"]] == ["int8", "int4"]
    assert report["after"]["flash_bytes"] <= whole - 1500
    assert report["after"]["instructions"] > 0
    assert report["compile_with_flash"] is None
    build = snugnet.compile(output, target="cortex-m4")
    assert {x["kernel"] for x in build.report["layers"] if x["operator"] == "CONV_2D"} == {"dsp"}
    assert build.check()["agrees"]


@pytest.mark.sweep
def test_it_says_when_a_slower_build_would_fit_without_int4(folder):
    m = Model("float32")
    m.dense(m.mean(m.conv(m.depthwise(m.conv(m.input((1, 8, 8, 8)), 16)), 24), [1, 2]), 10)
    m.save(folder / "net.tflite")
    np.save("x.npy", m.samples(20)[0])
    report = json.loads(quantize("--json", output="int8.tflite").output)
    limit = report["after"]["flash_bytes"] - 600

    assert "A slower build fits with no int4" in quantize("--flash", str(limit)).output
    for name in ("int8.tflite", "small.tflite"):
        assert snugnet.compile(name, target="cortex-m4", flash=limit).report["flash_bytes"] <= limit


@pytest.mark.sweep
def test_state_is_fed_back_while_it_calibrates(tmp_path):
    m = Model("float32")
    x, before = m.input((1, 4), name="x"), m.input((1, 6), name="before")
    after = m.add(m.dense(x, 6), m.multiply(before, m.tensor((1,), data=[0.9])))
    m.save(tmp_path / "net.tflite", [m.dense(after, 2), after])
    np.save(tmp_path / "x.npy", np.tile(m.samples(20)[0] + 2, (5, 1, 1)))

    words = (tmp_path / "net.tflite", "--input", tmp_path / "x.npy", "-o", tmp_path / "q.tflite")
    result = command("quantize", *words, "--state", "1:1", "--target", "generic", "--json")
    (output,) = json.loads(result.output)["outputs"]
    assert output["relative_error"] < 0.05


def with_value(value):
    def spoil(inputs):
        inputs[7, 0, 1, 2, 0] = value
        return inputs

    return spoil


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda x: x[:19], "19 samples, which is too few"),
        (lambda x: x[0], "1 sample, which is too few"),
        (lambda x: x[..., :2], "must be 'image' float32[1,9,8,3]"),
        (with_value(np.nan), "sample 7 of input 0 'image' holds NaN"),
        (with_value(np.inf), "holds an infinity"),
        (lambda x: x.astype(float) * 1e60, "holds an infinity"),
        (np.zeros_like, "the data is constant"),
        (lambda x: x[[0] * 30], "the data is constant"),
        (lambda x: x[np.arange(40) % 5], "only 5 different samples, which is too few"),
        (lambda x: x * 1e37, "net.tflite: with these samples, its integer form cannot be"),
    ],
)
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_bad_samples_get_one_message_and_nothing_is_written(spoil, cause, folder):
    np.save("x.npy", spoil(np.load("x.npy")))
    refused(folder, cause)


def refused(folder, cause, *words, code=2, **files):
    before = snapshot(folder)
    result = quantize(*words, **files)
    assert result.exit_code == code
    assert cause in result.output
    assert result.output.count("error: ") == 1
    assert snapshot(folder) == before


def test_other_bad_input_gets_one_message_and_nothing_is_written(folder):
    small_network("int8").save(folder / "int8.tflite")
    m = Model("float32")
    m.curve("TANH", m.input((1, 9, 8, 3)))
    m.save(folder / "weightless.tflite")
    np.save("y.npy", np.zeros(39))

    refused(folder, "already quantized", model="int8.tflite")
    refused(folder, "nothing to quantize", model="weightless.tflite")
    refused(folder, "this is also an input", output="net.tflite")
    refused(folder, "this is also an input", output="x.npy")
    refused(folder, "End its name with .tflite", output="small.onnx")
    refused(folder, "the inputs hold 40 runs", "--labels", "y.npy")
    refused(folder, "is not a size", "--flash", "plenty")
    refused(folder, "Give a CPU", "--target", "cuda")


@pytest.mark.sweep
def test_a_budget_that_int4_cannot_meet_is_a_negative_answer(folder):
    refused(folder, "the smallest build needs about", "--flash", "500", code=1)


def test_a_place_that_cannot_be_written_is_refused_before_the_work(folder):
    (folder / "taken").mkdir()
    for output in ("taken", "x.npy/small.tflite"):
        assert quantize(output=output).output.startswith("error: ")
    refused(folder, "Give a CPU", "--target", "cuda", output="new/small.tflite")


def test_no_sample_is_both_calibrated_on_and_held_aside(folder, caplog):
    pixels = np.random.default_rng(0).integers(256, size=(30, 9, 8, 3), dtype=np.uint8)
    graph = import_model(folder / "net.tflite").graph
    parts = split_samples(graph, [np.tile(pixels, (3, 1, 1, 1))], None)
    assert list(map(len, parts)) == [24, 6]
    assert len(np.unique(np.concatenate([x.arrays[0] for x in parts]), axis=0)) == 30
    assert "are uint8, and are taken as they are: 0 to 255" in caplog.text


def test_ragged_labels_are_refused(folder):
    with pytest.raises(snugnet.InputError, match="ragged"):
        snugnet.quantize("net.tflite", np.load("x.npy"), "small.tflite", labels=[[0], [0, 1]])


def test_a_missing_framework_names_the_extra(folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "ai_edge_litert.interpreter", None)
    refused(folder, 'pip install ".[quantize]"')
