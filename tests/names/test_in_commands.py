"""No name steers the terminal, or changes a command line."""

import csv
import json
import os
import shutil
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from click.testing import CliRunner

from snugnet import CustomOperator
from snugnet.cli import main
from support import needs
from support.builds import check
from support.commands import command
from support.models import Model
from support.names import HOSTILE, is_plain
from support.onnx_graphs import OnnxGraph

FILE = HOSTILE.replace("/", "") + os.fsdecode(b"\xff")
MODEL, ONNX, CUSTOM, UNKNOWN, BOARD, INPUT, TRACE = (
    f"./{FILE}.{ending}"
    for ending in ("tflite", "onnx", "custom.tflite", "unknown.onnx", "toml", "npy", "csv")
)


class Same(CustomOperator, tflite=f"{HOSTILE}same"):
    def element(self, b, inputs, index):
        return inputs[0][index]


def save_models():
    for path in (MODEL, CUSTOM):
        m = Model("float32")
        x = m.dense(m.input((1, 4)), 64)
        if path == CUSTOM:
            m.apply(f"CUSTOM:{HOSTILE}same", [x], m.tensor(x.shape))
        for tensor in m.writer.graph.tensors:
            tensor.name = HOSTILE
        m.save(Path(path))

    for path, operator, domain in ((ONNX, "Relu", ""), (UNKNOWN, f"{HOSTILE}?", HOSTILE)):
        g = OnnxGraph()
        g.add(operator, g.input((HOSTILE, 4), name=HOSTILE), domain=domain)
        g.nodes[0].name = HOSTILE
        g.save(path)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    folder = tmp_path / FILE
    folder.mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setattr("tempfile.tempdir", str(folder))

    save_models()
    np.save(INPUT, np.ones((1, 4), "float32"))
    pools = f"[[workspace]]\nname = {json.dumps(HOSTILE)}\nsize = 600\n[[workspace]]\nname = 'b'"
    Path(BOARD).write_text(f"{pools}\nsize = 8")
    with Path(TRACE).open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("id", "lower", "upper", "size"), (HOSTILE, 0, 1, 64)])


@pytest.mark.parametrize(
    ("code", "words"),
    [
        (0, ["compile", MODEL, "-o", FILE, "--board", BOARD]),
        (0, ["compile", ONNX, "-o", FILE, "--json"]),
        (0, ["inspect", CUSTOM, "--board", BOARD]),
        (0, ["inspect", CUSTOM, "--target", "opencl"]),
        (0, ["inspect", ONNX]),
        (0, ["inspect", UNKNOWN]),
        (0, ["run", MODEL, "--input", INPUT, "-o", FILE]),
        (0, ["profile", CUSTOM]),
        (0, ["pin", MODEL, "-o", FILE]),
        (0, ["plan", TRACE, "-o", FILE, "--board", BOARD]),
        (1, ["plan", TRACE, "-o", FILE, "--capacity", "1"]),
        (1, ["compile", CUSTOM, "-o", FILE, "--ram", "1"]),
        (2, ["compile", UNKNOWN, "-o", FILE]),
        (2, ["compile", f"./{FILE}", "-o", FILE]),
        (2, ["compile", MODEL, f"--output={MODEL}/below"]),
        (2, ["compile", MODEL, "-o", FILE, f"./{FILE}"]),
        (2, ["compile", MODEL, "-o", FILE, f"--x{FILE}"]),
        *(
            (2, ["compile", ONNX, "-o", "out", flag, HOSTILE])
            for flag in ("--name", "--target", "--board", "--shape", "--state", "--ram", "--plugin")
        ),
        (2, ["run", MODEL, "--input", TRACE, "-o", FILE]),
        (2, ["run", MODEL, "-o", FILE]),
        (2, ["plan", BOARD, "-o", FILE]),
        (2, ["boards", f"x{HOSTILE}"]),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else None,
)
def test_names_are_shown_escaped(code, words):
    result = command(*words)
    assert result.exit_code == code, result.output
    assert result.output and is_plain(result.output) and "\n#error" not in result.output


def test_a_framework_gets_a_model_of_any_name():
    needs.package("tflite_micro")
    result = command("check", MODEL)
    assert result.exit_code == 0 and is_plain(result.output), result.output


def test_a_terminal_that_lacks_a_script_gets_escapes():
    result = CliRunner(charset="latin-1").invoke(main, ["inspect", MODEL], catch_exceptions=False)
    assert "é\\u8a9e" in result.stdout


def test_a_plot_shows_names_and_nothing_of_their_markup():
    command("plan", TRACE, "-o", "plan.csv", "--board", BOARD, "--plot", "plan.svg")
    tags = {each.tag.partition("}")[2] for each in ElementTree.parse("plan.svg").iter()}
    assert tags == {"svg", "style", "rect", "g", "text", "path", "title"}
    assert is_plain(Path("plan.svg").read_text("utf-8"))

    with Path("plan.csv").open(encoding="utf-8", newline="") as file:
        (row,) = csv.DictReader(file)
    assert row["id"].endswith(HOSTILE) and row["pool"].endswith(HOSTILE)


@pytest.mark.sweep
def test_cmake_passes_each_name_as_one_argument(tmp_path):
    project = tmp_path / "a [project]"
    project.mkdir()
    odd = "-a;b ${x} $(y) '語' [1]"
    shutil.copy(MODEL, project / f"{odd}.tflite")
    shutil.copy(MODEL, project / "COMMAND")
    (project / f"{odd}.toml").write_text("[[workspace]]\nname = 'mine'")
    (project / f"{odd}.py").write_text("print('The plugin ran.')")
    (project / "main.c").write_text(
        '#include "COMMAND.h"\nint main(void) { return COMMAND_run(); }'
    )
    (project / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.18)
        project(user C)
        find_package(snugnet REQUIRED)
        add_executable(user main.c)
        snugnet_add_model(user [=[{odd}.tflite]=] BOARD [=[{odd}.toml]=] PLUGINS [=[{odd}.py]=])
        snugnet_add_model(user COMMAND)
    """)

    cmake, program = needs.program("cmake"), Path(sys.executable).with_name("snugnet")
    finding = [f"-Dsnugnet_DIR={needs.ROOT / 'cmake'}", f"-DSNUGNET_EXECUTABLE={program}"]
    printed = check(["env", f"TMPDIR={tmp_path}", cmake, "-B", "build", *finding], project)
    assert "The plugin ran." in printed and " mine " in printed

    (project / f"{odd}.py").write_text("print('Another plugin ran.')")
    assert "Another plugin ran." in check([cmake, "--build", "build"], project)
