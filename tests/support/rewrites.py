"""Rewrite graphs at random, whether or not that saves RAM, so that small graphs reach each pass."""

import math
import random
from contextlib import ExitStack, contextmanager
from itertools import pairwise
from unittest import mock

from snugnet.graph.regions import Regions
from snugnet.ops.attention.heads import by_heads
from snugnet.ops.window.turning import on_its_side
from snugnet.preparation import PreparedModel
from snugnet.recompute.blocks import block_rewrites, blocks_of, with_blocks
from snugnet.recompute.pieces import in_order
from snugnet.recompute.second_pass import SecondPasses
from snugnet.recompute.strips import chains_ending, in_strips
from snugnet.recompute.thin_rows import with_thinner_rows
from snugnet.schedule.order import order_nodes
from support.verify import verify


def layers_of(graph):
    return order_nodes(graph, Regions(graph))


def some_second_pass(graph, rng):
    passes = SecondPasses(graph, Regions(graph))
    options = [each for layer in layers_of(graph) for each in passes.around([layer])]
    return options and rng.choice(options).applied(graph)


def some_block(graph, rng):
    rewrites = block_rewrites(rng.choice([1, 2, 4]))
    options = [with_blocks(graph, [block], each) for block in blocks_of(graph) for each in rewrites]
    return any(options) and rng.choice(list(filter(None, options)))


def some_strips(graph, rng):
    layers = layers_of(graph)
    chains = [c for stop in range(len(layers)) for c in chains_ending(layers[: stop + 1], graph)]
    if not (chains := [chain for chain in chains if chain.result.shape[2] > 1]):
        return None
    (chain,) = rng.choices(chains, [len(chain.slides) ** 2 for chain in chains])
    width = chain.result.shape[2]
    seams = sorted(rng.sample(range(1, width), min(rng.randint(1, 3), width - 1)))
    return in_strips(graph, {chain: [range(*ends) for ends in pairwise([0, *seams, width])]})


@contextmanager
def rewriting_at_random(seed, *, turns):
    """`--optimize ram` then takes the result. It gives a list, for the rewrites that were made."""
    made, variants = [], PreparedModel.variants

    def leaner_graphs(graph, channel_group):
        rng, graph = random.Random(seed), in_order(graph, layers_of(graph))
        verify(graph)
        for rewrite in (some_second_pass, some_block, some_second_pass, some_strips):
            if rng.random() < 0.8 and (rewritten := rewrite(graph, rng)):
                verify(graph := rewritten)
                made.append(rewrite)
        return [(graph, 0)] if made else []

    def thinner_variants(model, target):
        graphs = variants(model, target)
        if model.signal:
            return graphs
        graph = on_its_side(graphs[0]) if turns else graphs[0]
        for divided in (by_heads, with_thinner_rows):
            graph = random.Random(seed).choice(divided(graph) or [graph])
        return [graph]

    with ExitStack() as patches:
        patches.enter_context(mock.patch("snugnet.preparation.leaner_graphs", leaner_graphs))
        patches.enter_context(mock.patch("snugnet.schedule.choice._WORTH_RECOMPUTING", math.inf))
        patches.enter_context(mock.patch.object(PreparedModel, "variants", thinner_variants))
        yield made
