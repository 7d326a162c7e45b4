"""Ask frameworks for a model's outputs, each in a process of its own and for a limited time."""

import importlib.util
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from snugnet.checking.frameworks import request as names
from snugnet.checking.frameworks.request import RUNNING, Arrays, ByOperator, FrameworkRequest
from snugnet.support.errors import ToolError
from snugnet.support.text import printable

_INSTALL = 'In snugnet\'s folder, run: pip install ".[check]"'
_MOST_RESTARTS = 8
_PATIENCE = 12
"""How many times longer a framework may take when it is the last, or is driven from Python."""


@dataclass(frozen=True)
class _Known:
    title: str
    packages: tuple[str, ...]
    """Any one of these packages will do."""


_KNOWN = {
    names.MICRO: _Known("TensorFlow Lite Micro", ("tflite_micro",)),
    names.LITERT: _Known("LiteRT's reference kernels", ("ai_edge_litert",)),
    names.LITERT_TUNED: _Known("LiteRT", ("ai_edge_litert",)),
    names.XNNPACK: _Known("XNNPACK", ("ai_edge_litert",)),
    names.ONNXRUNTIME: _Known("onnxruntime", ("onnxruntime",)),
    names.ONNX_EVALUATOR: _Known("ONNX's own evaluator", ("onnx",)),
    names.ONNX_DOUBLES: _Known("ONNX's own evaluator in doubles", ("onnx",)),
    names.INTERPRETER: _Known("the IR's interpreter", ("numpy",)),
    names.NUMPY: _Known("NumPy", ("numpy",)),
    names.REAL_NUMBERS: _Known("real-number arithmetic", ("ai_edge_litert", "tflite_micro")),
}

Framework = str | ByOperator


class NoAnswerError(ToolError):
    """The frameworks are there, but none runs the model on these inputs."""


@dataclass(frozen=True)
class Reference:
    framework: Framework
    outputs: Arrays
    """Each output has a leading axis of runs."""
    sources: list[list[str]]
    """For each output, the frameworks whose kernels computed it."""
    passed_over: Sequence[str] = ()
    """Why each stronger framework gave no answer."""

    @property
    def title(self) -> str:
        used = {name for sources in self.sources for name in sources}
        return title_of(used or _kernels(self.framework)[:1])


def title_of(frameworks: Iterable[str]) -> str:
    used = set(frameworks)
    *others, last = [known.title for name, known in _KNOWN.items() if name in used] or ["its input"]
    return f"{', '.join(others)} and {last}" if others else last


def is_installed(framework: Framework) -> bool:
    packages = (package for name in _kernels(framework) for package in _KNOWN[name].packages)
    return any(map(importlib.util.find_spec, packages))


def first_answer(requests: Sequence[FrameworkRequest]) -> Reference:
    """The answer of the first framework that runs the model."""
    installed = [request for request in requests if is_installed(request.framework)]
    if not installed:
        package = _KNOWN[_kernels(requests[0].framework)[0]].packages[0]
        raise ToolError(f"checking this model needs the package '{package}'. {_INSTALL}")

    failures: list[str] = []
    for request in installed:
        is_patient = request is installed[-1] or isinstance(request.framework, ByOperator)
        seconds = request.seconds * (_PATIENCE if is_patient else 1)
        outcome = _ask(replace(request, seconds=seconds))
        if not isinstance(outcome, str):
            return Reference(request.framework, *outcome, failures)
        failures.append(f"{_name(request.framework)} {printable(outcome)}")

    listed = "".join(f"\n  {failure}" for failure in failures)
    rest = "" if len(installed) == len(requests) else f"\nAnother one might. {_INSTALL}"
    raise NoAnswerError(
        f"no framework here runs the model, so there is no reference:{listed}{rest}"
    )


def _ask(request: FrameworkRequest) -> tuple[Arrays, list[list[str]]] | str:
    """The answer, or why there is none. A kernel that aborts is left out of the next try."""
    with tempfile.TemporaryDirectory(prefix="snugnet-") as name:
        folder = Path(name)
        for _ in range(_MOST_RESTARTS):
            (folder / names.REQUEST).write_bytes(pickle.dumps(request))
            command = [sys.executable, "-P", "-m", "snugnet.checking.frameworks", name]
            done = subprocess.run(
                command, capture_output=True, text=True, errors="replace", check=False
            )
            if done.returncode == 0:
                outputs, sources = pickle.loads((folder / names.ANSWER).read_bytes())
                return outputs, sources
            if "Timeout (" in done.stderr:
                return f"did not finish a run in {request.seconds:.0f} seconds"

            framework, is_crash = request.framework, done.returncode != 1
            if not (is_crash and isinstance(framework, ByOperator) and (folder / RUNNING).exists()):
                break
            banned = (*framework.banned, (folder / RUNNING).read_text("utf-8"))
            request = replace(request, framework=replace(framework, banned=banned))

    # Micro prints its cause first, and then raises an error that has none.
    lines = done.stderr.strip().splitlines() or [f"it ended with {done.returncode}"]
    is_told_first = request.framework == names.MICRO and not lines[0].startswith("Traceback")
    return f"could not run it: {lines[0 if is_told_first else -1].rstrip('. ')}"


def _kernels(framework: Framework) -> Sequence[str]:
    return [framework] if isinstance(framework, str) else framework.kernels


def _name(framework: Framework) -> str:
    if isinstance(framework, str):
        return _KNOWN[framework].title
    return "The frameworks, one operator at a time,"
