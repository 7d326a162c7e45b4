"""Weights that come through a small cache from slow flash, and the schedules that spare them."""

from dataclasses import replace
from functools import cache

import pytest
from click.testing import CliRunner

import snugnet
from snugnet.boards import Board, read_board
from snugnet.cli import main
from snugnet.memory import WorkspacePool
from snugnet.report.terminal.build import show_build
from snugnet.schedule.flash import flash_cache_of
from snugnet.support.errors import InputError
from snugnet.targets.registry import GENERIC, find_target
from snugnet.targets.target import FlashCache
from support.builds import assert_matches_micro, compile_model
from support.models import Model

ROWS = 24
SMALL = FlashCache(8192, cycles_per_byte=20, holds_code=False)
POOL = '[[workspace]]\nname = "ram"\n'


@cache
def chain():
    """Each layer's constants fit `SMALL` alone, and no three together."""
    m = Model("int8", seed=5)
    x = m.conv(m.input((1, ROWS, 4, 2)), 64, 1)
    for _ in range(4):
        x = m.conv(x, 64, 1)
    m.conv(x, 2, 1)
    return m


@cache
def scheduled(flash, **options):
    return compile_model(chain().content(), replace(GENERIC, flash_cache=flash), **options)


def board_of(size):
    return Board(None, (WorkspacePool("ram", size_bytes=size),), ())


def test_whole_layers_fetch_their_constants_once():
    compilation = scheduled(SMALL, optimize="speed")
    stored = compilation.code.program.constant_bytes
    assert compilation.schedule.fetched_bytes == pytest.approx(stored, rel=0.02)


def test_streamed_layers_fetch_them_for_every_row_unless_all_fit_the_cache():
    once = scheduled(SMALL, optimize="speed").schedule.fetched_bytes
    roomy, small = (
        scheduled(flash, optimize="ram").schedule
        for flash in (replace(SMALL, size_bytes=1 << 16), SMALL)
    )
    assert roomy.fetched_bytes == once
    assert small.fetched_bytes == pytest.approx(ROWS * once, rel=0.05)
    assert small.cycles - roomy.cycles == pytest.approx(20 * (small.fetched_bytes - once), rel=0.01)


def test_a_layer_larger_than_the_cache_is_fetched_for_every_tile():
    tiny = scheduled(replace(SMALL, size_bytes=2048), optimize="speed").schedule
    tiles = ROWS  # Of four pixels.
    assert tiny.fetched_bytes > 4 * 64 * 64 * tiles


def test_without_a_board_the_default_keeps_its_ram():
    usual, slow = (scheduled(flash).schedule for flash in (None, SMALL))
    assert usual.fetched_bytes == 0 and slow.ram_bytes <= 1.1 * usual.ram_bytes


def test_compile_says_when_more_ram_would_avoid_a_long_wait(tmp_path, capsys):
    m = Model("int8")
    x = m.conv(m.input((1, ROWS, 4, 2)), 128, 1)
    m.conv(m.conv(m.conv(m.conv(x, 128, 1), 128, 1), 128, 1), 2, 1)
    path = m.save(tmp_path / "net.tflite")

    for options, is_advised in (({}, True), ({"ram": "64K"}, False), ({"optimize": "ram"}, False)):
        report = snugnet.compile(path, target="esp32", **options).report
        assert (report["avoidable_flash_wait"] == 0) == ("ram" in options)
        show_build(report, None)
        assert ("give --board or --ram" in capsys.readouterr().out) == is_advised


def test_a_board_with_ram_to_spare_avoids_the_fetches():
    target, board = replace(GENERIC, flash_cache=SMALL), board_of(65536)
    roomy = assert_matches_micro(chain(), target, samples=chain().samples(1), board=board).schedule
    cramped = scheduled(SMALL, board=board_of(4096)).schedule

    assert cramped.ram_bytes <= 1024 < roomy.ram_bytes <= 65536 / 4
    assert roomy.fetched_bytes < cramped.fetched_bytes / 10


def test_a_limit_on_ram_holds_and_is_spent_on_fewer_fetches():
    limited = scheduled(SMALL, ram=5000).schedule
    assert limited.ram_bytes <= 5000
    assert limited.fetched_bytes < scheduled(SMALL, optimize="ram").schedule.fetched_bytes / 2


def figures(tmp_path, text, target):
    (tmp_path / "board.toml").write_text(f"{text}\n{POOL}")
    return flash_cache_of(find_target(target), read_board(tmp_path / "board.toml"))


@pytest.mark.parametrize(
    ("text", "target", "expected"),
    [
        ("", "cortex-m4", None),
        ("", "esp32", find_target("esp32").flash_cache),
        ("flash_cycles_per_byte = 8", "esp32", FlashCache(32768, 8)),
        ("flash_cycles_per_byte = 0", "esp32", None),
        ('flash_cache = "4K"\nflash_cycles_per_byte = "2.5"', "cortex-m4", FlashCache(4096, 2.5)),
    ],
)
def test_a_boards_figures_go_before_the_targets(text, target, expected, tmp_path):
    assert figures(tmp_path, text, target) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('flash_cache = "4K"', "only one of flash_cache and flash_cycles_per_byte"),
        ("flash_cache = 0", "line 1: flash_cache is 0. Give a size"),
        ("flash_cache = true", "line 1: flash_cache is True"),
        ("flash_cycles_per_byte = nan", "line 1: flash_cycles_per_byte is nan. Give a number"),
        ('flash_cycles_per_byte = "slow"', "line 1: flash_cycles_per_byte is 'slow'"),
    ],
)
def test_a_mistake_in_those_figures_is_named(text, message, tmp_path):
    with pytest.raises(InputError, match=message):
        figures(tmp_path, text, "cortex-m4")


def test_inspect_shows_the_fetches_only_where_flash_is_slow(tmp_path):
    chain().save(tmp_path / "net.tflite")
    for board, is_shown in (("rp2040", True), ("nrf52840", False)):
        arguments = ["inspect", str(tmp_path / "net.tflite"), "--board", board]
        output = CliRunner().invoke(main, [*arguments, "--target", "generic"]).stdout
        assert "Modelled time" in output and ("Fetched from flash" in output) == is_shown
