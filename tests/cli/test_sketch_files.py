"""The commands take a Python file that defines a sketch, as they take a model."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest

import snugnet
from support.commands import command
from support.models import Model

SOURCE = """\
import numpy as np
import snugnet
from sizes_of_the_frame import SHAPE

print("Sketching.")
pipeline = snugnet.Sketch("cortex-m4")
x = pipeline.tensor(SHAPE, name="frame")
pipeline.output(pipeline.model("net.tflite", x * np.load("gain.npy")), name="scores")

if __name__ == "__main__":
    raise SystemExit("This is for a script.")
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    m = Model("float32")
    m.dense(m.conv(m.input((1, 6, 6, 2)), 3), 4, depth=108)
    m.save(tmp_path / "net.tflite")
    np.save(tmp_path / "gain.npy", np.float32([2, 3]))
    np.save(tmp_path / "x.npy", m.samples(1)[0][0])
    (tmp_path / "sizes_of_the_frame.py").write_text("SHAPE = (1, 6, 6, 2)\n")
    (tmp_path / "my pipeline.py").write_text(SOURCE)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def report(*words):
    result = command(*words, "--json")
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def test_every_command_takes_the_file(folder):
    given = ("my pipeline.py", "--target", "generic")
    report("run", *given, "--input", "x.npy", "-o", "y.npz")
    (expected,) = snugnet.compile("net.tflite").run(np.load("x.npy") * np.float32([2, 3]))
    np.testing.assert_allclose(next(iter(np.load("y.npz").values())), expected, atol=1e-5)

    assert report("check", *given)["reference"] == "the IR's interpreter"
    assert report("profile", "my pipeline.py")["instructions"] > 0
    inspection = report("inspect", *given)
    assert inspection["model"] == "my pipeline.py"
    assert sum(operator["multiplies"] or 0 for operator in inspection["operators"]) >= 108 * 22
    assert command("inspect", *given).exit_code == 0


def test_the_flags_decide_the_target_before_the_sketch(folder):
    def target(*flags):
        return report("compile", "my pipeline.py", "-o", "out", *flags)["target"]

    assert target() == "cortex-m4"
    assert target("--board", "rp2040") == "cortex-m0plus"
    assert target("--board", "rp2040", "--target", "generic") == "generic"
    assert (folder / "out/my_pipeline.h").exists()


def test_all_that_the_file_reads_is_listed_and_never_overwritten(folder):
    names = {"my pipeline.py", "sizes_of_the_frame.py", "net.tflite", "gain.npy"}
    search_path = sys.path.copy()
    for _ in range(2):
        report("compile", "my pipeline.py", "-o", "out", "--list-sources", "sources.txt")
        listed = (folder / "sources.txt").read_text().splitlines()
        assert sorted(listed) == sorted((folder / name).as_posix() for name in names)
    assert sys.path == search_path

    for words in (
        ("run", "my pipeline.py", "--input", "x.npy", "-o", "gain.npy"),
        ("compile", "my pipeline.py", "-o", "out", "--list-sources", "net.tflite"),
    ):
        assert "this is also an input" in command(*words).stderr


def test_a_file_that_changes_folder_moves_no_output(folder, monkeypatch):
    moving = "import os\nos.chdir(os.path.dirname(__file__))\n"
    (folder / "my pipeline.py").write_text(moving + SOURCE)
    (elsewhere := folder / "elsewhere").mkdir()
    for place, path in ((folder, "my pipeline.py"), (elsewhere, "../my pipeline.py")):
        monkeypatch.chdir(place)
        report("compile", path, "--target", "generic", "-o", "out", "--list-sources", "list.txt")
        assert (place / "out/my_pipeline.h").exists()
        listed = {Path(line).resolve() for line in (place / "list.txt").read_text().splitlines()}
        assert {folder / "my pipeline.py", folder / "gain.npy"} <= listed


@pytest.mark.parametrize(
    ("first_line", "encoding"), [("", "utf-8-sig"), ("# coding: cp1252", "cp1252")]
)
def test_a_file_is_decoded_as_python_does(tmp_path, first_line, encoding):
    source = f"{first_line}\n{START}s.output(s.tensor((1, 2), name='größe') + 1)"
    (path := tmp_path / "saved.py").write_text(source, encoding, newline="\r\n")
    assert report("inspect", path)["inputs"][0]["name"] == "größe"


START = "import snugnet\ns = snugnet.Sketch()\n"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (START + "s.add(s.tensor((2, 3)),\n  s.tensor((4,)))", "bad.py:3: add: "),
        (START + "def f():\n    return missing\nf()", "bad.py:4: NameError: name 'missing'"),
        (START + "x = (", "bad.py:3: SyntaxError: '(' was never closed"),
        (START + "import json\njson.loads('{')", "bad.py:4: JSONDecodeError: "),
        (START + "s.model('absent.tflite')", "bad.py:3: model: absent.tflite: there is no such"),
        (START + "raise SystemExit(0)", "bad.py:3: it exits."),
        (START + "import helper_at_fault", "helper_at_fault.py:2: ZeroDivisionError"),
        (START, "bad.py: the sketch has no output."),
        (START + "t = snugnet.Sketch()", "bad.py: it has the sketches s, t. Name one `sketch`."),
        ("from snugnet import Sketch", "bad.py: it leaves no sketch in a variable."),
        ("\0\1\2", "Error: source code string cannot contain null bytes"),
    ],
)
def test_a_fault_in_the_file_gets_one_message_with_its_line(tmp_path, monkeypatch, source, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "bad.py").write_text(source)
    (tmp_path / "helper_at_fault.py").write_text("\n1 / 0\n")

    result = command("compile", "bad.py", "-o", "out")
    assert (result.exit_code, result.stderr.count("\n")) == (2, 1)
    assert message in result.stderr
    assert not (tmp_path / "out").exists()


def test_a_sketch_is_not_quantized(folder):
    result = command("quantize", "my pipeline.py", "--input", "x.npy", "-o", "out.tflite")
    assert "only a model file can be quantized" in result.stderr
