"""The bundled boards, and mistakes in a board as `snugnet compile` reports them."""

import pytest
from click.testing import CliRunner

import snugnet
from snugnet.boards import find_board
from snugnet.boards.bundled import bundled_boards
from snugnet.cli import main
from snugnet.schedule.memories import Memories
from support.needs import ROOT

DIGITS = ROOT / "examples/digits/digits.tflite"
TARGETS = {
    "corstone-300": "cortex-m55",
    "esp32": "esp32",
    "esp32-c3": "rv32imc",
    "esp32-c6": "rv32imc",
    "esp32-s3": "esp32-s3",
    "nrf52840": "cortex-m4",
    "rp2040": "cortex-m0plus",
    "rp2350": "cortex-m33",
    "stm32f4": "cortex-m4",
    "stm32h7": "cortex-m7",
}
POOL = '[[workspace]]\nname = "ram"\n'


def command(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)))


def test_the_list_gives_every_board_with_its_target():
    rows = command("boards").stdout.partition("\n\n")[0].splitlines()
    assert dict(row.split()[:2] for row in rows) == TARGETS


@pytest.mark.parametrize("name", bundled_boards())
def test_a_printed_board_cites_its_source_and_keeps_a_small_model_in_its_fast_pools(name, tmp_path):
    text = command("boards", name.upper().replace("-", "_")).stdout
    (tmp_path / "board.toml").write_text(text)
    assert find_board(tmp_path / "board.toml") == find_board(name)
    assert "# Source" in text and ("latency" not in text or "# Estimates" in text)

    report = snugnet.compile(DIGITS, board=name).report
    assert report["target"] == TARGETS[name]
    fast = report["pools"][: 1 + len(find_board(name).without_dma)]
    assert fast[0]["used_bytes"] and sum(x["used_bytes"] for x in fast) == report["ram_bytes"]


@pytest.mark.parametrize(
    ("given", "meant"),
    [("STM32H743ZI", "stm32h7"), ("nrf5284", "nrf52840"), ("ESP32-S3-WROOM", "esp32-s3")],
)
def test_an_unknown_board_suggests_the_nearest(given, meant, tmp_path):
    for arguments in (["boards", given], ["compile", DIGITS, "-o", tmp_path, "--board", given]):
        result = command(*arguments)
        assert result.exit_code == 2 and f"Did you mean '{meant}'?" in result.stderr


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f'target = "cortex-m44"\n{POOL}', "Did you mean 'cortex-m4'?"),
        (f'{POOL}targets = ["cortx-m7", "generic"]', "'cortx-m7', which is no target. Did you"),
        (f"{POOL}burst_bytes = {{ cortexm55 = 8 }}", "Did you mean 'cortex-m55'?"),
        (f"{POOL}sise = 1", "line 3: the key 'sise' is unknown here. Did you mean 'size'?"),
        (POOL * 2, "line 4: two pools are named 'ram'"),
        (f"{POOL}alignment = 12", "line 3: pool 'ram' has alignment 12"),
        (f'{POOL}size = "4K"\nalignment = "8K"', "line 4: pool 'ram' has alignment 8,192"),
        (f'{POOL}alignment = "1024M"', "Give a power of two up to 65,536"),
        (
            f'{POOL}section = ".a"\n[[constants]]\nname = "rom"\nsection = ".a"',
            "line 6: two pools are in the section '.a'",
        ),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(text, message, tmp_path):
    (tmp_path / "board.toml").write_text(text)
    result = command("compile", DIGITS, "-o", tmp_path / "out", "--board", tmp_path / "board.toml")
    assert result.exit_code == 2 and message in result.stderr
    assert not (tmp_path / "out").exists()


def test_a_target_sees_its_own_pools_and_bursts_however_it_is_spelt(tmp_path):
    (tmp_path / "board.toml").write_text(
        f'{POOL}targets = ["Cortex_M0+"]\nburst_bytes = {{ "cortex-m0+" = 16, ethos-u55 = 64 }}\n'
        '[[workspace]]\nname = "npu"\ntargets = ["ethos-u55"]'
    )
    memories = Memories.of(find_board(tmp_path / "board.toml"), None, "cortex-m0plus")
    assert [(pool.name, pool.burst_bytes) for pool in memories.workspace] == [("ram", 16)]


def test_a_wrong_target_is_named_with_its_line(tmp_path):
    (path := tmp_path / "b.toml").write_text('target = "cortex-m44"\n[[workspace]]\nname = "a"')
    assert "b.toml: line 1: there is no target" in command("boards", "--target-of", path).stderr
    assert command("boards", "--target-of", "rp2040").stdout == "cortex-m0plus\n"
