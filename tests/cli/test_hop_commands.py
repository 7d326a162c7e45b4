"""`--hop` as users meet it: refusals, the header, the reports, and each command."""

import json
from dataclasses import replace

import numpy as np
import pytest

import snugnet
from snugnet import preparation
from snugnet.graph.passes.protect_from_updates import protect_from_updates
from support import needs
from support.builds import STRICT_C99, WARNINGS, check
from support.commands import command
from support.models import Model
from support.onnx_graphs import OnnxGraph
from support.reference import micro_outputs

ROWS, CHANNELS = 20, 4
_MAIN = '#include <stdio.h>\n#include "net.h"\nint main(void) { printf("%d", net_self_test()); }\n'


def listener(path, dtype="int8", rows=ROWS):
    m = Model(dtype)
    x = m.conv(m.input((1, rows, 1, CHANNELS), zero_point=-7), 8, (3, 1), padding="valid")
    x = m.conv(x, 8, (3, 1), stride=(2, 1))
    m.dense(x, 5, depth=x.shape[1] * 8)
    return m.save(path)


@pytest.fixture
def model(tmp_path):
    return listener(tmp_path / "net.tflite")


def plant(monkeypatch, damaged):
    """Every graph that is scheduled has what `damaged` makes of each of its states."""

    def faulty(graph):
        graph = protect_from_updates(graph)
        return replace(graph, state=tuple(map(damaged, graph.state)))

    monkeypatch.setattr(preparation, "protect_from_updates", faulty)


def starts_wrong(state):
    return replace(state, initial=state.initial + 9) if state.initial.itemsize == 1 else state


def never_moves(state):
    return replace(state, value=state.current) if state.initial.itemsize == 1 else state


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        (["--hop", 0], "cannot move by 0 rows"),
        (["--hop", -2], "cannot move by -2 rows"),
        (["--hop", ROWS + 1], f"window of {ROWS} rows. Give 1 to {ROWS}. A row has 4 elements"),
        (["--hop", 1, "--stream-input"], "exclude each other"),
    ],
)
@pytest.mark.parametrize("name", ["compile", "inspect", "run", "check", "profile"])
def test_every_command_refuses_a_hop_with_the_reason(model, tmp_path, name, flags, reason):
    output = ["-o", tmp_path / "out"] if name in ("compile", "run") else []
    result = command(name, model, *flags, *output)
    assert result.exit_code == 2
    assert reason in " ".join(result.output.split())


@pytest.mark.parametrize("hop", [True, 1.5, "2"])
def test_the_keyword_takes_only_whole_numbers(model, hop):
    with pytest.raises(snugnet.InputError, match="cannot move by"):
        snugnet.compile(model, hop=hop)


def test_a_model_with_several_inputs_or_with_state_is_refused(tmp_path):
    m = Model()
    m.add(m.input((1, 8, 4)), m.input((1, 8, 4), 0.05, 0), scale=0.05, zero_point=0)
    m.relu(m.inputs[0])
    path = m.save(tmp_path / "net.tflite")
    with pytest.raises(snugnet.InputError, match="one input, but this has 2"):
        snugnet.compile(path, hop=1)
    with pytest.raises(snugnet.InputError, match="without state"):
        snugnet.compile(path, hop=1, state=["0:1"])


def test_the_header_and_the_reports_tell_of_the_window(model, tmp_path):
    shown = command("compile", model, "--hop", 2, "-o", tmp_path).output
    header, report = (
        (tmp_path / "net.h").read_text(),
        json.loads((tmp_path / "net.json").read_text()),
    )
    whole = snugnet.compile(model).report

    for line in ("WINDOW_ROWS 20", "HOP_ROWS 2", "INPUT_0_BYTES 8", "INPUT_0_SHAPE {1, 2, 1, 4}"):
        assert f"#define NET_{line}\n" in header
    assert "_ROW_BYTES" not in header

    assert whole["window"] is None
    kept, smallest = map(report["window"].pop, ("kept_bytes", "smallest"))
    assert f"{kept:,} bytes are kept" in shown and 0 < kept < report["ram_bytes"]
    assert smallest["ram_bytes"] <= report["ram_bytes"]
    assert report["window"] == {
        "rows": ROWS,
        "hop": 2,
        "row_bytes": CHANNELS,
        "is_planar": False,
        "multiplies": whole["multiplies"],
    }
    assert f"A hop takes {report['multiplies']:,} multiplies" in shown
    assert "the newest 2 of the window's 20 rows" in (tmp_path / "net.html").read_text()
    assert "Multiplies a hop" in command("inspect", model, "--hop", 2).output


