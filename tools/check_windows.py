"""Runs snugnet with a Windows Python under Wine, and compares what it writes with this machine's.

It needs wine, micromamba and uv on the PATH, and keeps what it installs in its folder.
"""

import argparse
import os
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count, islice
from pathlib import Path
from socketserver import ThreadingMixIn
from xmlrpc.server import SimpleXMLRPCServer

import numpy as np
import onnx

from fuzz.differential import drawn
from snugnet.quantizer.simulation import relative_error
from snugnet.support.programs import ZIG_CC
from support.commands import snapshot
from support.ml_models import boosts, ml_model, old_trees
from support.models import small_network
from support.onnx_graphs import OnnxGraph

ROOT = Path(__file__).resolve().parents[1]
TARGETS = ("host", "cortex-m4", "esp32-s3")
FORMATS = ("tflite", "onnx")
RESOLUTIONS = ("lowest-direct", "highest")
"""The first takes NumPy 1.26, whose default integer has 32 bits on Windows."""

QUANTIZED_APART = 0.05
"""Of the outputs' spread. A framework's last bits vary with the system, and so do some weights."""

OTHER_COMMANDS = [
    "inspect ../in/digits.tflite",
    "pin ../in/digits.tflite -o pinned.tflite",
    "plan ../in/trace.csv -o plan.csv --plot plan.svg",
    "compile ../in/digits.tflite -o self-test --self-test",
    "run ../in/digits.tflite --input ../in/x.npy -o größe/y.npz --target host",
    *(f"quantize ../in/float.{x} --input ../in/samples.npy -o quantized/{x}.{x}" for x in FORMATS),
    *(f"run quantized/{x}.{x} --input ../in/samples.npy -o quantized/{x}.npz" for x in FORMATS),
    "profile ../in/digits.tflite --target host",
    *(f"check ../in/digits.tflite --target {name}" for name in ("generic", "cortex-m4", "rv32imc")),
    "compile ../in/camera.py -o camera --target cortex-m4 --stream-input --serial",
    "check ../in/camera.py --target generic",
    "compile ../in/forest.onnx -o forest --target cortex-m0plus",
    "check ../in/forest.onnx --target generic",
    # Each package must know the one before it for unedited, and remove it.
    *(f"compile ../in/digits.tflite -o package --package {x}" for x in ("arduino", "zephyr")),
    "compile ../in/digits.tflite -o package --package platformio --target cortex-m4",
]

CAMERA = """
from pathlib import Path
import snugnet

sketch = snugnet.Sketch()
frame = sketch.tensor((1, 24, 32, 2), "uint8", name="größe")
image = sketch.resize(sketch.crop(sketch.pixels(frame, "rgb565_be", to="grey"), 20), 8, "area")
image = sketch.normalize(image, mean=0, std=255)
sketch.output(sketch.model(Path(__file__).parent / "digits.tflite", image))
sketch.output(sketch.constant([1, 2, 3]))
"""

# One process runs all the commands, since each start takes Wine many seconds.
COMMANDS_SCRIPT = """
import sys
from click.testing import CliRunner
from snugnet.cli import main

failed = False
for line in sys.argv[1:]:
    result = CliRunner().invoke(main, line.split())
    print("FAILED" if result.exit_code else "ok    ", ascii(line), flush=True)
    if result.exit_code:
        print(ascii(result.exception), result.output[-1000:], flush=True)
        failed = True
sys.exit(failed)
"""

# Zig's Windows build locks its cache in a way that Wine lacks. So this machine's zig does its work.
ZIG_STAND_IN = """
import os, sys
from xmlrpc.client import ServerProxy

code, out, errors = ServerProxy(os.environ["ZIG_SERVER"]).build(os.getcwd(), sys.argv[2:])
print(out, end="")
print(errors, end="", file=sys.stderr)
sys.exit(code)
"""


def windows_path(path):
    return "Z:" + str(path).replace("/", "\\")


