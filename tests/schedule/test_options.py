"""`--optimize`, `--ram`, `--keep-inputs`, `--stream-input`, and what `inspect` says of them."""

import json

import numpy as np
import pytest
from click.testing import CliRunner

import snugnet
from snugnet.cli import main
from snugnet.runners import start_runner
from support import cases
from support.builds import assert_matches_micro, compile_model
from support.models import Model
from support.reference import assert_same, micro_outputs


def network():
    m = Model()
    x = m.conv(m.input((1, 40, 12, 3), name="image"), 16, activation="relu")
    x = m.conv(m.depthwise(m.add(x, m.conv(x, 16)), stride=2), 32, 1)
    m.dense(m.mean(x, [1, 2]), 4)
    return m


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return network().save(tmp_path / "net.tflite")


def command(line):
    return CliRunner().invoke(main, line.split(), catch_exceptions=False)


def test_goals_trade_ram_for_speed(path):
    def size(**options):
        return snugnet.compile(path, target="cortex-m4", **options).report["ram_bytes"]

    assert size(optimize="ram") < size() == size(optimize="Balanced") < size(optimize="speed") / 3
    on_host = snugnet.compile(path, target="host").report
    fastest = snugnet.compile(path, target="host", optimize="speed").report
    assert {key for key in on_host if on_host[key] != fastest[key]} == {"options", "build_id"}


@pytest.mark.sweep
def test_more_ram_is_never_slower():
    content = network().content()
    limits = [
        compile_model(content, "cortex-m4", optimize="ram").schedule.ram_bytes,
        4000,
        9000,
        10**6,
    ]
    schedules = [compile_model(content, "cortex-m4", ram=limit).schedule for limit in limits]

    assert all(s.ram_bytes <= limit for s, limit in zip(schedules, limits, strict=True))
    cycles = [schedule.cycles for schedule in schedules]
    assert cycles == sorted(cycles, reverse=True) and cycles[0] > cycles[-1]
    assert cycles[-1] == compile_model(content, "cortex-m4", optimize="speed").schedule.cycles


@pytest.mark.sweep
@pytest.mark.parametrize("extra", ["", "--optimize speed", "--optimize balanced", "--stream-input"])
def test_one_byte_under_the_minimum_does_not_fit(path, extra, target):
    line = f"compile net.tflite --target {target} --json {extra}"
    smallest = json.loads(command(f"{line} -o least --optimize ram").stdout)
    need, peak = smallest["ram_bytes"], smallest["peak"]

    assert json.loads(command(f"{line} -o fits --ram {need}").stdout)["ram_bytes"] == need
    refused = command(f"{line} -o out --ram {need - 1}")
    assert refused.exit_code == 1 and not (path.parent / "out").exists()
    assert f"needs {need:,} bytes" in refused.stderr
    assert f"operator {peak['index']} ({peak['operator']})" in refused.stderr


def test_the_limit_is_the_pools_size(path):
    (workspace, _) = snugnet.compile(path, ram="8k").report["pools"]
    assert workspace["used_bytes"] <= workspace["size_bytes"] == 8192


@pytest.mark.parametrize("optimize", ["speed", "balanced"])
def test_a_streamed_input_is_never_whole(optimize, target):
    m = Model()
    m.mean(m.conv(m.input((1, 96, 16, 3)), 4, stride=2), [1, 2])
    code = assert_matches_micro(m, target, stream_input=True, optimize=optimize).code

    assert code.program.ram_bytes < 96 * 48
    assert "#define NET_INPUT_0_ROWS 96\n#define NET_INPUT_0_ROW_BYTES 48\n" in code.files["net.h"]
    assert "net_run" not in code.files["net.h"] and "net_input_0(" not in code.files["net.h"]


def planar_floats(m):
    m.conv(m.transpose(m.quantize(m.input((1, 3, 7, 5), dtype="float32")), (0, 2, 3, 1)), 2)


def planar_normalized(m):
    x = m.multiply(m.input((1, 3, 7, 5)), m.constant((3, 1, 1)))
    m.conv(m.transpose(m.pad(x, [(0, 0), (0, 0), (2, 1), (1, 0)]), (0, 2, 3, 1)), 2)


