import json
import re

import numpy as np
import pytest
from click.testing import CliRunner

import snugnet
from snugnet.cli import main
from snugnet.targets.registry import find_target
from support import needs
from support.subgraphs import Nesting

DIGITS = str(needs.ROOT / "examples" / "digits" / "digits.tflite")


def profile(*options):
    result = CliRunner().invoke(main, ["profile", DIGITS, *options])
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.mark.parametrize("options", [[], ["--stream-input"]])
def test_the_layers_add_up_to_the_run(options):
    report = json.loads(profile("--target", "cortex-m4", "--json", *options))
    for figure in ("instructions", "cycles"):
        assert sum(layer[figure] for layer in report["layers"]) == pytest.approx(
            report[figure], 0.1
        )
    assert sum(layer["multiplies"] for layer in report["layers"]) == report["multiplies"]
    assert report["instructions"] < report["cycles"] < 2 * report["instructions"]
    assert min(filter(None, (layer["times_floor"] for layer in report["layers"]))) >= 1


@pytest.mark.parametrize("core", ["m0plus", "m3", "m4", "m7", "m33", "m55"])
def test_every_core_has_a_floor(core):
    floors = find_target(f"cortex-{core}").floor.multiply
    assert set(floors) == {"int8", "uint8", "int16"} | (
        set() if core in ("m0plus", "m3") else {"float32"}
    )
    assert all(0 < floor.dense < floor.depthwise for floor in floors.values())


def looping_model(path, start):
    """A dense layer of 256 multiplies, which runs until a counter reaches 20."""

    def is_unfinished(m, count, x):
        return [m.apply("LESS", [count, m.integers(20)], m.plain((), "bool"))]

    def trip(m, count, x):
        count = m.apply("ADD", [count, m.integers(1)], m.plain((), "int32"), "AddOptions")
        return [count, m.dense(x, 16, scale=x.scale, zero_point=x.zero_point)]

    m = Nesting()
    x = m.input((1, 16))
    m.dense(m.while_([start(m), x], is_unfinished, trip)[1], 4)
    return m.save(path / "net.tflite")


@pytest.mark.parametrize("target", ["cortex-m4", "cortex-m55", "generic"])
def test_the_profile_counts_the_trips_that_the_data_decides(tmp_path, target):
    model = looping_model(tmp_path, lambda m: m.plain_input((), "int32"))
    build = snugnet.compile(model, target=target)
    assert build.report["multiplies"] == 256 + 64

    report = build.profile(np.zeros((1, 16), "int8"), np.int32(13))
    (loop,) = (layer for layer in report["layers"] if "subgraphs" in layer)
    (body,) = loop["subgraphs"]
    assert {layer["runs"] for layer in body} == {7}
    assert (loop["multiplies"], report["multiplies"]) == (7 * 256, 7 * 256 + 64)
    if target != "generic":
        inside = sum(layer["instructions"] for layer in body)
        assert inside < loop["instructions"] < 1.2 * report["instructions"]
        assert max(body, key=lambda layer: layer["multiplies"])["times_floor"] > 1


def test_the_report_counts_the_trips_that_a_counter_decides(tmp_path):
    model = looping_model(tmp_path, lambda m: m.integers(3))
    assert snugnet.compile(model).report["multiplies"] == 17 * 256 + 64

    table = CliRunner().invoke(main, ["profile", str(model)]).stdout
    assert re.search(r"FULLY_CONNECTED .* 17 +4,352 ", table)


def test_a_very_long_loop_counts_as_one_trip(tmp_path, monkeypatch):
    monkeypatch.setattr("snugnet.ops.recurrent.trips._MOST_EFFORT", 1000)
    model = looping_model(tmp_path, lambda m: m.integers(-(2**31)))
    assert snugnet.compile(model).report["multiplies"] == 256 + 64


def test_the_host_is_timed():
    report = json.loads(profile("--json"))
    assert all(
        layer["microseconds"] > 0 and not layer["instructions"] for layer in report["layers"]
    )
    assert "The whole run" in profile()


@pytest.mark.parametrize(
    ("target", "code", "cycles"),
    [
        ("cortex-m4", "0868 4a68 8018", 2 + 1 + 1),  # ldr, ldr, adds
        ("cortex-m0plus", "0868 4a68 0860", 2 + 2 + 2),  # ldr, ldr, str
        ("cortex-m3", "01fb0200 82fb0301 c2fb0301", 2 + 4 + 5),  # mla, smull, smlal
        ("cortex-m4", "0ec8 d0e90023", 4 + 3),  # ldm of three, ldrd
        ("cortex-m4", "a0ee810a 80ee810a", 3 + 14),  # vfma, vdiv
        ("cortex-m4", "90ed000b 41ec100a", 3 + 2),  # vldr of a double, vmov of two registers
    ],
)
def test_the_cycle_model(target, code, cycles):
    thumb = needs.package("snugnet.runners.instruction_sets").INSTRUCTION_SETS["thumb"]
    assert thumb.cycles(bytes.fromhex(code), find_target(target).platform.cycles) == cycles