def build_with_zig(drive_c, folder, arguments):
    """Windows is the target unless the arguments name another."""
    folder, *arguments = (
        word.replace("\\", "/").replace("Z:/", "/").replace("C:/", f"{drive_c}/")
        for word in [folder, *arguments]
    )
    target = [] if "-target" in arguments else ["-target", "x86_64-windows-gnu"]
    done = subprocess.run(
        [*ZIG_CC, *target, *arguments], cwd=folder, input="", capture_output=True, text=True
    )
    return done.returncode, done.stdout, done.stderr


class ZigServer(ThreadingMixIn, SimpleXMLRPCServer):
    daemon_threads = True


class Wine:
    def __init__(self, folder):
        self._folder = folder
        server = ZigServer(("127.0.0.1", 0), logRequests=False)
        server.register_function(partial(build_with_zig, folder / "prefix/drive_c"), "build")
        threading.Thread(target=server.serve_forever, daemon=True).start()

        self._variables = os.environ | {
            "WINEPREFIX": str(folder / "prefix"),
            "WINEDEBUG": "-all",
            # Wine's own ucrtbase lacks functions that NumPy 2 calls. Its desktop, which onnxruntime
            # starts, would keep the pipes of that process open.
            "WINEDLLOVERRIDES": "ucrtbase=n,b;explorer.exe=d",
            "ZIG_SERVER": f"http://127.0.0.1:{server.server_address[1]}",
        }

    def install(self):
        folder = self._folder
        (folder / "stand-in/ziglang").mkdir(parents=True, exist_ok=True)
        (folder / "stand-in/ziglang/__init__.py").touch()
        (folder / "stand-in/ziglang/__main__.py").write_text(ZIG_STAND_IN)

        if not (folder / "python").exists():
            create = "micromamba create -y -q --platform win-64 -c conda-forge python=3.11 -p"
            subprocess.run([*create.split(), folder / "python"], check=True)
        subprocess.run(["wine", "winecfg", "-v", "win10"], env=self._variables, check=True)

        pip = "uv pip install -q --python-platform windows --python-version 3.11".split()  # noqa: SIM905
        for resolution in RESOLUTIONS:
            wanted = ["-r", ROOT / "pyproject.toml", "--extra", "sim", "--extra", "check"]
            place = ["--resolution", resolution, "--target", folder / resolution]
            subprocess.run([*pip, *wanted, *place], check=True)
        subprocess.run([*pip, "setuptools", "--target", folder / "highest"], check=True)

    def build_project(self):
        """As pip would on a machine without a C compiler."""
        project = self._folder / "project"
        ignored = shutil.ignore_patterns("__pycache__", "*.so", "*.egg-info")
        shutil.copytree(ROOT / "src", emptied(project / "src"), ignore=ignored, dirs_exist_ok=True)
        for name in ("setup.py", "pyproject.toml", "README.md", "LICENSE"):
            shutil.copy2(ROOT / name, project)

        build = ("-Wignore", "setup.py", "-q", "egg_info", "build_ext", "--inplace")
        if not self.run("highest", project, *build):
            raise SystemExit("setup.py failed")
        if not any(project.glob("src/**/sweeps*.pyd")):
            raise SystemExit("zig did not build the planner")

    def run(self, resolution, folder, *arguments):
        path = [self._folder / name for name in ("project/src", "stand-in", resolution)]
        variables = self._variables | {"PYTHONPATH": ";".join(map(windows_path, path))}
        command = ["wine", self._folder / "python/python.exe", *arguments]
        return succeeds(command, folder, variables)


