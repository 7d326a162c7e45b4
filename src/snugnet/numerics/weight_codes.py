"""Weights as indices of a few bits into a table: int4, int2, palettes and blocks with scales.

A graph holds all weights at their full width, so passes and GPUs need not know of these forms.
The codes are found again from the values, and lose nothing.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_MOST_BITS = 8


class BlockScales(NamedTuple):
    """Float weights that are whole numbers times a scale, which changes along each row."""

    size: int
    scales: NDArray[np.float32]
    """[row, block]. The last block may be short."""

    @staticmethod
    def stacked(parts: Sequence["BlockScales | None"]) -> "BlockScales | None":
        """Of matrices whose rows lie end to end, if they all have blocks of one size."""
        given = [part for part in parts if part]
        if len(given) < len(parts) or len({part.size for part in given}) > 1:
            return None
        return BlockScales(given[0].size, np.concatenate([part.scales for part in given]))

    def spread(self, length: int) -> NDArray[np.float32]:
        """The scale of each weight."""
        return self.scales[:, np.arange(length) // self.size]


@dataclass(frozen=True, eq=False)
class Codes:
    """A weight is `table[starts[row, block] + index] * scales[row, block]`."""

    indices: NDArray[Any]
    """[row, position]. A row is a filter's output channel, or an embedding's entry."""
    bits: int
    table: NDArray[Any]
    starts: NDArray[Any] | None
    """None for all zeros."""
    scales: NDArray[Any] | None = None
    block_size: int = 0
    """With no scales, a row is one block."""

    @property
    def bytes(self) -> int:
        arrays = (self.table, self.starts, self.scales)
        return self.indices.size * self.bits // 8 + sum(a.nbytes for a in arrays if a is not None)

    @property
    def is_range(self) -> bool:
        """Whether the table counts upward, so that an addition can stand for it."""
        return self.table.dtype.kind != "f" and bool(np.all(np.diff(self.table.tolist()) == 1))


def encode(values: NDArray[Any], blocks: BlockScales | None = None) -> Codes | None:
    """The smallest codes, if any are smaller than the values. The first axis numbers the rows."""
    matrix = values.reshape(len(values) if values.ndim > 1 else 1, -1)
    if not np.isfinite(matrix).all():
        return None
    best = min(filter(None, _candidates(matrix, blocks)), key=lambda c: c.bytes, default=None)
    return best if best and best.bytes < values.nbytes else None


def as_nibbles(values: NDArray[Any]) -> Codes:
    """Of values from -8 to 7."""
    indices = (values.reshape(len(values), -1) + 8).astype(np.uint8)
    return Codes(indices, 4, np.arange(-8, 8, dtype=np.int8), None)


def _candidates(matrix: NDArray[Any], blocks: BlockScales | None) -> Iterator[Codes | None]:
    if blocks and (scaled := _in_blocks(matrix, blocks)):
        yield scaled
        return
    if matrix.dtype.kind != "f":
        yield _in_ranges(matrix, matrix.shape[1], is_shared=True)
        yield _in_ranges(matrix, matrix.shape[1], is_shared=False)

    table, indices = np.unique(matrix, return_inverse=True)
    yield _codes(indices.reshape(matrix.shape), table, np.zeros(1, np.int64))
    yield _with_own_palettes(matrix, min(_bits_for(len(table)) - 1, _MOST_BITS))


def _bits_for(entries: int) -> int:
    return max((entries - 1).bit_length(), 1)


def _codes(indices: NDArray[Any], table: NDArray[Any], starts: NDArray[Any]) -> Codes | None:
    if (bits := _bits_for(int(indices.max()) + 1)) > _MOST_BITS:
        return None
    narrow = starts.astype(np.min_scalar_type(int(starts.max()))) if starts.any() else None
    return Codes(indices.astype(np.uint8), bits, table, narrow)


def _in_ranges(whole: NDArray[Any], size: int, *, is_shared: bool) -> Codes | None:
    """Indices that count from the least of all values, or from that of their block."""
    least, greatest, length = int(whole.min()), int(whole.max()), whole.shape[1]
    lows = np.minimum.reduceat(whole, range(0, length, size), axis=1).astype(np.int64)
    if is_shared:
        lows[:] = least
    table = np.arange(least, greatest + 1).astype(whole.dtype)
    return _codes(whole - lows[:, np.arange(length) // size], table, lows - least)


def _with_own_palettes(matrix: NDArray[Any], most_bits: int) -> Codes | None:
    """Neighbouring rows share a palette while that takes no more bits, as a cell's gates do."""
    rising = np.sort(matrix, axis=1)
    most_values = 1 + int((rising[:, 1:] != rising[:, :-1]).sum(axis=1).max())
    if (bits := _bits_for(most_values)) > most_bits:
        return None

    palettes, numbers = [np.unique(rising[0])], []
    for values in map(np.unique, rising):
        if len(joint := np.union1d(palettes[-1], values)) <= 2**bits:
            palettes[-1] = joint
        else:
            palettes.append(values)
        numbers.append(len(palettes) - 1)

    indices = [palettes[n].searchsorted(row) for n, row in zip(numbers, matrix, strict=True)]
    starts = np.cumsum([0, *map(len, palettes)])[numbers, None]
    return _codes(np.stack(indices), np.concatenate(palettes), starts)


def _in_blocks(matrix: NDArray[Any], blocks: BlockScales) -> Codes | None:
    """None if a pass has moved the weights away from their scales."""
    rows, length = matrix.shape
    if blocks.scales.shape != (rows, -(-length // blocks.size)):
        return None
    with np.errstate(all="ignore"):
        steps = blocks.spread(length)
        whole = np.rint(np.where(steps == 0, 0, matrix / steps)).clip(-255, 255)
        if not np.array_equal(whole * steps, matrix):
            return None
        halves = blocks.scales.astype(np.float16)

    scales = halves if np.array_equal(halves, blocks.scales) else blocks.scales
    ranges = (_in_ranges(whole.astype(np.int16), blocks.size, is_shared=s) for s in (True, False))
    best = min(filter(None, ranges), key=lambda codes: codes.bytes, default=None)
    return best and replace(best, scales=scales, block_size=blocks.size)


def pack_bits(indices: NDArray[Any], bits: int, unit: type[np.unsignedinteger]) -> NDArray[Any]:
    """The last axis as a string of bits, the lowest first, which zeros fill to whole units."""
    planes = np.unpackbits(indices[..., None].astype(np.uint8), -1, bits, bitorder="little")
    string = planes.reshape(*indices.shape[:-1], -1)
    filling = [(0, 0)] * (string.ndim - 1) + [(0, -string.shape[-1] % np.iinfo(unit).bits)]
    packed = np.packbits(np.pad(string, filling), axis=-1, bitorder="little")
    return np.ascontiguousarray(packed).view(unit)
