"""`check --port` and `profile --port`, on good and bad lines and boards, in simulated time."""

from itertools import count

import numpy as np
import pytest

import snugnet
from snugnet.codegen.c.serial.protocol import Answer, Command, Spot
from snugnet.memory import WorkspacePool
from snugnet.runners.chip import clock, link
from snugnet.runners.chip.frames import ChipRequest, ReplyFinder
from snugnet.runners.chip.port import SerialPort
from support.commands import command
from support.models import Model
from support.serial.cases import SAMPLES, network, noisy, summing
from support.serial.simulated import BANNER, HERTZ, firmware, plugged

RUN, RAN = (start + bytes([Command.RUN]) for start in (b"{", b"|"))


@pytest.fixture(scope="module")
def adder(tmp_path_factory):
    build = summing()
    return build, firmware(build, tmp_path_factory.mktemp("adder"))


def assert_sums(build, cable):
    with build._compilation.on_chip(SerialPort(cable.port)) as chip:
        sums = [chip.run([x])[0] for x in SAMPLES]
    np.testing.assert_array_equal(sums, SAMPLES.cumsum(axis=0))
    return chip


def dead_line(content):
    return b""


def lose_the_end(cable):
    """Of a run, which is the board's next line."""
    cable.to_host = lambda line: setattr(cable, "to_host", bytes)


def at_runs(numbers, act):
    """A direction of the line that passes some RUN requests to `act`, for what it sends on."""
    runs = count()
    return lambda content: act(content) if RUN in content and next(runs) in numbers else content


def at_starts(numbers, act):
    """The other direction, which passes some replies that a run has started to `act`."""
    runs = count()

    def carried(line):
        answers = [reply.answer for reply in ReplyFinder().replies(line) if reply]
        has_started = RAN in line and answers == [Answer.STARTED]
        return act(line) if has_started and next(runs) in numbers else line

    return carried


def test_the_program_changes_no_other_file(tmp_path):
    _, m = network()
    with_it = {path.name: path.read_bytes() for path in network()[0].save(tmp_path)}
    snugnet.compile(m.content(), name="net").save(tmp_path)
    without = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    assert with_it.keys() - without.keys() == {"net-serial.c", "net-serial.h"}
    assert without.items() <= with_it.items()


@pytest.mark.parametrize(("seed", "share"), [(0, 0.003), (1, 0.003), (2, 0.02)])
def test_state_survives_a_noisy_line(adder, seed, share):
    with plugged(adder[1]) as cable:
        cable.to_board, cable.to_host = noisy([seed, 0], share), noisy([seed, 1], share)
        assert assert_sums(adder[0], cable)._link.repeats > 10


def test_a_run_whose_reply_is_lost_does_not_happen_twice(adder):
    def deafen(request):
        cable.to_host = dead_line
        return request

    def hear(request):
        cable.to_host = bytes
        return request

    with plugged(adder[1]) as cable:
        first, second = at_runs({1, 4}, deafen), at_runs({2, 5}, hear)
        cable.to_board = lambda content: first(second(content))
        assert assert_sums(adder[0], cable)._link.repeats >= 2


def test_a_damaged_repeat_spoils_no_input_and_nothing_is_written_outside_one(adder):
    sound = ChipRequest(Command.WRITE, Spot.FIRST_TENSOR, 0, 4, b"AAAA").frame(2)
    frames = [
        ChipRequest(Command.HELLO).frame(0),
        ChipRequest(Command.RESET).frame(1),
        sound,
        sound.replace(b"AAAA", b"ABBA"),
        ChipRequest(Command.WRITE, Spot.FIRST_TENSOR, 1197, 4, b"AAAA").frame(3),
        ChipRequest(Command.WRITE, Spot.FIRST_TENSOR + 1, 0, 4, b"BBBB").frame(4),
        ChipRequest(Command.READ, Spot.FIRST_TENSOR + 1, 2**32 - 1, 4).frame(5),
        ChipRequest(Command.RUN).frame(6),
        ChipRequest(Command.READ, Spot.FIRST_TENSOR + 1, 0, 4).frame(7),
    ]
    finder, replies = ReplyFinder(), []
    with plugged(adder[1]) as cable:
        for frame in frames:
            cable.write(frame)
            replies += filter(None, finder.replies(b"".join(cable.read(999) for _ in range(9))))
    assert [x.answer for x in replies[2:7]] == [Answer.DONE, Answer.DAMAGED, *[Answer.REFUSED] * 3]
    assert replies[-1].payload == b"AAAA"