def succeeds(command, folder, variables=None):
    """Python under Wine cannot start unless its standard streams are pipes or a terminal."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, cwd=folder, env=variables, **pipes) as process:
        for line in process.stdout:
            print(f"{folder.name}: {line.decode(errors='replace').rstrip()}", flush=True)
    return process.returncode == 0


def random_graphs():
    """File names and contents, of those graphs that need no plugin."""
    for seed in count():
        specimen, _ = drawn(FORMATS[seed % 2], seed)
        if not any(name.startswith("CUSTOM:") for name in specimen.operators):
            yield f"random{seed}{specimen.suffix}", specimen.content


def write_inputs(folder, models):
    """Returns the names of the models to compile: those given, or else ten random graphs."""
    shutil.copy(ROOT / "examples/digits/digits.tflite", folder)
    np.save(folder / "x.npy", np.arange(64, dtype=np.int8).reshape(1, 8, 8, 1))
    network = small_network("float32")
    network.save(folder / "float.tflite")
    np.save(folder / "samples.npy", network.samples(24)[0])
    graph = OnnxGraph()
    rows = graph.add("Conv", graph.input([1, 9, 8, 3]), graph.weights(6, 9, 3, 3), pads=[1] * 4)
    graph.add("MatMul", graph.add("Flatten", graph.add("Relu", rows)), graph.weights(144, 5))
    graph.save(folder / "float.onnx")

    rows = [f"語{n},{n % 7},{n % 7 + 1 + n % 3},{16 + n * 37 % 90}" for n in range(12)]
    (folder / "trace.csv").write_text("\r\n".join(["id,lower,upper,size", *rows]), "utf-8")
    (folder / "camera.py").write_text(CAMERA, "utf-8", newline="\r\n")

    # As keys, these thresholds lie further apart than 32 bits hold.
    rng = np.random.default_rng(0)
    trees = old_trees(
        rng, "target", 4, [-900, -3, 0.5, 4, 900], boosts(rng, 1), 8, 4, ["BRANCH_LEQ"]
    )
    forest = ml_model("TreeEnsembleRegressor", [1, 4], n_targets=1, **trees)
    onnx.save(forest, folder / "forest.onnx")

    contents = {x.name: x.read_bytes() for x in models} or dict(islice(random_graphs(), 10))
    for name, content in contents.items():
        (folder / name).write_bytes(content)
    return list(contents)


def agree(name, folder, other):
    """A zip archive names the system that made it. A quantized model is judged by its outputs."""
    is_quantized = name.startswith("quantized/")
    if not name.endswith(".npz"):
        return is_quantized

    found, expected = (dict(np.load(each / name)) for each in (folder, other))
    if found.keys() != expected.keys():
        return False
    if not is_quantized:
        return all(np.array_equal(found[key], expected[key]) for key in expected)
    error = max(relative_error(found[key], expected[key]) for key in expected)
    print(f"{folder.name}: {name} is {error:.2g} of its spread from Linux's")
    return error <= QUANTIZED_APART


def differing(folder, other):
    written, expected = snapshot(folder), snapshot(other)
    unequal = (x for x in {*written} & {*expected} if written[x] != expected[x])
    return sorted({*written} ^ {*expected} | {x for x in unequal if not agree(x, folder, other)})


def emptied(folder):
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    return folder


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path, help="in place of the random graphs")
    parser.add_argument("--folder", type=Path, default=ROOT / "build/windows")
    arguments = parser.parse_args()

    wine = Wine(arguments.folder.resolve())
    wine.install()
    wine.build_project()

    results = emptied(arguments.folder.resolve() / "results")
    names = write_inputs(emptied(results / "in"), arguments.models)
    compiles = [f"compile ../in/{x} --target {y} -o {y}/{x}" for x in names for y in TARGETS]
    script = ["-c", COMMANDS_SCRIPT, *OTHER_COMMANDS, *compiles]

    with ThreadPoolExecutor() as pool:
        runs = [pool.submit(wine.run, x, emptied(results / x), *script) for x in RESOLUTIONS]
        runs += [pool.submit(succeeds, [sys.executable, *script], emptied(results / "linux"))]
    is_right = all(run.result() for run in runs)

    total = len(snapshot(results / "linux"))
    for resolution in RESOLUTIONS:
        others = differing(results / resolution, results / "linux")
        print(f"{resolution}: {len(others)} of {total} files differ", *others, sep="\n  ")
        is_right &= not others
    raise SystemExit(not is_right)


if __name__ == "__main__":
    main()
