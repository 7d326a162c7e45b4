"""How a graph comes closest to a budget of RAM: where to cut it, and which stages go in strips."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

from snugnet.graph.graph import Graph, Node
from snugnet.recompute.pieces import total_work
from snugnet.recompute.strips import StripChain, chains_ending, in_strips
from snugnet.schedule.rough import RoughStage, RoughStages

_LONGEST_CHAIN = 32
_PRICE_OF_EXCESS = 10
"""A layer that passes the budget by one percent is as bad as so many percent more work."""
_PRICE_OF_LAYER = 0.0005
"""As a share of the work. It stands for a new layer's flash."""


class Draft:
    """A graph, with what is known of it whatever the budget."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.stages = graph, RoughStages(graph)
        self.layers, self.work = self.stages.flow.nodes, total_work(graph)
        self._chains_ending = cache(self._chains)
        begun: set[Node] = set()
        self._begun_before = [0]
        for node in self.layers:
            begun.add(node.whole)
            self._begun_before.append(len(begun))

    def model_layers_in(self, stage: RoughStage) -> int:
        """No rewrite changes their sum, however many pieces it makes."""
        return max(self._begun_before[stage.stop] - self._begun_before[stage.first], 1)

    def chain_of(self, stage: RoughStage) -> StripChain | None:
        chains, length = self._chains_ending(stage.stop), stage.stop - stage.first
        return chains[length - 1] if length <= len(chains) else None

    def _chains(self, stop: int) -> list[StripChain]:
        return list(chains_ending(self.layers[max(stop - _LONGEST_CHAIN, 0) : stop], self.graph))


class _Treatment(NamedTuple):
    cost: float
    """As a share of the model's work."""
    strips: Sequence[range] = ()


@dataclass(frozen=True, eq=False)
class BudgetPlan:
    draft: Draft
    budget: int
    model: Draft
    """Before any rewrite."""

    @cached_property
    def treatments(self) -> dict[RoughStage, _Treatment]:
        stages = self.draft.stages.cheapest(lambda stage: self._treatment(stage).cost)
        return {stage: self._treatment(stage) for stage in stages}

    @property
    def spent(self) -> float:
        """What the draft's own rewrites cost."""
        added_layers = len(self.draft.layers) - len(self.model.layers)
        return self.draft.work / self.model.work - 1 + _PRICE_OF_LAYER * added_layers

    @property
    def owed(self) -> float:
        """What the strips cost, and the stages that are still too large."""
        return sum(treatment.cost for treatment in self.treatments.values())

    @property
    def peak(self) -> int:
        plain = (stage.peak for stage, own in self.treatments.items() if not own.strips)
        return max([self.budget, *plain])

    def graph(self) -> Graph:
        chains = {self.draft.chain_of(stage): own.strips for stage, own in self.treatments.items()}
        return in_strips(self.draft.graph, {c: own for c, own in chains.items() if c and own})

    def _treatment(self, stage: RoughStage) -> _Treatment:
        if stage.peak <= self.budget:
            return _Treatment(0)

        # At a price for each stage, one long stage would hide how many places need mending.
        excess = (stage.peak / self.budget - 1) * self.draft.model_layers_in(stage)
        is_needless = stage.peak > self.draft.stages.peak
        left_alone = _Treatment(math.inf if is_needless else _PRICE_OF_EXCESS * excess)

        before, after = (self.draft.stages.live_before[at] for at in (stage.first, stage.stop))
        chain = self.draft.chain_of(stage) if max(before, after) < self.budget else None
        strips = chain and chain.strips_within(self.budget - before, stage.peak - before)
        if not chain or not strips:
            return left_alone
        added_layers = (len(strips) - 1) * (len(chain.slides) + 2) + 2
        cost = chain.extra_work(len(strips)) / self.model.work + _PRICE_OF_LAYER * added_layers
        return min(left_alone, _Treatment(cost, strips), key=lambda each: each.cost)