def test_the_host_is_silent_while_the_board_runs(tmp_path):
    build = summing()
    with plugged(firmware(build, tmp_path, f"-DRUN_TICKS={HERTZ}")) as cable:
        assert (assert_sums(build, cable)._link.repeats, cable.overruns) == (0, 0)


def test_a_log_that_looks_like_a_damaged_reply_causes_no_repeat(adder):
    """The true reply is on its way, and a board that is sending does not listen."""

    def logging_first(line):
        cable.send_to_host(BANNER)
        return line

    with plugged(adder[1]) as cable:
        cable.to_host = logging_first
        assert (assert_sums(adder[0], cable)._link.repeats, cable.overruns) == (0, 0)


def test_a_damaged_end_of_a_run_that_comes_with_its_start_is_not_waited_out(adder):
    """A busy host reads both at once."""
    with plugged(adder[1]) as cable:
        cable.to_host = at_starts({0}, lambda started: lose_the_end(cable) or started + BANNER)
        assert assert_sums(adder[0], cable)._link.repeats == 1
        assert cable.perf_counter() < link.PATIENCE_SECONDS


def test_a_board_that_restarts_between_runs_gets_its_state_back(adder):
    with plugged(adder[1]) as cable:
        cable.to_board = at_runs({3}, lambda request: cable.restart() or request)
        assert assert_sums(adder[0], cable).restarts == 1


def test_a_board_may_restart_in_a_run_but_not_in_each(adder):
    def crash(started):
        cable.send_to_host(started)
        cable.restart()

    with plugged(adder[1]) as cable:
        cable.to_host = at_starts({2, 4}, crash)
        assert assert_sums(adder[0], cable).restarts == 2

        cable.to_host = at_starts(range(99), crash)
        with pytest.raises(snugnet.ToolError, match="restarted 3 times in a row"):
            assert_sums(adder[0], cable)


@pytest.mark.sweep
def test_a_chip_that_computes_something_else_fails_the_check(tmp_path):
    build, _ = network()
    board = firmware(build, tmp_path)

    # One weight in the image is not what was compiled.
    image = board.read_bytes()
    (weights,) = (pool.image for pool in build._compilation.code.program.pools if pool.image)
    middle = image.index(weights) + len(weights) // 2
    board.write_bytes(image[:middle] + bytes([image[middle] ^ 0x80]) + image[middle + 1 :])
    with plugged(board) as cable:
        report = build.check(port=cable.port)
    assert (report["agrees"], report["first_layer"]) == (False, None)


@pytest.mark.sweep
def test_hops_run_in_the_callers_pools(tmp_path):
    build, _ = network(hop=2, pools=[WorkspacePool("lent", owner="caller")])
    with plugged(firmware(build, tmp_path)) as cable:
        assert build.check(port=cable.port)["agrees"]
        report = build.profile(port=cable.port)
    assert 0 < report["hops"]["mean_cycles"] <= report["hops"]["most_cycles"]
    assert "--layer-hooks" in report["method"]

    skewed = plugged(firmware(build, tmp_path, "-DSKEW=1"))
    with skewed as cable, pytest.raises(snugnet.ToolError, match="NET_ERROR_MISALIGNED_POOL"):
        build.check(port=cable.port)


def test_another_build_is_told_by_what_differs(adder):
    with plugged(adder[1]) as cable, pytest.raises(snugnet.ToolError) as raised:
        summing(layer_hooks=True, target="host").check(port=cable.port)
    assert str(raised.value).splitlines()[1:3] == [
        "  only on the board: --target generic",
        "  only here: --target host, --layer-hooks",
    ]


def dying_in_a_run(cable):
    def die(started):
        cable.to_host = dead_line
        return started

    cable.to_host = at_starts({0}, die)


