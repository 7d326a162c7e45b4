"""`snugnet.compile`, and the `Build` that it returns."""

import json
import os
import threading
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, Unpack

from numpy.typing import ArrayLike, NDArray

from snugnet.checking.comparison import check
from snugnet.job import Job
from snugnet.options import BuildOptions, takes_options
from snugnet.packages.files import package_files
from snugnet.packages.saving import save_build
from snugnet.pipeline import Compilation
from snugnet.report.html import render_html
from snugnet.report.profile import profile_build
from snugnet.report.summary import summarize
from snugnet.runners import start_runner
from snugnet.runners.arrays import run_all
from snugnet.runners.chip.port import SerialPort
from snugnet.support.arguments import expect
from snugnet.support.errors import InputError
from snugnet.support.files import refuse_to_overwrite
from snugnet.support.locking import compiler_lock
from snugnet.support.model_files import GivenModel
from snugnet.support.plugins import FileName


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
        """Write the header, the C files and the reports, or the package, and return their paths."""
        folder = expect.path("the folder", folder)
        code, report = self._compilation.code, self.report
        options, files = self._compilation.options, self._compilation.files
        if options.package:
            whole = replace(code, files=files)
            files = package_files(options.package, whole, options.board, report["flash_bytes"])
        texts = {
            **files,
            f"{code.name}.json": json.dumps(report, indent=2) + "\n",
            f"{code.name}.html": render_html(self._compilation, report),
        }
        sources = self._job.imported.sources if self._job else ()
        for name in texts:
            refuse_to_overwrite(Path(folder, name), sources)
        return save_build(folder, code.name, texts, is_package=bool(options.package))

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
    def check(
        self,
        *arrays: ArrayLike,
        labels: ArrayLike | None = None,
        port: FileName | None = None,
        baud: int | None = None,
    ) -> dict[str, Any]:
        """Compare with the reference, as `snugnet check --json` does.

        With `port`, the chip behind that serial line runs the code. `baud` is 115200 by default.
        """
        if self._job is None:
            raise InputError(
                "only a build from a model file has a framework to be checked against."
            )
        return check(
            self._job, self._compilation, arrays, labels, port=SerialPort.checked(port, baud)
        )

    @compiler_lock()
    def profile(
        self, *arrays: ArrayLike, port: FileName | None = None, baud: int | None = None
    ) -> dict[str, Any]:
        """What each layer costs, as `snugnet profile --json` gives it. `port` is as for `check`."""
        return profile_build(self._compilation, arrays, port=SerialPort.checked(port, baud))


@takes_options
@compiler_lock()
def compile(model: GivenModel, **options: Unpack[BuildOptions]) -> Build:
    """Compile a `.tflite` or `.onnx` model, as its path or its bytes, or a sketch's `.py` file.

    Raises:
        InputError: The model or an option cannot be used.
        DoesNotFitError: No build fits in `ram` and `flash`, or in the pools.
    """
    job = Job.of(model, **options)
    return Build(job.compile(), job)
