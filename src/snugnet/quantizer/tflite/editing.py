"""A .tflite file to edit, as LiteRT's own objects, so that all that is left alone is kept."""

import copy
import io
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from zipfile import BadZipFile, ZipFile

import numpy as np

from snugnet.checking.frameworks.schema import integers, operator_name, type_name
from snugnet.quantizer.network import Array
from snugnet.support.tflite_schema import packed, schema, unpacked

TensorKey = tuple[int, int]
"""The number of a subgraph, and the index of a tensor in it."""

_BUFFER_ALIGNMENT = 16
_MOST_OLD_CODES = 127
_STALE_METADATA = (b"OfflineMemoryAllocation", b"COMPRESSION_METADATA", b"min_runtime_version")
"""These describe the float model's tensors and operators."""


def changed(original: Any, **fields: Any) -> Any:
    result = copy.copy(original)
    vars(result).update(fields)
    return result


def made(table: str, **fields: Any) -> Any:
    return changed(getattr(schema, f"{table}T")(), **fields)


@dataclass(frozen=True)
class _AlignedBuffer:
    """The schema aligns data, which kernels read in place. Python's generated writer does not."""

    buffer: Any

    def Pack(self, builder: Any) -> Any:
        builder.Prep(_BUFFER_ALIGNMENT, len(self.buffer.data))
        return self.buffer.Pack(builder)


class EditedFile:
    """Tensors and operators are replaced and never changed, so a fork shares them."""

    def __init__(self, model: Any) -> None:
        self.model = changed(
            model,
            buffers=list(model.buffers or [made("Buffer")]),
            operatorCodes=list(model.operatorCodes or ()),
            subgraphs=[
                changed(
                    graph,
                    tensors=list(graph.tensors or ()),
                    operators=list(graph.operators or ()),
                    inputs=list(integers(graph.inputs)),
                    outputs=list(integers(graph.outputs)),
                )
                for graph in model.subgraphs
            ],
        )
        self.graphs: list[Any] = self.model.subgraphs

    @staticmethod
    def read(content: bytes) -> "EditedFile":
        file = EditedFile(unpacked(content))
        for _, op in file.operators():
            op.inputs, op.outputs = list(integers(op.inputs)), list(integers(op.outputs))
        return file

    def fork(self) -> "EditedFile":
        return EditedFile(self.model)

    def operators(self) -> Iterator[tuple[int, Any]]:
        return ((number, op) for number, graph in enumerate(self.graphs) for op in graph.operators)

    def name(self, op: Any) -> str:
        return operator_name(self.model.operatorCodes[op.opcodeIndex])

    def tensor(self, key: TensorKey) -> Any:
        return self.graphs[key[0]].tensors[key[1]]

    def is_float(self, key: TensorKey) -> bool:
        return key[1] >= 0 and self.tensor(key).type == schema.TensorType.FLOAT32

    def is_constant(self, key: TensorKey) -> bool:
        data = None if key[1] < 0 else self.model.buffers[self.tensor(key).buffer].data
        return data is not None and len(data) > 0

    def values(self, key: TensorKey) -> Array:
        tensor, shape = self.tensor(key), integers(self.tensor(key).shape)
        content = self.model.buffers[tensor.buffer].data
        return np.frombuffer(content, type_name(tensor), int(np.prod(shape))).reshape(shape)

    def add_tensor(self, number: int, tensor: Any) -> int:
        self.graphs[number].tensors.append(tensor)
        return len(self.graphs[number].tensors) - 1

    def constant(self, name: bytes | None, values: Array, **fields: Any) -> Any:
        """A tensor, whose buffer is in the file."""
        content = np.ascontiguousarray(values).reshape(-1).view(np.uint8)
        self.model.buffers.append(made("Buffer", data=content))
        own = {"shape": list(values.shape), "type": tensor_type(values.dtype.name)}
        return made("Tensor", name=name, buffer=len(self.model.buffers) - 1, **own | fields)

    def code(self, name: str, version: int) -> int:
        number, codes = getattr(schema.BuiltinOperator, name), self.model.operatorCodes
        for index, code in enumerate(codes):
            if code.version == version and operator_name(code) == name:
                return index
        old = min(number, _MOST_OLD_CODES)
        codes.append(
            made("OperatorCode", builtinCode=number, deprecatedBuiltinCode=old, version=version)
        )
        return len(codes) - 1

    def operator(
        self,
        name: str,
        version: int,
        inputs: Sequence[int],
        outputs: Sequence[int],
        options: Any = None,
    ) -> Any:
        kind = "NONE" if options is None else type(options).__name__.removesuffix("T")
        return made(
            "Operator",
            opcodeIndex=self.code(name, version),
            inputs=list(inputs),
            outputs=list(outputs),
            builtinOptions=options,
            builtinOptionsType=getattr(schema.BuiltinOptions, kind),
        )

    def packed(self) -> bytes:
        """Without the tensors, buffers and operator codes that nothing uses."""
        model = changed(self.model, buffers=[made("Buffer")])
        places: dict[int, int] = {}

        def moved(buffer: int) -> int:
            if self.model.buffers[buffer].data is not None and buffer not in places:
                places[buffer] = len(model.buffers)
                model.buffers.append(_AlignedBuffer(self.model.buffers[buffer]))
            return places.get(buffer, 0)

        codes = _renumbering([op.opcodeIndex for _, op in self.operators()])
        model.operatorCodes = [self.model.operatorCodes[index] for index in codes]
        indices = [_renumbering(_used_tensors(graph)) for graph in self.graphs]
        model.subgraphs = [
            changed(
                graph,
                tensors=[
                    changed(graph.tensors[index], buffer=moved(graph.tensors[index].buffer))
                    for index in new
                ],
                operators=[_renumbered(op, new, codes) for op in graph.operators],
                inputs=[new[index] for index in graph.inputs],
                outputs=[new[index] for index in graph.outputs],
            )
            for graph, new in zip(self.graphs, indices, strict=True)
        ]
        model.signatureDefs = [
            _renumbered_signature(each, indices[each.subgraphIndex])
            for each in model.signatureDefs or ()
        ]
        model.metadataBuffer = list(map(moved, integers(model.metadataBuffer))) or None
        model.metadata = [
            changed(entry, buffer=moved(entry.buffer))
            for entry in model.metadata or ()
            if entry.name not in _STALE_METADATA
        ]
        return packed(model)


