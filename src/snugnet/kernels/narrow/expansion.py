"""Rebuild a GEMM micro-kernel's own array of weights in scratch, one group of channels at a time.

The micro-kernel does not say where it puts each weight. It packs marks in their place, which tell.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from copy import copy
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from snugnet.ir import Buffer, Builder, Expr
from snugnet.kernels.copying import WORD_BYTES, copy_cycles, copy_run
from snugnet.kernels.filters.grouped import GroupedMicroKernel
from snugnet.kernels.kernel import require
from snugnet.kernels.narrow.decoding import FIELD_BITS, Decoding, expanding_fields
from snugnet.numerics.weight_codes import Codes, pack_bits

_MARKS = 127
CYCLES_PER_CALL, _CYCLES_PER_FIELDS = 20, 5.5
NO_PATTERN = "its packed weights follow no pattern"


class Trace(NamedTuple):
    """How a group's weights lie among the bytes of one of its packed arrays."""

    name: str
    places: NDArray[np.intp]
    """[channel, weight]."""
    blank: NDArray[np.uint8]
    """The array where all weights are zero. A weight is added to its byte."""


def trace(micro: GroupedMicroKernel) -> Trace:
    problem = micro.problem
    shape = (problem.group_channels, *problem.filter.weights.shape[1:])
    numbers = np.arange(np.prod(shape)).reshape(shape)

    def packed(marks: NDArray[Any]) -> dict[str, NDArray[np.uint8]]:
        marked = copy(micro)
        marked.weights = marks.astype(np.int8)
        arrays = marked.pack(problem.channels_of(0))
        return {name: _bytes_of(array.ravel()) for name, array in arrays.items()}

    blanks, ones = packed(0 * numbers), packed(0 * numbers + 1)
    names = [name for name in blanks if not np.array_equal(blanks[name], ones[name])]
    require(len(names) == 1, NO_PATTERN)
    blank = blanks[names[0]]
    places = np.flatnonzero(ones[names[0]] - blank)

    found, unit = np.zeros(len(places), np.int64), 1
    while unit < numbers.size:
        digits = packed(numbers // unit % _MARKS)[names[0]] - blank
        found, unit = found + digits[places].astype(np.int64) * unit, unit * _MARKS
    require(np.array_equal(np.sort(found), numbers.ravel()), NO_PATTERN)
    return Trace(names[0], places[np.argsort(found)].reshape(shape[0], -1), blank)


def _bytes_of(array: NDArray[Any]) -> NDArray[np.uint8]:
    return np.ascontiguousarray(array).view(np.uint8)


class Expansion(ABC):
    """The words that hold decoded weights form runs. All others are copied from flash."""

    unit: int = WORD_BYTES
    """The runs start and end on multiples of so many bytes."""
    runs: list[range]
    """In words."""

    def __init__(self, traced: Trace, packed: NDArray[Any], codes: Codes) -> None:
        """`packed` has the traced array of the first groups, or of all."""
        self._trace, self._codes, self._bits = traced, codes, codes.bits
        filling = -len(traced.blank) % self.unit
        self._images = np.pad(_bytes_of(packed), ((0, 0), (0, filling)))
        self.scratch_bytes = len(traced.blank) + filling
        self._is_weight = np.zeros(self.scratch_bytes, bool)
        self._is_weight[traced.places] = True

    @property
    def copied_bytes(self) -> int:
        return self.scratch_bytes - WORD_BYTES * sum(map(len, self.runs))

    @property
    def cycles(self) -> float:
        """For one group."""
        gaps = [gap for gap, _ in self._stretches() if gap]
        return sum(copy_cycles(WORD_BYTES * gap) for gap in gaps) + self._decoding_cycles()

    def write(self, b: Builder, scratch: Buffer, group: Expr) -> None:
        if self.copied_bytes:
            others = b.constant("others", self._images.view(np.uint32)[:, ~self._is_in_run()])
            for at, (gap, _), (copied, _) in self._each_stretch(b, 0):
                copy_run(b, gap, scratch.address(at), others.address((group, copied)))
        self._decode(b, scratch, group)

    @abstractmethod
    def _decoding_cycles(self) -> float: ...

    @abstractmethod
    def _decode(self, b: Builder, scratch: Buffer, group: Expr) -> None: ...

    def _is_in_run(self) -> NDArray[np.bool_]:
        marks = np.zeros(self.scratch_bytes // WORD_BYTES, bool)
        for run in self.runs:
            marks[run.start : run.stop] = True
        return marks

    def _stretches(self) -> list[tuple[int, int]]:
        """The words of each gap, and of the run after it."""
        end = self.scratch_bytes // WORD_BYTES
        runs = [*self.runs, range(end, end)]
        stops = [0, *(run.stop for run in self.runs)]
        return [(run.start - stop, len(run)) for run, stop in zip(runs, stops, strict=True)]

    def _each_stretch(
        self, b: Builder, part: int
    ) -> Iterator[tuple[Expr, tuple[int, int], tuple[Expr, Expr]]]:
        """Loop over those that have a gap, or with `part` 1 a run.

        Each comes with its first word, its two lengths, and the sums of the lengths before it.
        """
        gaps = runs = 0
        for (gap, run), alike in groupby(self._stretches()):
            count = len(list(alike))
            if (gap, run)[part]:
                with b.serial("stretch", count) as number:
                    before = (number * gap + gaps, number * run + runs)
                    yield number * (gap + run) + (gaps + runs), (gap, run), before
            gaps, runs = gaps + count * gap, runs + count * run


def runs_of(marks: ArrayLike, words_each: int, multiple: int = 1) -> list[range]:
    """The runs of marked units, in words. Each is cut to a multiple of so many units."""
    edges = np.flatnonzero(np.diff(marks, prepend=False, append=False)).reshape(-1, 2).tolist()
    ends = ((start, stop - (stop - start) % multiple) for start, stop in edges)
    return [range(start * words_each, stop * words_each) for start, stop in ends if start < stop]


class FieldExpansion(Expansion):
    """For weights that count up from one least value. Whole words come from masks and shifts."""

    def __init__(self, traced: Trace, packed: NDArray[Any], codes: Codes, core: Decoding) -> None:
        is_plain = codes.is_range and codes.starts is None and codes.bits in FIELD_BITS
        require(is_plain, "its codes are no fields of a byte")
        self._lanes, self.unit = core.lanes, core.lanes * WORD_BYTES
        super().__init__(traced, packed, codes)

        self._lows = np.full(WORD_BYTES, codes.table[0]).astype(np.uint8)
        lanes, firsts = np.unique(traced.places % WORD_BYTES, return_index=True)
        self._lows[lanes] += traced.blank[traced.places.ravel()[firsts]]
        self._fields = self._images.reshape(len(packed), -1, WORD_BYTES) - self._lows

        by_unit = self._fields.reshape(len(packed), -1, self.unit)
        has_weights = self._is_weight.reshape(-1, self.unit).any(axis=1)
        fits = (by_unit < 2**self._bits).all(axis=(0, 2))
        self.runs = runs_of(has_weights & fits, self._lanes, 8 // self._bits)

    def _decoding_cycles(self) -> float:
        units = sum(map(len, self.runs)) // self._lanes
        return len(self.runs) * CYCLES_PER_CALL + units * _CYCLES_PER_FIELDS

    def _decode(self, b: Builder, scratch: Buffer, group: Expr) -> None:
        if not self.runs:
            return
        bits, per_byte, groups = self._bits, 8 // self._bits, len(self._fields)
        by_field = self._fields[:, self._is_in_run()].reshape(groups, -1, per_byte, self.unit)
        packed = pack_bits(by_field.swapaxes(2, 3), bits, np.uint8).reshape(groups, -1)
        weights = b.constant("weights", packed.view(np.uint32), self.unit)

        expand, lows = expanding_fields(bits, self._lanes), int(self._lows.view(np.uint32)[0])
        for at, (gap, run), (_, done) in self._each_stretch(b, 1):
            source = weights.address((group, done / per_byte))
            b.call(expand, run // (per_byte * self._lanes), scratch.address(at + gap), source, lows)
