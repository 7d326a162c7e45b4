"""Each framework's interpreter, as a function from input arrays to output arrays."""

import importlib
import os
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from snugnet.checking.frameworks import request
from snugnet.checking.frameworks.request import Arrays
from snugnet.support.tflite_schema import unpacked

Run = Callable[[Arrays], Arrays]

_MICRO_ARENA_BYTES = 256 << 20


def start(framework: str, model: bytes) -> Run:
    return _INTERPRETERS[framework](model)


def micro(model: bytes, arena_bytes: int = _MICRO_ARENA_BYTES) -> Run:
    runtime = importlib.import_module("tflite_micro.python.tflite_micro.runtime")
    outputs = range(len(unpacked(model).subgraphs[0].outputs))
    interpreter = runtime.Interpreter.from_bytes(model, arena_size=arena_bytes)

    def run(inputs: Arrays) -> Arrays:
        for number, array in enumerate(inputs):
            interpreter.set_input(array, number)
        interpreter.invoke()
        return [interpreter.get_output(number).copy() for number in outputs]

    return run


def _litert(kernels: str, model: bytes) -> Run:
    litert = importlib.import_module("ai_edge_litert.interpreter")
    resolver = litert.OpResolverType[kernels]
    interpreter = litert.Interpreter(model_content=model, experimental_op_resolver_type=resolver)
    is_allocated = False

    def run(inputs: Arrays) -> Arrays:
        nonlocal is_allocated
        pairs = [
            (details, request.from_parts(array, details["dtype"] == np.complex64))
            for details, array in zip(interpreter.get_input_details(), inputs, strict=True)
        ]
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


def _onnxruntime(model: bytes) -> Run:
    from onnx import load_model_from_string

    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    ort = importlib.import_module("onnxruntime")
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.x64quantprecision", "1")  # Or its sums saturate.
    session = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return _in_declared_types(session, load_model_from_string(model).graph)


def _onnx_evaluator(model: bytes, *, in_doubles: bool = False) -> Run:
    """Doubles give a layer's meaning, where float32 loses it among terms that cancel."""
    from onnx import TensorProto, load_model_from_string
    from onnx.reference import ReferenceEvaluator

    from snugnet.importers.onnx.graphs import retyped

    parsed = load_model_from_string(model)
    if in_doubles:
        retyped(parsed, [TensorProto.FLOAT], TensorProto.DOUBLE)
    for node in parsed.graph.node:
        if node.op_type in ("RNN", "GRU", "LSTM") and any(node.input[4:5]):
            raise RuntimeError(f"it ignores the sequence_lens of a {node.op_type}")

    return _in_declared_types(ReferenceEvaluator(parsed), parsed.graph)


def _in_declared_types(session: Any, graph: Any) -> Run:
    """Where a file has other floats at its ends, the build has float32."""
    from snugnet.importers.onnx.types import declared_type, in_working_type

    constants = {constant.name for constant in graph.initializer}
    feeds = [feed for feed in graph.input if feed.name not in constants]
    types = {feed.name: declared_type(feed.type.tensor_type.elem_type) for feed in feeds}

    def run(inputs: Arrays) -> Arrays:
        pairs = zip(types, inputs, strict=True)
        results = session.run(None, {name: np.asarray(x, types[name]) for name, x in pairs})
        return [in_working_type(np.asarray(result)) for result in results]

    return run


_INTERPRETERS: dict[str, Callable[[bytes], Run]] = {
    request.MICRO: micro,
    request.LITERT: partial(_litert, "BUILTIN_REF"),
    request.LITERT_TUNED: partial(_litert, "BUILTIN_WITHOUT_DEFAULT_DELEGATES"),
    request.XNNPACK: partial(_litert, "AUTO"),
    request.ONNXRUNTIME: _onnxruntime,
    request.ONNX_EVALUATOR: _onnx_evaluator,
    request.ONNX_DOUBLES: partial(_onnx_evaluator, in_doubles=True),
}
