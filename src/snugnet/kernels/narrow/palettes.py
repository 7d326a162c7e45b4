"""The expansion of weights that are indices into palettes. It looks them up a line at a time."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snugnet.ir import Buffer, Builder, Expr
from snugnet.ir.types import INT8, INT32, Pointer
from snugnet.kernels.copying import WORD_BYTES
from snugnet.kernels.kernel import Declined, require
from snugnet.kernels.narrow.decoding import STEP, Decoding, LinePlaces, looking_up
from snugnet.kernels.narrow.expansion import CYCLES_PER_CALL, NO_PATTERN, Expansion, Trace, runs_of
from snugnet.numerics.weight_codes import Codes, pack_bits

_LONGEST_REST = 2 * STEP
_MOST_LENGTHS = 4
"""Lines of each length take a loop and a routine of their own."""
_CYCLES_PER_LOOK_UP, _CYCLES_PER_GATHER = 3.6, 0.5


class _Lines:
    """Parts of each channel's weights that all lie alike, so that one routine writes them."""

    def __init__(self, traced: Trace, columns: NDArray[np.intp], bits: int, addend: int) -> None:
        """`columns` is [line, weight]. The table has the `addend` in it already."""
        self.columns, places = columns, traced.places[:, columns]
        self.firsts = places[..., 0]
        """[channel, line]."""
        addends = (traced.blank[places] - addend).view(np.int8)
        patterns = np.stack([places - places[..., :1], addends], axis=-1)
        require((patterns == (pattern := patterns[0, 0])).all(), NO_PATTERN)

        left, self.steps = pattern, 0
        stride = int(pattern[STEP, 0]) if len(pattern) > STEP else 0
        while len(left) >= STEP and np.array_equal(left[:STEP], pattern[:STEP]):
            left, self.steps = left[STEP:] - [stride, 0], self.steps + 1
        require(len(left) <= _LONGEST_REST, NO_PATTERN)

        step, rest = (tuple(map(tuple, x.tolist())) for x in (pattern[:STEP], left))
        self.places = LinePlaces(bits, step if self.steps else (), stride, rest)

    def cycles(self, core: Decoding) -> float:
        gathers = self.places.is_contiguous and self.places.bits in core.gathered_bits
        each = _CYCLES_PER_LOOK_UP * core.slowness
        stepping = self.steps * STEP * (_CYCLES_PER_GATHER if gathers else each)
        return self.firsts.size * (CYCLES_PER_CALL + stepping + len(self.places.rest) * each)


class PaletteExpansion(Expansion):
    def __init__(
        self, traced: Trace, packed: NDArray[Any], codes: Codes, core: Decoding, cuts: Sequence[int]
    ) -> None:
        """A micro-kernel may pad a channel's weights after each of so many equal parts."""
        super().__init__(traced, packed, codes)
        self.runs = runs_of(self._is_weight.reshape(-1, WORD_BYTES).all(axis=1), 1)
        self._core, self._addend = core, int(traced.blank[traced.places[0].min()])

        indices = codes.indices[: len(packed) * len(traced.places)].astype(np.int64)
        starts = 0 if codes.starts is None else codes.starts[: len(indices)]
        steps = self._images[:, traced.places] - traced.blank[traced.places]
        weights = codes.table[indices + starts].reshape(steps.shape)
        require(np.array_equal(steps.view(np.int8), weights), NO_PATTERN)

        for kinds in _ways_to_cut(traced.places[0], cuts):
            with suppress(Declined):
                self._lines = [_Lines(traced, each, self._bits, self._addend) for each in kinds]
                return
        raise Declined(NO_PATTERN)

    def _decoding_cycles(self) -> float:
        return sum(lines.cycles(self._core) for lines in self._lines)

    def _decode(self, b: Builder, scratch: Buffer, group: Expr) -> None:
        codes, channels = self._codes, len(self._trace.places)
        table = b.constant("table", (codes.table.astype(np.uint8) + self._addend).view(np.int8))
        starts = None if codes.starts is None else b.constant("starts", codes.starts.ravel())

        for lines in self._lines:
            packed = pack_bits(codes.indices[:, lines.columns], self._bits, np.uint16)
            indices = b.constant("weights", packed)
            unit = int(np.gcd.reduce(lines.firsts, axis=None)) or 1
            units = lines.firsts // unit
            firsts = b.constant("places", units.astype(np.min_scalar_type(units.max())))
            with b.grid(lane=channels, line=len(lines.columns)) as (lane, line):
                channel = b.bind("channel", group * channels + lane)
                own = table.address(0 if starts is None else starts[channel].cast(INT32))
                to = scratch.data.cast(Pointer(INT8)).advanced(
                    firsts[lane, line].cast(INT32) * unit
                )
                source = indices.address((channel, line, 0))
                b.call(looking_up(lines.places), lines.steps, to, source, own)


def _ways_to_cut(places: NDArray[np.intp], cuts: Sequence[int]) -> Iterator[list[NDArray[np.intp]]]:
    """A channel's weights as lines, by their lengths: equal parts, or else its unbroken runs."""
    order = np.argsort(places)
    yield from ([order.reshape(count, -1)] for count in cuts)

    runs = np.split(order, np.flatnonzero(np.diff(places[order]) > 1) + 1)
    lengths = sorted(set(map(len, runs)))
    if len(lengths) <= _MOST_LENGTHS and len(order) >= STEP * len(runs):
        yield [np.stack([run for run in runs if len(run) == length]) for length in lengths]
