"""Checking an ONNX file."""

from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from pathlib import Path

import onnx
from onnx import ModelProto, NodeProto, helper

from snugnet.checking.agreement import Agreement
from snugnet.checking.formats.format import SHOWN_TYPES, Format, LayerOutput, Opinion
from snugnet.checking.formats.onnx_counts import at_capacity, with_counts
from snugnet.checking.formats.onnx_ml import with_plain_results
from snugnet.checking.formats.onnx_rewriting import cut_at, showing, with_float_lstms
from snugnet.checking.frameworks.request import ONNX_DOUBLES, ONNX_EVALUATOR, ONNXRUNTIME
from snugnet.checking.reference import Framework
from snugnet.importers.model import ImportedModel
from snugnet.importers.onnx.file import read_onnx
from snugnet.importers.onnx.graphs import names_read, subgraphs
from snugnet.importers.onnx.opset_6 import in_opset_7

_FLOAT16_TOLERANCE = 0.01
"""onnxruntime rounds what a model keeps in 16-bit floats, and snugnet does not."""


class OnnxFormat(Format):
    def __init__(self, model: ImportedModel, hidden: Collection[str]) -> None:
        super().__init__(model, hidden)
        self.inputs = [tensor.name for tensor in model.inputs]
        self.outputs = [tensor.name for tensor in model.outputs]
        file = read_onnx(model.path, model.content)
        model.require_unchanged(file.sha256)
        self._proto = with_counts(with_plain_results(file.proto), model.outputs)
        self._writers = {name: node for node in self._proto.graph.node for name in node.output}
        ends = model.inputs, model.outputs
        self._types = {
            tensor.name: tensor.dtype
            for tensors in (*ends, *(operator.outputs for operator in model.operators))
            for tensor in tensors
        }

    def _showable_results(self) -> Iterator[LayerOutput]:
        hidden = self._before_quantizers() | set(self._widened)
        for listed in self.model.operators:
            node = self._proto.graph.node[listed.origin.index]
            is_hybrid = node.op_type == "DynamicQuantizeLSTM"
            departure = "onnxruntime also quantizes its activations" if is_hybrid else None
            for result in listed.outputs:
                name = result.name
                is_shown = result.dtype in SHOWN_TYPES and not result.is_constant
                is_shown &= result.counted_axis is None
                if name in self.outputs or (is_shown and name not in hidden):
                    operands = tuple(names_read(node))
                    yield LayerOutput(listed.origin, name, name, operands, departure)

    def _before_quantizers(self) -> set[str]:
        """The floats that lead to a quantizer. Shown, they would not be computed in integers.

        A dynamic quantizer's own input is a float in any case.
        """
        nodes = self._proto.graph.node
        dynamic = [node.input[0] for node in nodes if node.op_type == "DynamicQuantizeLinear"]
        waiting = [*dynamic, *(n.input[0] for n in nodes if n.op_type == "QuantizeLinear")]
        found: set[str] = set()
        while waiting:
            name = waiting.pop()
            if name not in found and self._types.get(name) == "float32":
                found.add(name)
                waiting += names_read(self._writers[name]) if name in self._writers else ()
        return found.difference(dynamic)

    @cached_property
    def _widened(self) -> dict[str, str]:
        """The file's own types of the values that snugnet keeps in another, such as float16."""
        graph = onnx.shape_inference.infer_shapes(self._proto).graph
        declared = {
            info.name: helper.tensor_dtype_to_np_dtype(code).name
            for info in (*graph.input, *graph.value_info, *graph.output)
            if (code := info.type.tensor_type.elem_type)
        }
        return {name: own for name, own in declared.items() if self._types.get(name, own) != own}

    @cached_property
    def _runnable(self) -> ModelProto:
        return in_opset_7(self._proto, self.model.operators)

    @cached_property
    def _for_frameworks(self) -> ModelProto:
        return at_capacity(self._runnable, self.model.outputs, self._widened)

    @property
    def frameworks(self) -> Sequence[Framework]:
        return [ONNXRUNTIME, ONNX_EVALUATOR]

    def write_for_frameworks(self, folder: Path) -> Path:
        return _saved(self._for_frameworks, folder / "reference.onnx")

    def write_showing(self, folder: Path, shown: Sequence[LayerOutput]) -> Path:
        return _saved(showing(self._runnable, _names(shown)), folder / "layers.onnx")

    def opinions(self, folder: Path, wanted: Sequence[LayerOutput]) -> Iterator[Opinion]:
        path = self._write_cut(with_float_lstms(self._for_frameworks), folder, wanted)
        yield from (Opinion(path, framework) for framework in (*self.frameworks, ONNX_DOUBLES))

    def uncorrected_opinion(self, folder: Path, wanted: Sequence[LayerOutput]) -> Opinion:
        return Opinion(self._write_cut(self._for_frameworks, folder, wanted), ONNXRUNTIME)

    def _write_cut(self, model: ModelProto, folder: Path, wanted: Sequence[LayerOutput]) -> Path:
        given = {name: self._widened.get(name, self._types[name]) for name in _names(self.layers)}
        return _saved(cut_at(model, given, _names(wanted)), folder / "cut.onnx")

    def agreement(self, layer: LayerOutput, sources: Sequence[str]) -> Agreement:
        writer = self._writers.get(layer.name)
        is_narrow = self._types[layer.name] in ("int8", "uint8", "int16", "uint16")
        steps = int(is_narrow and writer is not None and self._rounds(writer))
        own_types = (self._widened.get(str(name), "") for name in (layer.name, *layer.operands))
        if any("float16" in name for name in own_types):
            return Agreement(_FLOAT16_TOLERANCE, steps)
        return Agreement(steps=steps)

    def _rounds(self, node: NodeProto) -> bool:
        called = (f for f in self._proto.functions if f.name == node.op_type)
        inner = (each for body in (*subgraphs(node), *called) for each in body.node)
        is_own = node.op_type.startswith(("Quantize", "DynamicQuantize", "QLinear", "QGemm"))
        interpolates = any(each.s in (b"linear", b"cubic") for each in node.attribute)
        return is_own or interpolates or any(map(self._rounds, inner))


def _names(layers: Sequence[LayerOutput]) -> list[str]:
    return [layer.name for layer in layers]


def _saved(model: ModelProto, path: Path) -> Path:
    path.write_bytes(model.SerializeToString())
    return path
