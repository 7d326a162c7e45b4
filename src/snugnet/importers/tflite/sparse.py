"""Sparse constants, which are expanded at compile time.

The stored values are the leaves of a tree with a level for each axis, and one more for each axis
that is cut into blocks.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Level:
    size: int
    """How many children each node has, where the level is dense."""
    segments: NDArray[np.int64] | None
    """Otherwise, where each node's children start among `indices`."""
    indices: NDArray[np.int64]


@dataclass(frozen=True, eq=False)
class Sparsity:
    order: tuple[int, ...]
    """The axis of each level. Those past the tensor's own are within the blocks."""
    blocked_axes: tuple[int, ...]
    levels: tuple[Level, ...]

    def expand(self, values: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
        """Raises ValueError or IndexError if the parts do not fit together."""
        if sorted(self.order) != list(range(len(shape) + len(self.blocked_axes))):
            raise ValueError(self.order)

        # Each node has a value below it, or a place among the segments of a later level.
        listed = [len(level.segments) for level in self.levels if level.segments is not None]
        most = min(math.prod(shape), max([len(values), *listed]))
        by_axis = dict(zip(self.order, self._leaves(most), strict=True))
        index = [by_axis[axis] for axis in range(len(shape))]
        for within, axis in enumerate(self.blocked_axes, len(shape)):
            index[axis] = index[axis] * self.levels[self.order.index(within)].size + by_axis[within]

        dense = np.zeros(shape, values.dtype)
        places = np.ravel_multi_index(index, shape)
        dense.reshape(-1)[places] = values[np.arange(places.size)]
        return dense

    def _leaves(self, most: int) -> list[NDArray[np.int64]]:
        """Each leaf's position on each level."""
        paths: list[NDArray[np.int64]] = []
        for level in self.levels:
            nodes = len(paths[0]) if paths else 1
            if level.segments is None:
                children = np.full(nodes, level.size)
            else:
                children = np.diff(level.segments[np.arange(nodes + 1)])
            if (total := int(children.sum(dtype=np.int64))) > most or children.min(initial=0) < 0:
                raise ValueError(total)

            numbers = np.arange(total)
            own = numbers % max(level.size, 1) if level.segments is None else level.indices[numbers]
            paths = [*(np.repeat(path, children) for path in paths), own]
        return paths
