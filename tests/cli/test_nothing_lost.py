"""Whatever stops a command, the earlier output and the user's own files survive."""

import errno
import fcntl
import os
import resource
import signal
import stat
import subprocess
import sys
import threading
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import numpy as np
import pytest

import snugnet
from snugnet import ir
from snugnet.codegen.c.files import BANNER
from snugnet.codegen.c.saving import save_generated
from snugnet.support import files
from support.commands import command, snapshot
from support.models import Model
from support.onnx_graphs import OnnxGraph

WRITERS = {
    "compile": "compile {}.tflite -o out --name net",
    "run": "run {}.tflite --input x.npy -o out/y.npz",
    "pin": "pin {}.tflite -o out/net.tflite",
    "plan": "plan {}.csv -o out/plan.csv --plot out/plan.svg",
}
STEPS = ("replace", "unlink", "link", "fsync")
"""The calls with which files change."""


@pytest.fixture(autouse=True)
def out(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(["old", "new"]):
        m = Model(seed=seed)
        m.dense(m.input((1, 8)), 4)
        m.save(tmp_path / f"{name}.tflite")
        Path(f"{name}.csv").write_text(f"id,lower,upper,size\n{name},0,1,8\n")
    np.save("x.npy", m.samples(1)[0])
    Path("board.toml").write_text("[[workspace]]\nname = 'ram'\nsection = '.ram'")
    Path("plugin.py").write_text("pass")
    return tmp_path / "out"


def run(line):
    return command(*line.split())


@pytest.fixture
def builds(out, monkeypatch):
    """How to save an old and a new build, and the folder after each. Each has a file of its own."""
    monkeypatch.setattr(os, "fsync", lambda handle: None)

    def saver(build, *endings):
        texts = {f"net{ending}": f"{BANNER} {build}" for ending in (".h", ".c", *endings)}
        return lambda: save_generated(out, "net", texts)

    old, new = saver("old", ".ld"), saver("new", "-self-test.c")
    new()
    (out / "main.c").write_text("int main(void);")
    after = snapshot(out)
    old()
    return old, new, snapshot(out), after


@contextmanager
def at_step(number, action, steps=STEPS):
    """Yields a list, which is empty if there were fewer steps."""
    reached, counter = [], count()

    def watched(function):
        def call(*arguments, **options):
            if next(counter) == number:
                reached.append(function)
                action()
            return function(*arguments, **options)

        return call

    with pytest.MonkeyPatch.context() as patch:
        for name in steps:
            patch.setattr(os, name, watched(getattr(os, name)))
        yield reached


def no_space():
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


@contextmanager
def files_of_at_most(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("writer", WRITERS)
def test_a_full_disk_leaves_the_earlier_output(out, writer):
    assert run(WRITERS[writer].format("old")).exit_code == 0
    before = snapshot(out)

    with files_of_at_most(max(map(len, before.values())) // 2):
        result = run(WRITERS[writer].format("new"))
    assert result.exit_code == 2 and result.stderr.count("\n") == 1
    assert os.strerror(errno.EFBIG) in result.stderr
    assert snapshot(out) == before


def test_a_failed_first_write_leaves_no_folder(out):
    with at_step(0, no_space, ["fsync"]):
        assert run("run old.tflite --input x.npy -o out/deep/y.npz").exit_code == 2
    assert not out.exists()


@pytest.mark.parametrize("has_links", [True, False])
def test_an_error_at_any_rename_is_rolled_back(out, builds, monkeypatch, has_links):
    _, new, before, after = builds
    if not has_links:
        monkeypatch.setattr(os, "link", lambda *paths, **options: no_space())

    # The header is replaced twice, and one file goes.
    for step in range(len(after) + 1):
        with at_step(step, no_space, ["replace", "unlink"]), pytest.raises(snugnet.InputError):
            new()
        assert snapshot(out) == before
    new()
    assert snapshot(out) == after


def test_ctrl_c_at_any_step_leaves_one_whole_build(out, builds):
    old, new, before, after = builds
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        for step in range(20):
            interrupt = at_step(step, lambda: signal.raise_signal(signal.SIGINT))
            with interrupt, pytest.raises(KeyboardInterrupt):
                new()
            assert snapshot(out) in (before, after)
            old()
    finally:
        signal.signal(signal.SIGINT, earlier)


def test_after_a_kill_a_mixed_build_does_not_compile_and_the_next_run_tidies_up(out, builds):
    old, new, before, after = builds
    mixed = 0
    for step in count():
        # A kill leaves what is on the disk at that moment.
        left = {}
        with at_step(step, lambda left=left: left.update(snapshot(out))) as reached:
            new()
        if not reached:
            break

        visible = {name: content for name, content in left.items() if name[0] != "."}
        if visible not in (before, after):
            assert b"\n#error " in visible["net.h"]
            mixed += 1
        for name, content in left.items():
            (out / name).write_bytes(content)
        old()
        assert snapshot(out) == before
    assert mixed


def test_the_header_is_what_stops_a_mixed_build(out):
    snugnet.compile("old.tflite", name="net").save(out)
    left = {}
    with at_step(2, lambda: left.update(snapshot(out)), ["replace"]):
        snugnet.compile("new.tflite", name="net").save(out)

    (out / "net.h").write_bytes(left["net.h"])
    built = subprocess.run(["cc", "-E", out / "net.c"], capture_output=True, text=True, check=False)
    assert built.returncode and "snugnet was stopped" in built.stderr


def test_a_writer_waits_for_another_and_spares_its_drafts(out):
    out.mkdir()
    (draft := out / f".snugnet-{'0' * 16}.draft").touch()
    other = os.open(out, os.O_RDONLY)
    fcntl.flock(other, fcntl.LOCK_EX)

    writer = threading.Thread(target=files.write_files, args=[{out / "a": b"a"}])
    writer.start()
    writer.join(0.1)
    assert list(out.iterdir()) == [draft]

    os.close(other)
    writer.join()
    assert snapshot(out) == {"a": b"a"}


def test_links_permissions_and_pipes_stay_what_they_are(out):
    out.mkdir()
    Path("real").write_text("earlier")
    Path("real").chmod(0o640)
    (out / "link").symlink_to("../real")
    os.mkfifo(out / "pipe")
    reader = os.open(out / "pipe", os.O_RDONLY | os.O_NONBLOCK)

    for name in ("link", "pipe", "x" * 255):
        assert run(f"plan old.csv -o out/{name}").exit_code == 0
    assert (out / "link").is_symlink() and (out / "pipe").is_fifo()
    assert stat.S_IMODE(Path("real").stat().st_mode) == 0o640
    assert os.read(reader, 999) == Path("real").read_bytes() == (out / ("x" * 255)).read_bytes()
    os.close(reader)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("net.c", "/* Calls the code that was Generated by snugnet. */"),
        ("net.json", '{"ram_bytes": 4096}'),
    ],
)
@pytest.mark.parametrize("folder", ["out", "out/absent/.."])
def test_a_users_file_that_only_mentions_snugnet_is_not_replaced(out, name, text, folder):
    out.mkdir()
    (out / name).write_text(text)
    result = run(f"compile old.tflite -o {folder} --name net")
    assert result.exit_code == 2 and "did not write this file" in result.stderr
    assert snapshot(out) == {name: text.encode()}


def test_a_function_removes_the_sources_that_it_no_longer_calls(out):
    def saved(source):
        callee, b = ir.Builder(), ir.Builder()
        with callee.function("helper", source=source):
            pass
        with b.function("f"):
            b.call(callee.result)
        ir.build(b.result).save(out)
        return sorted(snapshot(out))

    assert saved("void helper(void) {}") == ["f-custom-0.c", "f.c", "f.h"]
    assert saved("") == ["f.c", "f.h"]


@pytest.mark.parametrize(
    ("line", "sources"),
    [
        (
            "run net.onnx --input x.npy --board board.toml --plugin plugin.py -o {}",
            ["net.onnx", "weights.bin", "x.npy", "board.toml", "plugin.py"],
        ),
        (
            "plan old.csv --board board.toml --plugin plugin.py -o {}",
            ["old.csv", "board.toml", "plugin.py"],
        ),
        ("plan old.csv --plugin plugin.py -o a.csv --plot {}", ["old.csv", "plugin.py"]),
        ("pin old.tflite -o {}", ["old.tflite"]),
    ],
    ids=["run", "plan", "plot", "pin"],
)
def test_no_input_is_overwritten_under_any_name(tmp_path, line, sources):
    g = OnnxGraph()
    g.add("MatMul", g.input((1, 8)), g.weights(8, 4))
    g.save("net.onnx", save_as_external_data=True, location="weights.bin", size_threshold=0)

    for source in sources:
        Path(f"soft-{source}.svg").symlink_to(source)
        Path(f"hard-{source}.svg").hardlink_to(source)
        before = snapshot(tmp_path)
        for name in (source, f"absent/../{source}", f"soft-{source}.svg", f"hard-{source}.svg"):
            result = run(line.format(name))
            assert result.exit_code == 2 and "this is also an input" in result.stderr
        assert snapshot(tmp_path) == before


def test_compile_spares_a_model_that_is_named_like_its_output():
    array = ",".join(f"{byte:#04x}" for byte in Path("old.tflite").read_bytes())
    text = f"/* Generated by snugnet */\nunsigned char model[] = {{{array}}};"
    Path("net.c").write_text(text)
    assert "this is also an input" in run("compile net.c -o .").stderr
    assert Path("net.c").read_text() == text


def test_a_build_spares_its_model_from_any_folder(monkeypatch):
    array = ",".join(map(str, Path("old.tflite").read_bytes()))
    Path("net.c").write_text(f"/* Generated by snugnet */\nunsigned char model[] = {{{array}}};")
    build = snugnet.compile("net.c")
    Path("out").mkdir()
    monkeypatch.chdir("out")
    with pytest.raises(snugnet.InputError, match="this is also an input"):
        build.save("..")


def test_a_build_outlives_its_model():
    build = snugnet.compile("old.tflite")
    Path("new.tflite").replace("old.tflite")
    assert build.check()["agrees"]
    Path("old.tflite").unlink()
    assert all(path.exists() for path in build.save("later"))


def test_a_model_may_come_through_a_pipe():
    content = Path("old.tflite").read_bytes()
    reading, writing = os.pipe()
    os.write(writing, content)
    os.close(writing)
    piped = snugnet.compile(f"/dev/fd/{reading}", name="model")
    os.close(reading)
    assert piped.report == snugnet.compile(content).report


def test_the_list_of_sources_replaces_no_file_of_the_build():
    result = run("compile old.tflite -o out --list-sources out/../out/old.c")
    assert result.exit_code == 2 and "a file of the build" in result.stderr
    assert BANNER in Path("out/old.c").read_text()


def process(line, **options):
    words = [sys.executable, "-m", "snugnet", *line.split()]
    done = subprocess.run(words, stderr=subprocess.PIPE, text=True, check=False, **options)
    return done.returncode, done.stderr


HIDDEN = """
try:
    signal.raise_signal(signal.SIGTERM)
except BaseException:
    raise ImportError
"""
DROPPED = """
ctypes.CFUNCTYPE(None)(lambda: signal.raise_signal(signal.SIGINT))()
for _ in range(3000):
    time.sleep(0.01)
"""
STUCK = """
from pathlib import Path
from subprocess import run
Path("spin.c").write_text("#include <signal.h>\\nvoid spin(int n) { raise(n); for (;;); }")
run(["cc", "-shared", "-fPIC", "spin.c", "-o", "spin.so"], check=True)
signal.alarm(60)
ctypes.CDLL("./spin.so").spin(signal.SIGHUP)
"""


@pytest.mark.parametrize(
    ("number", "library"),
    [(signal.SIGTERM, HIDDEN), (signal.SIGINT, DROPPED), (signal.SIGHUP, STUCK)],
    ids=["hidden", "dropped", "stuck"],
)
def test_a_signal_ends_a_command_quietly_whatever_a_library_makes_of_it(out, number, library):
    Path("plugin.py").write_text(f"import ctypes, signal, time{library}")
    line = "plan old.csv -o out/plan.csv --plugin plugin.py"
    ended = process(line, preexec_fn=lambda: signal.signal(number, signal.SIG_DFL))
    assert ended == (128 + number, "") and not out.exists()


def test_output_that_cannot_be_printed_gives_no_traceback():
    reader, writer = os.pipe()
    os.close(reader)
    for line in ("boards", "inspect old.tflite"):
        assert process(line, stdout=writer) == (128 + signal.SIGPIPE, "")
    os.close(writer)

    assert process("boards", preexec_fn=lambda: os.close(1)) == (0, "")

    with Path("log").open("w") as log, files_of_at_most(10):
        code, message = process("boards", stdout=log)
    assert code == 2 and message.startswith("error: cannot write") and message.count("\n") == 1


@pytest.mark.parametrize("mode", ["a", "r+"])
def test_a_log_behind_standard_output_is_continued(out, mode):
    run("plan old.csv -o plan.csv")
    Path("log").write_text("earlier\n")
    with Path("log").open(mode) as log:
        log.seek(0, os.SEEK_END)
        assert process("plan old.csv -o /dev/stdout", stdout=log) == (0, "")

    start, text = f"earlier\n{Path('plan.csv').read_text()}", Path("log").read_text()
    assert text.startswith(start) and "bytes" in text.removeprefix(start)
