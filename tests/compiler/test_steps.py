"""A run in steps gives what a whole run gives, in short calls, and costs a whole run nothing."""

from itertools import islice
from unittest import mock

import numpy as np
import pytest

import snugnet
from snugnet.codegen.program import RunError
from snugnet.codegen.stepping import prices
from snugnet.codegen.stepping.step import STEP_CYCLES
from snugnet.ops.linear.dense_with_panel import DenseWithPanel
from snugnet.report.steps import measure_steps
from snugnet.report.summary import summarize
from snugnet.runners.host import HostRunner
from snugnet.runners.image import read_image
from snugnet.runners.own_pools import with_hooks, with_steps
from snugnet.runners.toolchain import temporary_files
from support import needs
from support.builds import (
    STRICT_C99,
    WARNINGS,
    check,
    compile_model,
    eager_to_share,
    emulator,
    steps_of,
)
from support.models import Model, small_network
from support.steps import repeat_in_steps, run_in_steps, steps_of_a_run
from support.subgraphs import Nesting

CODING = {"scale": 0.04, "zero_point": -9}
_EMPTY_FUNCTION_BYTES = 4
M4 = ["-mcpu=cortex-m4", "-mfloat-abi=hard", "-O2"]

_FILLING = """
#include <assert.h>
#include <stdlib.h>
#include <string.h>
#include "net.h"

static void fill(const net_pools *pools, int seed)
{
    srand((unsigned)seed);
    for (int i = 0; i < NET_INPUT_0_BYTES; i++) net_input_0_in(pools)[i] = (int8_t)rand();
}
"""

_TWO_INSTANCES = """
int main(void)
{
    static int32_t progress[2][NET_PROGRESS_WORDS];
    const size_t size = NET_POOL_ARENA_BYTES;
    const net_pools pools[] = {{malloc(size), NULL}, {malloc(size), NULL}}, missing = {NULL, NULL};
    int8_t expected[2][NET_OUTPUT_0_BYTES];
    int status[] = {NET_MORE, NET_MORE}, steps = 0;

    for (int i = 0; i < 2; i++) {
        fill(&pools[i], i + 1);
        assert(net_run_in(&pools[i]) == 0);
        memcpy(expected[i], net_output_0_in(&pools[i]), NET_OUTPUT_0_BYTES);
        fill(&pools[i], i + 1);
    }
    assert(memcmp(expected[0], expected[1], NET_OUTPUT_0_BYTES));

    /* The first instance gets two steps for each of the second's. */
    for (; status[0] || status[1]; steps++) {
        const int i = steps % 3 == 2;
        assert(net_step_in(&missing, progress[i]) == NET_ERROR_NULL_POOL);
        assert(net_step_in(&pools[i], NULL) == NET_ERROR_NULL_POOL);
        if (status[i]) status[i] = net_step_in(&pools[i], progress[i]);
    }
    for (int i = 0; i < 2; i++) {
        assert(!memcmp(expected[i], net_output_0_in(&pools[i]), NET_OUTPUT_0_BYTES));
        free(pools[i].arena);
    }
    return steps < 20;
}
"""

_GOING_BACK = """
int main(void)
{
    static int32_t progress[NET_PROGRESS_WORDS];
    const size_t size = NET_POOL_STATE_BYTES;
    const net_pools stepped = {malloc(NET_POOL_ARENA_BYTES), malloc(size)};
    const net_pools whole = {malloc(NET_POOL_ARENA_BYTES), malloc(size)};
    void *before = malloc(size);

    net_reset_in(&stepped);
    net_reset_in(&whole);
    for (int hop = 1; hop < 30; hop++) {
        memcpy(before, stepped.state, size);
        fill(&stepped, hop + 100);
        for (int step = 0; step <= hop % 4; step++) {
            assert(net_step_in(&stepped, progress) == NET_MORE);
        }
        net_reset_in(&stepped);
        memcpy(stepped.state, before, size);

        fill(&stepped, hop);
        fill(&whole, hop);
        while (net_step_in(&stepped, progress) == NET_MORE) {}
        assert(net_run_in(&whole) == 0);
        assert(!memcmp(net_output_0_in(&stepped), net_output_0_in(&whole), NET_OUTPUT_0_BYTES));
    }
    return 0;
}
"""

