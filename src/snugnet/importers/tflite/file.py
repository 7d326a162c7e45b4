"""Read any .tflite file into plain records, and check that its indices lead somewhere."""

import inspect
import struct
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import tflite
from flatbuffers.number_types import Int32Flags
from numpy.typing import NDArray

from snugnet.errors import InputError
from snugnet.files import read_file
from snugnet.importers.c_array import byte_arrays
from snugnet.importers.foreign import describe_foreign, is_saved_model
from snugnet.importers.refusals import damaged
from snugnet.importers.tflite.implied import with_implied_facts
from snugnet.importers.tflite.sparse import Level, Sparsity

_T = TypeVar("_T")

_IDENTIFIER = b"TFL3"
_SCHEMA_VERSION = 3
_BUILTIN_CODE_SLOT = 10
ABSENT = -1
"""The index of an optional input that was left out."""


@dataclass(frozen=True, eq=False)
class FileTensor:
    name: str
    type: str
    """The schema's name in lower case, such as "int8"."""
    shape: tuple[int, ...]
    data: memoryview | None
    scales: NDArray[np.float32]
    zero_points: NDArray[np.int64]
    is_variable: bool
    sparsity: Sparsity | None
    quantized_axis: int = 0
    free_axes: frozenset[int] = frozenset()
    """Those for which `shape` holds a placeholder, which an interpreter would replace."""
    expander: str | None = None
    """The operator that computes this tensor by expanding the constants in `small_form`."""
    small_form: tuple["FileTensor", ...] = ()

    def admits(self, shape: tuple[int, ...]) -> bool:
        """Whether the shape differs from the stored one in no more than its placeholders."""
        return len(shape) == len(self.shape) and all(
            extent == stored or (axis in self.free_axes and extent > 0)
            for axis, (extent, stored) in enumerate(zip(shape, self.shape, strict=True))
        )


@dataclass(frozen=True, eq=False)
class FileOperator:
    name: str
    """The schema's name, such as "CONV_2D", or "CUSTOM:" and the operator's own."""
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    options: Mapping[str, Any]
    """The scalar options, under the schema's accessor names, such as "StrideW"."""
    custom_options: bytes = b""
    intermediates: tuple[int, ...] = ()


@dataclass(frozen=True, eq=False)
class FileSubgraph:
    tensors: tuple[FileTensor, ...]
    operators: tuple[FileOperator, ...]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class TfliteFile:
    path: Path
    content: bytes
    subgraphs: tuple[FileSubgraph, ...]


class _DamageError(Exception):
    pass


def read_tflite(path: Path) -> TfliteFile:
    content = _model_bytes(path)
    try:
        return TfliteFile(path, content, _Reader(content).subgraphs())
    except _DamageError as damage:
        raise damaged(path, str(damage)) from None
    except (struct.error, IndexError, OverflowError, TypeError, ValueError):
        # The flatbuffers library checks nothing; it fails in these ways on a stray offset.
        cause = f"it points outside its {len(content):,} bytes, as a truncated file does"
        raise damaged(path, cause) from None


def _model_bytes(path: Path) -> bytes:
    content = b"" if is_saved_model(path) else read_file(path)
    if content[4:8] == _IDENTIFIER:
        return content

    # Only digits and punctuation matter, so dropping the zero bytes reads UTF-16 too.
    arrays = byte_arrays(content.replace(b"\0", b"").decode("ascii", "ignore"))
    models = [array for array in arrays if array[4:8] == _IDENTIFIER]
    if len(models) > 1:
        raise InputError(f"{path}: it holds {len(models)} models. Keep one array in the file.")
    if not models:
        raise InputError(f"{path}: {describe_foreign(path, content)}")
    return models[0]


