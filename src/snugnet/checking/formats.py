"""What checking needs of each file format: its frameworks, and a model that shows its layers."""

import importlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path

import flatbuffers

from snugnet.checking.agreement import Agreement
from snugnet.checking.reference import LITERT, LITERT_TUNED, MICRO, ONNXRUNTIME, Framework
from snugnet.importers import is_onnx
from snugnet.importers.model import ImportedModel, ListedOperator
from snugnet.importers.tflite.file import read_tflite

_SHOWN_TYPES = ("float32", "bool", "int8", "uint8", "int16", "int32", "int64")


class Format(ABC):
    def __init__(self, model: ImportedModel) -> None:
        self.model = model

    @property
    @abstractmethod
    def frameworks(self) -> list[Framework]:
        """The best first."""

    @abstractmethod
    def agreement(self, framework: Framework) -> Agreement: ...

    @abstractmethod
    def write(self, folder: Path, shown: Sequence[ListedOperator]) -> Path:
        """A file of the model, with the first result of some operators as further outputs."""

    def layers(self) -> list[ListedOperator]:
        """Those whose first result can be compared."""
        return [
            operator
            for operator in self.model.operators
            if operator.outputs and any(not tensor.is_constant for tensor in operator.inputs)
            if operator.outputs[0].dtype in _SHOWN_TYPES and not operator.outputs[0].is_constant
        ]

    def has_integer_results(self) -> bool:
        return any(layer.outputs[0].dtype in ("int8", "uint8", "int16") for layer in self.layers())


class _Tflite(Format):
    def __init__(self, model: ImportedModel) -> None:
        super().__init__(model)
        self._file = read_tflite(model.path)

    @property
    def frameworks(self) -> list[Framework]:
        """Micro keeps the placeholder of a free axis, even where the real extent is another."""
        tensors, operators = self._file.subgraphs[0].tensors, self._file.subgraphs[0].operators
        stored = [tensors[index].shape for index in self._file.subgraphs[0].inputs]
        is_resized = stored != [tensor.shape for tensor in self.model.inputs]
        reshapes = any(o.name in ("SHAPE", "SPACE_TO_BATCH_ND", "WHILE") for o in operators)
        is_free = any(
            tensor.free_axes - {0} or (reshapes and tensor.free_axes) for tensor in tensors
        )
        return [LITERT, LITERT_TUNED] if is_resized or is_free else [MICRO, LITERT, LITERT_TUNED]

    def agreement(self, framework: Framework) -> Agreement:
        if framework is MICRO:
            return Agreement(share=1e-4)
        types = {tensor.dtype for layer in self.layers() for tensor in layer.outputs}
        if types & {"int8", "int16"}:
            return Agreement(share=0.02, steps=4, strays=0.1)  # LiteRT rounds otherwise than Micro.
        tensors = self._file.subgraphs[0].tensors
        is_hybrid = any(tensor.type == "int8" and tensor.data is not None for tensor in tensors)
        return Agreement(share=0.05 if is_hybrid else 1e-3)

    def write(self, folder: Path, shown: Sequence[ListedOperator]) -> Path:
        content = self._file.content
        if shown:
            package = (
                "ai_edge_litert"
                if LITERT.is_installed
                else "tflite_micro.tensorflow.lite.micro.python"
            )
            model = importlib.import_module(
                f"{package}.schema_py_generated"
            ).ModelT.InitFromPackedBuf(content, 0)
            graph, builder = model.subgraphs[0], flatbuffers.Builder()
            inner = (graph.operators[layer.origin.index].outputs[0] for layer in shown)
            graph.outputs = [*graph.outputs, *inner]
            for buffer in model.buffers:
                if buffer.offset > 1:  # It lay after the flatbuffer.
                    buffer.data = content[buffer.offset : buffer.offset + buffer.size]
                    buffer.offset = buffer.size = 0

            # A plan of the memory, or a signature, would no longer fit the outputs.
            model.metadata = model.signatureDefs = None
            builder.Finish(model.Pack(builder), b"TFL3")
            content = bytes(builder.Output())
        (path := folder / "model.tflite").write_bytes(content)
        return path


class _Onnx(Format):
    @property
    def frameworks(self) -> list[Framework]:
        return [ONNXRUNTIME]

    def agreement(self, framework: Framework) -> Agreement:
        return (
            Agreement(share=0.05, steps=4) if self.has_integer_results() else Agreement(share=1e-3)
        )

    def layers(self) -> list[ListedOperator]:
        """Showing a float before its quantization would make its integer kernel a float one."""
        known = {tensor.name for tensor in self.model.outputs}
        layers = [layer for layer in super().layers() if layer.outputs[0].name not in known]
        integers = [layer for layer in layers if layer.outputs[0].dtype in ("int8", "uint8")]
        return integers or layers

    def write(self, folder: Path, shown: Sequence[ListedOperator]) -> Path:
        if not shown:
            return self.model.path
        import onnx  # It takes a while to load.

        model = onnx.load(self.model.path)
        names = (layer.outputs[0].name for layer in shown)
        model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, names))
        onnx.save(model, path := folder / "model.onnx")
        return path


def format_of(model: ImportedModel) -> Format:
    return _Onnx(model) if is_onnx(model.path) else _Tflite(model)
