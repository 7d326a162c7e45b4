"""Attention, moves and reductions keep no tensor whole that need not be."""

import numpy as np
import pytest

from snugnet.importers import import_model
from snugnet.job import Job
from snugnet.ops.movement.axis_orders import Permutation
from snugnet.options import Options
from snugnet.preparation import prepare, rewrites_of, streamable
from snugnet.report.summary import summarize
from snugnet.sliding.signal import signal_of
from snugnet.targets.registry import GENERIC
from support import whole_tensors
from support.models import Model
from support.onnx_graphs import runtime_outputs
from support.ownership import run_watched
from support.reference import assert_same, micro_outputs
from support.verify import verify

SLOW = pytest.mark.sweep
MOST_BYTES = [
    # The tokens take 6,144 bytes as floats. With all heads at once, four such tensors are alive.
    ("masked_attention", 17_500),
    pytest.param("attention_of_one_projection", 17_500, marks=SLOW),
    pytest.param("attention_operator", 17_500, marks=SLOW),
    pytest.param("rotary_attention_of_shared_keys", 20_500, marks=SLOW),
    pytest.param("float_tflite_attention", 16_500, marks=SLOW),
    ("tflite_attention", 4_600),
    # The inputs, the outputs, and rows in flight
    ("attention_of_inputs", 12_500),
    ("channels_first_ends", 9_500),
    ("channels_first_signal", 5_000),
    ("many_planes_out", 93_000),
    ("quantized_planes", 12_800),
    ("transposes_around_a_layer", 3_200),
    ("depth_to_space", 10_500),
    ("space_to_depth", 12_500),
    ("spelled_out_shuffle", 52_000),
    ("tflite_shuffle", 2_800),
    ("channel_shuffle", 12_500),
    ("flat_conversion", 1_500),
    ("gather_before_mean", 1_000),
    ("gather_of_pixels", 2_000),
    ("signal_resize", 1_500),
    ("nearest_signal_resize", 1_500),
    ("tflite_signal_resize", 700),
    ("nearest_tflite_signal_resize", 700),
    ("padded_signal", 2_400),
    ("mirrored_signal", 2_400),
    ("separable_floats", 19_000),
    ("arg_max_of_pixels", 2_000),
    ("arg_max_of_everything", 5_300),
    ("mean_of_planes", 1_800),
    ("largest_of_everything", 5_300),
    ("norm_of_rows", 1_400),
    # Every result depends on every row, so one tensor is whole, but only one.
    ("instance_norm", 34_500),
    ("group_norm", 34_500),
    ("spelled_out_group_norm", 41_000),
    ("layer_norm_of_an_item", 9_000),
    ("softmax_over_time", 19_500),
]
NAMES = [getattr(case, "values", case)[0] for case in MOST_BYTES]


def compiled(model, folder):
    path = model.save(folder / ("net.tflite" if isinstance(model, Model) else "net.onnx"))
    return path, Job(path, "cortex-m4", "net", Options()).compile()


@pytest.mark.sweep
@pytest.mark.parametrize(("name", "most"), MOST_BYTES)
def test_only_what_must_be_is_whole(tmp_path, name, most):
    _, compilation = compiled(getattr(whole_tensors, name)(), tmp_path)
    verify(compilation.schedule.graph)
    assert compilation.schedule.ram_bytes <= most
    assert compilation.schedule.multiplies <= compilation.model.whole.multiplies


@SLOW
@pytest.mark.parametrize("name", NAMES)
def test_results_are_right_and_no_layer_reads_the_bytes_of_another(tmp_path, name):
    model = getattr(whole_tensors, name)()
    path, compilation = compiled(model, tmp_path)
    if isinstance(model, Model):
        samples = model.samples(1)
        assert_same(run_watched(compilation, samples), micro_outputs(model.content(), samples))
        return

    inputs = compilation.code.program.inputs
    samples = [model.rng.uniform(-1, 1, (1, *x.shape)).astype(x.dtype) for x in inputs]
    (actual,), (expected,) = run_watched(compilation, samples), runtime_outputs(path, samples)
    np.testing.assert_allclose(actual, expected, 0, 1e-4 * np.abs(expected).max())


def test_the_report_has_one_row_for_a_layer_that_runs_in_groups(tmp_path):
    _, compilation = compiled(whole_tensors.separable_floats(), tmp_path)
    assert len(compilation.schedule.kernels) > 30
    assert [layer["index"] for layer in summarize(compilation)["layers"]] == list(range(6))


@pytest.mark.parametrize(
    "model",
    [whole_tensors.masked_attention(heads=8), whole_tensors.attention_with_heads_left_apart()],
    ids=["joined", "apart"],
)
def test_many_narrow_heads_go_by_queries_before_they_are_divided(tmp_path, model):
    graph = streamable(prepared(model.save(tmp_path / "net.onnx")).trimmed)
    (softmax,) = (node for node in graph.nodes if node.operator.name == "softmax")
    assert softmax.output.row_bytes <= 8 * whole_tensors.TOKENS * 4


def test_a_model_too_large_for_another_search_keeps_its_heads_together(tmp_path, monkeypatch):
    model = prepared(whole_tensors.masked_attention().save(tmp_path / "net.onnx"))
    rewrites = rewrites_of(model.variants(GENERIC), GENERIC, Options())
    assert len(list(rewrites.thinner())) == 2
    monkeypatch.setattr("snugnet.preparation._EFFORT_OF_VARIANTS", 50_000)
    assert len(list(rewrites.thinner())) == 1
    monkeypatch.setattr("snugnet.preparation._EFFORT_OF_VARIANTS", 0)
    assert not list(rewrites.thinner())


@pytest.mark.parametrize("filters_first", [False, True])
def test_a_later_transposition_leaves_the_pushed_rows_as_they_are(tmp_path, filters_first):
    m = Model("float32")
    x = m.input((1, 4, 6, 8))
    x = m.transpose(m.conv(x, 8, 1) if filters_first else x, (0, 2, 3, 1))
    m.conv(m.transpose(m.curve("TANH", x), (0, 3, 1, 2)), 2)
    signal = signal_of(prepared(m.save(tmp_path / "net.tflite")).whole, 1)
    assert (signal.shape, signal.is_planar) == ((1, 6, 4, 8), True)


def prepared(path):
    return prepare(import_model(path).require_graph(), GENERIC, Options(), folds=True)


def moved(array, move):
    return array.reshape(move.shape).transpose(move.order).ravel().tolist()


def test_every_form_of_a_permutation_moves_the_same_elements():
    rng, composed = np.random.default_rng(0), 0
    for _ in range(200):
        shape = tuple(rng.choice([1, 2, 2, 3, 4], rng.integers(1, 6)).tolist())
        first, second = (
            Permutation(own, tuple(rng.permutation(len(own)).tolist()))
            for own in (shape, tuple(rng.permutation(shape).tolist()))
        )
        elements = np.arange(np.prod(shape))
        once = moved(elements, first)
        assert moved(elements, first.merged()) == once
        assert moved(elements, first.in_rows(int(rng.integers(1, 12)))) == once
        if both := first.then(second):
            composed += 1
            assert moved(elements, both) == moved(np.array(once), second)
    assert composed > 100
