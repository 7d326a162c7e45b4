"""`snugnet pin`, judged by running TensorFlow Lite Micro on what it writes."""

import io
import re
import struct
import zipfile
from pathlib import Path

import flatbuffers
import numpy as np
import pytest
from click.testing import CliRunner

from snugnet.cli import main
from snugnet.importers.tflite.file import read_tflite
from snugnet.pin import pin_model
from support import needs
from support.models import Model, small_network
from support.reference import assert_same, micro_outputs
from tflite_writer import schema


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def pin(content):
    Path("model.tflite").write_bytes(content)
    report = pin_model("model.tflite", "pinned.tflite")
    return Path("pinned.tflite").read_bytes(), report


def unpack(content):
    return schema.ModelT.InitFromPackedBuf(content, 0)


def pack(model):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def tensor_bytes(content, capfd):
    """What the runtime itself says that it needs."""
    runtime = needs.package("tflite_micro.python.tflite_micro.runtime")
    runtime.Interpreter.from_bytes(content, arena_size=8 << 20).print_allocations()
    return int(re.search(r"allocation head (\d+) bytes", "".join(capfd.readouterr()))[1])


def awkward_chain():
    """Placing its largest tensors first wastes a third."""
    m = Model()
    x = m.input((1, 8, 8, 12))
    for channels in (8, 8, 16, 4):
        x = m.conv(x, channels, 1)
    return m


def subgraph_of(m):
    inner = Model("float32", seed=len(m.writer.model.subgraphs))
    inner.writer.model = m.writer.model
    m.writer.model.subgraphs.append(inner.writer.graph)
    return inner


def test_the_runtime_needs_less_and_computes_the_same(capfd):
    m = awkward_chain()
    content, samples = m.content(), m.samples(3)
    pinned, report = pin(content)

    assert tensor_bytes(content, capfd) == report.unpinned_bytes == 2048
    assert tensor_bytes(pinned, capfd) == report.tensor_bytes == report.lower_bound == 1536
    assert_same(micro_outputs(pinned, samples), micro_outputs(content, samples))


def test_branches_early_outputs_and_late_inputs_survive(dtype):
    m = Model(dtype)
    image, late = m.input((1, 6, 6, 4)), m.input((1, 6, 6, 4))
    early = m.conv(image, 4)
    x = m.add(early, m.conv(m.depthwise(m.conv(early, 12, 1)), 4, 1))
    content, samples = m.content([early, m.add(x, late)]), m.samples(3)

    assert_same(micro_outputs(pin(content)[0], samples), micro_outputs(content, samples))


def test_tensors_of_a_called_subgraph_stay_clear_of_its_callers():
    m = Model("float32")
    x, flag = m.input((1, 16)), m.input((1,))
    kept = m.dense(x, 16)
    test = m.apply("GREATER", [flag, m.constant((1,))], m.writer.tensor("test", (1,), "bool"))
    branches = {"thenSubgraphIndex": 1, "elseSubgraphIndex": 2}
    m.add(kept, m.apply("IF", [test, x], m.tensor((1, 16)), "IfOptions", **branches))
    for width in (40, 8):
        branch = subgraph_of(m)
        branch.dense(branch.dense(branch.input((1, 16)), width), 16)
        branch.content()
    content, samples = m.content(), m.samples(12)

    assert_same(micro_outputs(pin(content)[0], samples), micro_outputs(content, samples))


def test_values_carried_around_a_loop_survive():
    m, shapes = Model("float32"), [(1,), (1, 16)]
    start = m.tensor((1,), data=[0])
    results = [m.tensor(shape) for shape in shapes]
    calls = {"condSubgraphIndex": 1, "bodySubgraphIndex": 2}
    m.writer.operator("WHILE", [start, m.input(shapes[1])], results, "WhileOptions", **calls)

    condition = subgraph_of(m)
    turn, _ = map(condition.input, shapes)
    goes_on = condition.writer.tensor("goes on", (1,), "bool")
    condition.apply("LESS", [turn, condition.tensor((1,), data=[3])], goes_on)
    condition.content()

    body = subgraph_of(m)
    turn, x = map(body.input, shapes)
    body.content([body.add(turn, body.tensor((1,), data=[1])), body.dense(body.dense(x, 40), 16)])

    content, samples = m.content(results), m.samples(3)
    expected = micro_outputs(content, samples)
    assert expected[0].tolist() == [[3]] * 3
    assert_same(micro_outputs(pin(content)[0], samples), expected)


