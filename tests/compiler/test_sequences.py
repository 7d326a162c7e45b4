"""Recurrent layers and loops over a sequence take turns, and keep only what they carry."""

import numpy as np
import onnx
import pytest

from snugnet import InternalError, pipeline
from snugnet.graph.control import Loop
from snugnet.job import Job
from snugnet.schedule import steps
from support.builds import assert_matches_micro, compile_model
from support.onnx_graphs import OnnxGraph, assert_matches_runtime, runtime_outputs
from support.ownership import OwnershipError, run_watched
from support.recurrent import RecurrentModel
from support.reference import assert_same, micro_outputs

STEPS, UNITS = 40, 8
SEQUENCE_BYTES = STEPS * UNITS * 4


def stacked_lstms(dtype="int8"):
    m = RecurrentModel(dtype)
    x = m.lstm(m.lstm(m.input((1, STEPS, UNITS)), UNITS), UNITS)
    m.dense(m.take(x, np.s_[:, -1:, :]), 3)
    return m


def assert_owns_its_bytes(compilation, path):
    rng, inputs = np.random.default_rng(2), compilation.code.program.inputs
    samples = [rng.uniform(-1, 1, (2, *tensor.shape)).astype(tensor.dtype) for tensor in inputs]
    assert_same(run_watched(compilation, samples), runtime_outputs(path, samples))


def test_pushed_rows_through_stacked_cells_take_only_the_state():
    m = stacked_lstms()
    compilation = compile_model(m.content(), "cortex-m4", stream_input=True)
    samples, schedule = m.samples(3), compilation.schedule
    assert_same(run_watched(compilation, samples), micro_outputs(m.content(), samples))

    state = sum(h.bytes for h in schedule.peak.holders if h.reason.startswith("state"))
    assert state == 2 * 3 * UNITS
    assert schedule.ram_bytes <= state + 4 * UNITS
    assert not any(state.is_copied for state in schedule.graph.state)


def test_a_history_of_which_only_the_last_step_is_read_is_never_stored():
    compilation = assert_matches_micro(stacked_lstms(), "generic", optimize="speed")
    assert [layer.node.output.count for layer in compilation.schedule.layers[:2]] == [
        STEPS * UNITS,
        UNITS,
    ]


def test_a_reversed_cell_keeps_its_input_but_no_history_that_is_not_read(tmp_path):
    g = OnnxGraph()
    weights = g.weights(1, 3 * UNITS, UNITS)
    x = g.input((STEPS, 1, UNITS))
    history = g.add("GRU", x, weights, weights, direction="reverse", hidden_size=UNITS)
    g.add("Gather", history, np.int64(0))
    compilation = assert_matches_runtime(g.save(tmp_path / "net.onnx"))
    assert compilation.schedule.ram_bytes < 1.1 * SEQUENCE_BYTES


_SCAN = """
    scanned (float[40, 8] x) => (float[8] last, float[8] most) {
        zeros = Constant <value = float[8] {0, 0, 0, 0, 0, 0, 0, 0}> ()
        h, after, before = Scan <num_scan_inputs = 1, body = first (float[8] h, float[8] item)
            => (float[8] next, float[8] shown, float[8] old) {
            sum = Add(h, item)
            next = Tanh(sum)
            shown = Identity(next)
            old = Identity(h)
        }> (zeros, x)
        last, all = Scan <num_scan_inputs = 2, body = second (float[8] h, float[8] a, float[8] b)
            => (float[8] next, float[8] shown) {
            product = Mul(a, b)
            next = Add(h, product)
            shown = Neg(product)
        }> (zeros, after, before)
        index = Constant <value = int64 {39}> ()
        most = Gather(all, index)
    }
"""
_ASSIGNING = """
    assigning (float[1, 40, 8] x) => (float[1, 8] mean) {
        trips = Constant <value = int64 {TRIPS}> ()
        shape = Constant <value = int64[3] {40, 1, 8}> ()
        empty = ConstantOfShape(shape)
        zeros = Constant <value = float[1, 8] {0, 0, 0, 0, 0, 0, 0, 0}> ()
        h, all = Loop <body = step (int64 t, bool go, float[1, 8] h, float[40, 1, 8] list)
            => (bool on, float[1, 8] next, float[40, 1, 8] longer) {
            on = Identity(go)
            last = Constant <value = int64 {39}> ()
            back = Sub(last, t)
            item = Gather <axis = 1> (x, READ)
            sum = Add(h, item)
            next = Tanh(sum)
            one = Constant <value = int64[1] {1}> ()
            place = Reshape(WRITTEN, one)
            longer = ScatterND(list, place, STORED)
        }> (trips, , zeros, empty)
        mean = ReduceMean <axes = [0], keepdims = 0> (all)
    }
"""