@pytest.mark.parametrize("restarts", [0, 1])
def test_a_first_run_that_ends_unheard_is_asked_about(adder, restarts):
    """A watchdog may restart a board that then prints nothing."""

    def recover(request):
        if cable.to_host is dead_line:
            if restarts:
                cable.restart()
            cable.to_host = bytes
        return request

    with plugged(adder[1]) as cable:
        dying_in_a_run(cable)
        cable.to_board = recover
        assert assert_sums(adder[0], cable).restarts == restarts


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda x: setattr(x, "to_host", dead_line), "the board sent nothing in"),
        (lambda x: setattr(x, "to_host", lambda _: b"\xf0\x1b"), r"but no answer.*\\xf0\\x1b'"),
        (lambda x: setattr(x, "to_host", lambda _: BANNER), r"but no answer.*boot"),
        (lambda x: setattr(x, "to_board", noisy(0, 0.4)), "the line is too bad"),
        (lambda x: setattr(x, "to_board", lambda own: x.send_to_host(own) or b""), "only echoes"),
        (dying_in_a_run, "began a run, and has not ended it"),
    ],
)
def test_a_bad_board_or_line_gets_its_own_message(adder, spoil, message):
    with plugged(adder[1]) as cable:
        spoil(cable)
        with pytest.raises(snugnet.ToolError, match=message):
            assert_sums(adder[0], cable)


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("counter", "message"),
    [
        ("7u", "always gives the same number"),
        ("(t & 0xffffff)", "COUNTER_BITS"),
        ("(0u - t)", "up"),
    ],
)
def test_a_bad_counter_is_named(adder, tmp_path, counter, message):
    board = plugged(firmware(adder[0], tmp_path, f"-DCOUNTER(t)={counter.replace('t', '(t)')}"))
    with board as cable, pytest.raises(snugnet.ToolError, match=message):
        adder[0].profile(port=cable.port)


@pytest.mark.sweep
def test_a_run_outlasts_two_periods_of_the_counter(tmp_path):
    build, narrow = summing(layer_hooks=True), "-DCOUNTER(t)=((t) & 0xffffff)"
    flags = [narrow, "-DNET_SERIAL_COUNTER_BITS=24", "-DRUN_TICKS=40000000"]
    with plugged(firmware(build, tmp_path, *flags)) as cable:
        report = build.profile(port=cable.port)
    assert report["cycles"] == pytest.approx(40_000_000, abs=1000)
    assert report["microseconds"] == pytest.approx(400_000, rel=0.001)
    assert {layer["cycles"] for layer in report["layers"]} == {None}


def test_this_machines_clock_counts_the_wraps():
    systick = clock.ChipClock(hertz=100e6, period=2**24, latency=0.02)
    three_wraps = link.Timed(0, 1000, 0.02 + 3 * 2**24 / 100e6, is_repeated=False)
    for error in (-0.05, 0, 0.05):
        timed = three_wraps._replace(seconds=three_wraps.seconds + error)
        assert systick.cycles_of(timed) == 3 * 2**24 + 1000
    assert systick.cycles_of(three_wraps._replace(is_repeated=True)) is None
    assert systick.cycles_of(link.Timed(0, 1000, 0.09, is_repeated=True)) == 1000


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--port", "absent"], "absent: cannot open it as a serial line: No such file"),
        (["--port", "net.tflite"], "net.tflite: cannot open it as a serial line"),
        (["--baud", "9600"], "--baud is the speed of --port"),
        (["--port", "absent", "--baud", "0"], "no serial line has 0 baud"),
        (["--port", "absent", "--target", "cuda"], "--port is for a chip"),
        (["--serial", "--target", "cuda"], "--serial is for a chip"),
    ],
)
def test_bad_options_are_refused(tmp_path, monkeypatch, words, message):
    m = Model("float32")
    m.dense(m.input((1, 4)), 2)
    monkeypatch.chdir(tmp_path)
    result = command("check", m.save(tmp_path / "net.tflite"), *words)
    assert result.exit_code == 2
    assert message in result.stderr
