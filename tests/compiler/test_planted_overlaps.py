"""The replay and the watcher each catch, alone, a result that takes bytes which are still alive."""

import numpy as np
import pytest

from snugnet import InternalError, pipeline
from snugnet.job import Job
from snugnet.options import Options
from support.onnx_graphs import OnnxGraph
from support.ownership import OwnershipError, run_watched


def start_read_later(g):
    start = g.input((1, 1, 6), name="start")
    weights = g.weights(1, 6, 6)
    history = g.add("RNN", g.input((9, 1, 6)), weights, weights, "", "", start, hidden_size=6)
    return [g.add("Add", g.add("ReduceMax", history), start)]


def newest_over_what_is_read_later(g):
    cache, new = g.input((1, 40), name="cache"), g.add("Tanh", g.input((1, 4)))
    kept, rest = (
        g.add("Slice", cache, [start], [stop], [1]) for start, stop in [(0, 36), (36, 40)]
    )
    return [g.add("Concat", kept, new, axis=1), g.add("Mul", g.add("ReduceMax", new), rest)]


def next_state_before_the_last_read(g):
    state = g.input((1, 16), name="state")
    following = g.add("MatMul", g.input((1, 4)), g.weights(4, 16))
    return [following, g.add("Add", g.add("ReduceMax", following), state)]


def patch_before_the_last_read(g):
    cache = g.input((8, 4), name="cache")
    patched = g.add("ScatterND", cache, [[3]], g.input((1, 4)))
    return [patched, g.add("Add", g.add("ReduceMax", patched), cache)]


@pytest.mark.parametrize(
    ("build", "question", "answer", "state"),
    [
        (start_read_later, "in_place._Finder._is_read_after", False, ()),
        (newest_over_what_is_read_later, "in_place._Finder._is_free", True, ()),
        (next_state_before_the_last_read, "patched_state._is_free_in_time", True, ("0:0",)),
        (patch_before_the_last_read, "in_place._Finder._is_dead_in_time", True, ()),
    ],
)
def test_a_wrong_answer_about_lifetimes(tmp_path, monkeypatch, build, question, answer, state):
    g = OnnxGraph()
    path = g.save(tmp_path / "net.onnx", *build(g))
    job = Job(path, "cortex-m4", "net", Options(state=state))
    right = job.compile()
    samples = [np.ones((2, *tensor.shape), np.float32) for tensor in right.code.program.inputs]
    run_watched(right, samples)

    monkeypatch.setattr(f"snugnet.schedule.{question}", lambda *_: answer)
    with pytest.raises(InternalError, match="the plan loses part of"):
        job.compile()
    monkeypatch.setattr(pipeline, "replay", lambda schedule: None)
    with pytest.raises(OwnershipError):
        run_watched(job.compile(), samples)
