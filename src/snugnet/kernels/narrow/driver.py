"""The driver that runs a core's own GEMM on weights that it expands into scratch.

The output channels are posed as groups that share their inputs. A call expands each group once,
and then multiplies all its tiles by it, so more rows in a call make the expanding cheaper.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from numpy.typing import NDArray

from snugnet.ir.types import UINT32
from snugnet.kernels.copying import WORD_BYTES
from snugnet.kernels.filters.driver import FilterFactory, tile_call, tiled, write_tiles
from snugnet.kernels.filters.grouped import GroupedMicroKernel
from snugnet.kernels.filters.problem import FilterProblem
from snugnet.kernels.kernel import Declined, RowFrame, RowKernel, require
from snugnet.kernels.narrow.decoding import Decoding
from snugnet.kernels.narrow.expansion import Expansion, FieldExpansion, Trace, trace
from snugnet.kernels.narrow.palettes import PaletteExpansion
from snugnet.numerics.weight_codes import Codes

_GROUP_SIZES = (4, 8, 16, 32)
_MOST_COPIED_BYTES, _MOST_COPIED_SHARE = 32, 0.25
"""What a channel may keep at full width: its own constants, and a share of its codes' size."""


def expanding_kernels(
    factory: FilterFactory, core: Decoding, problem: FilterProblem
) -> Iterator[RowKernel]:
    """One for each size of group that the micro-kernel takes."""
    numbers = problem.filter
    if numbers.codes is None or numbers.result.is_float or not numbers.integer.has_byte_weights:
        return

    posed = replace(problem, filter=numbers.unpacked, is_expanded=True)
    for groups in _group_counts(problem):
        with suppress(Declined):
            micro = factory(replace(posed, groups=groups, shares_inputs=problem.groups < groups))
            assert isinstance(micro, GroupedMicroKernel)
            yield _expanding(micro, numbers.codes, core)


def _group_counts(problem: FilterProblem) -> list[int]:
    if problem.groups > 1:
        return [problem.groups]
    channels = problem.channels
    sizes = {max(n for n in range(1, most + 1) if channels % n == 0) for most in _GROUP_SIZES}
    return [channels // size for size in sorted(sizes)]


def _expanding(micro: GroupedMicroKernel, codes: Codes, core: Decoding) -> RowKernel:
    problem, inner, traced = micro.problem, tiled(micro), trace(micro)
    first = micro.pack(problem.channels_of(0))[traced.name].reshape(1, -1)
    sample = _plan(micro, traced, first, codes, core)
    allowed = _MOST_COPIED_BYTES + _MOST_COPIED_SHARE * problem.patch * codes.bits / 8
    is_small = sample.runs and sample.copied_bytes <= allowed * problem.group_channels
    require(is_small, "its padding is too large")

    def write(frame: RowFrame) -> None:
        b, rows = frame.builder, max(frame.counts)
        bound = micro.for_call(tile_call(frame, problem.width * (rows if micro.is_flat else 1)))
        own = trace(bound)
        packed = bound.pack_groups()[own.name]
        expansion = _plan(bound, own, packed, codes, core)

        words, alignment = expansion.scratch_bytes // WORD_BYTES, bound.constant_alignment
        scratch = b.scratch("expanded", UINT32, (words,), max(alignment, expansion.unit))
        weights = b.view("group_weights", scratch.data, packed.shape[1:], packed.dtype.name)
        bound.expanded = {own.name: weights.data}
        bound.prepare(b, inner.scratch_bytes(rows))
        with b.serial("group", problem.groups) as group:
            expansion.write(b, scratch, group)
            bound.expanded_group = group
            write_tiles(frame, bound)

    return RowKernel(
        f"{micro.name}-expanded",
        write,
        cycles=lambda rows: inner.cycles(rows) + problem.groups * sample.cycles,
        scratch_bytes=lambda rows: inner.scratch_bytes(rows) + sample.scratch_bytes,
        passes=lambda rows: 1,
    )


def _plan(
    micro: GroupedMicroKernel, traced: Trace, packed: NDArray[Any], codes: Codes, core: Decoding
) -> Expansion:
    with suppress(Declined):
        return FieldExpansion(traced, packed, codes, core)
    cuts = (1, micro.problem.taps_y, micro.problem.taps)
    return PaletteExpansion(traced, packed, codes, core, cuts)