def test_nothing_else_changes_and_a_second_plan_replaces_the_first():
    model = unpack(small_network().content())
    model.description = b"described"
    model.signatureDefs = [schema.SignatureDefT(signatureKey=b"serve")]
    model.buffers.append(schema.BufferT(data=np.frombuffer(b"1.5.0", np.uint8)))
    model.metadata = [schema.MetadataT(b"min_runtime_version", len(model.buffers) - 1)]
    content = pack(model) + b"trailing bytes"
    once = pin(content)[0]
    twice = unpack(pin(once)[0])

    assert once.endswith(content)
    assert (len(once) - len(content)) % 16 == 0
    assert [entry.name for entry in twice.metadata[1:]] == [b"OfflineMemoryAllocation"]
    del twice.metadata[1:], twice.buffers[len(model.buffers) :]
    assert pack(twice) == pack(unpack(content))


def test_appended_labels_are_still_where_the_archive_says():
    file = io.BytesIO(small_network().content())
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr("labels.txt", "cat\ndog\n")
        archive.writestr("vocabulary.txt", "words")
    pinned = pin(file.getvalue())[0]

    with zipfile.ZipFile(io.BytesIO(pinned)) as archive:
        assert archive.read("labels.txt") == b"cat\ndog\n"
        assert archive.read("vocabulary.txt") == b"words"
    [directory] = struct.unpack("<I", pinned[-6:-2])
    assert pinned[directory:].startswith(b"PK\x01\x02")


def test_weights_after_the_flatbuffer_are_still_found():
    model = unpack(awkward_chain().content())
    buffer, start = model.buffers[1], 1 << 14
    weights = buffer.data.tobytes()
    buffer.data, buffer.offset, buffer.size = None, start, len(weights)
    pin(pack(model).ljust(start, b"\0") + weights)

    path = Path("pinned.tflite")
    tensors = read_tflite(path, path.read_bytes()).subgraphs[0].tensors
    assert next(bytes(tensor.data) for tensor in tensors if tensor.data) == weights


@pytest.mark.parametrize(
    ("name", "before", "after"),
    [("mlperf_vww_int8", 73_728, 55_296), ("ecg_arrhythmia", 32_000, 24_032)],
)
def test_published_models(name, before, after, capfd):
    path = needs.shared(f"models/{name}.tflite")
    content = path.read_bytes()
    graph = read_tflite(path, content).subgraphs[0]
    samples = [Model().values((4, *graph.tensors[graph.inputs[0]].shape), "int8")]
    pinned = pin(content)[0]

    assert (tensor_bytes(content, capfd), tensor_bytes(pinned, capfd)) == (before, after)
    assert_same(micro_outputs(pinned, samples), micro_outputs(content, samples))


def test_the_command_reports_the_saving_and_keeps_its_input():
    content = awkward_chain().save(Path("model.tflite")).read_bytes()
    done = CliRunner().invoke(main, ["pin", "model.tflite", "-o", "pinned.tflite"])
    refused = CliRunner().invoke(main, ["pin", "model.tflite", "-o", "model.tflite"])

    assert (done.exit_code, refused.exit_code) == (0, 2)
    assert "1,536 bytes, 512 fewer" in done.output
    assert Path("model.tflite").read_bytes() == content


@pytest.mark.parametrize(("shape", "message"), [((-1, 4), "free shape"), ((2**16, 2**16), "2 GiB")])
def test_a_tensor_that_no_arena_can_hold_is_refused(shape, message):
    m = Model()
    m.softmax(m.input(shape))
    m.save(Path("model.tflite"))
    result = CliRunner().invoke(main, ["pin", "model.tflite", "-o", "pinned.tflite"])

    assert result.exit_code == 2
    assert message in result.stderr
