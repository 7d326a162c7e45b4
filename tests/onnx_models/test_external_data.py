"""Weights in other files are read from the model's folder, and from nowhere else."""

import os

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import snugnet
from snugnet.importers import import_model

NUMBERS = np.arange(8, dtype="float32")


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "model"
    (folder / "inner").mkdir(parents=True)
    for place in (tmp_path, folder, folder / "inner"):
        (place / "w.bin").write_bytes(NUMBERS.tobytes())

    (folder / "link").symlink_to("inner/w.bin")
    (folder / "cached").hardlink_to(folder / "w.bin")
    (folder / "out").symlink_to(tmp_path / "w.bin")
    (folder / "up").symlink_to(tmp_path)
    (folder / "round").symlink_to("round")
    os.mkfifo(folder / "pipe")
    return folder


def saved(folder, form="initializer", **entries):
    """A model whose output is two external numbers."""
    tensor = TensorProto(name="w", data_type=TensorProto.FLOAT, dims=[2])
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in {"location": "w.bin", "offset": 4, "length": 8, **entries}.items():
        if value is not None:
            tensor.external_data.add(key=key, value=str(value))

    graph = helper.make_graph([], "g", [], [helper.make_empty_tensor_value_info("w")])
    if form == "initializer":
        graph.initializer.append(tensor)
    elif form == "attribute":
        graph.node.append(helper.make_node("Constant", [], ["w"], value=tensor))
    else:
        indices = numpy_helper.from_array(np.int64([0, 1]))
        graph.sparse_initializer.append(helper.make_sparse_tensor(tensor, indices, [2]))

    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)])
    (folder / "net.onnx").write_bytes(model.SerializeToString())
    return folder / "net.onnx"


def numbers_of(path):
    return import_model(path).require_graph().outputs[0].data.tolist()


@pytest.mark.parametrize("form", ["initializer", "attribute", "sparse"])
def test_every_kind_of_constant_is_read_beside_the_model(folder, form, monkeypatch):
    (folder.parent / "w.bin").write_bytes(bytes(32))
    monkeypatch.chdir(folder.parent)
    assert numbers_of(saved(folder, form)) == [1, 2]
    with pytest.raises(snugnet.InputError, match="leads out"):
        numbers_of(saved(folder, form, location="../w.bin"))


@pytest.mark.parametrize(
    ("entries", "expected"),
    [
        ({"location": "inner/w.bin"}, [1, 2]),
        ({"location": "cached"}, [1, 2]),
        ({"location": "link", "offset": None}, [0, 1]),
        ({"offset": 24, "length": None, "unknown": 1}, [6, 7]),
    ],
)
@pytest.mark.filterwarnings("error")
def test_what_stays_inside(folder, entries, expected):
    saved(folder, **entries)
    assert numbers_of(folder / "up/model/net.onnx") == expected


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ({"location": "{folder}/w.bin"}, "leads out"),
        ({"location": "{folder.parent}/w.bin"}, "leads out"),
        ({"location": "inner/../../w.bin"}, "leads out"),
        ({"location": "..\\w.bin"}, "leads out"),
        ({"location": "out"}, "leads out"),
        ({"location": "up/w.bin"}, "leads out"),
        ({"location": "round"}, "symbolic links"),
        ({"location": "pipe"}, "not a plain file"),
        ({"location": "inner"}, "not a plain file"),
        ({"location": None}, "not a plain file"),
        ({"location": "w.bin\0"}, "null"),
        ({"offset": "-4"}, "not a number of bytes"),
        ({"length": "9" * 30}, "not a number of bytes"),
        ({"offset": "28"}, "has 32 bytes, and not 36"),
        ({"offset": "40", "length": None}, "has 32 bytes, and not 40"),
        ({"length": "4"}, "does not fit its type and shape"),
    ],
)
def test_what_does_not_is_refused(folder, entries, cause):
    entries = {key: value and value.format(folder=folder) for key, value in entries.items()}
    with pytest.raises(snugnet.InputError, match=cause):
        numbers_of(saved(folder, **entries))


def test_a_build_is_not_checked_against_other_weights(folder):
    build = snugnet.compile(saved(folder))
    (folder / "w.bin").write_bytes(bytes(32))
    with pytest.raises(snugnet.InputError, match="external weights have changed"):
        build.check()
