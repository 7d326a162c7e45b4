"""A .tflite file may keep its constants in files beside it."""

import subprocess
import sys

import pytest
from ai_edge_litert import schema_py_generated as schema
from click.testing import CliRunner

import snugnet
from snugnet.cli import main
from snugnet.pin import pin_model
from support.models import Model
from support.reference import assert_same, micro_outputs

FIRST_ID = 0x80000000


def network():
    m = Model()
    m.dense(m.dense(m.input((1, 8)), 5), 3)
    return m


def moved_out(m, folder, name="weights/net.bin"):
    """Every constant goes into one file, after a few other bytes."""
    model, stored = m.writer.model, b"head"
    model.externalBufferGroups = [schema.ExternalBufferGroupT(n) for n in ("unused", name)]
    model.externalBuffers = []
    for tensor in m.writer.graph.tensors:
        if (data := model.buffers[tensor.buffer].data) is not None:
            number = FIRST_ID + len(model.externalBuffers)
            entry = schema.ExternalBufferT(number, 1, len(stored), len(bytes(data)), "unpacked")
            model.externalBuffers.insert(0, entry)
            stored += bytes(data)
            model.buffers[tensor.buffer].data = None
            tensor.buffer, tensor.externalBuffer = 0, number
    (folder / "weights").mkdir()
    (folder / "weights/net.bin").write_bytes(stored)
    return model


def test_it_runs_checks_and_pins_as_the_whole_file_does(tmp_path):
    m = network()
    samples = m.samples(3)
    expected = micro_outputs(m.content(), samples)
    moved_out(m, tmp_path)
    build = snugnet.compile(path := m.save(tmp_path / "net.tflite"))

    assert_same(build.run(*samples), expected)
    assert build.check()["agrees"]
    pin_model(path, tmp_path / "pinned.tflite")
    assert_same(micro_outputs((tmp_path / "pinned.tflite").read_bytes(), samples), expected)


def test_the_digest_covers_the_weights(tmp_path):
    moved_out(m := network(), tmp_path)
    path, weights = m.save(tmp_path / "net.tflite"), tmp_path / "weights/net.bin"
    before = snugnet.compile(path).report["model_sha256"]
    weights.write_bytes(weights.read_bytes().replace(weights.read_bytes()[:6], b"head\1\2"))
    assert snugnet.compile(path).report["model_sha256"] != before


@pytest.mark.parametrize(
    ("field", "value", "words"),
    [
        ("length", 10**6, "from the file 'weights/net.bin': it has"),
        ("group", 0, "from the file 'unused': No such file"),
        ("group", 2, "which has no file"),
        ("id", 7, "which has no file"),
        ("packing", "tiled", "has the packing 'tiled'"),
    ],
)
def test_a_buffer_that_cannot_be_read_is_named(field, value, words, tmp_path):
    setattr(moved_out(m := network(), tmp_path).externalBuffers[0], field, value)
    with pytest.raises(snugnet.InputError, match=words):
        snugnet.compile(m.save(tmp_path / "net.tflite"))


def test_a_file_outside_the_folder_is_not_read(tmp_path):
    moved_out(m := network(), tmp_path, "../weights/net.bin")
    with pytest.raises(snugnet.InputError, match="leads out of the model's folder"):
        snugnet.compile(m.save(tmp_path / "weights/net.tflite"))


def test_no_command_overwrites_the_weights(tmp_path):
    moved_out(m := network(), tmp_path)
    weights, path = tmp_path / "weights/net.bin", m.save(tmp_path / "net.tflite")
    before = weights.read_bytes()
    result = CliRunner().invoke(main, ["pin", str(path), "-o", str(weights)])
    assert result.exit_code == 2
    assert weights.read_bytes() == before


WITHOUT_LITERT = """
import sys
sys.modules["ai_edge_litert"] = None
import snugnet
print(snugnet.compile(sys.argv[1]).report["kernels"])
snugnet.compile(sys.argv[2])
"""


def test_the_older_schema_of_intel_macos_refuses_them_and_reads_the_rest(tmp_path):
    whole = (m := network()).save(tmp_path / "whole.tflite")
    moved_out(m, tmp_path)
    command = [sys.executable, "-c", WITHOUT_LITERT, whole, m.save(tmp_path / "net.tflite")]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert int(done.stdout) == snugnet.compile(whole).report["kernels"]
    assert "UnsupportedError" in done.stderr
    assert "the field number 8 of Model" in done.stderr
