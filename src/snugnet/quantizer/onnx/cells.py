"""Tries a recurrent layer's integer cells on the samples, against the floats that it means.

A recurrence may grow their small errors without bound, and whether it does depends on its inputs.
"""

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace

import numpy as np
from onnx import ModelProto, TensorProto, helper

from snugnet.importers.onnx.convert import convert
from snugnet.ops.recurrent.fine_cells import FineCell
from snugnet.ops.recurrent.recurrence import Recurrence
from snugnet.options import Options
from snugnet.pipeline import compile_graph
from snugnet.quantizer.network import Array, IntegerGrid, QuantizationPlan, Watcher
from snugnet.quantizer.onnx.flat import FlatGraph
from snugnet.quantizer.onnx.layers import Matrix
from snugnet.quantizer.onnx.steps import OnnxStep
from snugnet.quantizer.onnx.writing import QdqWriter
from snugnet.runners import start_runner
from snugnet.runners.arrays import run_all
from snugnet.support.model_files import ModelFile
from snugnet.targets.registry import find_target

_MOST_DRIFT = 1 / 8
"""In steps, besides rounding's half. A whole one is allowed, and the rest is for unseen inputs."""

Session = Callable[[Sequence[Array]], Sequence[Array]]


@dataclass(frozen=True)
class CellTrial:
    path: ModelFile
    flat: FlatGraph
    plan: QuantizationPlan
    grids: Mapping[str, IntegerGrid]
    watch: Watcher
    session: Callable[[ModelProto], Session]

    def passes(self, step: OnnxStep, matrices: Sequence[Matrix]) -> bool:
        """Whether the importer has integer cells for the layer, and they stay close."""
        flat, node = self.flat, step.nodes[0]
        has_lengths = not {"", *step.sources, *flat.constants}.issuperset(node.input)
        if has_lengths or not any(name and name in flat.readers() for name in node.output[:2]):
            return False  # Only float cells take sequence lengths, or give no hidden state.

        graph = convert(self.path, self._alone(step, matrices, self.grids), {}).require_graph()
        operators = (each.operator for each in graph.nodes)
        if not any(isinstance(o, Recurrence) and isinstance(o.cell, FineCell) for o in operators):
            return False

        runs = [[seen[name][0] for name in step.sources] for seen in self.watch(step.sources)]
        code = compile_graph(graph, find_target("host", 1), "net", Options()).code
        runner = start_runner(code)
        found = run_all(code.program, list(map(np.stack, zip(*runs, strict=True))), lambda: runner)

        unrounded = self.session(self._alone(step, matrices, {}))
        return all(
            _steps_off(own[run], real, self.grids[name]) <= 0.5 + _MOST_DRIFT
            for run, sources in enumerate(runs)
            for name, own, real in zip(step.results, found, unrounded(sources), strict=True)
        )

    def _alone(
        self, step: OnnxStep, matrices: Sequence[Matrix], grids: Mapping[str, IntegerGrid]
    ) -> ModelProto:
        frame = deepcopy(self.flat.frame)
        for ends, names in ((frame.graph.input, step.sources), (frame.graph.output, step.results)):
            del ends[:]
            for name in names:
                shape = self.flat.floats[name]
                ends.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, shape))

        writer = QdqWriter(replace(self.flat, frame=frame), grids, self.plan, simulates=False)
        writer.add(step, matrices, step.results)
        return writer.flat.model()


def _steps_off(found: Array, real: Array, grid: IntegerGrid) -> float:
    ends = grid.rounded(np.array([-np.inf, np.inf]))
    return float(np.abs(found.reshape(real.shape) - real.clip(*ends)).max()) / grid.scale
