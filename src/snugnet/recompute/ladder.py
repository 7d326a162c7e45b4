"""Graphs that take less and less RAM, for more and more work.

The budget falls step by step. For each, the costliest stage gets the rewrite that helps most for
its work, until none helps. Strips are chosen anew each time, since their widths follow the budget.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import islice

from snugnet.graph.graph import Graph, Node
from snugnet.graph.regions import Regions
from snugnet.ops.linear.convolution import Convolution
from snugnet.recompute.blocks import Block, BlockRewrite, block_rewrites, blocks_of, with_blocks
from snugnet.recompute.pieces import in_order
from snugnet.recompute.plans import BudgetPlan, Draft
from snugnet.recompute.second_pass import SecondPass, SecondPasses
from snugnet.schedule.order import order_nodes
from snugnet.schedule.rough import RoughStage, RoughStages
from snugnet.support.limits import LimitError

MOST_WORK = 1.5
"""Times the model's own. It bounds the multiplies too."""
_MOST_ADDED_LAYERS, _MOST_ADDED_TURNS = 160, 8000
"""These bound the flash that is added, and the time that compiling takes."""
_BYTES_PER_ADDED_LAYER = 48
"""What each added layer must save, on average."""
_LONGEST_STEP, _SHORTEST_STEP, _LEAST_SAVING = 0.12, 0.02, 128
"""Shares of the RAM, and bytes."""
_STEP_TO_FLOOR = 0.4
"""The inputs and outputs set a floor. A step goes at most this share of the way there."""
_TRIALS_OF_A_KIND = 3
_LAYERS_BEFORE = 2
"""What a stage starts from may have taken the place of a waiting tensor just before it."""
_EFFORT = 7_000_000
"""In the units of `RoughStages.effort`."""


def leaner_graphs(graph: Graph, channel_group: int) -> Iterator[tuple[Graph, int]]:
    """Each with an estimate of its bytes. The graph has been rewritten to stream."""
    return _Ladder(graph, channel_group).rungs()


