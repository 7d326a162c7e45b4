"""A short, seeded part of `make fuzz`, and what longer runs have found."""

import pytest

import snugnet
from support import damage, needs
from support.onnx_graphs import OnnxGraph


@pytest.mark.parametrize("kind", damage.KINDS)
def test_a_damaged_file_is_accepted_or_refused_by_name(kind, tmp_path):
    if kind == "onnx":
        needs.package("onnxruntime")
    outcomes = {damage.outcome(kind, damage.damaged(kind, seed), tmp_path) for seed in range(100)}
    assert outcomes == {"accepted", "refused"}


def test_an_onnx_name_need_not_be_utf8(tmp_path):
    graph = OnnxGraph()
    graph.add("Relu", graph.input((1, 4), name="cafe"))
    path = graph.save(tmp_path / "net.onnx")
    path.write_bytes(path.read_bytes().replace(b"cafe", "café".encode("latin-1")))
    assert snugnet.compile(path).report["inputs"][0]["name"] == r"caf\xe9"