def saved(folder, text, **words):
    for word, value in words.items():
        text = text.replace(word, value)
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> {text}')
    onnx.save(model, folder / "net.onnx")
    return folder / "net.onnx"


def assigning(folder, **words):
    return saved(
        folder, _ASSIGNING, **{"TRIPS": "40", "READ": "t", "WRITTEN": "t", "STORED": "next"} | words
    )


def test_scans_take_turns_however_many_sequences_pass_between_them(tmp_path):
    path = saved(tmp_path, _SCAN)
    compilation = assert_matches_runtime(path, "cortex-m4", stream_input=True)
    assert compilation.schedule.ram_bytes < 10 * UNITS * 4
    assert_owns_its_bytes(compilation, path)


@pytest.mark.parametrize("stored", ["next", "h"])
def test_a_list_that_a_loop_assigns_to_in_order_is_its_rows(tmp_path, stored):
    compilation = assert_matches_runtime(assigning(tmp_path, STORED=stored))
    assert not any(isinstance(x.node.operator, Loop) for x in compilation.schedule.layers)
    assert compilation.schedule.layers[0].node.output.rows == STEPS


@pytest.mark.parametrize("change", [{"READ": "back"}, {"WRITTEN": "back"}, {"TRIPS": "30"}])
def test_other_orders_and_unfilled_lists_stay_whole(tmp_path, change):
    path = assigning(tmp_path, **change)
    compilation = assert_matches_runtime(path, "cortex-m4")
    assert compilation.schedule.ram_bytes >= SEQUENCE_BYTES
    assert_owns_its_bytes(compilation, path)


_COUNTING = """
    counting (float[LENGTH, 2] x) => (float[2] h) {
        start = Constant <value = int64 {0}> ()
        yes = Constant <value = bool {1}> ()
        zeros = Constant <value = float[2] {0, 0}> ()
        n, h = Loop <body = step (int64 t, bool go, int64 i, float[2] h)
            => (bool on, int64 j, float[2] next) {
            one = Constant <value = int64 {1}> ()
            length = Constant <value = int64 {LENGTH}> ()
            j = Add(i, one)
            on = Less(j, length)
            stall = Constant <value = int64 {STALL}> ()
            place = Min(i, stall)
            item = Gather(x, place)
            sum = Add(h, item)
            next = Tanh(sum)
        }> ("", yes, start, zeros)
    }
"""


@pytest.mark.sweep
def test_a_loop_over_a_long_signal_takes_only_its_state(tmp_path):
    path = saved(tmp_path, _COUNTING, LENGTH="16000", STALL="16000")
    assert assert_matches_runtime(path, stream_input=True).schedule.ram_bytes < 1000


@pytest.mark.parametrize(("stall", "walks"), [(299, True), (298, False), (100, False)])
def test_every_trip_is_checked_though_many_run_at_once(tmp_path, stall, walks):
    compilation = assert_matches_runtime(saved(tmp_path, _COUNTING, LENGTH="300", STALL=str(stall)))
    (loop,) = (layer.node.operator for layer in compilation.schedule.layers)
    assert (loop.runs, isinstance(loop, Loop)) == (300, not walks)


@pytest.fixture
def forgetting_carries(monkeypatch):
    """What a layer carries is alive only in its first turn, and where another layer reads it."""
    writes = steps.Step.writes

    def forgetful(step, regions):
        return writes(step, regions)[: 1 if step.first_row else None]

    monkeypatch.setattr(steps.Step, "writes", forgetful)


@pytest.mark.usefixtures("forgetting_carries")
def test_the_replay_and_the_watcher_catch_a_lost_carry(tmp_path, monkeypatch):
    path = saved(tmp_path, _SCAN)
    job = Job(path, "cortex-m4", "net")
    with pytest.raises(InternalError, match="the plan loses part of"):
        job.compile()
    monkeypatch.setattr(pipeline, "replay", lambda schedule: None)
    with pytest.raises(OwnershipError, match="read byte"):
        assert_owns_its_bytes(job.compile(), path)
