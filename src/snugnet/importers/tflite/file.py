"""Read any .tflite file into plain records, and check that its indices lead somewhere."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from hashlib import sha256
from typing import Any, TypeVar

import numpy as np
from flatbuffers.number_types import Int32Flags
from numpy.typing import NDArray

from snugnet.importers.c_array import byte_arrays
from snugnet.importers.foreign import describe_foreign
from snugnet.importers.refusals import DamageError, NotSupportedError, refusing_file
from snugnet.importers.tflite.external import ExternalBuffers
from snugnet.importers.tflite.implied import with_implied_facts
from snugnet.importers.tflite.known_fields import unknown_field
from snugnet.importers.tflite.records import (
    ABSENT,
    STRAY_OFFSET,
    FileBlocks,
    FileOperator,
    FileSignature,
    FileSubgraph,
    FileTensor,
    TfliteFile,
)
from snugnet.importers.tflite.small_forms import COMPRESSION_METADATA, read_palettes
from snugnet.importers.tflite.sparse import Level, Sparsity
from snugnet.support import limits
from snugnet.support.errors import InputError
from snugnet.support.model_files import ModelFile
from snugnet.support.tflite_schema import enum_names, schema

_T = TypeVar("_T")

_IDENTIFIER = b"TFL3"
_SCHEMA_VERSION = 3
_BUILTIN_CODE_SLOT = 10
_OFFSET_BYTES = 4
_REREADS = 16
"""How often a byte may be read on average. Writers share equal strings and vectors."""


def read_tflite(path: ModelFile, stored: bytes) -> TfliteFile:
    with refusing_file(path):
        content = _model_bytes(path, stored)
        try:
            reader = _Reader(path, content)
            subgraphs, signatures = reader.subgraphs(), reader.signatures()
            digest = sha256(b"".join([content, *reader.external.loaded.values()])).hexdigest()
            whole, sources = reader.external.inlined(content), reader.external.files.sources
            return TfliteFile(path, whole, digest, sources, subgraphs, signatures, reader.unknown())
        except STRAY_OFFSET:
            cause = f"it points outside its {len(content):,} bytes, as a truncated file does"
            raise DamageError(cause) from None


def _model_bytes(path: ModelFile, content: bytes) -> bytes:
    if content[4:8] == _IDENTIFIER:
        return content

    models = [array for array in byte_arrays(content) if array[4:8] == _IDENTIFIER]
    if len(models) > 1:
        raise InputError(f"{path}: it holds {len(models)} models. Keep one array in the file.")
    if not models:
        raise InputError(f"{path}: {describe_foreign(path, content)}")
    return models[0]


class _Reader:
    def __init__(self, path: ModelFile, content: bytes) -> None:
        self._content = content
        self._unread = _REREADS * len(content)
        self._model = model = schema.Model.GetRootAs(content, 0)
        if model.Version() != _SCHEMA_VERSION:
            raise NotSupportedError(
                f"its schema version is {model.Version()}, and snugnet reads {_SCHEMA_VERSION}"
            )

        self._unknown: list[str | None] = [unknown_field(model)]

        self._graphs = self._each(model.SubgraphsLength(), model.Subgraphs, lambda graph: graph)
        if not self._graphs:
            raise DamageError("it holds no graph")
        operators = sum(self._length(graph.OperatorsLength()) for graph in self._graphs)
        limits.OPERATORS.check(operators, "it has")
        limits.TENSORS.check(sum(self._length(g.TensorsLength()) for g in self._graphs), "it has")

        self._buffers = self._each(model.BuffersLength(), model.Buffers, self._buffer)
        self.external = ExternalBuffers(path, model)
        self._names = self._each(model.OperatorCodesLength(), model.OperatorCodes, self._name)

        metadata = dict(self._each(model.MetadataLength(), model.Metadata, self._metadata))
        self._palettes = {}
        if COMPRESSION_METADATA in metadata:
            self._palettes = read_palettes(metadata[COMPRESSION_METADATA], self._buffers)

    def subgraphs(self) -> tuple[FileSubgraph, ...]:
        subgraphs = tuple(self._subgraph(n, graph) for n, graph in enumerate(self._graphs))
        if self._palettes:
            raise DamageError(f"its {COMPRESSION_METADATA} names a tensor that it does not have")
        unpacked = sum(tensor.unpacked_bytes for graph in subgraphs for tensor in graph.tensors)
        limits.CONSTANT_BYTES.check(unpacked, "unpacked, its constants take")
        return subgraphs

    def signatures(self) -> tuple[FileSignature, ...]:
        model = self._model
        return self._each(model.SignatureDefsLength(), model.SignatureDefs, self._signature)

    def unknown(self) -> tuple[str, ...]:
        """What the importer does not understand in the tables that have been read."""
        return tuple(dict.fromkeys(filter(None, self._unknown)))

    def _metadata(self, entry: Any) -> tuple[str, int]:
        return self._text(entry.Name()), entry.Buffer()

    def _noted(self, table: Any) -> Any:
        self._unknown.append(unknown_field(table))
        return table

    def _length(self, length: int) -> int:
        if length * _OFFSET_BYTES > len(self._content):
            raise IndexError(length)
        return length

    def _spend(self, size: int) -> None:
        """Many tables may point at one vector, so a small file could take long to read."""
        self._unread -= size
        if self._unread < 0:
            raise DamageError("its parts overlap each other")

    def _each(
        self, length: int, table: Callable[[int], Any], read: Callable[[Any], _T]
    ) -> tuple[_T, ...]:
        limits.LIST_ENTRIES.check(self._length(length), "one of its lists has")
        self._spend(length * _OFFSET_BYTES * _REREADS)  # No writer shares tables.
        return tuple(read(table(index)) for index in range(length))

    def _array(self, vector: object, dtype: type[Any]) -> NDArray[Any]:
        """The library gives 0 for a vector that is absent."""
        if not isinstance(vector, np.ndarray):
            return np.empty(0, dtype)
        self._spend(vector.nbytes)
        return np.array(vector, dtype)

    def _integers(self, vector: object) -> tuple[int, ...]:
        array = self._array(vector, np.int32)
        limits.LIST_ENTRIES.check(len(array), "one of its lists has")
        return tuple(array.tolist())

    def _text(self, value: bytes | None) -> str:
        self._spend(len(value or b""))
        return (value or b"").decode(errors="replace")

    def _buffer(self, buffer: Any) -> memoryview | None:
        if self._noted(buffer).DataLength():
            return memoryview(buffer.DataAsNumpy())
        return self._outside(buffer.Offset(), buffer.Size())

    def _outside(self, start: int, size: int) -> memoryview | None:
        """Newer converters put data after the flatbuffer. An offset of 1 is their placeholder."""
        if start <= 1 or not size:
            return None
        if start + size > len(self._content):
            raise IndexError(start + size)
        return memoryview(self._content)[start : start + size]

    def _signature(self, table: Any) -> FileSignature:
        def named_tensor(entry: Any) -> tuple[str, int]:
            return self._text(self._noted(entry).Name()), entry.TensorIndex()

        return FileSignature(
            self._text(self._noted(table).SignatureKey()),
            table.SubgraphIndex(),
            self._each(table.InputsLength(), table.Inputs, named_tensor),
            self._each(table.OutputsLength(), table.Outputs, named_tensor),
        )

    def _subgraph(self, number: int, graph: Any) -> FileSubgraph:
        self._noted(graph)
        tensors = [*self._each(graph.TensorsLength(), graph.Tensors, self._tensor)]
        for index, tensor in enumerate(tensors):
            if palette := self._palettes.pop((number, index), None):
                tensors[index] = replace(tensor, palette=palette)
        operators = self._each(graph.OperatorsLength(), graph.Operators, self._operator)
        inputs = self._integers(graph.InputsAsNumpy())
        outputs = self._integers(graph.OutputsAsNumpy())

        used = [*inputs, *outputs, *(at for t in tensors if t.blocks for at in t.blocks.tensors)]
        for operator in operators:
            used += [index for index in operator.inputs if index != ABSENT]
            used += [*operator.outputs, *operator.intermediates]
        for index in used:
            if not 0 <= index < len(tensors):
                raise DamageError(f"it refers to tensor {index}, but has {len(tensors)}")
        return FileSubgraph(
            with_implied_facts(tensors, operators, inputs), operators, inputs, outputs
        )

    def _tensor(self, tensor: Any) -> FileTensor:
        if tensor.Buffer() >= max(len(self._buffers), 1):
            raise DamageError(
                f"it refers to buffer {tensor.Buffer()}, but has {len(self._buffers)}"
            )

        quantization = tensor.Quantization()
        blocks = self._blocks(quantization)
        signature = self._integers(tensor.ShapeSignatureAsNumpy())
        name = self._text(tensor.Name())
        inside = self._buffers[tensor.Buffer()] if self._buffers else None
        return FileTensor(
            name=name,
            type=_type_name(tensor.Type()),
            shape=self._integers(tensor.ShapeAsNumpy()),
            data=self.external.data_of(tensor, name) or inside,
            scales=self._array(quantization and quantization.ScaleAsNumpy(), np.float32),
            zero_points=self._array(quantization and quantization.ZeroPointAsNumpy(), np.int64),
            is_variable=tensor.IsVariable(),
            sparsity=self._sparsity(tensor.Sparsity()),
            quantized_axis=quantization.QuantizedDimension() if quantization else 0,
            free_axes=frozenset(axis for axis, extent in enumerate(signature) if extent < 0),
            unknown=unknown_field(tensor) or _unknown_quantization(quantization, bool(blocks)),
            blocks=blocks,
        )

    def _blocks(self, quantization: Any) -> FileBlocks | None:
        """Of BlockwiseQuantization, if its blocks lie along the last axis."""
        kind = quantization and quantization.DetailsType()
        if enum_names("QuantizationDetails").get(kind) != "BlockwiseQuantization":
            return None
        table = self._noted(_union_member("QuantizationDetails", kind, quantization.Details()))
        if table is None:
            return None

        *leading, size = self._integers(table.BlockShapeAsNumpy()) or [table.BlockSize()]
        if any(extent != 1 for extent in leading):
            return None
        zero_points = () if table.ZeroPoints() == ABSENT else (table.ZeroPoints(),)
        return FileBlocks(size, (table.Scales(), *zero_points))

    def _sparsity(self, table: Any) -> Sparsity | None:
        if table is None:
            return None
        self._noted(table)
        levels = self._each(table.DimMetadataLength(), table.DimMetadata, self._level)
        order, blocked = table.TraversalOrderAsNumpy(), table.BlockMapAsNumpy()
        return Sparsity(self._integers(order), self._integers(blocked), levels)

    def _operator(self, operator: Any) -> FileOperator:
        code = operator.OpcodeIndex()
        if code >= len(self._names):
            raise DamageError(f"it refers to operator code {code}, but has {len(self._names)}")
        inputs = self._integers(operator.InputsAsNumpy())
        outputs = self._integers(operator.OutputsAsNumpy())
        custom = self._array(operator.CustomOptionsAsNumpy(), np.uint8).tobytes()
        large = operator.LargeCustomOptionsOffset(), operator.LargeCustomOptionsSize()
        if outside := self._outside(*large):
            self._spend(len(outside))
            custom = bytes(outside)
        inner = self._integers(operator.IntermediatesAsNumpy())

        table = _union_member(
            "BuiltinOptions", operator.BuiltinOptionsType(), operator.BuiltinOptions()
        )
        options = _options(table)
        self._spend(sum(len(value) for value in options.values() if isinstance(value, bytes)))
        return FileOperator(
            self._names[code], inputs, outputs, options, custom, inner, _unknown_of(operator, table)
        )

    def _level(self, table: Any) -> Level:
        segments = self._index_vector(table.ArraySegmentsType(), table.ArraySegments())
        indices = self._index_vector(table.ArrayIndicesType(), table.ArrayIndices())
        if self._noted(table).Format() > schema.DimensionType.SPARSE_CSR:
            self._unknown.append(f"the sparse format number {table.Format()}")
        is_dense = table.Format() == schema.DimensionType.DENSE
        return Level(table.DenseSize(), None if is_dense else segments, indices)

    def _index_vector(self, code: int, table: Any) -> NDArray[np.int64]:
        vector = self._noted(_union_member("SparseIndexVector", code, table))
        if vector is None and code and table is not None:
            self._unknown.append(f"the sparse index vector number {code}")
        return self._array(vector and vector.ValuesAsNumpy(), np.int64)

    def _name(self, code: Any) -> str:
        # A file may fill in either of two fields, and the library's accessor hides a low newer one.
        newer = self._noted(code)._tab.GetSlot(_BUILTIN_CODE_SLOT, 0, Int32Flags)
        number = max(newer, code.DeprecatedBuiltinCode())
        if number == schema.BuiltinOperator.CUSTOM:
            return f"CUSTOM:{self._text(code.CustomCode())}"
        return enum_names("BuiltinOperator").get(number, f"BUILTIN_{number}")


def _type_name(code: int) -> str:
    return enum_names("TensorType").get(code, f"number {code}").lower()


def _union_member(union: str, code: int, table: Any) -> Any:
    kind = getattr(schema, enum_names(union).get(code, ""), None)
    if table is None or kind is None:
        return None
    member = kind()
    member.Init(table.Bytes, table.Pos)
    return member


def _unknown_quantization(quantization: Any, has_blocks: bool) -> str | None:
    if kind := quantization and not has_blocks and quantization.DetailsType():
        name = enum_names("QuantizationDetails").get(kind, f"number {kind}")
        return f"the quantization details {name}"
    return unknown_field(quantization)


def _unknown_of(operator: Any, options: Any) -> str | None:
    """No operator that compiles has its options in the second union."""
    if operator.BuiltinOptions2Type():
        return "the field builtin_options_2 of Operator"
    if options is None and operator.BuiltinOptionsType() not in enum_names("BuiltinOptions"):
        return f"the options number {operator.BuiltinOptionsType()}"
    return unknown_field(operator) or unknown_field(options)


def _options(options: Any) -> dict[str, Any]:
    if options is None:
        return {}
    kind: type = type(options)
    return {name: getattr(options, name)() for name in _accessors(kind)}


@cache
def _accessors(kind: type) -> list[str]:
    methods = inspect.getmembers(kind, inspect.isfunction)
    return [name for name, method in methods if len(inspect.signature(method).parameters) == 1]
