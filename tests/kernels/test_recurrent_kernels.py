"""The recurrent driver, the ring filter and the matvec micro-kernels under them."""

from unittest import mock

import numpy as np
import pytest

from snugnet.ops.recurrent.rows import RecurrentRows
from snugnet.schedule.replay import replay
from snugnet.support.errors import InternalError
from snugnet.targets.host import host_target
from snugnet.targets.host.cpu import CPUS
from support.builds import (
    PORTABLE,
    assert_matches_micro,
    compile_model,
    kernel_names,
    run_on_target,
)
from support.recurrent import RecurrentModel
from support.reference import assert_same, micro_outputs
from support.subgraphs import Nesting

HOSTS = {cpu.name: host_target(cpu) for cpu in CPUS}
NARROW = (-127, 127)


def assert_matches_portable(m, target):
    content, samples = m.content(), m.samples(3)
    tuned, portable = (compile_model(content, each) for each in (target, PORTABLE))
    assert_same(run_on_target(tuned.code, samples), run_on_target(portable.code, samples))
    return tuned


@pytest.mark.parametrize(
    ("target", "dtype", "kernel"),
    [
        ("cortex-m4", "int8", "dsp"),
        ("cortex-m4", "int16", "dsp"),
        ("cortex-m55", "int8", "helium"),
        ("cortex-m55", "int16", "helium"),
        ("cortex-m0plus", "int8", "thumb-dense"),
        ("cortex-m0plus", "int16", "thumb-dense"),
        ("esp32", "int8", "mac16"),
        ("esp32", "int16", "mac16"),
        pytest.param("cortex-m3", "int16", "thumb2-dense", marks=pytest.mark.sweep),
        ("rv32imc", "int8", "rv32-dense"),
        ("rv32imc", "int16", "rv32-dense"),
        ("AVX2", "int8", "vector"),
        ("NEON with dot product", "int8", "vector"),
    ],
)
def test_units_that_fill_no_tile_and_inputs_that_fill_no_word(target, dtype, kernel):
    m = RecurrentModel(dtype)
    m.weight_range = NARROW
    m.lstm(m.input((2, 3, 71)), 13)
    compilation = assert_matches_micro(m, HOSTS.get(target, target), samples=m.samples(3))
    assert kernel_names(compilation) == [kernel]


@pytest.mark.parametrize(
    ("target", "shape", "units"),
    [("cortex-m4", (2, 101, 20), 5), ("cortex-m55", (1, 203, 20), 5), ("host", (1, 17, 160), 27)],
)
def test_inputs_are_multiplied_ahead_where_ram_can_be_spared(target, shape, units):
    m = RecurrentModel("float32")
    m.lstm(m.input(shape), units)
    compilation = assert_matches_micro(m, target, samples=m.samples(2))
    assert kernel_names(compilation)[0].endswith("-ahead")

    if target != "host":
        least = compile_model(m.content(), target, optimize="ram").schedule.ram_bytes
        assert least < compilation.schedule.ram_bytes <= 1.03 * least


def lstm_of_twenty_steps(depth, units, batch=1):
    m = RecurrentModel()
    m.lstm(m.input((batch, 20, depth)), units)
    return m


@pytest.mark.parametrize(("depth", "units", "batch"), [(24, 16, 1), (13, 16, 1), (16, 16, 2)])
@pytest.mark.parametrize("goal", ["balanced", "speed"])
def test_a_history_overwrites_the_input_that_it_has_read(depth, units, batch, goal):
    m = lstm_of_twenty_steps(depth, units, batch)
    compilation = assert_matches_micro(m, "cortex-m4", samples=m.samples(3), optimize=goal)
    states, longer = 2 * 3 * batch * units, 20 * batch * max(depth, units)
    assert compilation.schedule.ram_bytes <= longer + states + 2 * units


def test_a_history_spares_an_input_that_is_kept():
    content = lstm_of_twenty_steps(24, 16).content()
    assert compile_model(content, "generic", keep_inputs=True).schedule.ram_bytes > 20 * (24 + 16)


def test_the_replay_sees_a_head_start_that_is_too_short():
    content = lstm_of_twenty_steps(24, 16).content()
    schedule = compile_model(content, "generic", optimize="speed").schedule
    longer = mock.patch.object(RecurrentRows, "head_start", return_value=16 + 1)
    with longer, pytest.raises(InternalError, match="loses part of"):
        replay(schedule)


def test_the_history_of_one_step_is_its_final_state():
    m = RecurrentModel()
    m.lstm(m.input((2, 1, 5)), 8)
    (layer,) = assert_matches_micro(m, "cortex-m55", samples=m.samples(3)).schedule.layers
    assert sum(tensor.bytes for tensor in layer.node.results) == 2 * 8 * 3


def test_merged_weights_at_the_end_of_their_range():
    """The extreme inputs give sums past 2^23, unless the vector is cut into parts."""
    m = RecurrentModel()
    m.weight_range = (126, 127)
    m.svdf(m.input((1, 1030), 2e-4, 0), 7, 1, 1, "int16")
    assert_matches_micro(m, "cortex-m4", samples=m.samples(3))


def test_gates_with_a_scale_for_each_unit():
    m = RecurrentModel()
    m.lstm(m.input((1, 4, 6)), 9)
    for index in m.writer.graph.operators[0].inputs[1:9]:
        coding = m.writer.graph.tensors[index].quantization
        coding.scale, coding.zeroPoint = np.linspace(0.001, 0.002, 9).tolist(), [0] * 9
    for index in m.writer.graph.operators[0].inputs[12:16]:
        m.writer.graph.tensors[index].quantization = None
    assert kernel_names(assert_matches_portable(m, "host")) == ["vector"]


@pytest.mark.parametrize("target", ["cortex-m4", "cortex-m55"])
def test_hybrid_weights_stay_bytes(target):
    m = RecurrentModel("float32/int8")
    m.lstm(m.input((1, 3, 64)), 22, extras="peepholes projection")
    compilation = assert_matches_portable(m, target)
    weights = 22 * (4 * (64 + 20) + 20)
    (kernel,) = compilation.schedule.kernels.values()
    assert "portable" not in kernel_names(compilation)
    assert sum(constant.data.nbytes for constant in kernel.constants) < 1.5 * weights


@pytest.mark.parametrize(("target", "kernel"), [("cortex-m4", "paired"), ("cortex-m55", "vector")])
def test_an_svdf_turns_its_ring_where_it_lies(target, kernel):
    m = RecurrentModel()
    m.svdf(m.input((1, 9)), 22, 2, 5, "int16")
    compilation = assert_matches_micro(m, target, samples=m.samples(12))
    assert kernel_names(compilation)[-1] == kernel
    assert compilation.schedule.ram_bytes < 1.5 * (22 * 2 * 5 * 2)


def test_an_svdf_in_a_branch_turns_its_ring_only_when_it_runs():
    def svdf(m, x):
        m.__class__, m.rng = RecurrentModel, np.random.default_rng(1)
        return [m.svdf(x, 6, 1, 3, "int16")]

    def idle(m, x):
        return [m.plain((1, 6), "float32", data=np.zeros((1, 6)))]

    m, alone = Nesting("float32"), RecurrentModel("float32")
    m.if_(m.plain_input((), "bool"), [m.input((1, 4))], svdf, idle)
    svdf(alone, alone.input((1, 4)))

    runs, (_, inputs) = np.arange(9) % 3 > 0, m.samples(9)
    (actual,) = run_on_target(compile_model(m.content(), "generic").code, [runs, inputs])
    assert_same([actual[runs]], micro_outputs(alone.content(), [inputs[runs]]))
