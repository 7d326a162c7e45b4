"""A board's clock turns modelled cycles into milliseconds."""

from unittest import mock

import pytest
from click.testing import CliRunner

import snugnet
from snugnet.boards import read_board
from snugnet.cli import main
from snugnet.report.html.layers import layer_costs
from snugnet.report.timing import in_milliseconds
from support import needs
from support.builds import compile_model
from support.models import Model, small_network


def board_with(folder, top="", pool=""):
    text = f'target = "cortex-m4"\n{top}\n[[workspace]]\nname = "ram"\n{pool}\n'
    (path := folder / "board.toml").write_text(text)
    return path


def time_on(board, **options):
    report = snugnet.compile(small_network().content(), board=board, **options).report
    return report.get("modelled_time")


@pytest.mark.parametrize("written", ["48e6", "48_000_000", '"48 MHz"', '"48000kHz "', '"0.048ghz"'])
def test_a_clock_in_any_spelling(written, tmp_path):
    board = read_board(board_with(tmp_path, f"clock_frequency_hz = {written}"))
    assert board.clock_frequency_hz == pytest.approx(48e6)


@pytest.mark.parametrize("written", ["168", "nan", "true", '"fast"', '"MHz"'])
def test_what_is_no_clock_is_refused(written, tmp_path):
    with pytest.raises(snugnet.InputError, match=r"line 2: .* Give the core's clock in hertz"):
        read_board(board_with(tmp_path, f"clock_frequency_hz = {written}"))


def test_time_follows_the_clock_and_the_waiting(tmp_path):
    slow, fast = (time_on(board_with(tmp_path, f"clock_frequency_hz = {f}")) for f in (1e6, 4e6))
    assert slow["milliseconds"] == pytest.approx(4 * fast["milliseconds"], rel=1e-3)
    assert time_on(board_with(tmp_path, pool='clock_frequency_hz = "1 MHz"')) == slow

    flash = 'clock_frequency_hz = 1e6\nflash_cache = "1K"\nflash_cycles_per_byte = 50'
    waiting = time_on(board_with(tmp_path, flash))
    assert waiting["milliseconds"] > waiting["waiting_milliseconds"] > slow["waiting_milliseconds"]


def test_without_a_clock_or_on_another_machine_there_is_no_time(tmp_path):
    assert time_on(board_with(tmp_path)) is None
    assert time_on("rp2040", target="host") is None


def test_the_summary_the_page_and_the_profile_call_it_modelled(tmp_path):
    needs.package("unicorn")
    model = str(small_network().save(tmp_path / "net.tflite"))
    printed = CliRunner().invoke(main, ["compile", model, "--board=nrf52840", "-o", str(tmp_path)])
    assert "ms at 64 MHz, modelled" in printed.output
    assert "ms at 64 MHz, modelled" in (tmp_path / "net.html").read_text(encoding="utf-8")

    profile = snugnet.compile(model, board="nrf52840").profile()
    expected = pytest.approx(profile["cycles"] / 64e3, rel=1e-3)
    assert profile["modelled_time"]["milliseconds"] == expected
    layers = sum(layer["modelled_milliseconds"] for layer in profile["layers"])
    assert layers == pytest.approx(profile["modelled_time"]["milliseconds"], rel=0.1)


def test_three_digits_are_shown():
    shown = list(map(in_milliseconds, (0.000123456, 0.5, 10.04, 99.96, 12345.6)))
    assert shown == ["0.000123", "0.5", "10", "100", "12,346"]


def sweep(*values):
    return pytest.param(*values, marks=pytest.mark.sweep)


@pytest.mark.parametrize(
    ("core", "dtype"),
    [
        ("cortex-m4", "float32"),
        *(sweep(core, "float32") for core in ("cortex-m0plus", "cortex-m3", "rv32imc", "esp32")),
        sweep("cortex-m0plus", "int8"),
    ],
)
def test_the_summarys_time_is_near_the_profiles(core, dtype, tmp_path):
    needs.package("unicorn")
    m = Model(dtype)
    m.dense(m.conv(m.input((1, 4, 6, 8)), 8, padding="valid"), 16, depth=2 * 4 * 8)
    board = board_with(tmp_path, "clock_frequency_hz = 1e6\nflash_cycles_per_byte = 0")
    build = snugnet.compile(m.content(), board=board, target=core)

    modelled, counted = (x["modelled_time"] for x in (build.report, build.profile()))
    assert modelled["milliseconds"] == pytest.approx(counted["milliseconds"], rel=0.15)


def test_floats_in_software_count_for_their_layers_and_for_the_wait_for_a_chip():
    compilation = compile_model(small_network("float32").content(), "cortex-m3")
    schedule, cycles = compilation.schedule, compilation.code.program.cycles
    assert cycles.of_run > 5 * schedule.cycles

    on_the_page = sum(cost.cycles for cost in layer_costs(schedule, cycles))
    assert on_the_page == pytest.approx(cycles.of_run, rel=0.02)
    with mock.patch("snugnet.pipeline.on_chip") as on_chip:
        compilation.on_chip(None)
    assert cycles.of_run in on_chip.call_args.args
