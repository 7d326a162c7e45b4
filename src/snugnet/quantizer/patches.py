"""Im2col: what a layer's weights multiply, as [groups, positions, depth]."""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from snugnet.quantizer.network import Array


def dense_patches(source: Array, depth: int) -> Array:
    return source.reshape(1, -1, depth)


def convolution_patches(
    source: Array,
    taps: Sequence[int],
    strides: Sequence[int],
    dilations: Sequence[int],
    pads: Sequence[tuple[int, int]],
    groups: int,
) -> Array:
    """The source is [batch, ..., channels]. The others have an entry for each axis between."""
    rank = len(taps)
    spans = [(count - 1) * dilation + 1 for count, dilation in zip(taps, dilations, strict=True)]
    padded = np.pad(source, [(0, 0), *pads, (0, 0)]) if np.any(pads) else source
    grouped = padded.reshape(*padded.shape[:-1], groups, -1)

    # The windows' axes are the batch, the positions, the group, its channels, and the taps.
    windows = sliding_window_view(grouped, spans, tuple(range(1, rank + 1)))
    steps = [slice(None, None, step) for step in (1, *strides, 1, 1, *dilations)]
    order = (rank + 1, *range(rank + 1), *range(rank + 3, 2 * rank + 3), rank + 2)
    depth = int(np.prod(taps)) * grouped.shape[-1]
    return np.reshape(windows[tuple(steps)].transpose(order), (groups, -1, depth))