_OWN_STEP = """
#include "net.h"
enum { NET_MORE = 1 };
int net_step(int more) { return more == NET_MORE ? net_run() : 1; }
int main(void) { net_reset(); return net_step(NET_MORE); }
"""

_OPEN_LAYERS = """
#include "net.h"
static int open, faults;
void net_layer_begin(int32_t layer) { faults += open != 0; open = layer + 1; }
void net_layer_end(int32_t layer) { faults += open != layer + 1; open = 0; }
int net_faults(void) { return faults + open; }
"""


def checked(runner, samples):
    runs = [runner.run(list(map(np.asarray, each))) for each in zip(*samples, strict=True)]
    repeat_in_steps(runner, samples, runs)


def in_steps(model, target, cycles, **options):
    with steps_of(cycles):
        return with_steps(compile_model(model.content(), target, **options).code)


def counting_loop():
    """Only its input says how many trips it makes."""
    m = Nesting()
    x, trips = m.input((1, 4, 4, 4), **CODING), m.plain_input((), "int32")

    def number(s, value):
        return s.plain((), "int32", data=np.array(value, np.int32))

    def goes_on(s, left, x):
        return [s.apply("GREATER", [left, number(s, 0)], s.plain((), "bool"))]

    def trip(s, left, x):
        less = s.apply("SUB", [left, number(s, 1)], s.like(left), "SubOptions")
        return [less, s.conv(x, 4, **CODING)]

    m.while_([trips, x], goes_on, trip)
    return m


def filters_over_time():
    m = Model()
    x = m.conv(m.input((1, 24, 4, 2)), 4, padding="valid", activation="relu")
    m.dense(m.depthwise(x, (9, 1), padding="valid"), 3, depth=14 * 2 * 4)
    return m


def run_with_callers_pool(folder, model, cycles, main, compiler, **options):
    (folder / "board.toml").write_text('[[workspace]]\nname = "arena"\nowner = "caller"\n')
    with steps_of(cycles):
        snugnet.compile(model.content(), name="net", board=folder / "board.toml", **options).save(
            folder
        )
    (folder / "main.c").write_text(_FILLING + main)
    needs.program(compiler[0])
    check([*compiler, *WARNINGS, "main.c", "net.c", "net-constants.c"], folder)
    check(["./a.out"], folder)


def test_a_small_model_is_one_step():
    m = Model()
    m.dense(m.input((1, 8)), 4)
    compilation = compile_model(m.content(), "generic")
    runner, inputs = HostRunner(with_steps(compilation.code)), [m.samples(1)[0][0]]
    expected = runner.run(inputs)

    outputs, pauses = run_in_steps(runner, inputs)
    assert (outputs[0].tobytes(), pauses) == (expected[0].tobytes(), 0)
    stepping = summarize(compilation)["stepping"]
    assert (stepping["ram_bytes"], stepping["longest_step_cycles"] < 1000) == (0, True)


@pytest.mark.parametrize(
    "options", [{"optimize": "speed"}, {"stream_input": True}, {"hop": 2}], ids=str
)
def test_steps_give_the_bytes_of_a_run_also_after_one_was_abandoned(options):
    m = filters_over_time()
    code = in_steps(m, "generic", 200, **options)
    samples = [m.values((5, *code.program.inputs[0].shape), "int8")]

    runner = HostRunner(code)
    checked(runner, samples)
    assert run_in_steps(runner, [samples[0][0]])[1] > 4


def test_a_reset_at_any_pause_starts_the_run_anew():
    m = small_network()
    runner, (samples,) = HostRunner(in_steps(m, "generic", 4000)), m.samples(2)
    (expected,), pauses = run_in_steps(runner, [samples[0]])
    assert pauses > 8

    for stop in range(1, pauses + 1):
        list(islice(steps_of_a_run(runner, [samples[1]]), stop))
        runner.reset()
        (output,), again = run_in_steps(runner, [samples[0]])
        assert (output.tobytes(), again) == (expected.tobytes(), pauses)


