"""Operators that read or write where a tensor of integers says.

A negative index counts from the end. One that is still out of range reads the nearest element, and
writes nothing.
"""

from collections.abc import Sequence
from typing import Literal

from snugnet.graph.tensor import Tensor
from snugnet.ops.compose import indexing
from snugnet.ops.compose.spectra import gathered_frames
from snugnet.ops.elementwise import arithmetic
from snugnet.ops.movement.dynamic_slice import ReplaceSlice, SliceAt
from snugnet.ops.movement.embedding import Embedding
from snugnet.ops.movement.gather import GatherElements
from snugnet.ops.movement.scatter import Merge, overwrite
from snugnet.sketch import checks
from snugnet.sketch.builder import FLOAT, SketchBuilder, is_literal, own_literal
from snugnet.sketch.operators.weights import check_channel_scales
from snugnet.sketch.scales import is_quantized
from snugnet.sketch.tensors import Operand, SketchTensor, describe
from snugnet.support.errors import InputError, UnsupportedError

_MERGES: dict[str, Merge] = {"replace": overwrite, "add": arithmetic.add}


def gather(g: SketchBuilder, x: Operand, indices: Operand, axis: int = 0) -> Tensor:
    """As NumPy's `take`."""
    source = g.value_or_literal(x)
    along = checks.axis(axis, len(source.shape))
    picks = _indices(g, indices, source.shape[along])
    framed = gathered_frames(g, source, picks, along) if picks.dtype.kind == "i" else None
    return framed or indexing.gather_along(g, source, picks, along)


def embedding(g: SketchBuilder, table: Operand, indices: Operand) -> Tensor:
    """Rows of a constant table, as float32. An int8 table may have a scale for each row."""
    rows = own_literal(table) if is_literal(table) else g.weights(table)
    if rows.data is None or not rows.shape or not (rows.is_float or is_quantized(rows)):
        raise InputError("the table must be a constant of floats or quantized integers.")
    check_channel_scales(rows, rows.shape[0])
    operator = Embedding(g.converted(rows, FLOAT))
    return indexing.embed(g, operator, _indices(g, indices, rows.shape[0]))


def gather_elements(g: SketchBuilder, x: SketchTensor, indices: Operand, axis: int) -> Tensor:
    """As NumPy's `take_along_axis`. The result has the shape of the indices."""
    along = checks.axis(axis, len((source := g.value(x)).shape))
    return g.add(GatherElements(along), source, _indices(g, indices, source.shape[along]))


def gather_nd(g: SketchBuilder, x: SketchTensor, indices: Operand) -> Tensor:
    """The last axis of the indices holds a position on each of the first axes."""
    return indexing.gather_points(g, g.value(x), _indices(g, indices))


def scatter_nd(
    g: SketchBuilder,
    x: SketchTensor,
    indices: Operand,
    updates: Operand,
    merge: Literal["replace", "add"] = "replace",
) -> Tensor:
    """A copy of `x`, in which what `gather_nd` would read has the updates, in their order."""
    (source, values), places = g.operands(x, updates), _indices(g, indices)
    if checks.choice("merge", merge, *_MERGES) == "add" and is_quantized(g.numbers(x)[0]):
        raise UnsupportedError("it cannot add quantized updates. Dequantize them first.")
    if values.shape != (shape := indexing.picked_shape(source, places)):
        raise InputError(f"the updates must be shaped {shape}, not {values.shape}.")
    return indexing.scatter_points(g, _MERGES[merge], source, places, g.recoded(values, source))


def slice_at(g: SketchBuilder, x: SketchTensor, starts: Operand, shape: Sequence[int]) -> Tensor:
    """A block whose start on each axis is known only at run time. It is moved inside if need be."""
    return g.add(SliceAt(checks.shape(shape)), g.value(x), _indices(g, starts))


def replace_slice(g: SketchBuilder, x: SketchTensor, block: Operand, starts: Operand) -> Tensor:
    """A copy of `x` with a new block, placed as for `slice_at`. State is changed in place."""
    source, values = g.operands(x, block)
    return g.add(ReplaceSlice(), source, g.recoded(values, source), _indices(g, starts))


def _indices(g: SketchBuilder, given: Operand, extent: int | None = None) -> Tensor:
    indices = g.value_or_literal(given)
    if indices.dtype.kind not in "iu" or is_quantized(indices):
        raise InputError(f"indices are integers with no scale, not {describe(indices)}.")
    if extent is not None and indices.data is not None:
        for end in (indices.data.min(), indices.data.max()):
            checks.integer("an index", int(end), -extent, extent - 1)
    return indices
