"""The graph passes in order, from an imported model to the graphs that get scheduled."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

from snugnet.graph.control import in_subgraphs
from snugnet.graph.graph import Graph, Node
from snugnet.graph.passes.choose_rows import choose_rows
from snugnet.graph.passes.feed_back import feed_back
from snugnet.graph.passes.fold_neighbours import fold_neighbours
from snugnet.graph.passes.protect_carried import protect_carried
from snugnet.graph.passes.protect_from_updates import protect_from_updates
from snugnet.graph.passes.read_by_rows import read_by_rows
from snugnet.graph.passes.remove_unused import remove_unused
from snugnet.graph.passes.separate_joins import separate_joins
from snugnet.graph.passes.stream_input import stream_input
from snugnet.graph.passes.time_as_rows import long_filters_as_one_row, time_as_rows
from snugnet.graph.structure import is_layout
from snugnet.graph.tensor import Shape
from snugnet.kernels.filters.over_input import overlapping_panel_bytes
from snugnet.ops.attention.heads import by_heads
from snugnet.ops.channels.dropping import drop_constant_channels
from snugnet.ops.elementwise.fusion import fuse_elementwise
from snugnet.ops.image.fusion import fuse_pixel_work
from snugnet.ops.image.sample_first import sample_first
from snugnet.ops.integer_ends import with_integer_ends
from snugnet.ops.linear.bands import keep_bands
from snugnet.ops.linear.convolution import Convolution
from snugnet.ops.linear.covering_filters import flatten_covering_filters
from snugnet.ops.linear.dense_with_panel import widening_over_inputs
from snugnet.ops.linear.flash_price import price_flash
from snugnet.ops.linear.fold_into_products import fold_into_products
from snugnet.ops.linear.history_filters import histories_as_rows
from snugnet.ops.linear.hops import hops_as_rows
from snugnet.ops.linear.shared_weights import mark_shared_weights, separate_shared_products
from snugnet.ops.linear.volumes import stack_volumes
from snugnet.ops.movement.long_padding import long_padding_as_rows, streaming_long_windows
from snugnet.ops.movement.margins import margins_beside_inputs
from snugnet.ops.movement.merging import merge_moves
from snugnet.ops.recurrent.steps_as_rows import steps_as_rows
from snugnet.ops.signal.spectra.fusion import fuse_spectra
from snugnet.ops.signed_bytes import with_signed_bytes
from snugnet.ops.window.turning import has_wide_layers, on_its_side
from snugnet.options import Options
from snugnet.recompute.ladder import leaner_graphs
from snugnet.recompute.thin_rows import with_thinner_rows
from snugnet.schedule.choice import Rewrites
from snugnet.schedule.layer_functions import distinct_constants
from snugnet.schedule.rough import RoughStages
from snugnet.schedule.steps import Layer
from snugnet.sliding.signal import Signal, signal_of, taking_rows
from snugnet.sliding.trimming import trim_rows
from snugnet.sliding.variants import keeping_window, sharing_rows
from snugnet.support.errors import InputError
from snugnet.support.limits import LimitError
from snugnet.targets.target import Target

_WORTH_TURNING, _WORTH_DIVIDING = 0.95, 0.9
"""The share of the RAM that a variant must promise. Divided layers also take more flash."""
_EFFORT_OF_VARIANTS = 2_000_000
"""Of their estimates together. To search and place a variant takes about ten times as long."""


@dataclass(frozen=True)
class PreparedModel:
    """A model after the passes that do not depend on its schedule."""

    whole: Graph
    """Simplified, with all its channels and rows. With a hop too, it takes a whole window."""
    signal: Signal | None
    """With a hop: the rows of the window."""
    untrimmed: Graph
    trimmed: Graph
    """Without the rows that no output needs."""
    dropped_multiplies: int
    """The multiplies of channels that are provably constant, or that nothing depends on."""

    @property
    def unread_multiplies(self) -> int:
        return self.untrimmed.multiplies - self.trimmed.multiplies

    def for_gpu(self) -> Graph:
        """A launch for a few rows takes a GPU about as long as one for a whole window."""
        return keeping_window(self.trimmed, self.signal) if self.signal else self.trimmed

    def variants(self, target: Target) -> list[Graph]:
        """Windows share untrimmed rows. With the trimmed model too, no hop is slower than it."""
        if self.signal is None:
            return [_with_pixel_passes(self.trimmed, target)]
        sharing = sharing_rows(_fused(self.untrimmed, target), self.signal)
        if self.trimmed is self.untrimmed:
            return sharing
        return [keeping_window(_fused(self.trimmed, target), self.signal), *sharing]


def with_interface(graph: Graph, options: Options) -> Graph:
    """The model with the inputs and outputs that the options give it."""
    graph = feed_back(graph, options.state)
    if not options.integer_io:
        return graph

    graph, left = with_integer_ends(graph)
    if left and not any(end.quantization for end in (*graph.inputs, *graph.outputs)):
        reasons = "".join(f"\n  {reason}" for reason in left)
        raise InputError(
            f"--integer-io finds no conversion at the model's ends:{reasons}\n"
            "Leave the option out, or make an integer model with `snugnet quantize`."
        )
    for reason in left:
        logging.getLogger("snugnet").warning("note: %s", reason)
    return graph


def prepare(source: Graph, target: Target, options: Options, *, folds: bool) -> PreparedModel:
    """Without `folds`, every operator stays a layer of its own."""
    whole = graph = _simplified(source) if folds else separate_joins(remove_unused(source))
    signal = None if options.hop is None else signal_of(graph, options.hop)
    if signal:
        graph = _simplified(taking_rows(graph, signal))
    elif folds and (sampled := _sampled_first(graph, target)) is not graph:
        whole = graph = _simplified(sampled)

    if not target.gpu_dialect:
        graph = fold_into_products(with_signed_bytes(graph))
    if options.drops_channels:
        graph = drop_constant_channels(graph, target.channel_group)
    dropped = whole.multiplies - graph.multiplies

    if not target.gpu_dialect:
        graph = long_filters_as_one_row(_banded(graph, target))
    trimmed = _trimmed(graph, options) if folds and options.trims_rows else graph
    return PreparedModel(whole, signal, graph, trimmed, dropped)


def schedulable(variant: Graph, target: Target, options: Options) -> Graph:
    graph = separate_shared_products(variant, partial(_measure, target))
    graph = protect_from_updates(replace(graph, keeps_inputs=options.keep_inputs))
    if options.stream_input:
        graph = stream_input(graph)
    graph = stack_volumes(histories_as_rows(flatten_covering_filters(margins_beside_inputs(graph))))
    return price_flash(steps_as_rows(long_padding_as_rows(graph)))


def with_less_scratch(graph: Graph, target: Target) -> list[Graph]:
    """A schedulable graph, and a variant whose dense layers widen in place, if that may pay."""

    def panel_of(node: Node) -> int:
        is_dense = isinstance(node.operator, Convolution) and node.output.rows == 1
        if not is_dense:
            return 0
        return overlapping_panel_bytes(target.kernels.matmul_for, node, target.kernels_for(node)[0])

    return [graph, *filter(None, [widening_over_inputs(graph, panel_of)])]


def streamable(graph: Graph) -> Graph:
    graph = histories_as_rows(hops_as_rows(time_as_rows(graph)))
    return read_by_rows(choose_rows(long_padding_as_rows(graph)))


def rewrites_of(variants: Sequence[Graph], target: Target, options: Options) -> Rewrites:
    def thinner() -> Iterator[Graph]:
        return _thinner(variants[0], target, options) if options.hop is None else iter(())

    if not options.recomputes:
        return Rewrites(streamable, thinner)
    return Rewrites(streamable, thinner, partial(leaner_graphs, channel_group=target.channel_group))


def _thinner(best: Graph, target: Target, options: Options) -> Iterator[Graph]:
    """Each promises no more RAM than the one before. Rows that are pushed lie as they arrive."""

    def turned(graph: Graph) -> list[Graph]:
        return [on_its_side(graph)] if has_wide_layers(graph) and not options.stream_input else []

    @cache
    def stages_of(graph: Graph) -> RoughStages:
        return RoughStages(streamable(schedulable(graph, target, options)))

    effort = 0
    for rewrite, worth in (
        (turned, _WORTH_TURNING),
        (by_heads, _WORTH_DIVIDING),
        (with_thinner_rows, _WORTH_DIVIDING),
        (streaming_long_windows, 1),
    ):
        for variant in rewrite(best):
            if options.stream_input and _pushed_rows(variant) != _pushed_rows(best):
                continue
            with suppress(LimitError):
                if (effort := effort + stages_of(variant).effort) > _EFFORT_OF_VARIANTS:
                    return
                if stages_of(variant).peak <= stages_of(best).peak * worth:
                    best = variant
                    yield schedulable(variant, target, options)


def _simplified(graph: Graph) -> Graph:
    graph = protect_carried(in_subgraphs(remove_unused(graph), _simplified))
    return mark_shared_weights(separate_joins(merge_moves(fuse_spectra(fold_neighbours(graph)))))


def _banded(graph: Graph, target: Target) -> Graph:
    def cycles_of(node: Node) -> float:
        return target.kernels.kernels_for(node)[0].cycles(node.output.height)

    return keep_bands(in_subgraphs(graph, partial(_banded, target=target)), cycles_of)


def _measure(target: Target, node: Node) -> tuple[float, frozenset[bytes]]:
    kernel = target.kernels.kernels_for(node)[0]
    return kernel.cycles(node.output.rows), distinct_constants(Layer(node, kernel))


def _fused(graph: Graph, target: Target) -> Graph:
    graph = in_subgraphs(graph, partial(_fused, target=target))
    return fuse_elementwise(graph, prefers_vectors=target.prefers_vectors)


def _with_pixel_passes(graph: Graph, target: Target) -> Graph:
    return fuse_pixel_work(_fused(graph, target), partial(_cycles, target))


def _sampled_first(graph: Graph, target: Target) -> Graph:
    """On a CPU, picking pixels may cost more than the vectors of work that it saves."""

    def cycles(layers: Graph) -> float:
        if target.gpu_dialect:
            return 0
        return _cycles(target, _with_pixel_passes(_simplified(layers), target))

    return sample_first(graph, cycles)


def _cycles(target: Target, graph: Graph) -> float:
    layers = (node for node in graph.nodes if not is_layout(node))
    return sum(target.kernels.kernels_for(node)[0].cycles(node.output.rows) for node in layers)


def _trimmed(graph: Graph, options: Options) -> Graph:
    """A streamed input keeps its rows, which depend on the nodes that read it."""
    if (trimmed := trim_rows(graph)) is graph:
        return graph
    trimmed = _simplified(trimmed)
    changes_rows = options.stream_input and _pushed_rows(trimmed) != _pushed_rows(graph)
    return graph if changes_rows else trimmed


def _pushed_rows(graph: Graph) -> tuple[Shape, dict[str, Any]]:
    source = stream_input(graph).nodes[0]
    return source.output.shape, vars(source.operator)
