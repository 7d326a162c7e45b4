"""Measure how time and memory grow from a usual model to one of ten times its size.

PYTHONPATH=tests:tools python benchmarks/scale.py [chains] [rows] [weights] [limits]
"""

import argparse
import itertools
import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from support import oversized
from support.models import Model
from support.onnx_graphs import OnnxGraph

COMPILERS = {
    "generic": ["gcc", "clang", "arm-none-eabi-gcc -mcpu=cortex-m4 -mthumb"],
    "host": ["gcc -march=native", "clang -march=native"],
    "cortex-m4": [
        "arm-none-eabi-gcc -mcpu=cortex-m4 -mthumb",
        "clang --target=arm-none-eabi -mcpu=cortex-m4 -I/usr/include/newlib",
    ],
}

# A child starts with its parent's peak of memory, so a small process stands between.
MEASURE = """
import os, subprocess, sys
child = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL)
_, status, used = os.wait4(child.pid, 0)
print(os.waitstatus_to_exitcode(status), used.ru_utime + used.ru_stime, used.ru_maxrss)
"""


@dataclass(frozen=True)
class Cost:
    exit_code: int
    seconds: float
    megabytes: float
    message: str

    def __str__(self) -> str:
        return f"{self.seconds:6.1f} s {self.megabytes:6,.0f} MB"


def cost_of(*command: object, folder: Path | None = None, exit_code: int = 0) -> Cost:
    """CPU seconds, and the peak of resident memory."""
    done = subprocess.run(
        [sys.executable, "-S", "-c", MEASURE, *map(os.fspath, command)],
        cwd=folder,
        capture_output=True,
        text=True,
        check=True,
    )
    code, seconds, kilobytes = done.stdout.split()
    if int(code) != exit_code:
        raise SystemExit(f"{command} gave {code}:\n{done.stderr}")
    return Cost(int(code), float(seconds), int(kilobytes) * 1024 / 1e6, done.stderr.strip())


def snugnet(*arguments: object, exit_code: int = 0) -> Cost:
    return cost_of(sys.executable, "-m", "snugnet", *arguments, exit_code=exit_code)


def compiled(model: Path, target: str = "generic") -> Cost:
    return snugnet("compile", model, "-o", model.parent / target, "--target", target)


def dense_chain(folder: Path, operators: int) -> Path:
    m = Model()
    x = m.input((1, 16))
    for number in range(operators):
        x = m.curve("TANH", x) if number % 2 else m.dense(x, 16)
    return m.save(folder / "net.tflite")


def convolution_chain(folder: Path, operators: int) -> Path:
    m = Model()
    x = m.input((1, 16, 16, 8))
    for number in range(operators):
        x = m.conv(x, 8, 1) if number % 2 else m.depthwise(x, 3)
    return m.save(folder / "net.tflite")


def onnx_dense_chain(folder: Path, operators: int) -> Path:
    g = OnnxGraph()
    x = g.input((1, 16))
    for number in range(operators):
        x = g.add("Tanh", x) if number % 2 else g.add("Gemm", x, g.weights(16, 16), g.weights(16))
    return g.save(folder / "net.onnx")


def onnx_convolution_chain(folder: Path, operators: int) -> Path:
    g = OnnxGraph()
    x = g.input((1, 8, 16, 16))
    for number in range(operators):
        if number % 2:
            x = g.add("Conv", x, g.weights(8, 8, 1, 1))
        else:
            x = g.add("Conv", x, g.weights(8, 1, 3, 3), group=8, pads=[1] * 4)
    return g.save(folder / "net.onnx")


def side_by_side(folder: Path, operators: int) -> Path:
    m = Model()
    x = m.input((1, 4, 4, 8))
    for _ in range(operators // 2):
        m.conv(m.depthwise(x, 3), 2, 1)
    return m.save(folder / "net.tflite")


def tall_convolutions(folder: Path, rows: int) -> Path:
    m = Model()
    x = m.conv(m.input((1, rows, 4, 3)), 8, 3)
    m.pool("max", m.add(x, m.depthwise(x, 3)))
    return m.save(folder / "net.tflite")


def tall_elementwise(folder: Path, rows: int) -> Path:
    m = Model()
    x = m.input((rows, 8))
    m.softmax(m.dense(m.add(x, m.curve("TANH", x)), 4))
    return m.save(folder / "net.tflite")


def many_images(folder: Path, rows: int) -> Path:
    m = Model()
    x = m.conv(m.input((rows // 8, 8, 4, 3)), 8, 3)
    m.mean(m.add(x, m.depthwise(x, 3)), [1, 2])
    return m.save(folder / "net.tflite")


def tall_resize(folder: Path, rows: int) -> Path:
    m = Model()
    m.conv(m.resize("bilinear", m.conv(m.input((1, rows // 2, 2, 3)), 8, 3), (rows, 4)), 3, 3)
    return m.save(folder / "net.tflite")


def wide_images(folder: Path, rows: int) -> Path:
    m = Model()
    x = m.conv(m.input((1, rows, 128, 3)), 16, 3)
    m.conv(m.add(x, m.depthwise(x, 3)), 3, 3)
    return m.save(folder / "net.tflite")


def dense_layer(folder: Path, weights: int, dtype: str) -> Path:
    m = Model(dtype)
    m.dense(m.input((1, 3000)), weights // 3000)
    return m.save(folder / "net.tflite")


def compare(folder: Path, makers: list, usual: int) -> None:
    for make in makers:
        small, large = (compiled(make(folder, size)) for size in (usual, 10 * usual))
        print(f"{make.__name__:<24} {usual:>6,}: {small}   {10 * usual:>7,}: {large}", flush=True)


def chains(folder: Path) -> None:
    makers = [dense_chain, convolution_chain, onnx_dense_chain, onnx_convolution_chain]
    compare(folder, [*makers, side_by_side], 300)


def rows(folder: Path) -> None:
    makers = [tall_convolutions, tall_elementwise, wide_images, tall_resize, many_images]
    compare(folder, makers, 4000)


def weights(folder: Path) -> None:
    for dtype, count in itertools.product(("int8", "float32"), (600_000, 6_000_000)):
        model = dense_layer(folder, count, dtype)
        for target, compilers in COMPILERS.items():
            print(f"{count:>9,} {dtype:<8} {target:<10} {'snugnet':<18}", compiled(model, target))
            sources = sorted((folder / target).glob("*.c"))
            for program, *flags in map(str.split, compilers):
                if shutil.which(program):
                    built = cost_of(program, *flags, "-O2", "-c", *sources, folder=folder)
                    print(f"{'':<29} {program:<18}", built, flush=True)


def limits(folder: Path) -> None:
    for name, (_, make) in oversized.CASES.items():
        refusal = snugnet(*make(folder), exit_code=2)
        cause = refusal.message.replace(f"{folder}{os.sep}", "")
        print(f"{name:<32} {refusal}  {cause:.150}", flush=True)


def main() -> None:
    parts = {part.__name__: part for part in (chains, rows, weights, limits)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    for name in parser.parse_args().parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder))


if __name__ == "__main__":
    main()
