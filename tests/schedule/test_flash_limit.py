"""`--flash`, and a board's flash: the fastest build that fits, or what it would take."""

import json
import re

import pytest

import snugnet
from snugnet.budget.limit import FlashLimit, Footprint
from snugnet.budget.offers import FlashPiece, KernelOffer
from snugnet.budget.selection import Selection
from snugnet.runners import code_size, toolchain
from support import needs
from support.builds import assert_matches_micro, compile_model, kernel_names
from support.commands import command
from support.models import Model


def network(dtype="int8"):
    m = Model(dtype)
    x = m.conv(m.input((1, 10, 10, 4)), 8, padding="same")
    m.dense(m.reshape(m.conv(m.depthwise(x, padding="same"), 8, 1), (1, 800)), 8)
    return m


@pytest.fixture
def without_compiler(monkeypatch):
    monkeypatch.setattr(code_size, "cross_compiler", lambda target: None)


def offer(cycles, **pieces):
    return KernelOffer(None, cycles, {FlashPiece(name, True): n for name, n in pieces.items()}, 0)


def cycles_within(offers, size, limit):
    selection = Selection(offers, Footprint(0, size))
    selection.shrink(FlashLimit(limit).excess)
    assert selection.size.total <= limit
    return [each.cycles for each in selection.chosen]


def test_the_cheapest_bytes_go_first_and_no_more_than_needed():
    busy, idle = [offer(100, a=500), offer(400, b=100)], [offer(1, c=300), offer(5, d=200)]
    assert cycles_within([busy, idle], 800, 700) == [100, 5]
    assert cycles_within([busy, idle], 800, 400) == [400, 1]
    assert cycles_within([busy, idle], 800, 300) == [400, 5]


def test_layers_give_up_a_shared_function_together():
    layers = [[offer(10, shared=900), offer(30, **{own: 200})] for own in "ab"]
    assert cycles_within(layers, 900, 899) == [30, 30]


def test_each_smaller_limit_holds_and_costs_time():
    m = network()
    fastest, smallest = (compile_model(m.content(), "cortex-m4", flash=n) for n in (2**20, 0))
    flash = (fastest.flash_bytes + smallest.flash_bytes) // 2
    between = assert_matches_micro(m, "cortex-m4", flash=flash)

    assert kernel_names(fastest) == kernel_names(
        compile_model(m.content(), "cortex-m4", optimize="speed")
    )
    assert smallest.flash_bytes < between.flash_bytes <= flash < fastest.flash_bytes
    assert smallest.schedule.cycles > between.schedule.cycles > fastest.schedule.cycles


def test_a_refusal_names_the_need_and_writes_nothing(tmp_path, without_compiler):
    path, folder = network("float32").save(tmp_path / "net.tflite"), tmp_path / "out"
    done = command("compile", path, "-o", folder, "--flash", "16K")
    assert done.exit_code == 1 and not folder.exists()
    assert "(FULLY_CONNECTED)" in done.stderr.split("largest layers")[1].splitlines()[1]
    assert "`snugnet quantize --flash 16384` would make it int8" in done.stderr

    need = int(re.search(r"--flash (\d+)\.", done.stderr)[1])
    assert command("compile", path, "-o", folder, "--flash", need - 1).exit_code == 1
    summary = command("compile", path, "-o", folder, "--flash", need).stdout
    report = json.loads((folder / "net.json").read_text())
    assert (
        report["flash_bytes"] == report["constant_bytes"] + report["estimated_code_bytes"] == need
    )
    assert "as estimated" in summary and "took smaller kernels" in summary
    assert f"{need:,}" in (folder / "net.html").read_text()


@pytest.mark.parametrize(("more", "message"), [(-500, "by an estimate"), (500, "were chosen for")])
def test_clang_may_refuse_a_build_but_not_accept_one(monkeypatch, more, message):
    build = compile_model(network().content(), "cortex-m0plus", flash=0)
    monkeypatch.setattr(code_size, "cross_gcc", lambda target: None)
    monkeypatch.setattr(code_size, "cross_compiler", lambda target: toolchain.Compiler("zig", ()))
    monkeypatch.setattr(code_size, "linked_code_bytes", lambda *_: build.code_bytes + more)
    with pytest.raises(snugnet.DoesNotFitError, match=message):
        code_size.check_flash_fits(build.code, build.code_bytes, build.flash_bytes + more // 2)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"flash": -1}, "not a size of flash"), ({"flash": 0, "target": "opencl"}, "not for opencl")],
)
def test_bad_limits(tmp_path, options, message):
    with pytest.raises(snugnet.InputError, match=message):
        snugnet.compile(network().save(tmp_path / "net.tflite"), **options)


@pytest.mark.sweep
def test_with_a_limit_on_ram_or_a_board(tmp_path, without_compiler):
    path = network().save(tmp_path / "net.tflite")
    usual = snugnet.compile(path, target="cortex-m4").report
    ram, flash = usual["ram_bytes"], usual["flash_bytes"] - 1000
    board = tmp_path / "board.toml"
    board.write_text(
        f'code = "rom"\nworkspace = [{{ name = "ram", size = {ram} }}]\n'
        f'constants = [{{ name = "rom", size = {flash} }}]'
    )
    for options in (
        {"ram": ram, "flash": flash},
        {"optimize": "ram", "flash": flash},
        {"board": board},
    ):
        report = snugnet.compile(path, target="cortex-m4", **options).report
        assert report["ram_bytes"] <= ram and report["flash_bytes"] <= flash


@pytest.mark.sweep
@pytest.mark.parametrize("target", ["cortex-m0plus", "cortex-m4", "cortex-m55", "rv32imc"])
def test_the_limit_holds_for_what_links(target):
    build = compile_model(network().content(), target, flash=0)
    for find in (toolchain.cross_gcc, toolchain.zig):
        compiler = find(build.code.target) or needs.missing(f"{find.__name__} is not installed")
        assert code_size.linked_code_bytes(build.code, compiler) <= build.code_bytes


@pytest.mark.sweep
def test_a_compiler_has_the_last_word_and_changes_no_file(tmp_path, monkeypatch):
    needs.program("arm-none-eabi-gcc")
    path = network().save(tmp_path / "net.tflite")
    options = {"target": "cortex-m4", "self_test": True, "layer_hooks": True}
    with pytest.raises(snugnet.DoesNotFitError, match="with arm-none-eabi-gcc") as raised:
        snugnet.compile(path, flash=0, **options)
    need = raised.value.need
    assert snugnet.compile(path, flash=need, **options).report["flash_bytes"] > need

    report = snugnet.compile(path, flash=need + 3000, **options).report
    monkeypatch.setattr(code_size, "linked_code_bytes", lambda code, compiler: 10**6)
    with pytest.raises(snugnet.DoesNotFitError, match="were chosen for"):
        snugnet.compile(path, flash=need + 3000, **options)
    monkeypatch.setattr(code_size, "cross_compiler", lambda target: None)
    assert snugnet.compile(path, flash=need + 3000, **options).report == report
