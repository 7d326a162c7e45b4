"""Choose the framework that a model is compared with, and get its outputs."""

import importlib.util
import json
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snugnet.errors import ToolError
from snugnet.text import printable

_INSTALL = "In snugnet's folder, run: pip install '.[check]'"


@dataclass(frozen=True)
class Framework:
    key: str
    title: str
    package: str

    @property
    def is_installed(self) -> bool:
        return importlib.util.find_spec(self.package) is not None


MICRO = Framework("micro", "TensorFlow Lite Micro", "tflite_micro")
LITERT = Framework("litert", "LiteRT's reference kernels", "ai_edge_litert")
LITERT_TUNED = Framework("litert-tuned", "LiteRT", "ai_edge_litert")
ONNXRUNTIME = Framework("onnxruntime", "onnxruntime", "onnxruntime")


def reference_outputs(
    frameworks: Sequence[Framework],
    model: Path,
    inputs: Sequence[NDArray[Any]],
    runs: int,
    feedback: Mapping[int, int],
) -> tuple[Framework, list[NDArray[Any]]]:
    """From the first framework that runs the model. `feedback` gives the output for an input."""
    installed = [framework for framework in frameworks if framework.is_installed]
    if not installed:
        raise ToolError(
            f"checking this model needs the package '{frameworks[0].package}'. {_INSTALL}"
        )

    with tempfile.TemporaryDirectory(prefix="snugnet-") as name:
        folder, failures = Path(name), []
        request = {"model": str(model.resolve()), "runs": runs, "feedback": [*feedback.items()]}
        (folder / "request.json").write_text(json.dumps(request), "utf-8")
        np.savez(folder / "inputs.npz", *inputs)

        for framework in installed:
            command = [
                sys.executable,
                "-P",
                "-m",
                "snugnet.checking.frameworks",
                framework.key,
                name,
            ]
            done = subprocess.run(
                command, capture_output=True, text=True, errors="replace", check=False
            )
            if done.returncode == 0:
                with np.load(folder / "outputs.npz") as outputs:
                    return framework, list(outputs.values())
            cause = done.stderr.strip().rpartition("\n")[2] or f"it ended with {done.returncode}"
            failures.append(f"\n  {framework.title}: {printable(cause)}")

    rest = "" if len(installed) == len(frameworks) else f"\nAnother one might. {_INSTALL}"
    raise ToolError(
        f"no framework here runs the model, so there is no reference:{''.join(failures)}{rest}"
    )
