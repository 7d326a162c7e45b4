"""Checking a .tflite file."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from snugnet.checking.agreement import Agreement
from snugnet.checking.formats.format import SHOWN_TYPES, Format, LayerOutput, Opinion
from snugnet.checking.frameworks.one_operator import WRITES_IN_PART
from snugnet.checking.frameworks.request import (
    LITERT,
    LITERT_TUNED,
    MICRO,
    REAL_NUMBERS,
    XNNPACK,
    ByOperator,
)
from snugnet.checking.frameworks.small_weights import widen_weights
from snugnet.checking.reference import Framework
from snugnet.importers.model import ImportedModel
from snugnet.importers.tflite.file import read_tflite
from snugnet.importers.tflite.records import FileTensor
from snugnet.importers.tflite.types import COMPLEX
from snugnet.support.tflite_schema import packed, unpacked

_STRONGEST = ByOperator((MICRO, LITERT, LITERT_TUNED, XNNPACK))
"""Only XNNPACK has MediaPipe's transposed convolution."""


class TfliteFormat(Format):
    def __init__(self, model: ImportedModel, hidden: Collection[str]) -> None:
        super().__init__(model, hidden)
        self._file = read_tflite(model.path, model.content)
        model.require_unchanged(self._file.sha256)
        self._main = self._file.subgraphs[model.subgraph]
        self.inputs, self.outputs = self._main.inputs, self._main.outputs

    def _showable_results(self) -> Iterator[LayerOutput]:
        tensors = self._main.tensors
        varying = {*self.inputs, *(at for at, tensor in enumerate(tensors) if tensor.is_variable)}
        for stored, listed in zip(self._main.operators, self.model.operators, strict=True):
            is_fed = varying.intersection(stored.inputs) or stored.name == "VAR_HANDLE"
            if is_fed and stored.name not in ("SHAPE", "RANK"):
                varying.update(stored.outputs)

            for index, result in zip(stored.outputs, listed.outputs, strict=True):
                is_shown = index in varying and tensors[index].type in (*SHOWN_TYPES, *COMPLEX)
                if index in self.outputs or (is_shown and not tensors[index].is_variable):
                    yield LayerOutput(
                        listed.origin, result.name, index, stored.inputs, listed.departure
                    )

    @property
    def frameworks(self) -> Sequence[Framework]:
        """A loop is slow to follow from Python, and in float LiteRT is as strong a reference."""
        has_loop = any(operator.name == "WHILE" for operator in self._main.operators)
        tensors = (tensor for graph in self._file.subgraphs for tensor in graph.tensors)
        by_operator = self._corrected(_STRONGEST)
        names = {operator.name for graph in self._file.subgraphs for operator in graph.operators}
        if self.model.departures or names.intersection(WRITES_IN_PART):
            return [by_operator]

        rest: list[Framework] = [by_operator, LITERT, LITERT_TUNED]
        if has_loop and not any(map(_is_quantized, tensors)):
            rest = [LITERT, by_operator, LITERT_TUNED]
        return [MICRO, *rest] if self._has_its_own_shapes() else rest

    def _has_its_own_shapes(self) -> bool:
        """Micro keeps the placeholder of a free axis, even where the real extent is another."""
        pairs = list(zip(self._main.inputs, self.model.inputs, strict=True))
        for stored, listed in zip(self._main.operators, self.model.operators, strict=True):
            pairs += zip(stored.outputs, listed.outputs, strict=True)
        return all(self._main.tensors[index].shape == listed.shape for index, listed in pairs)

    def _corrected(self, plain: ByOperator) -> ByOperator:
        main = self.model.subgraph
        places = [(0 if graph == main else graph, at) for graph, at in self.model.departures]
        return replace(plain, corrected=places)

    def write_for_frameworks(self, folder: Path) -> Path:
        """The frameworks run the first subgraph, so the compiled one is moved there."""
        path = folder / "reference.tflite"
        tensors = (tensor for graph in self._file.subgraphs for tensor in graph.tensors)
        if not (number := self.model.subgraph) and not any(map(_is_small, tensors)):
            path.write_bytes(self._file.content)
            return path

        model = self._unpacked()
        model.subgraphs[0], model.subgraphs[number] = model.subgraphs[number], model.subgraphs[0]
        model.signatureDefs = None
        path.write_bytes(packed(model))
        return path

    def write_showing(self, folder: Path, shown: Sequence[LayerOutput]) -> Path:
        model = self._unpacked()
        model.subgraphs[self.model.subgraph].outputs = [*self.outputs, *_indices(shown)]
        (path := folder / "layers.tflite").write_bytes(packed(model))
        return path

    def _unpacked(self) -> Any:
        model = unpacked(self._file.content)
        widen_weights(model)
        model.metadata = None  # An offline plan of the memory would no longer fit.
        return model

    def opinions(self, folder: Path, wanted: Sequence[LayerOutput]) -> Iterator[Opinion]:
        path, plain = self.write_for_frameworks(folder), self._by_operator(wanted)
        yield Opinion(path, self._corrected(plain))
        for first in (REAL_NUMBERS, LITERT, LITERT_TUNED):
            yield Opinion(path, replace(plain, kernels=(first, *plain.kernels)))

    def uncorrected_opinion(self, folder: Path, wanted: Sequence[LayerOutput]) -> Opinion:
        return Opinion(self.write_for_frameworks(folder), self._by_operator(wanted))

    def _by_operator(self, wanted: Sequence[LayerOutput]) -> ByOperator:
        return replace(_STRONGEST, given=_indices(self.layers), wanted=_indices(wanted))

    def agreement(self, layer: LayerOutput, sources: Sequence[str]) -> Agreement:
        """Micro's bits are the rule, and for uint8 LiteRT's. LiteRT rounds other types its way."""
        tensor = self._main.tensors[int(layer.key)]
        exact = {MICRO, LITERT} if tensor.type == "uint8" else {MICRO}
        is_exact = set(sources) <= exact and layer.departure is None
        return Agreement(steps=int(_is_quantized(tensor) and not is_exact))


def _indices(layers: Sequence[LayerOutput]) -> list[int]:
    return [int(layer.key) for layer in layers]


def _is_small(tensor: FileTensor) -> bool:
    return bool(tensor.palette or tensor.blocks) or tensor.type in ("int2", "int4", "uint4")


def _is_quantized(tensor: FileTensor) -> bool:
    return len(tensor.scales) > 0 and "int" in tensor.type
