"""The look-up tables of Micro's compressed weights, whose metadata has a schema of its own."""

from collections.abc import Iterator, Sequence

from flatbuffers import number_types
from flatbuffers.table import Table

from snugnet.importers.refusals import DamageError, NotSupportedError
from snugnet.importers.tflite.records import STRAY_OFFSET, FilePalette
from snugnet.support import limits

COMPRESSION_METADATA = "COMPRESSION_METADATA"

Palettes = dict[tuple[int, int], FilePalette]
"""By the number of a subgraph, and the index of a tensor in it."""

_COMPRESSION_VERSION = 1
_OFFSET_BYTES = 4


def read_palettes(buffer: int, buffers: Sequence[memoryview | None]) -> Palettes:
    """From the metadata in one of the buffers."""
    try:
        return _palettes(buffers[buffer] or memoryview(b""), buffers)
    except STRAY_OFFSET:
        raise DamageError(f"its {COMPRESSION_METADATA} is cut short, or points nowhere") from None


def _palettes(metadata: memoryview, buffers: Sequence[memoryview | None]) -> Palettes:
    root = Table(metadata, Table(metadata, 0).Indirect(0))
    if (version := _number(root, 0, "Uint32", _COMPRESSION_VERSION)) > _COMPRESSION_VERSION:
        raise NotSupportedError(f"its {COMPRESSION_METADATA} has the unknown version {version}")

    palettes = {}
    for number, subgraph in enumerate(_tables(root, 1)):
        for entry in _tables(subgraph, 0):
            place = number, _number(entry, 0, "Int32")
            if (tables := buffers[_number(entry, 1, "Uint32")]) is None or place in palettes:
                raise DamageError(f"its {COMPRESSION_METADATA} gives a tensor no table, or two")
            palettes[place] = FilePalette(_number(entry, 2, "Uint8"), tables)
            limits.TENSORS.check(len(palettes), "it compresses")
    return palettes


def _slot(field: int) -> int:
    return 4 + 2 * field


def _number(table: Table, field: int, kind: str, default: int = 0) -> int:
    return int(table.GetSlot(_slot(field), default, getattr(number_types, f"{kind}Flags")))


def _items(table: Table, field: int) -> range:
    """Where the items of a vector lie, which have four bytes each."""
    if not (offset := table.Offset(_slot(field))):
        return range(0)
    first, length = table.Vector(offset), table.VectorLen(offset)
    limits.LIST_ENTRIES.check(length, "one of its lists has")
    return range(first, first + _OFFSET_BYTES * length, _OFFSET_BYTES)


def _tables(table: Table, field: int) -> Iterator[Table]:
    return (Table(table.Bytes, table.Indirect(at)) for at in _items(table, field))
