"""Import rules for the operators that repeat or reverse the positions along each axis."""

from collections.abc import Iterable

from snugnet.graph.graph import Node
from snugnet.graph.structure import View, reshaped
from snugnet.graph.tensor import Tensor
from snugnet.importers.refusals import MalformedError, check_tabulated
from snugnet.importers.tflite.operation import ANY, Operation, Rule
from snugnet.ops.remap import Remap

_SYMMETRIC = 1


def _remapped(op: Operation, source: Tensor, sources: Iterable[Iterable[int]]) -> list[Node]:
    op.expect_unchanged_type(source)
    check_tabulated(op.output.shape)
    positions = tuple(map(tuple, sources))
    is_unmoved = positions == tuple(tuple(range(extent)) for extent in source.shape)
    return [op.node(View() if is_unmoved else Remap(positions), source)]


def _repeated(op: Operation, source: Tensor) -> list[Node]:
    extents = zip(source.shape, op.output.shape, strict=True)
    return _remapped(op, source, ([*range(old)] * (new // old) for old, new in extents))


def broadcast(op: Operation, source: Tensor) -> list[Node]:
    """The nodes that spread a tensor over the output's shape."""
    op.expect_broadcast(source, op.output)
    shape = (1,) * (len(op.output.shape) - len(source.shape)) + source.shape
    view = reshaped(source, shape, op.origin)
    return [view, *_repeated(op, view.output)]


def broadcast_to(op: Operation) -> list[Node]:
    op.expect_output_shape(tuple(op.integers(1)))
    return broadcast(op, op.input(0))


def tile(op: Operation) -> list[Node]:
    source, counts = op.input(0), op.integers(1)
    if len(counts) != len(source.shape):
        raise MalformedError(f"{counts} cannot repeat {len(source.shape)} axes")
    op.expect_output_shape(tuple(n * count for n, count in zip(source.shape, counts, strict=True)))
    return _repeated(op, source)


def reverse(op: Operation) -> list[Node]:
    source, axes = op.input(0), op.axes(1)
    op.expect_output_shape(source.shape)
    sources = (range(n)[:: -1 if axis in axes else 1] for axis, n in enumerate(source.shape))
    return _remapped(op, source, sources)


def mirror_pad(op: Operation) -> list[Node]:
    source, skips_edge = op.input(0), op.options.get("Mode") != _SYMMETRIC
    check_tabulated(source.shape)
    sources = []
    for extent, (before, after) in zip(source.shape, op.paddings(), strict=True):
        if max(before, after) + skips_edge > extent:
            raise MalformedError(f"{extent} elements have no mirror image of {max(before, after)}")
        inside = range(extent)
        left, right = inside[skips_edge:][:before], inside[::-1][skips_edge:][:after]
        sources.append([*reversed(left), *inside, *right])
    return _remapped(op, source, sources)


RULES = {
    "BROADCAST_TO": Rule(broadcast_to, ANY),
    "MIRROR_PAD": Rule(mirror_pad, ANY, "Reflecting or symmetric."),
    "REVERSE_V2": Rule(reverse, ANY, "Any axes."),
    "TILE": Rule(tile, ANY),
}
