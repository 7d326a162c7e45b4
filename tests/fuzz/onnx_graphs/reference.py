"""Run one node: by onnxruntime, or by ONNX's own evaluator where that has no kernel."""

import warnings
from functools import cache, partial

import numpy as np
import onnx
from onnx import defs, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from fuzz.onnx_graphs.tensor import UnfitError
from support.ml_models import ML, ml_opset
from support.onnx_graphs import runtime

CONTRIB = "com.microsoft"
NEWEST_IN_RUNTIME = 28


@cache
def schema_of(name, opset):
    return defs.get_schema(name, opset) if defs.has(name, opset) else None


def exists(name, opset):
    if "::" in name:
        return opset > 10
    schema = schema_of(name, opset)
    return schema is not None and not schema.deprecated


def graph_of(nodes, inputs, outputs, constants):
    initializers = [numpy_helper.from_array(t.runs[0], t.name) for t in constants]
    return helper.make_graph(nodes, "graph", [t.described() for t in inputs], outputs, initializers)


def model_of(graph, opset):
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid(CONTRIB, 1)]
    if names := [node.op_type for node in graph.node if node.domain == ML]:
        opsets.append(helper.make_opsetid(ML, ml_opset(names)))
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def session_of(model):
    ort = runtime()
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4  # Failures are exceptions as well.
    options.intra_op_num_threads = 1
    return ort.InferenceSession(model.SerializeToString(), options, enable_fallback=False)


def runner(node, reads, opset):
    """A function from the arrays that a node reads, by name, to its results."""
    if node.domain or schema_of(node.op_type, opset).since_version <= NEWEST_IN_RUNTIME:
        opset = min(opset, NEWEST_IN_RUNTIME)
    outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
    model = model_of(graph_of([node], reads, outputs, []), opset)
    try:
        evaluate = _by_runtime(model) if opset <= NEWEST_IN_RUNTIME else _by_evaluator(model)
    except Exception as error:
        has_subgraph = any(given.HasField("g") for given in node.attribute)
        if "NOT_IMPLEMENTED" not in str(error) or node.domain or has_subgraph:
            raise UnfitError(error) from None
        evaluate = _by_evaluator(model)

    def run(feeds):
        try:
            return evaluate(feeds)
        except Exception as error:  # Each has its own limits, and no common class for them.
            raise UnfitError(error) from None

    return run


def _by_runtime(model):
    return partial(session_of(model).run, None)


def _by_evaluator(model):
    try:
        typed = onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
        codes = [output.type.tensor_type.elem_type for output in typed.graph.output]
        dtypes = list(map(helper.tensor_dtype_to_np_dtype, codes))
        evaluator = ReferenceEvaluator(model)
    except Exception as error:
        raise UnfitError(error) from None

    def evaluate(feeds):
        with warnings.catch_warnings(action="ignore"):
            results = evaluator.run(None, feeds)
        # It lets NumPy widen some results.
        return [np.asarray(r).astype(dtype) for r, dtype in zip(results, dtypes, strict=True)]

    return evaluate