def with_attachments(content: bytes, original: bytes) -> bytes:
    """Files that a model's metadata names, such as labels, follow it as a plain zip archive."""
    result = io.BytesIO(content)
    with suppress(BadZipFile, RuntimeError), ZipFile(io.BytesIO(original)) as old:
        files = {each: old.read(each) for each in old.infolist() if not each.compress_type}
        with ZipFile(result, "a") as new:
            for member, stored in files.items():
                new.writestr(member, stored)
    return result.getvalue()


def tensor_type(name: str) -> int:
    return int(getattr(schema.TensorType, name.upper()))


def _renumbering(used: Sequence[int]) -> dict[int, int]:
    return {old: new for new, old in enumerate(sorted(set(used) - {-1}))}


def _used_tensors(graph: Any) -> list[int]:
    operands = ([*op.inputs, *op.outputs, *integers(op.intermediates)] for op in graph.operators)
    return [*graph.inputs, *graph.outputs, *(index for each in operands for index in each)]


def _renumbered(op: Any, indices: dict[int, int], codes: dict[int, int]) -> Any:
    return changed(
        op,
        opcodeIndex=codes[op.opcodeIndex],
        inputs=[indices.get(index, -1) for index in op.inputs],
        outputs=[indices.get(index, -1) for index in op.outputs],
        intermediates=[indices.get(index, -1) for index in integers(op.intermediates)] or None,
    )


def _renumbered_signature(signature: Any, indices: dict[int, int]) -> Any:
    inputs, outputs = (
        [
            changed(end, tensorIndex=indices[end.tensorIndex])
            for end in ends or ()
            if end.tensorIndex in indices
        ]
        for ends in (signature.inputs, signature.outputs)
    )
    return changed(signature, inputs=inputs, outputs=outputs)
