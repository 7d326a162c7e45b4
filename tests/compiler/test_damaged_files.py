"""A short, seeded part of `make fuzz`, and what longer runs have found."""

import pytest

import snugnet
from fuzz import damage
from support import needs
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
