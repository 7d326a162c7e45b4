"""Moves to positions that are known at compile time."""

from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise

from snugnet.graph.builder import GraphBuilder
from snugnet.graph.shapes import MisfitError, broadcast
from snugnet.graph.tensor import Shape, Tensor
from snugnet.ops.movement.concatenate import Concatenate
from snugnet.ops.movement.remap import Remap
from snugnet.ops.movement.slice import Slice
from snugnet.ops.movement.transpose import Transpose

_BLOCK_ROWS_OUT = Transpose((0, 1, 3, 2, 4))


def slice_axes(g: GraphBuilder, x: Tensor, taken: Mapping[int, range]) -> Tensor:
    """`taken` is by axis. The other axes stay whole."""
    ranges = [taken.get(axis, range(extent)) for axis, extent in enumerate(x.shape)]
    if ranges == list(map(range, x.shape)):
        return x
    # The step of a single position must not keep a slice from being a view.
    return g.add(Slice(tuple(range(r[0], r[0] + 1) if len(r) == 1 else r for r in ranges)), x)


def stack(g: GraphBuilder, parts: Sequence[Tensor], axis: int) -> Tensor:
    """Join tensors of one shape along a new axis."""
    apart = (g.reshape(part, (*part.shape[:axis], 1, *part.shape[axis:])) for part in parts)
    return g.add(Concatenate(axis), *apart)


def consecutive(sizes: Sequence[int], extent: int) -> list[range]:
    """The ranges that split an axis into parts of these sizes."""
    if sum(sizes) != extent or min(sizes, default=0) < 0:
        raise MisfitError(f"the sizes {list(sizes)} are not the parts of {extent}")
    return [range(*ends) for ends in pairwise(accumulate(sizes, initial=0))]


def transpose_matrices(g: GraphBuilder, x: Tensor) -> Tensor:
    """Swap the last two axes."""
    if (rank := len(x.shape)) < 2:
        raise MisfitError(f"{list(x.shape)} is no matrix")
    return g.add(Transpose((*range(rank - 2), rank - 1, rank - 2)), x)


def tile(g: GraphBuilder, x: Tensor, shape: Shape) -> Tensor:
    """Repeat each axis until it has its extent in the shape."""
    pairs = zip(x.shape, shape, strict=True)
    return g.add(Remap(tuple(tuple(range(old)) * (new // old) for old, new in pairs)), x)


def broadcast_to(g: GraphBuilder, x: Tensor, shape: Shape) -> Tensor:
    if broadcast(x.shape, shape) != shape:
        raise MisfitError(f"{list(x.shape)} does not broadcast to {list(shape)}")
    return tile(g, g.with_rank(x, len(shape)), shape)


def depth_to_space(g: GraphBuilder, x: Tensor, down: int, across: int) -> Tensor:
    """Spread each pixel's channels over a block of pixels."""
    batch, height, width, depth = x.shape
    if min(down, across) < 1 or depth % (down * across):
        raise MisfitError(f"blocks of {down}x{across} do not divide {depth} channels")
    blocks = g.add(_BLOCK_ROWS_OUT, g.reshape(x, (batch, height, width, down, depth // down)))
    return g.reshape(blocks, (batch, height * down, width * across, depth // down // across))


def space_to_depth(g: GraphBuilder, x: Tensor, down: int, across: int) -> Tensor:
    batch, height, width, depth = x.shape
    if min(down, across) < 1 or height % down or width % across:
        raise MisfitError(f"blocks of {down}x{across} do not divide {height}x{width} pixels")
    height, width = height // down, width // across
    blocks = g.add(_BLOCK_ROWS_OUT, g.reshape(x, (batch, height, down, width, across * depth)))
    return g.reshape(blocks, (batch, height, width, down * across * depth))
