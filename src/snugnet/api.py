"""`snugnet.compile`, and the `Build` that it returns."""

import json
import os
import threading
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike, NDArray

from snugnet.checking.comparison import check
from snugnet.codegen.c.saving import save_generated
from snugnet.options import Options, Shapes
from snugnet.pipeline import Compilation, Job
from snugnet.report.html import render_html
from snugnet.report.profile import profile_build
from snugnet.report.summary import summarize
from snugnet.runners import start_runner
from snugnet.runners.arrays import run_all
from snugnet.support.arguments import expect
from snugnet.support.errors import InputError
from snugnet.support.files import refuse_to_overwrite
from snugnet.support.locking import compiler_lock
from snugnet.support.plugins import FileName, load_plugins


class Build:
    """A compiled model. `snugnet.compile` makes one. Several threads may use it at once."""

    def __init__(self, compilation: Compilation, job: Job | None = None) -> None:
        self._compilation, self._job = compilation, job
        self._runner = cache(lambda: start_runner(compilation.code))
        self._running = threading.RLock()
        """The code has one workspace and one state, so calls take turns."""

    @property
    def report(self) -> dict[str, Any]:
        """What the `.json` file holds."""
        with compiler_lock():
            return summarize(self._compilation)

    @compiler_lock()
    def save(self, folder: str | os.PathLike[str]) -> list[Path]:
        """Write the header, the C files and the reports, and return their paths."""
        folder = expect.path("the folder", folder)
        code, report = self._compilation.code, self.report
        texts = {
            **code.files,
            f"{code.name}.json": json.dumps(report, indent=2) + "\n",
            f"{code.name}.html": render_html(self._compilation, report),
        }
        if self._job is not None:
            for name in texts:
                refuse_to_overwrite(Path(folder, name), [self._job.model])
        return save_generated(folder, code.name, texts)

    def run(self, *arrays: ArrayLike) -> list[NDArray[Any]]:
        """Build the C if need be, run it on one array for each input, and return the outputs.

        If the arrays have an extra leading axis, it is a sequence of runs, and the outputs have it
        too. So is a batch of N for an input whose batch is 1, and with `hop` a whole signal, as
        [rows, ...]. A Cortex-M target runs emulated.
        """
        with self._running:
            return run_all(self._compilation.code.program, arrays, self._runner)

    def reset(self) -> None:
        """Return the model's state to its initial value."""
        with self._running:
            self._runner().reset()

    @compiler_lock()
    def check(self, *arrays: ArrayLike, labels: ArrayLike | None = None) -> dict[str, Any]:
        """Compare with the model's own framework, as `snugnet check --json` does."""
        if self._job is None:
            raise InputError(
                "only a build from a model file has a framework to be checked against."
            )
        return check(self._job, self._compilation, arrays, labels)

    @compiler_lock()
    def profile(self, *arrays: ArrayLike) -> dict[str, Any]:
        """What each layer costs, as `snugnet profile --json` gives it."""
        return profile_build(self._compilation, arrays)


@compiler_lock()
def compile(
    model: str | os.PathLike[str],
    *,
    target: str | None = None,
    name: str | None = None,
    optimize: str | None = None,
    ram: int | str | None = None,
    flash: int | str | None = None,
    board: FileName | None = None,
    signature: str | None = None,
    shape: Shapes = (),
    keep_inputs: bool = False,
    stream_input: bool = False,
    integer_io: bool = False,
    hop: int | None = None,
    state: Iterable[str] = (),
    threads: int = 1,
    self_test: bool = False,
    layer_hooks: bool = False,
    plugin: FileName | Iterable[FileName] = (),
) -> Build:
    """Compile a `.tflite` or `.onnx` file.

    Args:
        target: "generic", "host", a core such as "cortex-m4", "opencl" or "cuda".
        name: The prefix of every file and C symbol. By default, the file's stem.
        optimize: "balanced", "ram" or "speed". By default "speed" on the host, else "balanced".
        ram: A limit on the workspace, in bytes or as text such as "64K". Without `optimize`, it
            gives the fastest schedule that fits.
        flash: The same for the code and the constants together.
        board: A board file, or the name of a bundled board. It gives pools and a default target.
        signature: Which one of a `.tflite` file. By default "serving_default", or the only one.
        shape: Fixes free dimensions of inputs: `{"x": (1, 3, 96, 96)}`, or as "x=1x3x96x96".
        keep_inputs: Do not overwrite the inputs during a run.
        stream_input: The caller pushes the input a row at a time.
        integer_io: Leave out the conversions from and to float at a quantized model's ends.
        hop: The input is so many new rows of a signal, and the model sees its latest window.
        state: Pairs such as "1:0" or "h_out:h_in". Each feeds an output back to an input.
        threads: How many the host uses, through OpenMP. Another CPU can use 2, through hooks.
        self_test: Add a C function that runs a stored input and compares the outputs.
        layer_hooks: The C calls two functions of yours around each layer.
        plugin: Python files to run first, which register custom operators.

    Raises:
        InputError: The model or an option cannot be used.
        DoesNotFitError: No build fits in `ram` and `flash`, or in the board's pools.
    """
    options = Options.checked(
        optimize,
        ram,
        keep_inputs,
        stream_input,
        state,
        shape,
        threads,
        board,
        layer_hooks,
        self_test,
        signature,
        hop,
        integer_io,
        flash,
    )
    for keyword, given in (("target", target), ("name", name)):
        if given is not None:
            expect.text(keyword, given)
    load_plugins(plugin)
    job = Job(expect.path("the model", model), target, name, options)
    return Build(job.compile(), job)