def lone_activation():
    m = Model()
    m.relu(m.input((1, 16, 16, 4)), scale=0.1, zero_point=-128)
    return m


def odd_sized_dense():
    m = Model()
    m.dense(m.input((1, 1001)), 7)
    return m


@pytest.mark.parametrize("model", [lone_activation, odd_sized_dense])
@pytest.mark.parametrize("by", ["reset", "run"])
def test_a_reset_or_a_whole_run_abandons_steps_and_leaves_a_kept_input(model, by):
    m = model()
    runner, (x,) = HostRunner(in_steps(m, "generic", 300, keep_inputs=True)), m.samples(1)[0]
    (expected,), pauses = run_in_steps(runner, [x])

    assert len(list(islice(steps_of_a_run(runner, [x]), 2))) == 2
    runner.reset() if by == "reset" else runner.status_of("run")
    assert len(list(iter(lambda: runner.status_of("step"), 0))) == pauses
    assert runner.read_outputs()[0].tobytes() == expected.tobytes()


def test_a_program_without_steps_may_have_their_names(tmp_path):
    with steps_of(2000):
        snugnet.compile(small_network().save(tmp_path / "net.tflite")).save(tmp_path)
    (tmp_path / "main.c").write_text(_OWN_STEP)
    sources = ["main.c", "net.c", "net-constants.c"]
    check(["cc", *WARNINGS, "-DNET_WITHOUT_STEP", *sources], tmp_path)
    check(["./a.out"], tmp_path)


def test_a_reset_outside_a_run_keeps_the_inputs_and_outputs():
    """They are all of this workspace, so the mark has no word to itself."""
    m = lone_activation()
    code = in_steps(m, "generic", 300)
    assert code.program.ram_bytes == 16 * 16 * 4
    runner, samples = HostRunner(code), m.samples(2)
    checked(runner, samples)

    (output,), pauses = run_in_steps(runner, [samples[0][0]])
    runner.reset()
    assert pauses > 0
    assert runner.read_outputs()[0].tobytes() == output.tobytes()


def test_a_long_loop_pauses_and_the_hooks_close_at_each_pause():
    m = counting_loop()
    runner = HostRunner(with_hooks(in_steps(m, "generic", 2000, layer_hooks=True), _OPEN_LAYERS))
    x = m.values((1, 4, 4, 4), "int8")

    def pauses(trips):
        inputs = [x, np.array(trips, np.int32)]
        expected = [output.tobytes() for output in runner.run(inputs)]
        faults = [runner.status_of("faults") for _ in steps_of_a_run(runner, inputs)]
        assert not any([*faults, runner.status_of("faults")])
        assert [output.tobytes() for output in runner.read_outputs()] == expected
        return len(faults)

    assert pauses(0) < 2 < 100 < pauses(100)


def test_short_pushes_are_one_step_each():
    with steps_of(10**9):
        compilation = compile_model(small_network().content(), "generic", stream_input=True)
    cycles = summarize(compilation)["stepping"]["longest_push_cycles"]
    assert cycles + 1 < compilation.schedule.cycles

    with steps_of(cycles + 1):
        compilation = compile_model(small_network().content(), "generic", stream_input=True)
    stepping = summarize(compilation)["stepping"]
    assert (stepping["longest_step_cycles"], stepping["ram_bytes"]) == (cycles, 0)


def test_receiving_floats_adds_no_time():
    m = Model("float32")
    m.conv(m.input((1, 8, 4, 2)), 2)
    compilation = compile_model(m.content(), "cortex-m4", stream_input=True)
    schedule = compilation.schedule
    assert compilation.code.program.cycles.added_by_layer(schedule)[schedule.steps[0].layer] == 0


def test_a_push_between_steps_is_refused():
    m = small_network()
    runner = HostRunner(in_steps(m, "generic", 500, stream_input=True))
    for _ in steps_of_a_run(runner, [m.samples(1)[0][0]]):
        assert runner.status_of("input_0_is_last_row") == 0
        assert runner.status_of("push") == RunError.NOT_RESET
    assert runner.status_of("push") == 0


