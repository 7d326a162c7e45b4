"""A float matrix times a vector: tiles of one pixel, whose sums start from the output."""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snugnet.ir import Buffer, Builder, Expr
from snugnet.kernels.filters.matvec import MatvecMicroKernel, MatvecProblem
from snugnet.kernels.floats.blocks import ChannelBlock
from snugnet.kernels.floats.filter import TileChooser
from snugnet.kernels.floats.tiles import Geometry, Tiles, routine_for
from snugnet.kernels.floats.weights import FpuWeights


class TiledMatvec(MatvecMicroKernel):
    name = "fpu"

    def __init__(self, problem: MatvecProblem, kind: type[Tiles], form: FpuWeights) -> None:
        super().__init__(problem)
        self._parts = _matvec_parts(kind, form, problem.channels, problem.length)
        self.alignment = form.alignment

    def pack(self, matrix: NDArray[Any]) -> NDArray[Any]:
        blocks = [part.block for part in self._parts for _ in range(part.blocks)]
        rows = np.split(matrix, np.cumsum([block.channels for block in blocks])[:-1])
        words = np.concatenate([block.pack(own) for block, own in zip(blocks, rows, strict=True)])
        return np.pad(words, (0, -words.nbytes % self.alignment // words.itemsize))

    def cycles(self) -> float:
        return sum(part.cycles() + part.call_cycles() for part in self._parts)

    def accumulate(
        self, b: Builder, sums: Buffer, vector: Expr, packed: Expr, *, is_aligned: bool
    ) -> None:
        channel = word = 0
        for part in self._parts:
            b.call(routine_for(part), sums.address(channel), vector, packed.advanced(word))
            channel += part.blocks * part.block.channels
            word += part.blocks * part.block.words


@lru_cache(maxsize=256)
def _matvec_parts(kind: type[Tiles], form: FpuWeights, channels: int, length: int) -> list[Tiles]:
    geometry = Geometry(length, channels, tap_pitch=length)
    chooser = TileChooser(kind, geometry, ChannelBlock(form, channels, length, None))
    return list(chooser.parts(chooser.best(1)[1], [range(1)]))