class _Ladder:
    def __init__(self, graph: Graph, channel_group: int) -> None:
        layers = order_nodes(graph, Regions(graph), everywhere=True)
        self._given, self._model = graph, Draft(in_order(graph, layers))
        self._effort_left = _EFFORT - self._model.stages.effort
        self._rewrites = block_rewrites(channel_group)
        self._trials = cache(self._trials_for)
        self._with_second_pass = cache(self._second_pass_in)
        self._with_blocks = cache(self._blocks_in)

    def rungs(self) -> Iterator[tuple[Graph, int]]:
        model, live = self._model, self._model.stages.live_before
        if self._effort_left < 0 or not model.layers:
            return
        floor = max(live[0], live[len(model.layers)])
        reached = BudgetPlan(model, model.stages.peak, model)
        least, stride = reached.budget, _LONGEST_STEP
        if least <= RoughStages(self._given).peak * (1 - _SHORTEST_STEP):
            yield model.graph, least  # Its order alone is better.

        while self._effort_left > 0:
            step = int(min(stride * reached.budget, _STEP_TO_FLOOR * (reached.budget - floor)))
            if step < max(_SHORTEST_STEP * reached.budget, _LEAST_SAVING):
                return
            plan = self._improved(BudgetPlan(reached.draft, reached.budget - step, model))
            draft = self._drafted(plan.graph()) if plan.peak < reached.budget - step / 2 else None
            if draft is None or not self._is_worth_it(draft):
                stride = step / reached.budget / 2
                continue

            if draft.stages.peak <= least * (1 - _SHORTEST_STEP):
                least = draft.stages.peak
                yield draft.graph, least
            reached = BudgetPlan(plan.draft, min(plan.peak, least), model)

    def _is_worth_it(self, draft: Draft) -> bool:
        model = self._model
        added_layers = len(draft.layers) - len(model.layers)
        return model.stages.peak - draft.stages.peak >= _BYTES_PER_ADDED_LAYER * added_layers

    def _improved(self, plan: BudgetPlan) -> BudgetPlan:
        while plan.owed > 0:
            stages = sorted(plan.treatments, key=lambda stage: -plan.treatments[stage].cost)
            offers = (self._better(plan, stage) for stage in stages if plan.treatments[stage].cost)
            if (better := next(filter(None, offers), None)) is None:
                break
            plan = better
        return plan

    def _better(self, plan: BudgetPlan, stage: RoughStage) -> BudgetPlan | None:
        def gain_for_work(trial: BudgetPlan) -> float:
            return (plan.owed - trial.owed) / max(trial.spent - plan.spent, 1e-6)

        drafts = self._trials(plan.draft, stage)
        trials = (BudgetPlan(draft, plan.budget, self._model) for draft in drafts)
        return max((x for x in trials if gain_for_work(x) > 1), key=gain_for_work, default=None)

    def _trials_for(self, draft: Draft, stage: RoughStage) -> list[Draft]:
        """Of each kind of rewrite, the few that look best for a stage."""
        layers = draft.layers[stage.first : stage.stop]
        near = draft.layers[max(stage.first - _LAYERS_BEFORE, 0) : stage.stop]
        passes = list(SecondPasses(draft.graph, draft.stages.flow.regions).around(near))
        likely = [
            *sorted(passes, key=lambda each: -each.saving_for_work)[:_TRIALS_OF_A_KIND],
            *sorted(passes, key=lambda each: -each.saved_bytes)[:1],
        ]
        trials = [self._with_second_pass(draft, each) for each in dict.fromkeys(likely)]

        alike = _alike_blocks(draft.graph, layers)
        for rewrite in self._rewrites:
            drafts = filter(None, (self._with_blocks(draft, own, rewrite) for own in alike))
            trials += islice(drafts, _TRIALS_OF_A_KIND)
        return list(filter(None, trials))

    def _second_pass_in(self, draft: Draft, second: SecondPass) -> Draft | None:
        return self._drafted(second.applied(draft.graph))

    def _blocks_in(
        self, draft: Draft, blocks: Sequence[Block], rewrite: BlockRewrite
    ) -> Draft | None:
        graph = with_blocks(draft.graph, blocks, rewrite)
        return self._drafted(graph) if graph else None

    def _drafted(self, graph: Graph) -> Draft | None:
        """None if the graph passes a bound."""
        model = self._model
        if self._effort_left < 0 or graph.multiplies > MOST_WORK * model.graph.multiplies:
            return None
        try:
            draft = Draft(graph)
        except LimitError:
            return None
        self._effort_left -= draft.stages.effort
        is_within = (
            draft.work <= MOST_WORK * model.work
            and len(draft.layers) <= len(model.layers) + _MOST_ADDED_LAYERS
            and draft.stages.turns <= model.stages.turns + _MOST_ADDED_TURNS
        )
        return draft if is_within else None


def _alike_blocks(graph: Graph, layers: Sequence[Node]) -> list[tuple[Block, ...]]:
    """The blocks among some layers, widest first, each with all other pieces of the same layers.

    Pieces share their weights only if they are all rewritten alike.
    """
    alike: dict[Node, list[Block]] = defaultdict(list)
    for block in blocks_of(graph):
        alike[block[0].whole].append(tuple(block))

    def is_complete(blocks: list[Block]) -> bool:
        inside = {node for block in blocks for node in block}
        wholes = {node.whole for node in inside}
        others = (n for n in graph.nodes if n not in inside and isinstance(n.operator, Convolution))
        return wholes.isdisjoint(node.whole for node in others)

    near = (alike[whole] for whole in dict.fromkeys(n.whole for n in layers) if whole in alike)
    return sorted(
        (tuple(blocks) for blocks in near if is_complete(blocks)),
        key=lambda blocks: -sum(block[0].output.row_bytes for block in blocks),
    )
