"""`check --port` and `profile --port` through a real pty, with QEMU's UART behind it."""

import json
import sys

import pytest

import snugnet
from snugnet.codegen.c.serial.protocol import Answer
from snugnet.runners.chip import clock, link
from snugnet.runners.chip.frames import ReplyFinder
from support.commands import command
from support.serial.cases import SAMPLES, network, noisy, summing

if sys.platform == "win32":
    pytest.skip("the board is behind a pty", allow_module_level=True)
from support.serial.qemu import firmware, plugged

_LONG_PATIENCE = 120
"""A busy machine may hold QEMU up for any time."""


@pytest.fixture
def patient(monkeypatch):
    for module in ("clock", "link", "runner"):
        monkeypatch.setattr(f"snugnet.runners.chip.{module}.PATIENCE_SECONDS", _LONG_PATIENCE)


@pytest.mark.sweep
def test_the_commands_check_and_time_the_board(tmp_path, monkeypatch, patient):
    monkeypatch.setattr(clock, "WAIT_SECONDS", 0.2)
    build, m = network("cortex-m4", layer_hooks=True, stream_input=True)
    words = [m.save(tmp_path / "net.tflite"), "--target=cortex-m4", "--layer-hooks"]
    with plugged(firmware(build, tmp_path)) as cable:
        words += ["--stream-input", "--port", cable.port, "--baud", 921_600]
        checked = command("check", *words)
        profiled = command("profile", *words, "--json")

    assert (checked.exit_code, profiled.exit_code) == (0, 0), checked.stderr + profiled.stderr
    timed = json.loads(profiled.stdout)
    assert f"cortex-m4 on {cable.port} agrees with" in checked.output
    layers = [layer["cycles"] for layer in timed["layers"]]
    assert min(layers) > 0 and sum(layers) <= timed["cycles"]


def test_outputs_are_exact_on_a_line_that_loses_and_damages_bytes(tmp_path, caplog, patient):
    build = summing(target="cortex-m4")
    with plugged(firmware(build, tmp_path)) as cable:
        cable.to_board, cable.to_host = noisy(1, 0.002), noisy(2, 0.002)
        assert build.check(SAMPLES, port=cable.port)["agrees"]
    assert "had to be sent again" in caplog.text


@pytest.mark.sweep
def test_a_board_without_the_program_is_given_up(tmp_path):
    build = summing(target="cortex-m4")
    silent = plugged(firmware(build, tmp_path, "-DWITHOUT_PROGRAM"))
    with silent as cable, pytest.raises(snugnet.ToolError, match=r"sent nothing .* --serial"):
        build.check(SAMPLES, port=cable.port)


@pytest.mark.sweep
def test_a_board_that_falls_silent_in_a_run_is_given_up(tmp_path, monkeypatch):
    """Patience ends only once the host can have heard that the run began."""
    monkeypatch.setattr(link, "PATIENCE_SECONDS", _LONG_PATIENCE)
    build, finder, answers = summing(target="cortex-m4"), ReplyFinder(), set()

    def to_host(content):
        answers.update(reply.answer for reply in finder.replies(content) if reply)
        return content

    def to_board(content):
        if Answer.STARTED in answers:
            link.PATIENCE_SECONDS = 0
        return content

    with plugged(firmware(build, tmp_path, "-Wl,--wrap=net_run")) as cable:
        cable.to_host, cable.to_board = to_host, to_board
        with pytest.raises(snugnet.ToolError, match="began a run, and has not"):
            build.check(SAMPLES, port=cable.port)