def test_a_default_that_takes_much_ram_names_the_smallest_build(tmp_path):
    m = Model()
    x = m.conv(m.conv(m.input((1, 64, 1, 1)), 32, (3, 1)), 32, (3, 1))
    m.mean(x, [1, 2], name="REDUCE_MAX")
    flags = ["inspect", m.save(tmp_path / "net.tflite"), "--hop", 1, "--target", "generic"]

    smallest = snugnet.compile(flags[1], target="generic", hop=1).report["window"]["smallest"]
    assert smallest["relative_cycles"] > 2
    assert f"smallest build needs about {smallest['ram_bytes']:,}" in command(*flags).output
    assert "smallest build" not in command(*flags, "--optimize", "speed").output


def test_a_run_takes_hops_or_a_whole_signal(model, caplog):
    signal = np.random.default_rng(0).integers(-128, 128, (61, CHANNELS), np.int8)
    padded = np.concatenate([np.full((ROWS, CHANNELS), -7, np.int8), signal])
    windows = np.stack([padded[stop : stop + ROWS] for stop in range(3, 61, 3)])
    (expected,) = micro_outputs(model.read_bytes(), [windows.reshape(-1, 1, ROWS, 1, CHANNELS)])

    build = snugnet.compile(model, hop=3)
    for given in (signal, signal[None, :, None], signal[:60].reshape(20, 1, 3, 1, CHANNELS)):
        np.testing.assert_array_equal(build.run(given)[0], expected)
        build.reset()
    assert "ends with 1 row of a further hop" in caplog.text

    for wrong in (signal.T, signal[:2]):
        with pytest.raises(snugnet.InputError, match=r"or a signal as \[rows, 1, 4\]"):
            build.run(wrong)


@pytest.mark.sweep
def test_check_follows_a_short_signal_with_several_windows(model):
    needs.package("tflite_micro")
    report = snugnet.compile(model, hop=3).check(np.ones((6, CHANNELS), np.int8))
    assert (report["agrees"], report["hop"], report["runs"]) == (True, 3, 2)
    assert report["added_runs"] * 3 >= 4 * ROWS


@pytest.mark.sweep
def test_check_takes_a_signal_with_its_channels_first(tmp_path):
    needs.package("onnxruntime")
    g = OnnxGraph()
    x = g.add("Conv", g.input((1, 3, 16)), g.weights(6, 3, 3), pads=[2, 0])
    g.add("Conv", g.add("Relu", x), g.weights(2, 6, 2), dilations=[2])
    result = command("check", g.save(tmp_path / "net.onnx"), "--hop", 3)
    assert result.exit_code == 0
    assert "generated windows, in hops of 3 rows" in result.output


@pytest.mark.parametrize(
    "fault", [starts_wrong, pytest.param(never_moves, marks=pytest.mark.sweep)]
)
def test_check_names_a_layer_whose_kept_rows_are_wrong(model, monkeypatch, fault):
    needs.package("tflite_micro")
    plant(monkeypatch, fault)
    report = snugnet.compile(model, hop=2).check()
    assert not report["agrees"]
    assert report["first_layer"]["operator"] == "CONV_2D"


@pytest.mark.sweep
def test_a_profile_gives_the_mean_and_the_worst_hop(model):
    needs.program("arm-none-eabi-gcc")
    report = snugnet.compile(model, target="cortex-m4", hop=1).profile()
    hops = report["hops"]
    assert hops["count"] == 2 * ROWS
    assert report["instructions"] / 2 < hops["mean_instructions"] <= hops["most_instructions"]
    assert report["instructions"] <= hops["most_instructions"]


@pytest.mark.parametrize(
    ("dtype", "rows", "fault", "status"),
    [
        ("int8", ROWS, None, 0),
        pytest.param("int8", ROWS, starts_wrong, 1, marks=pytest.mark.sweep),
        pytest.param("int8", 200, None, 0, marks=pytest.mark.sweep),
        pytest.param("int8", 200, never_moves, 1, marks=pytest.mark.sweep),
        pytest.param("float32", 200, None, 0, marks=pytest.mark.sweep),
    ],
)
def test_the_self_test_outlasts_the_window(tmp_path, monkeypatch, dtype, rows, fault, status):
    if fault:
        plant(monkeypatch, fault)
    build = snugnet.compile(listener(tmp_path / "net.tflite", dtype, rows), hop=1, self_test=True)
    test = build._compilation.code.program.self_test
    assert test.runs >= 2 * rows and test.stored_bytes < 4096

    sources = [path for path in build.save(tmp_path) if path.suffix == ".c"]
    (tmp_path / "main.c").write_text(_MAIN)
    check(["cc", *WARNINGS, *STRICT_C99, "main.c", *sources, "-lm"], tmp_path)
    assert int(check(["./a.out"], tmp_path)) == status
