"""Marked recurrent layers run in integers, within a step of their float meaning."""

import numpy as np
import pytest
from onnx import helper

from snugnet.importers.onnx.operators.recurrent_integers import INTEGER_CELLS
from snugnet.job import Job
from snugnet.ops.recurrent.fine_cells import FineCell
from snugnet.ops.recurrent.rows import RecurrentRows
from snugnet.options import Options
from support.builds import run_on_target
from support.onnx_graphs import OnnxGraph, runtime_outputs

DEPTH, UNITS = 7, 10
GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


class Layers(OnnxGraph):
    def __init__(self, steps=6, batch=2, source=None):
        super().__init__(21)
        self.batch, self.results = batch, []
        self.source = self.given((steps, batch, DEPTH), *(source or (1 / 64, np.int8(5))))
        self.cell_grid = (1 / 16, np.int8(0)) if steps > 1 else (2**-9, np.int16(0))

    def given(self, shape, scale, zero_point):
        name = self.input(shape, zero_point.dtype, f"x{len(self.inputs)}")
        return self.add("DequantizeLinear", name, np.float32(scale), zero_point)

    def matrix(self, *shape):
        scales = self.rng.uniform(0.001, 0.004, shape[1]).astype("float32")
        whole = self.rng.integers(-127, 128, shape).astype("int8")
        return self.add("DequantizeLinear", whole, scales, axis=1)

    def layer(self, kind, *, has_state=False, bias=0, step=1 / 128, **attributes):
        ways, rows = 1 + (attributes.get("direction") == "bidirectional"), GATES[kind] * UNITS
        grids = [(step, np.int8(-3)), (1 / 100, np.int8(0)), self.cell_grid]
        grids = grids[: 2 + (kind == "LSTM")]
        state = [self.given((ways, self.batch, UNITS), *grid) for grid in grids[1:] if has_state]
        weights = self.matrix(ways, rows, DEPTH), self.matrix(ways, rows, UNITS)
        biases = self.weights(ways, 2 * rows) + np.float32(bias)
        name = self.add(
            kind, self.source, *weights, biases, "", *state, hidden_size=UNITS, **attributes
        )
        node = self.nodes[-1]
        node.metadata_props.append(INTEGER_CELLS)
        node.output.extend(f"{name}_{at}" for at in range(1, len(grids)))
        for result, (scale, zero_point) in zip(node.output, grids, strict=True):
            self.results.append(self.add("QuantizeLinear", result, np.float32(scale), zero_point))

    def cells(self, folder, target="generic"):
        """Compiles the model, and compares it with onnxruntime."""
        path = self.save(folder / "net.onnx", *self.results)
        compilation = Job(path, target, "net", Options()).compile()
        samples = []
        for info in self.inputs:
            tensor = info.type.tensor_type
            limits = np.iinfo(helper.tensor_dtype_to_np_dtype(tensor.elem_type))
            shape = (3, *(extent.dim_value for extent in tensor.shape.dim))
            samples.append(self.rng.integers(limits.min, limits.max, shape, limits.dtype))

        actual = run_on_target(compilation.code, samples)
        for ours, theirs in zip(actual, runtime_outputs(path, samples), strict=True):
            assert np.abs(ours.astype(int) - theirs).max() <= 1
        operators = (layer.node.operator for layer in compilation.schedule.kernels)
        return [each.whole.cell for each in operators if isinstance(each, RecurrentRows)]


@pytest.mark.sweep
def test_every_kind_on_every_target(tmp_path, target):
    m = Layers()
    m.layer("LSTM", has_state=True)
    m.layer("GRU", linear_before_reset=1, direction="reverse")
    m.layer("GRU", has_state=True)
    m.layer("RNN")
    assert [isinstance(cell, FineCell) for cell in m.cells(tmp_path, target)] == [True] * 4


@pytest.mark.sweep
def test_long_memories_do_not_drift(tmp_path):
    m = Layers(steps=600, batch=1)
    m.layer("LSTM", bias=3, direction="bidirectional")
    m.layer("GRU", bias=3, linear_before_reset=1, has_state=True)
    assert [isinstance(cell, FineCell) for cell in m.cells(tmp_path)] == [True] * 3


@pytest.mark.parametrize(("kind", "drive"), [("GRU", 0.7), ("LSTM", 0.1)])
def test_an_unmarked_layer_stays_float_since_it_may_grow_errors(tmp_path, kind, drive):
    """With integer cells, these end several steps off."""
    m, units = Layers(steps=200, batch=1), 32

    def matrix(depth, gain):
        real = m.rng.normal(0, gain / depth**0.5, (1, GATES[kind] * units, depth))
        scale = np.float32(np.abs(real).max() / 127)
        return m.add("DequantizeLinear", np.rint(real / scale).astype("int8"), scale)

    y = m.add(kind, m.source, matrix(DEPTH, drive), matrix(units, 3), hidden_size=units)
    m.results.append(m.add("QuantizeLinear", y, np.float32(1 / 128), np.int8(0)))
    assert [isinstance(cell, FineCell) for cell in m.cells(tmp_path)] == [False]


def test_one_step_takes_and_gives_int16(tmp_path):
    m = Layers(steps=1, batch=20, source=(2**-14, np.int16(0)))
    m.layer("LSTM", has_state=True)
    assert [isinstance(cell, FineCell) for cell in m.cells(tmp_path)] == [True]


def test_options_and_fine_grids_keep_float_cells_with_int8_weights(tmp_path):
    m = Layers()
    m.layer("GRU", step=2**-13)
    m.layer("RNN", activations=["Relu"])
    cells = m.cells(tmp_path)
    assert [isinstance(cell, FineCell) for cell in cells] == [False] * 2
    assert all(cell.of_hidden.weights.dtype == np.int8 for cell in cells)