def flat_floats(m):
    m.conv(m.reshape(m.quantize(m.input((1, 1, 60), dtype="float32")), (1, 10, 6, 1)), 2)


@pytest.mark.parametrize(
    ("build", "rows", "row_bytes"),
    [
        (planar_floats, 7, 60),
        (planar_normalized, 7, 15),
        (flat_floats, 10, 24),
        (lambda m: m.conv(m.input((1, 1, 700, 2)), 3, (1, 5)), 700, 2),
        (lambda m: m.conv(m.reshape(m.input((1, 60)), (1, 10, 6, 1)), 2), 10, 6),
        (lambda m: m.dense(m.input((1, 20)), 3), 1, 20),
        (lambda m: m.reshape(m.input((1, 4, 3)), (12,)), 4, 3),
    ],
)
def test_what_a_pushed_row_is(build, rows, row_bytes):
    m = Model()
    build(m)
    pushed = assert_matches_micro(m, "generic", stream_input=True).code.program.pushed
    assert (pushed.rows, pushed.row_bytes) == (rows, row_bytes)


def test_reset_abandons_a_half_pushed_input(path):
    samples = network().samples(1)
    runner = start_runner(compile_model(path.read_bytes(), "generic", stream_input=True).code)
    for _ in range(7):
        runner.call("push")
    runner.reset()
    outputs = runner.run([samples[0][0]])
    assert_same(
        [np.stack([output]) for output in outputs], micro_outputs(path.read_bytes(), samples)
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--optimize size", "Use balanced, ram, speed"),
        ("--ram lots", "'lots' is not a size"),
        ("--keep-inputs --stream-input", "exclude each other"),
    ],
)
def test_bad_options(path, options, message):
    result = command(f"compile net.tflite -o out {options}")
    assert result.exit_code == 2 and message in result.stderr


def test_only_one_input_can_be_streamed():
    with pytest.raises(snugnet.InputError, match="this has 2 inputs"):
        compile_model(cases.pools().content(), "generic", stream_input=True)


def test_inspect_lists_the_trade_and_explains_the_peak(path):
    report = json.loads(command("inspect net.tflite --target cortex-m4 --json").stdout)
    schedules = report["schedules"]
    assert [s["optimize"] for s in schedules if s["optimize"]] == ["speed", "balanced", "ram"]
    assert [s["ram_bytes"] for s in schedules if s["is_chosen"]] == [report["build"]["ram_bytes"]]
    assert schedules[0]["relative_cycles"] == 1 < schedules[-1]["relative_cycles"]
    assert {s["extra_multiplies"] for s in schedules} == {0}

    m = Model()
    m.conv(m.transpose(m.conv(m.input((1, 20, 20, 1)), 16), (0, 2, 1, 3)), 1)
    m.save(path)
    assert (
        "operator 1 (TRANSPOSE) reads all of its rows at once"
        in command("inspect net.tflite").stdout
    )


def test_the_peak_names_the_branch_that_waits():
    m = Model()
    skip = m.conv(m.input((1, 60, 8, 1)), 16)
    deep = m.conv(m.conv(m.pool("max", skip, 1), 1, 9), 16, 9)
    m.mean(m.add(skip, deep), [1, 2])
    peak = compile_model(m.content(), "generic").schedule.peak
    reasons = [holder.reason for holder in peak.holders if holder.bytes >= 8 * 8 * 16]
    assert "the rows that operator 4 (ADD) has yet to read" in reasons


@pytest.mark.sweep
@pytest.mark.parametrize("stream_input", [False, True])
def test_each_listed_size_as_a_limit_is_at_least_as_fast(stream_input):
    content = network().content()
    samples = compile_model(content, "cortex-m4", stream_input=stream_input).chooser.samples()
    for _, listed in samples:
        limited = compile_model(
            content, "cortex-m4", stream_input=stream_input, ram=listed.ram_bytes
        )
        assert limited.schedule.cycles <= listed.cycles
