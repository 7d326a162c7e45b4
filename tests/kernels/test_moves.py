"""The kernels that copy boxes, and the layers that patch their input where it lies."""

from dataclasses import replace

import numpy as np
import pytest

from snugnet.schedule.replay import replay
from snugnet.support.errors import InternalError
from support.builds import assert_matches_micro, compile_model, kernel_names
from support.models import Model
from support.onnx_graphs import OnnxGraph, assert_matches_runtime, operator_names
from support.ownership import run_watched
from support.reference import assert_same, micro_outputs

ALL = slice(None)


def moves_of_every_kind(dtype):
    """Runs of 1 to 147 elements, which start at every offset within a word."""
    m = Model(dtype)
    x, y = m.input((2, 3, 3, 49)), m.input((1, 4, 4, 8))
    for start, stop in ((0, 48), (1, 48), (2, 9), (3, 4)):
        m.take(x, [ALL, ALL, ALL, slice(start, stop)])
    m.take(x, [slice(1, 2), slice(None, None, -1), ALL, slice(None, None, -2)])
    m.concatenate([x, m.take(x, [ALL, ALL, slice(1, 3), ALL])], 2)
    m.concatenate([x, x], 1)
    m.pad(x, [(0, 0), (1, 0), (0, 2), (3, 19)])
    m.pad(y, [(1, 0), (0, 1), (1, 1), (0, 0)])
    m.transpose(x, [3, 1, 0, 2])
    m.transpose(y, [0, 2, 1, 3])
    m.transpose(y, [0, 2, 3, 1])
    m.resize("nearest", y, (8, 8))
    for source in (x, y) if dtype != "int16" else ():  # Micro gathers no int16.
        picks = m.input((5,), dtype="int32", within=(0, 2))
        shape = (*source.shape[:2], 5, source.shape[3])
        m.unchanged("GATHER", [source, picks], shape, "GatherOptions", axis=2)
    return m


@pytest.mark.parametrize(
    ("dtype", "core"),
    [
        ("int8", "generic"),
        ("int8", "cortex-m0plus"),
        ("int8", "cortex-m55"),
        ("int16", "cortex-m4"),
        ("float32", "cortex-m4"),
        ("float32", "host"),
    ],
)
def test_moves_copy_boxes(dtype, core):
    assert "portable" not in kernel_names(assert_matches_micro(moves_of_every_kind(dtype), core))


def updated_cache(*, is_read_later):
    m = Model()
    cache = m.input((2, 12, 3, 20))
    block = m.input((1, 2, 2, 18), cache.scale, cache.zero_point)
    start = m.input((4,), dtype="int32", within=(-1, 12))
    updated = m.unchanged("DYNAMIC_UPDATE_SLICE", [cache, block, start], cache.shape)
    if is_read_later:
        m.add(updated, cache)
    return m


def patches(compilation):
    return [kernel.is_in_place for kernel in compilation.schedule.kernels.values()]


@pytest.mark.parametrize("is_read_later", [False, True])
def test_only_a_dying_tensor_is_updated_in_place(is_read_later):
    model = updated_cache(is_read_later=is_read_later)
    compilation, samples = compile_model(model.content(), "cortex-m4"), model.samples(8)
    assert patches(compilation)[0] != is_read_later
    assert_same(run_watched(compilation, samples), micro_outputs(model.content(), samples))


def test_the_replay_sees_a_patch_that_is_not_in_place():
    schedule = compile_model(updated_cache(is_read_later=True).content(), "generic").schedule
    layer, kernel = next(iter(schedule.kernels.items()))
    kernels = {**schedule.kernels, layer: replace(kernel, is_in_place=True)}
    with pytest.raises(InternalError, match="the input that it patches"):
        replay(replace(schedule, kernels=kernels))


@pytest.mark.parametrize("points", [[[0, 5], [0, 6], [1, 5], [1, 6]], [[1, 9], [0, 2]]])
def test_a_scatter_into_a_dying_tensor_takes_no_second_copy(tmp_path, points):
    g = OnnxGraph()
    cache, updates = g.input((2, 40, 24)), g.input((len(points), 24), name="updates")
    g.add("ScatterND", cache, np.array(points), updates)
    compilation = assert_matches_runtime(g.save(tmp_path / "net.onnx"))
    assert patches(compilation) == [True]
    assert compilation.schedule.workspace.used_bytes == 4 * 24 * (80 + len(points))


def test_a_streaming_filter_moves_only_its_own_part_of_a_cache(tmp_path):
    """As PyTorch exports it: take the history, add a frame, filter, and put the history back."""
    g = OnnxGraph()
    caches, frame = g.input((2, 4, 16, 9)), g.input((1, 4, 1, 9), name="frame")
    cache = g.add("Slice", caches, [0], [1], [0])
    window = g.add("Concat", g.add("Slice", cache, [3], [7], [2]), frame, axis=2)
    filtered = g.add("Conv", window, g.weights(4, 4, 3, 1), dilations=[2, 1])
    history = np.stack(np.meshgrid([0], range(4), range(3, 7), indexing="ij"), -1)
    cache = g.add("ScatterND", cache, history, g.add("Slice", window, [1], [5], [2]))
    caches = g.add("ScatterND", caches, [[0]], cache)

    compilation = assert_matches_runtime(g.save(tmp_path / "net.onnx", filtered, caches))
    assert not {"slice", "concatenate"} & set(operator_names(compilation))
    layers = zip(operator_names(compilation), patches(compilation), strict=True)
    assert [name for name, is_patch in layers if is_patch] == ["shift", "replace_slice", "copy"]
    assert compilation.schedule.workspace.used_bytes < 1.5 * 4 * (2 * 4 * 16 * 9)


@pytest.mark.parametrize("taken", [slice(1, 9, 3), slice(6, 8), slice(None, None, -2)])
def test_slices_merge_with_the_moves_before_them(taken):
    m = Model()
    x = m.input((1, 6, 5, 4))
    m.take(m.concatenate([x, m.relu(x)], 2), [ALL, slice(1, 4), taken, ALL])
    m.take(m.take(x, [ALL, ALL, slice(None, None, -1), ALL]), [ALL, ALL, slice(1, 5, 2), ALL])
    m.take(m.transpose(x, [0, 3, 1, 2]), [ALL, ALL, slice(2, 4), slice(1, 3)])

    names = operator_names(assert_matches_micro(m, "generic"))
    assert len(names) == (6 if taken.step == -2 else 5)
