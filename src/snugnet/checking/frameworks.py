"""Run a model in its own framework. This is a program of its own, since Micro may abort.

    python -m snugnet.checking.frameworks FRAMEWORK FOLDER

It reads `request.json` and `inputs.npz` in the folder, and writes `outputs.npz`.
"""

import importlib
import json
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Arrays = Sequence[NDArray[Any]]
Run = Callable[[Arrays], Arrays]

_MICRO_ARENA_BYTES = 256 << 20


def _micro(model: Path) -> Run:
    runtime = importlib.import_module("tflite_micro.python.tflite_micro.runtime")
    content = model.read_bytes()
    outputs = range(len(runtime.convert_bytearray_to_object(content).subgraphs[0].outputs))
    interpreter = runtime.Interpreter.from_bytes(content, arena_size=_MICRO_ARENA_BYTES)

    def run(inputs: Arrays) -> Arrays:
        for number, array in enumerate(inputs):
            interpreter.set_input(array, number)
        interpreter.invoke()
        return [interpreter.get_output(number).copy() for number in outputs]

    return run


def _litert(model: Path, kernels: str = "BUILTIN_REF") -> Run:
    litert = importlib.import_module("ai_edge_litert.interpreter")
    resolver = litert.OpResolverType[kernels]
    interpreter = litert.Interpreter(str(model), experimental_op_resolver_type=resolver)
    is_allocated = False

    def run(inputs: Arrays) -> Arrays:
        nonlocal is_allocated
        pairs = list(zip(interpreter.get_input_details(), inputs, strict=True))
        if not is_allocated:
            for details, array in pairs:
                interpreter.resize_tensor_input(details["index"], array.shape)
            interpreter.allocate_tensors()
            is_allocated = True

        for details, array in pairs:
            interpreter.set_tensor(details["index"], array)
        interpreter.invoke()
        return [interpreter.get_tensor(d["index"]) for d in interpreter.get_output_details()]

    return run


def _onnxruntime(model: Path) -> Run:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    ort = importlib.import_module("onnxruntime")
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.x64quantprecision", "1")  # Or its sums saturate.
    session = ort.InferenceSession(str(model), options, providers=["CPUExecutionProvider"])
    names = [feed.name for feed in session.get_inputs()]
    return lambda inputs: session.run(None, dict(zip(names, inputs, strict=True)))


_FRAMEWORKS: dict[str, Callable[[Path], Run]] = {
    "micro": _micro,
    "litert": _litert,
    "litert-tuned": lambda model: _litert(model, "BUILTIN_WITHOUT_DEFAULT_DELEGATES"),
    "onnxruntime": _onnxruntime,
}


def main(framework: str, folder: Path) -> None:
    request = json.loads((folder / "request.json").read_text("utf-8"))
    samples = list(np.load(folder / "inputs.npz").values())
    run, feedback = _FRAMEWORKS[framework](Path(request["model"])), dict(request["feedback"])

    results: list[Arrays] = []
    for number in range(request["runs"]):
        inputs = [
            np.asarray(array[0 if n in feedback else number]) for n, array in enumerate(samples)
        ]
        for into, out in feedback.items() if results else ():
            inputs[into] = results[-1][out].reshape(inputs[into].shape)
        results.append(run(inputs))

    outputs = [np.stack(output) for output in zip(*results, strict=True)]
    np.savez(
        folder / "outputs.npz", *(o for n, o in enumerate(outputs) if n not in feedback.values())
    )


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
