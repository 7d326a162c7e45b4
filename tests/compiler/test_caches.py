"""An output that updates an input takes its place, whether or not the two become state."""

import numpy as np
import pytest

from snugnet.job import Job
from snugnet.options import Options
from support.builds import run_on_target
from support.onnx_graphs import OnnxGraph, assert_matches_runtime, operator_names, runtime_outputs
from support.ownership import run_watched
from support.reference import assert_same


def part(g, x, axis, start, stop):
    return g.add("Slice", x, [start], [stop], [axis])


def shifting(path, shape, axis, *, is_newest_first=False):
    """The cache takes in one moment, and drops one. Its sum is the other output."""
    g, length = OnnxGraph(), shape[axis]
    cache, new = g.input(shape, name="cache"), g.input((*shape[:axis], 1, *shape[axis + 1 :]))
    total, new = g.add("ReduceSum", cache, keepdims=0), g.add("Tanh", new)
    kept = part(g, cache, axis, 1 - is_newest_first, length - is_newest_first)
    return g.save(path, g.add("Concat", *[kept, new][:: 1 - 2 * is_newest_first], axis=axis), total)


def scattering(path):
    """A filter reads a part of a channels-first cache, which is then assigned to."""
    g = OnnxGraph()
    cache, new = g.input((1, 8, 12, 20), name="cache"), g.add("Tanh", g.input((1, 8, 1, 20)))
    history = g.add("Concat", part(g, cache, 2, 2, 12), new, axis=2)
    result = g.add("Conv", history, g.weights(8, 1, 3, 3), group=8, dilations=[5, 1])
    places = np.moveaxis(np.indices((1, 8, 10, 20)), 0, -1) + np.array([0, 0, 2, 0])
    return g.save(path, g.add("ScatterND", cache, places, part(g, history, 2, 1, 11)), result)


def filtering(path):
    """The next cache is cut from the history before a dilated filter reads that."""
    g = OnnxGraph()
    cache, new = g.input((1, 8, 12, 20), name="cache"), g.add("Tanh", g.input((1, 8, 1, 20)))
    history = g.add("Concat", cache, new, axis=2)
    following = part(g, history, 2, 1, 13)
    result = g.add("Conv", history, g.weights(8, 1, 3, 3), group=8, dilations=[6, 1])
    return g.save(path, following, result)


def cache_bytes(compilation):
    return compilation.schedule.graph.inputs[0].bytes


@pytest.mark.parametrize(
    ("shape", "axis", "is_newest_first"),
    [
        ((1, 900), 1, False),
        ((1, 900), 1, True),
        ((1, 1, 40, 16), 2, False),
        ((1, 16, 40), 2, False),
    ],
)
def test_a_shifted_cache_is_stored_once(tmp_path, shape, axis, is_newest_first):
    path = shifting(tmp_path / "net.onnx", shape, axis, is_newest_first=is_newest_first)
    compilation = assert_matches_runtime(path, tolerance=1e-4)
    assert compilation.schedule.ram_bytes < 1.15 * cache_bytes(compilation)


def test_a_kept_input_is_not_updated(tmp_path):
    compilation = assert_matches_runtime(scattering(tmp_path / "net.onnx"), keep_inputs=True)
    assert compilation.schedule.ram_bytes > 2 * cache_bytes(compilation)


@pytest.mark.parametrize("build", [scattering, filtering])
def test_a_filters_cache_is_shifted_where_it_lies(tmp_path, build):
    path, rng = build(tmp_path / "net.onnx"), np.random.default_rng(0)
    compilation = Job(path, "cortex-m4", "net").compile()
    samples = [rng.random((2, *t.shape), np.float32) for t in compilation.code.program.inputs]
    assert_same(run_watched(compilation, samples), runtime_outputs(path, samples))

    assert {"shift", "transposed_slice"} <= set(operator_names(compilation))
    assert compilation.schedule.ram_bytes < cache_bytes(compilation) + 6 * 8 * 20 * 4


@pytest.mark.parametrize("margins", [(0, 24), (24, 24)])
def test_a_mirrored_signal_stays_where_it_is(tmp_path, margins):
    g = OnnxGraph()
    g.add("Pad", g.input((1, 500)), [0, margins[0], 0, margins[1]], mode="reflect")
    compilation = assert_matches_runtime(g.save(tmp_path / "net.onnx"))
    assert compilation.schedule.ram_bytes == 4 * (500 + sum(margins))


def blending(path):
    """The next state is computed from other tensors, once the current one has been read."""
    g = OnnxGraph()
    state, x = g.input((1, 64), name="cache"), g.input((1, 4))
    narrow = g.add("Add", g.add("MatMul", state, g.weights(64, 4)), x)
    return g.save(path, g.add("MatMul", g.add("Tanh", narrow), g.weights(4, 64)), narrow)


@pytest.mark.parametrize("build", [scattering, blending])
def test_state_is_written_where_it_lay(tmp_path, build):
    path = build(tmp_path / "net.onnx")
    compilation = Job(path, "generic", "net", Options(state=("0:0",))).compile()
    (state,), (source,) = compilation.schedule.graph.state, compilation.code.program.inputs
    assert not state.is_copied
    assert compilation.schedule.ram_bytes < 1.6 * state.current.bytes

    samples = np.random.default_rng(0).random((12, *source.shape), np.float32)
    cache, expected = state.initial[None], []
    for sample in samples:
        cache, result = runtime_outputs(path, [cache, sample[None]])
        expected.append(result[0])
    assert_same(run_on_target(compilation.code, [samples]), [np.stack(expected)])
