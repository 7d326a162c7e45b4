"""Gathers, scatters and scans on tensors of any rank. Their operators each take one layout."""

import math
from dataclasses import replace

from snugnet.graph.builder import GraphBuilder, Like
from snugnet.graph.shapes import MisfitError
from snugnet.graph.tensor import Shape, Tensor
from snugnet.numerics.stored_weights import halved
from snugnet.ops.movement.embedding import Embedding
from snugnet.ops.movement.gather import Gather, GatherElements
from snugnet.ops.movement.scatter import Merge, ScatterPoints
from snugnet.ops.reduction.cumulative import Cumulate
from snugnet.ops.reduction.top_k import TopPositions


def gather_along(g: GraphBuilder, x: Tensor, indices: Tensor, axis: int, batch: int = 0) -> Tensor:
    """As NumPy's `take`. The data and the indices share their first `batch` axes."""
    if not 0 <= batch <= axis or x.shape[:batch] != indices.shape[:batch]:
        raise MisfitError(f"its inputs do not share {batch} batch axes before axis {axis}")
    parts = (x.shape[:batch], x.shape[batch:axis], x.shape[axis : axis + 1], x.shape[axis + 1 :])
    result = _gather(g, g.reshape(x, [math.prod(part) for part in parts]), indices)
    return g.reshape(result, x.shape[:axis] + indices.shape[batch:] + x.shape[axis + 1 :])


def embed(g: GraphBuilder, embedding: Embedding, indices: Tensor) -> Tensor:
    """As `gather_along` the first axis of a table of any rank."""
    table = embedding.table
    rows = halved(g.reshape(table, (table.shape[0], math.prod(table.shape[1:]))))
    picks, like = g.reshape(indices, (indices.count,)), None if embedding.gives_floats else table
    picked = g.add(replace(embedding, table=rows), picks, like=like)
    return g.reshape(picked, (*indices.shape, *table.shape[1:]))


def gather_points(g: GraphBuilder, x: Tensor, indices: Tensor, batch: int = 0) -> Tensor:
    """The last axis of the indices holds a position on each of the data's next axes."""
    shape, stop = picked_shape(x, indices, batch), batch + indices.shape[-1]
    parts = (math.prod(x.shape[:batch]), 1, *x.shape[batch:stop], math.prod(x.shape[stop:]))
    return g.reshape(_gather(g, g.reshape(x, parts), indices), shape)


def _gather(g: GraphBuilder, x: Tensor, indices: Tensor) -> Tensor:
    batch, _, *indexed, _ = x.shape
    picks = indices.count // batch // len(indexed)
    return g.add(Gather(), x, g.reshape(indices, (batch, picks, len(indexed))))


def scatter_points(
    g: GraphBuilder, merge: Merge, x: Tensor, indices: Tensor, updates: Tensor
) -> Tensor:
    """The last axis of the indices holds a position on each of the data's first axes."""
    if updates.count != math.prod(picked_shape(x, indices)):
        raise MisfitError(f"updates of {list(updates.shape)} do not fit the indices")
    depth = indices.shape[-1]
    picks, inner = indices.count // depth, math.prod(x.shape[depth:])
    shapes = ((*x.shape[:depth], inner), (picks, depth), (picks, inner))
    inputs = map(g.reshape, (x, indices, updates), shapes)
    return g.reshape(g.add(ScatterPoints(merge), *inputs), x.shape)


def picked_shape(x: Tensor, indices: Tensor, batch: int = 0) -> Shape:
    is_inside = len(indices.shape) > batch and batch + indices.shape[-1] <= len(x.shape)
    if not is_inside or x.shape[:batch] != indices.shape[:batch]:
        raise MisfitError(f"indices of {list(indices.shape)} name no places in {list(x.shape)}")
    return indices.shape[:-1] + x.shape[batch + indices.shape[-1] :]


def top_elements(
    g: GraphBuilder, x: Tensor, count: int, is_largest: bool = True, like: Like | None = None
) -> list[Tensor]:
    """The best values along the last axis, and their positions, whose type `like` gives."""
    positions = g.add(TopPositions(count, is_largest), x, like=like)
    return [g.add(GatherElements(len(x.shape) - 1), x, positions), positions]


def cumulate(
    g: GraphBuilder, operator: Cumulate, x: Tensor, axis: int, like: Like | None = None
) -> Tensor:
    outer, inner = math.prod(x.shape[:axis]), math.prod(x.shape[axis + 1 :])
    lines = g.add(operator, g.reshape(x, (1, outer, x.shape[axis], inner)), like=like)
    return g.reshape(lines, x.shape)
