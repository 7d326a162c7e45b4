"""Constants that TensorFlow Lite Micro's compressor has turned into indices and tables.

The tables follow a header of 16 bytes. Its byte 0 is the method, byte 5 holds an axis above the
width of an index, and byte 6 is the length of a table. There is a table for each position on that
axis, or with the axis 15 just one.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snugnet.importers.refusals import NotSupportedError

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

    axis, width, count = layout >> 4, layout & 7, math.prod(shape)
    bits = np.unpackbits(np.frombuffer(packed, np.uint8))[: count * width].reshape(count, width)
    indices = (np.packbits(bits, axis=1)[:, 0] >> (8 - width)).reshape(shape)

    table_count, table = 1, np.zeros((), int)
    if axis != _NO_AXIS:
        table_count, table = shape[axis], np.indices(shape, sparse=True)[axis]
    tables = np.frombuffer(ancillary, dtype, table_count * length, _HEADER_BYTES)
    return np.asarray(tables.reshape(-1, length)[table, indices])
