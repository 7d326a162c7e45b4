"""What a .tflite file holds, as plain records."""

import math
import struct
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from snugnet.importers.tflite.sparse import Sparsity
from snugnet.support import limits
from snugnet.support.model_files import ModelFile

ABSENT = -1
"""The index of an optional input that was left out."""

STRAY_OFFSET = (struct.error, IndexError, OverflowError, TypeError, ValueError)
"""The flatbuffers library checks nothing, and fails in these ways."""

Place = tuple[int, int]
"""The number of a subgraph, and the index of an operator in it."""


class FilePalette(NamedTuple):
    """A tensor's data are indices of so many bits into these tables."""

    bits: int
    tables: memoryview


class FileBlocks(NamedTuple):
    """Each block of a tensor's last axis has a scale, and perhaps a zero point."""

    size: int
    tensors: tuple[int, ...]
    """The indices of those, which are the tensor's `small_form`."""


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
    """The axes for which `shape` holds a placeholder, which an interpreter would replace."""
    expander: str | None = None
    """The operator that computes this tensor by expanding the constants in `small_form`."""
    small_form: tuple["FileTensor", ...] = ()
    alias: str = ""
    """The tensor's own name, where `name` is a signature's."""
    unknown: str | None = None
    """What the file says of it that the importer does not understand."""
    palette: FilePalette | None = None
    blocks: FileBlocks | None = None

    @property
    def unpacked_bytes(self) -> int:
        """A constant's size. One that is too large by itself is refused by name if it is used."""
        if (self.data is None and self.expander is None) or len(self.shape) > limits.RANK.most:
            return 0
        bits = int("".join(filter(str.isdigit, self.type)) or 8)
        bits = 32 if self.blocks else bits
        size = max(math.prod(self.shape), 0) * -(-bits // 8)
        return size if size <= limits.TENSOR_BYTES.most else 0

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
    unknown: str | None = None

    @property
    def subgraphs(self) -> list[int]:
        """The numbers of the subgraphs that the operator calls."""
        return [value for name, value in self.options.items() if name.endswith("SubgraphIndex")]


@dataclass(frozen=True, eq=False)
class FileSubgraph:
    tensors: tuple[FileTensor, ...]
    operators: tuple[FileOperator, ...]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]


@dataclass(frozen=True)
class FileSignature:
    name: str
    subgraph: int
    inputs: tuple[tuple[str, int], ...] = ()
    """Names, each with the index of a tensor. They are not in the subgraph's order."""
    outputs: tuple[tuple[str, int], ...] = ()


@dataclass(frozen=True, eq=False)
class TfliteFile:
    path: ModelFile
    content: bytes
    """With any external buffers moved inside."""
    sha256: str
    sources: tuple[Path, ...]
    subgraphs: tuple[FileSubgraph, ...]
    signatures: tuple[FileSignature, ...] = ()
    unknown: tuple[str, ...] = ()
    """What the importer does not understand, beyond that of single tensors and operators."""