@pytest.mark.parametrize("compiler", [["cc", *STRICT_C99], ["c++", "-xc++"]], ids=["c", "c++"])
def test_two_instances_in_the_callers_pools_take_turns(tmp_path, compiler):
    run_with_callers_pool(tmp_path, small_network(), 2000, _TWO_INSTANCES, compiler)


def test_a_copy_of_the_state_pool_undoes_an_abandoned_run(tmp_path):
    run_with_callers_pool(tmp_path, filters_over_time(), 200, _GOING_BACK, ["cc"], hop=2)


def test_both_cores_pause_within_their_shares():
    m = Model()
    m.conv(m.input((1, 8, 8, 8)), 16, 1)
    code = in_steps(m, eager_to_share("generic"), 1000, optimize="speed")
    assert "net_other_core_start" in code.files["net.c"].partition("WITHOUT_STEP")[2]
    runner, samples = HostRunner(code), m.samples(2)
    checked(runner, samples)
    assert run_in_steps(runner, [samples[0][0]])[1] > 8


def wide_dense(dtype):
    m = Model(dtype)
    m.dense(m.input((1, 512)), 768 if dtype == "int8" else 512)
    return m


def dense_over_its_input(dtype):
    """Its panel takes the input's place, since that saves RAM."""
    m = Model(dtype)
    m.dense(m.input((1, 1024)), 320)
    return m


def large_pointwise(dtype):
    m = Model(dtype)
    m.conv(m.input((1, 12, 12, 48)), 64, 1)
    return m


def large_addition(dtype):
    m = Model(dtype)
    m.add(m.input((1, 64, 64, 16)), m.input((1, 64, 64, 16)))
    return m


@pytest.mark.parametrize(
    ("model", "dtype", "target"),
    [
        (wide_dense, "int8", "cortex-m4"),
        pytest.param(wide_dense, "float32", "cortex-m4", marks=pytest.mark.sweep),
        pytest.param(dense_over_its_input, "int8", "cortex-m4", marks=pytest.mark.sweep),
        pytest.param(wide_dense, "int8", "cortex-m0plus", marks=pytest.mark.sweep),
        pytest.param(large_pointwise, "float32", "cortex-m4", marks=pytest.mark.sweep),
        pytest.param(large_addition, "int8", "cortex-m4", marks=pytest.mark.sweep),
    ],
)
def test_one_long_call_of_assembly_is_divided(model, dtype, target):
    m = model(dtype)
    goal = "balanced" if model is dense_over_its_input else "speed"
    compilation = compile_model(m.content(), target, optimize=goal)
    operator = compilation.schedule.layers[0].node.operator
    assert isinstance(operator, DenseWithPanel) or goal == "speed"

    runner, inputs = emulator(with_steps(compilation.code)), [x[0] for x in m.samples(1)]
    (expected,) = runner.run(inputs)
    whole, counts = runner.last_instructions, [runner.last_instructions]
    counts += [runner.last_instructions for _ in steps_of_a_run(runner, inputs)]
    counts.append(runner.last_instructions)

    assert runner.read_outputs()[0].tobytes() == expected.tobytes()
    modelled = summarize(compilation)["stepping"]["longest_step_cycles"]
    assert max(np.diff(counts)) <= 1.25 * modelled <= 2.5 * STEP_CYCLES < whole
    assert counts[-1] - whole < 1.1 * whole


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("target", "dtype"),
    [
        *((target, "int8") for target in ("cortex-m0plus", "cortex-m3", "cortex-m4", "cortex-m55")),
        *((target, "int8") for target in ("rv32imc", "esp32", "esp32-s3")),
        *((target, "float32") for target in ("cortex-m4", "cortex-m55", "esp32-s3")),
    ],
)
def test_every_cores_filters_take_groups_and_smaller_tiles(target, dtype):
    m = Model(dtype)
    x = m.conv(m.conv(m.input((1, 5, 6, 4)), 32, activation="relu"), 64, 1, activation="relu")
    m.dense(m.pool("average", x, (5, 6)), 96)
    with mock.patch.object(prices, "lowered_like", wraps=prices.lowered_like) as writing_again:
        code = in_steps(m, target, 500, optimize="speed")
    assert writing_again.called

    runner, inputs = emulator(code), [m.samples(1)[0][0]]
    (expected,) = runner.run(inputs)
    assert run_in_steps(runner, inputs)[0][0].tobytes() == expected.tobytes()