class _Reader:
    def __init__(self, content: bytes) -> None:
        self._content = content
        self._model = model = tflite.Model.GetRootAs(content, 0)
        if model.Version() != _SCHEMA_VERSION:
            raise _DamageError(f"its schema version is {model.Version()}, not {_SCHEMA_VERSION}")

        self._buffers = self._each(model.BuffersLength(), model.Buffers, self._buffer)
        self._names = self._each(model.OperatorCodesLength(), model.OperatorCodes, _operator_name)

    def subgraphs(self) -> tuple[FileSubgraph, ...]:
        if not self._model.SubgraphsLength():
            raise _DamageError("it holds no graph")
        return self._each(self._model.SubgraphsLength(), self._model.Subgraphs, self._subgraph)

    def _each(
        self, length: int, table: Callable[[int], Any], read: Callable[[Any], _T]
    ) -> tuple[_T, ...]:
        if length * 4 > len(self._content):
            raise IndexError(length)
        return tuple(read(table(index)) for index in range(length))

    def _buffer(self, buffer: Any) -> memoryview | None:
        if buffer.DataLength():
            return memoryview(buffer.DataAsNumpy())

        # Newer converters put the data after the flatbuffer. An offset of 1 is their placeholder.
        start, size = buffer.Offset(), buffer.Size()
        if start <= 1 or not size:
            return None
        if start + size > len(self._content):
            raise IndexError(start + size)
        return memoryview(self._content)[start : start + size]

    def _subgraph(self, graph: Any) -> FileSubgraph:
        tensors = self._each(graph.TensorsLength(), graph.Tensors, self._tensor)
        operators = self._each(graph.OperatorsLength(), graph.Operators, self._operator)
        inputs, outputs = _integers(graph.InputsAsNumpy()), _integers(graph.OutputsAsNumpy())

        used = [*inputs, *outputs]
        for operator in operators:
            used += [index for index in operator.inputs if index != ABSENT]
            used += [*operator.outputs, *operator.intermediates]
        for index in used:
            if not 0 <= index < len(tensors):
                raise _DamageError(f"it refers to tensor {index}, but has {len(tensors)}")
        return FileSubgraph(
            with_implied_facts(tensors, operators, inputs), operators, inputs, outputs
        )

    def _tensor(self, tensor: Any) -> FileTensor:
        if tensor.Buffer() >= max(len(self._buffers), 1):
            raise _DamageError(
                f"it refers to buffer {tensor.Buffer()}, but has {len(self._buffers)}"
            )

        quantization, signature = tensor.Quantization(), _integers(tensor.ShapeSignatureAsNumpy())
        return FileTensor(
            name=_text(tensor.Name()),
            type=_enum(tflite.TensorType).get(tensor.Type(), f"type {tensor.Type()}").lower(),
            shape=_integers(tensor.ShapeAsNumpy()),
            data=self._buffers[tensor.Buffer()] if self._buffers else None,
            scales=_array(quantization and quantization.ScaleAsNumpy(), np.float32),
            zero_points=_array(quantization and quantization.ZeroPointAsNumpy(), np.int64),
            is_variable=tensor.IsVariable(),
            sparsity=self._sparsity(tensor.Sparsity()),
            quantized_axis=quantization.QuantizedDimension() if quantization else 0,
            free_axes=frozenset(axis for axis, extent in enumerate(signature) if extent < 0),
        )

    def _sparsity(self, table: Any) -> Sparsity | None:
        if table is None:
            return None
        levels = self._each(table.DimMetadataLength(), table.DimMetadata, _level)
        order, blocked = table.TraversalOrderAsNumpy(), table.BlockMapAsNumpy()
        return Sparsity(_integers(order), _integers(blocked), levels)

    def _operator(self, operator: Any) -> FileOperator:
        code = operator.OpcodeIndex()
        if code >= len(self._names):
            raise _DamageError(f"it refers to operator code {code}, but has {len(self._names)}")
        inputs, outputs = _integers(operator.InputsAsNumpy()), _integers(operator.OutputsAsNumpy())
        custom = _array(operator.CustomOptionsAsNumpy(), np.uint8).tobytes()
        inner = _integers(operator.IntermediatesAsNumpy())
        return FileOperator(self._names[code], inputs, outputs, _options(operator), custom, inner)


def _level(table: Any) -> Level:
    segments = _index_vector(table.ArraySegmentsType(), table.ArraySegments())
    indices = _index_vector(table.ArrayIndicesType(), table.ArrayIndices())
    is_dense = table.Format() == tflite.DimensionType.DENSE
    return Level(table.DenseSize(), None if is_dense else segments, indices)


def _index_vector(code: int, table: Any) -> NDArray[np.int64]:
    vector = _union_member(tflite.SparseIndexVector, code, table)
    return _array(vector and vector.ValuesAsNumpy(), np.int64)


def _union_member(union: type, code: int, table: Any) -> Any:
    kind = getattr(tflite, _enum(union).get(code, ""), None)
    if table is None or kind is None:
        return None
    member = kind()
    member.Init(table.Bytes, table.Pos)
    return member


def _operator_name(code: Any) -> str:
    # A file may fill in either of two fields, and the library's accessor hides a low newer one.
    newer = code._tab.GetSlot(_BUILTIN_CODE_SLOT, 0, Int32Flags)
    number = max(newer, code.DeprecatedBuiltinCode())
    if number == tflite.BuiltinOperator.CUSTOM:
        return f"CUSTOM:{_text(code.CustomCode())}"
    return _enum(tflite.BuiltinOperator).get(number, f"BUILTIN_{number}")


def _options(operator: Any) -> dict[str, Any]:
    code, table = operator.BuiltinOptionsType(), operator.BuiltinOptions()
    options = _union_member(tflite.BuiltinOptions, code, table)
    if options is None:
        return {}
    kind: type = type(options)
    return {name: getattr(options, name)() for name in _accessors(kind)}


@cache
def _accessors(kind: type) -> list[str]:
    methods = inspect.getmembers(kind, inspect.isfunction)
    return [name for name, method in methods if len(inspect.signature(method).parameters) == 1]


@cache
def _enum(kind: type) -> dict[int, str]:
    return {value: name for name, value in vars(kind).items() if not name.startswith("_")}


def _array(vector: object, dtype: type[Any]) -> NDArray[Any]:
    """The library gives 0 for a vector that is absent."""
    return np.array(vector if isinstance(vector, np.ndarray) else [], dtype)


def _integers(vector: object) -> tuple[int, ...]:
    return tuple(_array(vector, np.int64).tolist())


def _text(value: bytes | None) -> str:
    return (value or b"").decode(errors="replace")
