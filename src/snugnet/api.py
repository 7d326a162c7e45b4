"""`snugnet.compile`, and the `Build` that it returns."""

import json
import os
from functools import cached_property
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike, NDArray

from snugnet.files import write_files
from snugnet.importers import import_model
from snugnet.pipeline import Compilation, Progress, compile_graph
from snugnet.report.inspection import inspection
from snugnet.report.summary import summarize
from snugnet.runners import start_runner
from snugnet.runners.arrays import run_all
from snugnet.runners.runner import Runner
from snugnet.targets.c.identifiers import check_prefix, default_prefix
from snugnet.targets.names import DEFAULT_TARGET
from snugnet.targets.registry import find_target


class Build:
    """A compiled model. `snugnet.compile` makes one."""

    def __init__(self, compilation: Compilation) -> None:
        self._compilation = compilation

    @property
    def report(self) -> dict[str, Any]:
        """What the `.json` file holds."""
        return summarize(self._compilation)

    def save(self, folder: str | os.PathLike[str]) -> list[Path]:
        """Write the header, the C files and the report, and return their paths."""
        code = self._compilation.code
        texts = {**code.files, f"{code.name}.json": json.dumps(self.report, indent=2) + "\n"}
        contents = {Path(folder, name): text.encode() for name, text in texts.items()}
        write_files(contents)
        return list(contents)

    def run(self, *arrays: ArrayLike) -> list[NDArray[Any]]:
        """Build the C if need be, run it on one array for each input, and return the outputs.

        If the arrays have an extra leading axis, it is a sequence of runs, and the outputs have it
        too. A Cortex-M target runs in an emulator.
        """
        return run_all(self._compilation.code.program, arrays, lambda: self._runner)

    def reset(self) -> None:
        """Return the model's state to its initial value."""
        self._runner.reset()

    @cached_property
    def _runner(self) -> Runner:
        return start_runner(self._compilation.code)


def compile(
    model: str | os.PathLike[str], *, target: str = DEFAULT_TARGET, name: str | None = None
) -> Build:
    """Compile a `.tflite` file.

    Args:
        target: "generic", "host" or "cortex-m4".
        name: The prefix of every file and C symbol. By default, the file's stem.
    """
    return Build(compile_file(Path(model), target, name))


def compile_file(
    path: Path, target: str, name: str | None, progress: Progress = lambda stage: None
) -> Compilation:
    chosen, prefix = find_target(target), _prefix(path, name)
    return compile_graph(import_model(path).require_graph(), chosen, prefix, progress)


def inspect_file(path: Path, target: str, name: str | None, progress: Progress) -> dict[str, Any]:
    chosen, prefix = find_target(target), _prefix(path, name)
    model = import_model(path)
    if model.graph is None:
        return inspection(model, None)
    return inspection(model, summarize(compile_graph(model.graph, chosen, prefix, progress)))


def _prefix(path: Path, name: str | None) -> str:
    return default_prefix(path.stem) if name is None else check_prefix(name)
