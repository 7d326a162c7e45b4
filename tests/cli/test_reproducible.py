"""The same inputs give the same bytes, wherever and however snugnet runs."""

import os
import subprocess
import sys

import numpy as np

from support.commands import snapshot
from support.models import small_network
from support.onnx_graphs import OnnxGraph

LINES = [
    "compile {0}/net.tflite -o m4 --target cortex-m4 --board {0}/board.toml --optimize speed",
    "compile {0}/net.tflite -o cuda --target cuda",
    "compile {0}/net.onnx -o host --target host",
    "compile {0}/net.onnx -o opencl --target opencl",
    "run {0}/net.onnx --input {0}/x.npy -o y.npz",
    "pin {0}/net.tflite -o pinned.tflite",
    "plan {0}/trace.csv --board {0}/board.toml -o plan.csv.gz --plot plan.svg",
]
BOARD = """
workspace = [
    { name = "schnell-ä", size = 4000, section = ".fast" },
    { name = "slow", read_latency_cycles = 20, owner = "caller" },
]
"""
SCRIPT = """
import sys
from importlib import machinery

from click.testing import CliRunner

def planner_from_source(folder):
    if sys.argv[1] == "python" and folder.endswith("packing"):
        return machinery.FileFinder(folder, (machinery.SourceFileLoader, [".py"]))
    raise ImportError

sys.path_hooks.insert(0, planner_from_source)
from snugnet.cli import main

for line in sys.argv[2:]:
    result = CliRunner().invoke(main, [*line.split(), *["--json"] * line.startswith("compile")])
    assert result.exit_code == 0, result.output
"""


def write_inputs(folder):
    folder.mkdir(parents=True)
    small_network().save(folder / "net.tflite")

    g = OnnxGraph()
    x = g.input((1, 3, 6, 6), name="größe")
    branches = [g.add("Relu", g.add("Conv", x, g.weights(4, 3, 3, 3))) for _ in range(3)]
    g.add("Softmax", g.add("Concat", *branches, axis=1))
    g.save(folder / "net.onnx")
    np.save(folder / "x.npy", g.weights(1, 3, 6, 6))

    rows = [f"語{n},{n % 7},{n % 7 + 1 + n % 3},{16 + n * 37 % 90}" for n in range(12)]
    (folder / "trace.csv").write_text("\n".join(["id,lower,upper,size", *rows]), "utf-8")
    (folder / "board.toml").write_text(BOARD, "utf-8")


def outputs(folder, inputs, planner, **variables):
    write_inputs(folder / inputs)
    words = [sys.executable, "-c", SCRIPT, planner, *(line.format(inputs) for line in LINES)]
    subprocess.run(words, cwd=folder, env=os.environ | variables, check=True)
    return snapshot(folder)


def test_folder_locale_time_zone_hash_seed_and_planner_change_no_byte(tmp_path):
    first, second = tmp_path / "first", tmp_path / "another" / "place"
    first.mkdir(), second.mkdir(parents=True)
    expected = outputs(first, tmp_path / "inputs", "compiled", PYTHONHASHSEED="1", LC_ALL="C.UTF-8")

    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    found = outputs(second, "../models", "python", PYTHONHASHSEED="2", TZ="FAR-14", **ascii_only)
    assert len(found) == len(expected) > 25
    assert [name for name in expected if found[name] != expected[name]] == []
