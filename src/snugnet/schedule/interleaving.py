"""Two orders in which all layers can take turns, each as a list of layer numbers."""

import heapq
from collections.abc import Sequence

from snugnet.schedule.dataflow import Dataflow


class _Progress:
    def __init__(self, flow: Dataflow, rows_per_turn: Sequence[int]) -> None:
        self._rows_per_turn = rows_per_turn
        self._needs = [
            sorted(needs.items(), reverse=not flow.graph.is_ordered) for needs in flow.needs
        ]
        self.rows = [node.domain.rows for node in flow.nodes]
        self.done = [0] * len(self.rows)
        self.order: list[int] = []
        self.consumers: list[list[int]] = [[] for _ in self.rows]
        for layer, needs in enumerate(flow.needs):
            for producer in needs:
                self.consumers[producer].append(layer)

        if flow.graph.streams_input:
            self.run(0)

    def is_finished(self, layer: int) -> bool:
        return self.done[layer] == self.rows[layer]

    def share(self, layer: int) -> float:
        return self.done[layer] / self.rows[layer]

    def awaited(self, layer: int) -> int | None:
        """A producer that is not far enough for the layer's next turn: by default, the last."""
        last, needs = self._next_stop(layer) - 1, self._needs[layer]
        return next(
            (producer for producer, rows in needs if self.done[producer] < rows[last]), None
        )

    def run(self, layer: int) -> None:
        self.done[layer] = self._next_stop(layer)
        self.order.append(layer)

    def _next_stop(self, layer: int) -> int:
        return min(self.done[layer] + self._rows_per_turn[layer], self.rows[layer])


def on_demand(flow: Dataflow, rows_per_turn: Sequence[int]) -> list[int]:
    """A row is computed when a later one needs it. This suits branches that join again."""
    progress = _Progress(flow, rows_per_turn)
    sinks = [
        (progress.share(layer), layer)
        for layer, consumers in enumerate(progress.consumers)
        if not consumers
    ]
    heapq.heapify(sinks)

    while sinks and not progress.is_finished(sink := sinks[0][1]):
        waiting = [sink]
        while waiting:
            producer = progress.awaited(waiting[-1])
            if producer is None:
                progress.run(waiting.pop())
            else:
                waiting.append(producer)
        heapq.heapreplace(sinks, (progress.share(sink), sink))
    return progress.order


def eagerly(flow: Dataflow, rows_per_turn: Sequence[int]) -> list[int]:
    """Always run the latest layer that is ready. This suits branches that never join."""
    progress = _Progress(flow, rows_per_turn)
    candidates = sorted(-layer for layer in range(len(rows_per_turn)))

    while candidates:
        layer = -heapq.heappop(candidates)
        if not progress.is_finished(layer) and progress.awaited(layer) is None:
            progress.run(layer)
            for woken in (layer, *progress.consumers[layer]):
                heapq.heappush(candidates, -woken)
    return progress.order
