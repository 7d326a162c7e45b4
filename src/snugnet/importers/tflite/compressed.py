"""Constants that TensorFlow Lite Micro's compressor has turned into indices and tables.

For a DECODE operator, the tables follow a header of 16 bytes. Its byte 0 is the method, byte 5
holds an axis above the width of an index, and byte 6 is the length of a table. There is a table for
each position on that axis, or with the axis 15 just one.

Older files have no such operator. Their metadata names each tensor's tables, which go with its
scales: one for each.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snugnet.importers.refusals import NotSupportedError
from snugnet.importers.tflite.records import FilePalette

DECODE = "CUSTOM:TFLM_DECODE"

_HEADER_BYTES = 16
_NO_AXIS = 15
_OTHER_METHODS = {1: "Huffman coding", 2: "pruning"}


def decode(
    packed: memoryview, ancillary: memoryview, shape: tuple[int, ...], dtype: np.dtype[Any]
) -> NDArray[Any]:
    """Raises ValueError or IndexError if the parts do not fit together."""
    method, version, layout, length = (ancillary[at] for at in (0, 4, 5, 6))
    if method != 0 or version != 1:
        name = _OTHER_METHODS.get(method, f"method {method}, version {version},")
        raise NotSupportedError(f"compression by {name} is not supported; use look-up tables")

    axis = None if layout >> 4 == _NO_AXIS else layout >> 4
    size = (1 if axis is None else shape[axis]) * length * dtype.itemsize
    if len(tables := ancillary[_HEADER_BYTES:][:size]) < size:
        raise IndexError(size)
    return look_up(packed, FilePalette(layout & 7, tables), axis, shape, dtype)


def look_up(
    packed: memoryview,
    palette: FilePalette,
    axis: int | None,
    shape: tuple[int, ...],
    dtype: np.dtype[Any],
) -> NDArray[Any]:
    """Raises as `decode` does. The highest bits of each byte come first."""
    width, count = palette.bits, math.prod(shape)
    if not 0 < width < 8:
        raise ValueError(width)
    bits = np.unpackbits(np.frombuffer(packed, np.uint8))[: count * width].reshape(count, width)
    indices = (np.packbits(bits, axis=1)[:, 0] >> (8 - width)).reshape(shape)

    table_count, table = 1, np.zeros((), np.int64)
    if axis is not None:
        table_count, table = shape[axis], np.indices(shape, sparse=True)[axis]
    entries = np.frombuffer(palette.tables, dtype, len(palette.tables) // dtype.itemsize)
    tables = entries[: len(entries) - len(entries) % table_count].reshape(table_count, -1)
    return np.asarray(tables[table, indices])
