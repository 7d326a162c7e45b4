"""Small ONNX models, and comparing their compiled code with onnxruntime."""

import os

import numpy as np
import onnx
from onnx import helper, numpy_helper

from snugnet.job import Job
from snugnet.options import Options
from support import needs
from support.builds import run_on_target


class OnnxGraph:
    def __init__(self, opset=17):
        self.opset, self.rng = opset, np.random.default_rng(0)
        self.nodes, self.inputs, self.constants, self.functions = [], [], [], []

    def input(self, shape, dtype="float32", name="x"):
        code = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.inputs.append(helper.make_tensor_value_info(name, code, shape))
        return name

    def weights(self, *shape):
        return self.rng.normal(0, 0.3, shape).astype("float32")

    def add(self, kind, *inputs, domain="", **attributes):
        """An array or a list among the inputs becomes an initializer."""
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        output = f"{kind}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, names, [output], domain=domain, **attributes))
        return output

    def save(self, path, *outputs, **options):
        onnx.save(self._model(outputs), path, **options)
        return path

    def content(self, *outputs):
        return self._model(outputs).SerializeToString()

    def _model(self, outputs):
        results = map(helper.make_empty_tensor_value_info, outputs or self.nodes[-1].output)
        graph = helper.make_graph(self.nodes, "graph", self.inputs, results, self.constants)
        domains = {node.domain for node in self.nodes} - {""}
        opsets = [
            helper.make_opsetid(*pair) for pair in [("", self.opset), *((d, 1) for d in domains)]
        ]
        return helper.make_model(
            graph, opset_imports=opsets, functions=self.functions, ir_version=10
        )

    def _constant(self, value):
        self.constants.append(numpy_helper.from_array(np.asarray(value), f"c{len(self.constants)}"))
        return self.constants[-1].name


def runtime():
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    return needs.package("onnxruntime")


def runtime_outputs(path, samples, *, is_optimized=False):
    ort = runtime()
    options = ort.SessionOptions()
    if not is_optimized:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = ort.InferenceSession(str(path), options)
    names = [feed.name for feed in session.get_inputs()]
    feeds = (zip(names, map(np.asarray, run), strict=True) for run in zip(*samples, strict=True))
    runs = [session.run(None, dict(feed)) for feed in feeds]
    return [np.stack(output) for output in zip(*runs, strict=True)]


def assert_matches_runtime(path, target="generic", tolerance=1e-5, **options):
    """`tolerance` is a share of the largest output. Returns the compilation."""
    compilation = Job(path, target, "net", Options(**options)).compile()
    rng = np.random.default_rng(1)
    samples = [
        (rng.uniform(-1, 1, (3, *t.shape)) * (1 if t.is_float else 100)).astype(t.dtype)
        for t in compilation.code.program.inputs
    ]
    pairs = zip(
        run_on_target(compilation.code, samples), runtime_outputs(path, samples), strict=True
    )
    for actual, expected in pairs:
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        allowed = tolerance * np.abs(expected.astype(float)).max()
        np.testing.assert_allclose(actual.astype(float), expected, 0, allowed)
    return compilation


def operator_names(compilation):
    return [layer.node.operator.name for layer in compilation.schedule.kernels]
