"""Quantizing an ONNX file, to the QDQ form."""

import os
from collections.abc import Sequence

import numpy as np
from onnx import ModelProto

from snugnet.graph.passes.remove_unused import remove_unused
from snugnet.graph.structure import View
from snugnet.importers.model import ImportedModel
from snugnet.importers.onnx.convert import convert
from snugnet.importers.onnx.graphs import names_read
from snugnet.ops.elementwise.fusion import fuse_elementwise
from snugnet.quantizer.network import (
    Array,
    FloatNetwork,
    Key,
    Observer,
    QuantizationPlan,
    Watcher,
    WeightedLayer,
)
from snugnet.quantizer.onnx.activations import Activations
from snugnet.quantizer.onnx.cells import CellTrial, Session
from snugnet.quantizer.onnx.folding import fold_layers
from snugnet.quantizer.onnx.layers import links_of, matrices_of
from snugnet.quantizer.onnx.lifting import float_graph
from snugnet.quantizer.onnx.steps import Form, steps_of
from snugnet.quantizer.onnx.writing import QdqWriter
from snugnet.quantizer.refusals import required
from snugnet.support.errors import UnsupportedError
from snugnet.support.text import printable

_CONVERSIONS = ("DequantizeLinear", "QuantizeLinear", "input", "output")


class OnnxNetwork(FloatNetwork):
    def __init__(self, model: ImportedModel) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        self._runtime, self._path = required("onnxruntime"), model.path
        self._flat = flat = float_graph(model)
        fold_layers(flat)
        self._steps = steps = steps_of(flat)
        self._activations = Activations(flat, steps)
        self._matrices = matrices_of(flat, steps, self._activations)

        self.activations = list(dict.fromkeys(self._activations.of.values()))
        self.layers = list(dict.fromkeys(m.layer for s in steps for m in self._matrices.get(s, ())))
        self.links = list(links_of(flat, steps, self._activations, self._matrices))
        self.outputs = flat.outputs

    def observer(self, plan: QuantizationPlan, keys: Sequence[Key]) -> Observer:
        if not (names := list(dict.fromkeys(map(str, keys)))):
            return lambda inputs: {}
        writer = self._written(plan, names, simulates=True)
        shown = [writer.rounded.get(name, name) for name in names]
        session = self._session(writer.flat.model(shown))
        return lambda inputs: {
            name: [value] for name, value in zip(names, session(inputs), strict=True)
        }

    def float_cells(self, plan: QuantizationPlan, watch: Watcher) -> frozenset[WeightedLayer]:
        grids = self._activations.grids(plan)
        trial = CellTrial(self._path, self._flat, plan, grids, watch, self._session)
        return frozenset(
            matrix.layer
            for step, matrices in self._matrices.items()
            if step.form is Form.CELL and not trial.passes(step, matrices)
            for matrix in matrices
        )

    def write(self, plan: QuantizationPlan) -> bytes:
        writer = self._written(plan, self._flat.outputs, simulates=False)
        return bytes(writer.flat.model().SerializeToString())

    def float_operators(self, plan: QuantizationPlan) -> Sequence[str]:
        """As the importer compiles them, and once functions of one value have become tables."""
        writer = self._written(plan, self._flat.outputs, simulates=False)
        graph = remove_unused(convert(self._path, writer.flat.model(), {}).require_graph())
        origins = dict.fromkeys(
            node.origin
            for node in fuse_elementwise(graph, prefers_vectors=False).nodes
            if node.output.is_float and not isinstance(node.operator, View)
        )
        kinds = (kind for origin in origins for kind in origin.name.split("+"))
        return [kind for kind in kinds if kind not in _CONVERSIONS]

    def _written(
        self, plan: QuantizationPlan, results: Sequence[str], *, simulates: bool
    ) -> QdqWriter:
        """Only the steps that these results need."""
        needed, steps = set(results), []
        for step in reversed(self._steps):
            if not needed.isdisjoint(step.nodes[-1].output):
                steps.append(step)
                needed.update(name for node in step.nodes for name in names_read(node))

        writer = QdqWriter(self._flat, self._activations.grids(plan), plan, simulates=simulates)
        for step in reversed(steps):
            writer.add(step, self._matrices.get(step, ()), needed)
        return writer

    def _session(self, model: ModelProto) -> Session:
        content, names = model.SerializeToString(), [info.name for info in model.graph.input]

        # onnxruntime's rewrites of quantizers round otherwise than the file says.
        options = self._runtime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        options.add_session_config_entry("session.disable_quant_qdq", "1")
        options.add_session_config_entry("session.disable_double_qdq_remover", "1")
        try:
            session = self._runtime.InferenceSession(content, options, ["CPUExecutionProvider"])
        except Exception as error:  # Its exceptions have no common class.
            raise self._not_run(error) from None

        def run(inputs: Sequence[Array]) -> Sequence[Array]:
            feeds = dict(zip(names, map(np.asarray, inputs), strict=True))
            try:
                return list(session.run(None, feeds))
            except Exception as error:
                raise self._not_run(error) from None

        return run

    def _not_run(self, error: Exception) -> UnsupportedError:
        cause = printable(" ".join(str(error).split())).rstrip(".")
        return UnsupportedError(
            f"{self._path}: quantizing needs onnxruntime to run this model, but it says: {cause}."
        )
