"""Applies a plan to a float model: for good, or simulated in float for a trial."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

from snugnet.quantizer.network import IntegerGrid, QuantizationPlan
from snugnet.quantizer.ranges import spanning_grid
from snugnet.quantizer.tflite import constants, forms
from snugnet.quantizer.tflite.activations import Owners
from snugnet.quantizer.tflite.boundaries import result_key
from snugnet.quantizer.tflite.conversions import Codings, on_grid
from snugnet.quantizer.tflite.editing import TensorKey, changed
from snugnet.quantizer.tflite.normalizing import called_graphs
from snugnet.quantizer.tflite.slots import (
    LSTM,
    LSTM_CELL,
    LSTM_HIDDEN,
    SLOTS,
    SVDF_BIAS,
    SVDF_STATE,
    SVDF_TIME,
)
from snugnet.quantizer.tflite.survey import CandidateOp, Survey
from snugnet.support.tflite_schema import schema

_PASSING = ("WHILE", "IF", "READ_VARIABLE", "ASSIGN_VARIABLE")
_ONLY_SHAPES = ("SHAPE", "RANK")
_NO_ARITHMETIC = (*_PASSING, *_ONLY_SHAPES, *forms.MOVING, "FILL", "QUANTIZE", "DEQUANTIZE")


class Rewriting:
    def __init__(
        self, survey: Survey, owners: Owners, plan: QuantizationPlan, is_simulated: bool = False
    ) -> None:
        self._survey, self._owners, self._plan = survey, owners, plan
        self._is_simulated = is_simulated
        self.file = survey.file.fork()
        self.float_operators: list[str] = []
        self.only_in_micro: list[str] = []
        """The forms that LiteRT lacks."""
        self._codings = [Codings(self.file, number) for number in range(len(self.file.graphs))]
        self._constants: dict[Hashable, Any] = {}
        self._indices: dict[Hashable, int] = {}
        self._running = called_graphs(survey.file, survey.main)
        for number in range(len(self.file.graphs)):
            self._rewrite_graph(number)

    def rounded_index(self, key: TensorKey) -> int:
        """Of the tensor as a simulation's operators read it."""
        number, index = key
        grid = self._grid(key) if self._is_simulated else None
        if grid is None or self.file.tensor(key).isVariable:
            return self._codings[number].read(index, None)
        return self._codings[number].rounded(index, grid)

    def _grid(self, key: Hashable) -> IntegerGrid | None:
        return self._plan.grids.get(self._owners[key]) if key in self._owners else None

    def _passed(self, tensor: TensorKey, like: Hashable) -> int:
        """A tensor on its way across a boundary."""
        if self._is_simulated:
            return self.rounded_index(tensor)
        return self._codings[tensor[0]].read(tensor[1], self._grid(like))

    def _received(self, key: TensorKey) -> int:
        return self._codings[key[0]].write(key[1], None if self._is_simulated else self._grid(key))

    def _rewrite_graph(self, number: int) -> None:
        graph, original = self.file.graphs[number], self._survey.file.graphs[number]
        if number != self._survey.main:
            graph.inputs = [self._received((number, index)) for index in original.inputs]

        graph.operators = []
        for op in original.operators:
            rewritten = self._rewritten(number, op)  # It adds the conversions that come first.
            graph.operators.append(rewritten)
        graph.outputs = [
            self._passed((number, index), result_key(number, at))
            for at, index in enumerate(original.outputs)
        ]

    def _rewritten(self, number: int, op: Any) -> Any:
        name, codings = self.file.name(op), self._codings[number]
        if name in _PASSING and id(op) in self._survey.boundaries.takes:
            takes = self._survey.boundaries.takes[id(op)]
            inputs = [self._passed((number, i), takes.get(at)) for at, i in enumerate(op.inputs)]
            outputs = [self._received((number, index)) for index in op.outputs]
            return changed(op, inputs=inputs, outputs=outputs)
        if name in _ONLY_SHAPES:
            return changed(op, inputs=[codings.as_written(index) for index in op.inputs])

        candidate = self._survey.candidates.get(id(op))
        if candidate and (bits := self._bits(candidate)):
            return self._integer(candidate, bits)

        is_float = any(self.file.is_float((number, index)) for index in op.outputs)
        if is_float and name not in _NO_ARITHMETIC and number in self._running:
            self.float_operators.append(name)
        inputs = [self.rounded_index((number, index)) for index in op.inputs]
        if candidate:
            self._put_weights(candidate, inputs, None)
        return changed(op, inputs=inputs)

    def _bits(self, candidate: CandidateOp) -> int | None:
        """None if it stays float."""
        slots = SLOTS.get(candidate.name, ())
        planned = [self._plan.weights_of(self._survey.layer_at[candidate, x]) for x in slots]
        states = {LSTM: [LSTM_CELL], "SVDF": [SVDF_STATE]}.get(candidate.name, [])
        grids = [self._grid(key) for key in candidate.operands]
        is_float = any(each.bits == 32 for each in planned) or None in grids
        if (
            self._is_simulated
            or is_float
            or not all(self._grid(candidate.input(x)) for x in states)
        ):
            return None
        bits = max(grid.bits for grid in grids if grid)
        return bits if bits // 8 <= len(forms.VERSIONS[candidate.name]) else None

    def _at_width(self, key: TensorKey, bits: int) -> IntegerGrid:
        grid = self._grid(key)
        assert grid is not None
        return grid.widened() if bits == 16 else grid

    def _integer(self, candidate: CandidateOp, bits: int) -> Any:
        op, name, codings = candidate.op, candidate.name, self._codings[candidate.graph]
        inputs = [self._integer_input(candidate, at, bits) for at in range(len(op.inputs))]
        weight_bits = self._put_weights(candidate, inputs, bits)
        fixed = forms.RESULT_GRIDS.get(name, {}).get(bits)
        outputs = [
            codings.write(index, fixed or self._at_width(key, bits))
            if (key := (candidate.graph, index)) in candidate.writes
            else index
            for index in op.outputs
        ]

        version = forms.INT4_VERSIONS[name] if weight_bits == 4 else forms.VERSIONS[name][bits > 8]
        version = max(version, self.file.model.operatorCodes[op.opcodeIndex].version)
        result = changed(
            op, opcodeIndex=self.file.code(name, version), inputs=inputs, outputs=outputs
        )
        for option in ("potScaleInt16", "asymmetricQuantizeInputs", "quantizedBiasType"):
            if hasattr(result.builtinOptions, option):
                result.builtinOptions = changed(result.builtinOptions, **{option: 0})
        if name == LSTM:
            self._complete_lstm(candidate, result, self._at_width(candidate.writes[0], bits))
        elif name == "SVDF":
            self._complete_svdf(candidate, result)
        return result

    def _integer_input(self, candidate: CandidateOp, position: int, bits: int) -> int:
        key, codings = candidate.input(position), self._codings[candidate.graph]
        if key in candidate.reads:
            return codings.read(key[1], self._at_width(key, bits))
        if candidate.name in SLOTS or not self.file.is_float(key):
            return key[1]
        if candidate.name not in forms.COMPUTING:
            return codings.read(key[1], self._at_width(candidate.operands[0], bits))

        values = self.file.values(key)
        low, high = float(values.min()), float(values.max())
        if candidate.name == "BATCH_MATMUL":  # Tuned kernels take weights without a zero point.
            return codings.read(
                key[1], IntegerGrid(max(-low, high, 1e-9) / (2 ** (bits - 1) - 1), 0, bits)
            )
        return codings.read(key[1], spanning_grid(low, high, bits))

    def _put_weights(self, candidate: CandidateOp, inputs: list[int], bits: int | None) -> int:
        """Returns their bits. The operator is float if its own are None."""
        file, weight_bits = self.file, 32
        for slot in SLOTS.get(candidate.name, ()):
            layer, key = self._survey.layer_at[candidate, slot], candidate.input(slot.weights)
            if (planned := self._plan.weights.get(layer)) is None:
                continue
            weight_bits, is_float = planned.bits, bits is None
            make = partial(constants.weights_tensor, file, key, slot, planned, is_float)
            inputs[slot.weights] = self._shared(candidate.graph, (layer, is_float), make)

            if slot.bias is not None:
                source = None if bits is None else self._at_width(candidate.source(slot), bits)
                name = (file.tensor(key).name or b"") + b"/bias"
                make = partial(constants.bias_tensor, file, name, planned, source)
                inputs += [-1] * (slot.bias + 1 - len(inputs))
                inputs[slot.bias] = self._shared(candidate.graph, (layer, "bias", source), make)
        return weight_bits

    def _shared(self, number: int, identity: Hashable, make: Callable[[], Any]) -> int:
        """A constant has one buffer in the file, and one tensor in each graph."""
        if identity not in self._constants:
            self._constants[identity] = make()
        if (place := (number, identity)) not in self._indices:
            self._indices[place] = self.file.add_tensor(number, self._constants[identity])
        return self._indices[place]

    def _complete_lstm(self, candidate: CandidateOp, op: Any, hidden: IntegerGrid) -> None:
        file, number, cell = self.file, candidate.graph, candidate.input(LSTM_CELL)
        if hidden.bits == 16:
            self.only_in_micro.append("int16 LSTM")
        states = {
            LSTM_HIDDEN: on_grid(file.tensor(candidate.input(LSTM_HIDDEN)), hidden),
            LSTM_CELL: constants.lstm_cell(file.tensor(cell), self._at_width(cell, 16)),
        }
        for position, tensor in states.items():
            op.inputs[position] = file.add_tensor(number, tensor)
        op.intermediates = [
            file.add_tensor(number, x) for x in constants.lstm_intermediates(hidden)
        ]

    def _complete_svdf(self, candidate: CandidateOp, op: Any) -> None:
        time, bias, state = map(candidate.input, (SVDF_TIME, SVDF_BIAS, SVDF_STATE))
        file, grid = self.file, self._at_width(state, 16)
        if op.builtinOptions.fusedActivationFunction != schema.ActivationFunctionType.RELU:
            self.only_in_micro.append("int8 SVDF without a ReLU")
        filters = constants.svdf_time_filter(file, time, bias, op.builtinOptions.rank, grid)
        tensors = (*filters, on_grid(file.tensor(state), grid))
        op.inputs[SVDF_TIME:] = [file.add_tensor(candidate.graph, each) for each in tensors]
