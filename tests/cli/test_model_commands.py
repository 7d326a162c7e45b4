"""`compile`, `inspect` and `run`."""

import json
import os
import pty
import subprocess
import sys

import numpy as np
import pytest
from click.testing import CliRunner

from snugnet.cli import main
from support import needs
from support.builds import check
from support.models import Model, small_network
from support.reference import assert_same, micro_outputs


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    small_network().save(tmp_path / "net.tflite")
    np.save("x.npy", small_network().samples(3)[0])
    return tmp_path


def snugnet(line):
    return CliRunner().invoke(main, line.split(), catch_exceptions=False)


def unsupported_model():
    m = Model()
    m.apply("UNIQUE", [m.input((1, 4), name="a\x1b[2Jb")], m.tensor((1, 4)))
    return m.content()


def test_compile_shows_memory_at_a_glance(folder):
    result = snugnet("compile net.tflite -o out")
    report = json.loads((folder / "out" / "net.json").read_text())
    rows = [line.split() for line in result.stdout.splitlines()]

    assert (result.exit_code, result.stderr) == (0, "")
    for label, key in (("RAM", "ram"), ("Stack", "stack"), ("Constants", "constant")):
        assert [label, f"{report[f'{key}_bytes']:,}"] in [row[:2] for row in rows]
    assert ["workspace", f"{report['ram_bytes']:,}", "RAM"] in rows
    assert json.loads(snugnet("compile net.tflite -o out --json").stdout) == report


def test_compile_predicts_the_flash_that_run_links():
    needs.program("arm-none-eabi-gcc"), needs.package("unicorn")
    shown = snugnet("compile net.tflite -o out --target cortex-m4").stdout
    (flash,) = [line.split()[1] for line in shown.splitlines() if line.startswith(" Flash")]
    ran = snugnet("run net.tflite --target cortex-m4 --input x.npy -o y.npz --json")
    assert abs(int(flash.replace(",", "")) - json.loads(ran.stdout)["flash_bytes"]) < 8


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "there is no such file"),
        (b"", "the file is empty"),
        (small_network().content()[:900], "truncated"),
        (b"\x89PNG\r\n\x1a\n" + bytes(99), "not a TensorFlow Lite model"),
        (unsupported_model(), r"operator 0 (UNIQUE): the operator is not supported: 'a\x1b[2Jb'"),
    ],
    ids=["missing", "empty", "truncated", "foreign", "unsupported"],
)
def test_bad_models_get_one_message_and_leave_earlier_output(folder, content, message):
    snugnet("compile net.tflite -o out")
    snugnet("run net.tflite --input x.npy -o out/y.npz")
    before = {path: path.read_bytes() for path in (folder / "out").iterdir()}
    if content is not None:
        (folder / "bad.tflite").write_bytes(content)

    for command in (
        "compile bad.tflite -o out --name net",
        "run bad.tflite --input x.npy -o out/y.npz",
    ):
        result = snugnet(command)
        assert (result.exit_code, result.stdout) == (2, "")
        assert result.stderr.startswith("error: bad.tflite: ") and message in result.stderr
    assert {path: path.read_bytes() for path in (folder / "out").iterdir()} == before


def test_a_failed_write_replaces_no_file(folder):
    (folder / "out" / "net.json").mkdir(parents=True)
    (folder / "out" / "net.c").write_text("earlier")
    result = snugnet("compile net.tflite -o out")

    assert result.exit_code == 2 and "net.json" in result.stderr
    assert sorted(path.name for path in (folder / "out").iterdir()) == ["net.c", "net.json"]
    assert (folder / "out" / "net.c").read_text() == "earlier"


def test_inspect_lists_operators_and_writes_nothing(folder):
    result = snugnet("inspect net.tflite --target cortex-m4")
    rows = [line.split() for line in result.stdout.splitlines()]
    assert ["0", "CONV_2D", "int8[1,9,8,3]", "int8[1,5,4,8]", "4,320", "dsp"] in rows
    assert sorted(path.name for path in folder.iterdir()) == ["net.tflite", "x.npy"]


def test_inspect_says_what_is_unsupported(folder):
    (folder / "odd.tflite").write_bytes(unsupported_model())
    shown = snugnet("inspect odd.tflite")
    assert shown.exit_code == 0 and "UNSUPPORTED" in shown.stdout and "\x1b" not in shown.stdout

    report = json.loads(snugnet("inspect odd.tflite --json").stdout)
    assert report["build"] is None
    assert report["operators"][0]["unsupported"] == "the operator is not supported"


def test_run_writes_only_the_outputs(folder, target):
    needs.package("unicorn")
    result = snugnet(f"run net.tflite --target {target} --input x.npy -o y.npz")
    assert "3 runs" in result.stdout
    assert ("Instructions" in result.stdout) == (target == "cortex-m4")

    saved = np.load("y.npz")
    assert list(saved) == ["output_0"]
    expected = micro_outputs((folder / "net.tflite").read_bytes(), [np.load("x.npy")])
    assert_same([saved["output_0"]], expected)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--input x.npy -o x.npy", "this is also an input"),
        ("--input net.tflite -o y.npz", "not a whole .npy file"),
        ("--input x.npy --input x.npy -o y.npz", "but got 2 arrays"),
        ("--input x.npy -o x.npy/y.npz", "a file is in the way"),
    ],
)
def test_run_refuses_bad_arguments(arguments, message):
    result = snugnet(f"run net.tflite {arguments}")
    assert result.exit_code == 2 and message in result.stderr


def test_help_imports_nothing_heavy():
    script = "import sys, snugnet.cli; print(*sys.modules)"
    loaded = check([sys.executable, "-c", script]).split()
    assert not {"numpy", "rich", "tflite"} & set(loaded)


def test_progress_shows_on_a_terminal():
    reader, terminal = pty.openpty()
    command = [sys.executable, "-m", "snugnet", "compile", "net.tflite", "-o", "out", "--json"]
    environment = {"PATH": os.environ["PATH"], "TERM": "xterm"}
    done = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=terminal, env=environment, check=True
    )

    assert b"Reading the model" in os.read(reader, 4096)
    assert json.loads(done.stdout)["name"] == "net"
    os.close(reader), os.close(terminal)
