"""How large an input may be. docs/limits.md lists these limits."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from snugnet.support.errors import UnsupportedError

_KIB, _MIB = 2**10, 2**20


class LimitError(UnsupportedError):
    """An input is past a limit, so no more of it is read."""


@dataclass(frozen=True)
class Limit:
    most: int
    unit: str = "bytes"

    def __str__(self) -> str:
        if self.unit != "bytes":
            return f"{self.most:,} {self.unit}"
        return f"{self.most // _MIB:,} MiB" if self.most >= _MIB else f"{self.most // _KIB} KiB"

    def check(self, amount: float, subject: str, remedy: str = "Split the model") -> None:
        """`subject` starts the message, as "it has" does."""
        if amount > self.most:
            raise LimitError(f"{subject} more than {self}, which is the limit. {remedy}.")


@contextmanager
def of_file(path: object) -> Iterator[None]:
    """Name the file that is past a limit."""
    try:
        yield
    except LimitError as error:
        raise UnsupportedError(f"{path}: {error}") from None


# Files. A compressed file has the same limit when it is unpacked.
FILE_BYTES = Limit(256 * _MIB)
C_ARRAY_BYTES = Limit(64 * _MIB)
NUMPY_BYTES = Limit(1024 * _MIB)

# Models
OPERATORS = Limit(20_000, "operators")
"""The operators of a subgraph or a function count once for each place that calls it."""
IMPORTED_OPERATORS = Limit(60_000, "operators")
"""Operators after loops are unrolled and compound operators are decomposed."""
TENSORS = Limit(100_000, "tensors")
LIST_ENTRIES = Limit(100_000, "entries")
"""The length of any other list in a .tflite file, such as its buffers or an operator's inputs."""
CONSTANT_BYTES = Limit(256 * _MIB)
"""All constants of the file, unpacked."""
FOLDED_BYTES = Limit(256 * _MIB)
"""All results of constant folding."""
SLOWLY_FOLDED = Limit(4096, "elements")
"""The largest ONNX operator that is folded by a reference that loops in Python."""
FOLDED_CONVOLUTION = Limit(10_000_000, "multiplies")
FOLDED_PRODUCT = Limit(250_000_000, "multiplies")
PROTOBUF_FIELDS = Limit(1_000_000, "fields")
LISTED_BYTES = Limit(128 * _MIB)
"""The lists in all attributes of an ONNX file. Their entries do not count as fields."""

# Trees and support vector machines, for each operator
TREES = Limit(20_000, "trees")
TREE_NODES = Limit(1_000_000, "nodes")
TREE_TARGETS = Limit(4096, "classes or targets")
LEAF_WEIGHTS = Limit(32_000_000, "weights")
SVM_CLASSES = Limit(64, "classes")

# Nesting
SUBGRAPH_DEPTH = Limit(16, "levels")
ONNX_DEPTH = Limit(32, "levels")
"""The bodies of functions and of standard operators count too."""
PROTOBUF_DEPTH = Limit(100, "levels")

# ONNX loops
UNROLLED_TRIPS = Limit(256, "trips")
UNROLLED_NODES = Limit(4000, "layers")
COUNTED_TRIPS = Limit(4096, "trips")
"""The trips of a loop whose own counter decides the length of its results."""

# Tensors
RANK = Limit(8, "axes")
TENSOR_BYTES = Limit(256 * _MIB)
WINDOW = Limit(65_536, "elements")
TABULATED_AXIS = Limit(2**20, "positions")
"""The length of an axis that is tiled, reversed, mirrored or resized."""

# Schedules
ROWS = Limit(4_000_000, "rows")
"""The rows of all layers together."""
ROW_READS = Limit(16_000_000, "reads of rows")
"""Each row of a layer reads one row for each tap of its windows."""
CALLS = Limit(100_000, "calls")
"""A row at an edge needs a call of its own."""
ROW_POINTERS = Limit(5_000_000, "pointers to rows")
"""A call takes one pointer for each tap."""
POOL_BYTES = Limit(2047 * _MIB)
"""Offsets are int32."""

# Traces
TRACE_LINES = Limit(5_000_000, "lines")
TRACE_CELLS = Limit(60_000_000, "cells")

# Boards
BOARD_BYTES = Limit(64 * _KIB)
BOARD_POOLS = Limit(64, "pools")
TOML_DEPTH = Limit(16, "levels")