@pytest.mark.sweep
def test_floats_in_software_count_toward_a_steps_length():
    """With an FPU, this would be one step."""
    needs.package("snugnet.runners.unicorn")
    m = Model("float32")
    m.dense(m.input((1, 64)), 64)
    compilation = compile_model(m.content(), "cortex-m0plus")
    steps = measure_steps(compilation.code, [m.samples(1)[0][0]])["steps"]
    assert compilation.schedule.cycles < STEP_CYCLES
    assert steps["longest_instructions"] < 2 * STEP_CYCLES < steps["instructions"] / 2


@pytest.mark.sweep
@pytest.mark.parametrize(("target", "dtype"), [("cortex-m4", "float32"), ("cortex-m0plus", "int8")])
def test_no_step_takes_many_more_cycles_than_the_summary_says(target, dtype):
    needs.package("snugnet.runners.unicorn")
    build = snugnet.compile(large_pointwise(dtype).content(), target=target)
    profile = build.profile()
    pace = profile["cycles"] / profile["instructions"]
    longest = pace * profile["steps"]["longest_instructions"]
    assert longest < 1.15 * build.report["stepping"]["longest_step_cycles"]


@pytest.mark.sweep
def test_the_reports_give_the_pushes_and_the_steps():
    needs.package("snugnet.runners.unicorn")
    m = Model()
    x = m.conv(m.input((1, 16, 16, 3)), 8, stride=2)
    m.dense(m.dense(m.reshape(m.transpose(x, (0, 2, 1, 3)), (1, 512)), 400), 400)
    compilation = compile_model(m.content(), "cortex-m4", stream_input=True)
    modelled = summarize(compilation)["stepping"]
    measured = measure_steps(compilation.code, [m.samples(1)[0][0]])

    steps, pushes = measured["steps"], measured["pushes"]
    assert pushes["longest_other_instructions"] < steps["longest_instructions"]
    assert 2 * steps["longest_instructions"] < pushes["last_instructions"] < steps["instructions"]
    for cycles, instructions in [
        (modelled["longest_step_cycles"], steps["longest_instructions"]),
        (modelled["longest_push_cycles"], pushes["last_instructions"]),
        (modelled["longest_other_push_cycles"], pushes["longest_other_instructions"]),
    ]:
        assert 0.8 < cycles / instructions < 2.5


def test_the_linker_drops_all_of_it_from_firmware_that_makes_whole_runs():
    gcc, m = needs.program("arm-none-eabi-gcc"), wide_dense("int8")
    code = compile_model(m.content(), "cortex-m4").code
    kept = [f"-Wl,-u,net_{name}" for name in code.program.entries]
    dropping = ["-ffunction-sections", "-fdata-sections", "-Wl,--gc-sections,-e,net_run"]

    with temporary_files(code.files) as folder:
        check([gcc, *M4, *dropping, "-c", "net-constants.c"], folder)

        def image(*flags):
            sources = ["net.c", "net-constants.o", "-nostartfiles"]
            check([gcc, *M4, *dropping, *kept, *flags, *sources], folder)
            sections = read_image(folder / "a.out").sections
            return {x.name: x.content for x in sections}, sum(len(x.content) for x in sections)

        whole, without, stepped = image(), image("-DNET_WITHOUT_STEP"), image("-Wl,-u,net_step")
        kept.remove("-Wl,-u,net_reset")
        assert image() == image("-DNET_WITHOUT_STEP")
        assert without[1] <= image()[1] + _EMPTY_FUNCTION_BYTES < whole[1]

    assert len(whole[0][".bss"]) == code.program.ram_bytes
    added = summarize(compile_model(m.content(), "cortex-m4"))["stepping"]
    assert 0 < stepped[1] - whole[1] <= added["estimated_code_bytes"] + added["ram_bytes"]
