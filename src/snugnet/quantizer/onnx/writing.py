"""Puts a plan into a graph, in the QDQ form: float operators between quantizers."""

from collections.abc import Collection, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace

import numpy as np
from onnx import NodeProto, TensorProto, helper

from snugnet.importers.onnx.operators.recurrent_integers import INTEGER_CELLS
from snugnet.quantizer.network import Array, IntegerGrid, PlannedWeights, QuantizationPlan
from snugnet.quantizer.onnx.flat import FlatGraph, operand
from snugnet.quantizer.onnx.layers import Matrix
from snugnet.quantizer.onnx.spelling import DENSE
from snugnet.quantizer.onnx.steps import Form, OnnxStep, clamp_of
from snugnet.quantizer.ranges import spanning_grid

_WEIGHT_TYPES = {4: TensorProto.INT4, 8: TensorProto.INT8}


def _in_file_type(steps: Array) -> Array:
    """Steps or zero points. Int8 moves up by 128 to uint8, which stands for the same numbers.

    On x86 without VNNI, onnxruntime's sums saturate if weights are int8.
    """
    return np.asarray(steps.astype(np.int64) + 128, np.uint8) if steps.dtype == np.int8 else steps


class QdqWriter:
    """A tensor keeps its name for its rounded value, unless it is an input."""

    def __init__(
        self,
        source: FlatGraph,
        grids: Mapping[str, IntegerGrid],
        plan: QuantizationPlan,
        *,
        simulates: bool,
    ) -> None:
        """One that `simulates` writes the weights as the floats that they stand for."""
        self.flat = replace(
            source, nodes=[], constants=dict(source.constants), taken=set(source.taken)
        )
        self._plan, self._grids, self._simulates = plan, grids, simulates
        self._stored: dict[tuple[object, ...], str] = {}
        self.rounded = {
            name: self._round(name, self._grids[name])
            for name in source.inputs
            if name in self._grids
        }

    def add(self, step: OnnxStep, matrices: Sequence[Matrix], needed: Collection[str]) -> None:
        grids = self._working_grids(step)
        names = {name: self.rounded.get(name, name) for name in step.sources}
        if grids and self._is_idle_clamp(step):
            self.flat.add("Identity", list(names.values()), step.results[0])
            return

        for name in step.sources:
            if grids.get(name, self._grids.get(name)) != self._grids.get(name):
                names[name] = self._round(names[name], grids[name])
        names |= {name: self._constant(name, grids) for name in step.constants if grids}
        results = {
            name: self.flat.fresh(f"{name}_real") for name in step.results if name in self._grids
        }

        for node in map(deepcopy, step.nodes):
            source = grids.get(operand(node, 0))
            node.input[:] = [names.get(name, name) for name in node.input]
            if step.form is Form.CELL and node.output[0] not in needed:
                results.pop(node.output[0], None)
                node.output[0] = ""
            node.output[:] = [results.get(name, name) for name in node.output]

            if step.form is Form.LAYER:
                self._add_layer(node, matrices[0], source, len(self.flat.floats[step.sources[0]]))
            elif step.form is Form.CELL:
                self._add_cell(node, matrices)
            else:
                self.flat.nodes.append(node)

        for name, real in results.items():
            if (working := grids.get(name, self._grids[name])) != self._grids[name]:
                real = self._round(real, working)
            self._round(real, self._grids[name], name)

    def _is_idle_clamp(self, step: OnnxStep) -> bool:
        """Whether its source has saturated at its bounds already."""
        if (bounds := clamp_of(self.flat, step)) is None:
            return False
        before, after = (self._grids[name] for name in (*step.sources, *step.results))
        ends = np.array([-np.inf, np.inf])
        return before == after and np.array_equal(
            after.stored(np.array(bounds)), after.stored(ends)
        )

    def _working_grids(self, step: OnnxStep) -> dict[str, IntegerGrid]:
        """Those that an integer operator computes on. Empty for a float one."""
        names = [*step.sources, *step.results]
        if step.form is Form.FLOAT or not all(name in self._grids for name in names):
            return {}
        grids = {name: self._grids[name] for name in names}
        if step.form in (Form.LAYER, Form.SUM) and any(g.bits == 16 for g in grids.values()):
            grids = {name: grid.widened() for name, grid in grids.items()}

        # A constant that is only moved lies on its result's grid. An operand has its own.
        for name in step.constants:
            data, result = self.flat.constants[name], grids[step.results[0]]
            own = spanning_grid(data.min(initial=0), data.max(initial=0), result.bits)
            grids[name] = result if step.form is Form.MOVE else own
        return grids

    def _store(self, hint: str, data: Array) -> str:
        """Equal constants are stored once."""
        key = (data.dtype, data.shape, data.tobytes())
        if key not in self._stored:
            self._stored[key] = self.flat.constant(hint, _in_file_type(data))
        return self._stored[key]

    def _parameters(self, name: str, grid: IntegerGrid) -> list[str]:
        return [
            self._store(f"{name}_scale", np.array(grid.scale, np.float32)),
            self._store(f"{name}_zero_point", np.array(grid.zero_point, f"int{grid.bits}")),
        ]

    def _round(self, source: str, grid: IntegerGrid, result: str = "") -> str:
        flat, hint = self.flat, result or source
        parameters = self._parameters(hint, grid)
        steps = flat.add("QuantizeLinear", [source, *parameters], flat.fresh(f"{hint}_quantized"))
        return flat.add("DequantizeLinear", [steps, *parameters], result or flat.fresh(hint))

    def _constant(self, name: str, grids: Mapping[str, IntegerGrid]) -> str:
        steps = self._store(f"{name}_quantized", grids[name].stored(self.flat.constants[name]))
        inputs = [steps, *self._parameters(name, grids[name])]
        return self.flat.add("DequantizeLinear", inputs, self.flat.fresh(name))

    def _dequantized(self, name: str, steps: Array, scales: Array, axis: int) -> str:
        """Symmetric integers, with a scale for each position along an axis."""
        scales = np.asarray(scales if np.ptp(scales) else scales[0], np.float32)
        inputs = [
            self._store(f"{name}_quantized", steps),
            self._store(f"{name}_scale", scales),
            self._store(f"{name}_zero_point", np.zeros(scales.shape, steps.dtype)),
        ]
        return self.flat.add(
            "DequantizeLinear", inputs, self.flat.fresh(name), axis=axis % steps.ndim
        )

    def _weights(self, name: str, matrix: Matrix, planned: PlannedWeights) -> str:
        if self._simulates or planned.bits == 32:
            return self.flat.constant(name, matrix.in_file(planned.real))
        dtype = helper.tensor_dtype_to_np_dtype(_WEIGHT_TYPES[planned.bits])
        steps = matrix.in_file(planned.values).astype(dtype)
        scales = matrix.in_file(np.broadcast_to(planned.scales[..., None], planned.values.shape))
        along = np.moveaxis(scales, matrix.axis, 0).reshape(scales.shape[matrix.axis], -1)[:, 0]
        return self._dequantized(name, steps, along, matrix.axis)

    def _add_layer(
        self, node: NodeProto, matrix: Matrix, source: IntegerGrid | None, rank: int
    ) -> None:
        flat, planned = self.flat, self._plan.weights_of(matrix.layer)
        assert planned.bias is not None
        node.input[1] = self._weights(node.input[1], matrix, planned)

        # Given a vector, onnxruntime makes the two nodes below a Gemm whose types it then rejects.
        is_apart = node.op_type == DENSE and rank != 2
        bias = planned.bias.reshape(*[1] * (rank - 1) * is_apart, -1)
        if self._simulates or source is None or planned.bits == 32:
            node.input[2] = flat.constant(node.input[2], bias.astype(np.float32))
        else:
            scales = planned.scales.ravel().astype(np.float32) * np.float32(source.scale)
            limits = np.iinfo(np.int32)
            steps = np.rint(bias.astype(float) / scales).clip(limits.min, limits.max)
            node.input[2] = self._dequantized(node.input[2], steps.astype(np.int32), scales, -1)

        if is_apart:
            product = flat.add("MatMul", node.input[:2], flat.fresh(f"{node.output[0]}_product"))
            flat.add("Add", [product, node.input[2]], node.output[0])
        else:
            node.op_type = "Gemm" if node.op_type == DENSE else node.op_type
            flat.nodes.append(node)

    def _add_cell(self, node: NodeProto, matrices: Sequence[Matrix]) -> None:
        """The bias stays float, since the operator adds it to two products of different scales."""
        flat, planned = self.flat, [self._plan.weights_of(matrix.layer) for matrix in matrices]
        for position, (matrix, weights) in enumerate(zip(matrices, planned, strict=True), start=1):
            name = node.input[position]
            shape = self._store(f"{name}_shape", np.array(weights.values.shape, np.int64))
            rows = self._weights(name, matrix, weights)
            node.input[position] = flat.add("Reshape", [rows, shape], flat.fresh(name))

        first = planned[0].bias
        assert first is not None
        old = flat.constants.get(operand(node, 3), np.zeros_like(first))
        bias = np.concatenate([first, old[:, -first.shape[1] :]], axis=1, dtype=np.float32)
        node.input[3:4] = [flat.constant(operand(node, 3) or "bias", bias)]

        # The original's metadata must not vouch for these weights.
        del node.metadata_props[:]
        if matrices[0].layer not in self._plan.float_cells:
            node.metadata_props.append(INTEGER_CELLS)
        flat.nodes.append(node)
