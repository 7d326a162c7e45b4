"""The calls around each layer's kernel, with which firmware times its layers."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from snugnet.ir import Builder, Expr
from snugnet.ir.function import Function
from snugnet.ir.types import INT32
from snugnet.kernels.kernel import Team
from snugnet.schedule.placed import PlacedSchedule
from snugnet.schedule.steps import Layer


@dataclass(frozen=True)
class OtherCore:
    """The other core's share of a layer. Only runners that take the two in turn can time it."""

    layer: Layer


Hooked = Layer | PlacedSchedule | OtherCore
"""A subgraph's hooks have nothing between them. They count its runs."""


def profiled_parts(schedule: PlacedSchedule) -> list[Hooked]:
    """The layers at every depth, then the subgraphs, and then the other core's shares."""
    graphs = list(schedule.with_subgraphs())
    teams = {
        layer: {graph.kernels[piece].sharing.team for piece in pieces}
        for graph in graphs
        for layer, pieces in graph.pieces.items()
    }
    shared = (layer for layer, own in teams.items() if Team.HOOKS in own)
    return [*teams, *graphs[1:], *map(OtherCore, shared)]


class LayerHooks:
    """A part's number is its place in `parts`. Any other has no hooks, and hooks never nest.

    All pieces of a layer have its number.
    """

    def __init__(self, prefix: str = "", parts: Sequence[Hooked] = ()) -> None:
        self._parts = parts
        self._numbers = {_key(part): number for number, part in enumerate(parts)}
        self._begin, self._end = (_declared(f"{prefix}_layer_{side}") for side in ("begin", "end"))

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(map(_name, self._parts))

    @property
    def ends(self) -> dict[Function, Function]:
        """For the hook that starts a layer's time, the one that stops it."""
        return {self._begin: self._end}

    @contextmanager
    def around(self, b: Builder, layer: Layer) -> Iterator[None]:
        if _key(layer) not in self._numbers:
            yield
            return
        b.call(self._begin, self._numbers[_key(layer)])
        yield
        b.call(self._end, self._numbers[_key(layer)])

    @contextmanager
    def around_subgraph(self, b: Builder, layer: Layer, inner: PlacedSchedule) -> Iterator[None]:
        """If the subgraph has hooks of its own, the time of the layer that runs it stops."""
        if inner not in self._numbers:
            yield
            return
        b.call(self._end, self._numbers[_key(layer)])
        b.call(self._begin, self._numbers[inner])
        b.call(self._end, self._numbers[inner])
        yield
        b.call(self._begin, self._numbers[_key(layer)])

    @contextmanager
    def around_share(self, b: Builder, layer: Layer, thread: Expr) -> Iterator[None]:
        """If the other core's share has hooks of its own, the layer's time stops for it."""
        if _key(OtherCore(layer)) not in self._numbers:
            yield
            return

        def switch(ending: Hooked, beginning: Hooked) -> None:
            with b.when(thread > 0):
                b.call(self._end, self._numbers[_key(ending)])
                b.call(self._begin, self._numbers[_key(beginning)])

        switch(layer, OtherCore(layer))
        yield
        switch(OtherCore(layer), layer)


def _key(part: Hooked) -> Hashable:
    if isinstance(part, OtherCore):
        return OtherCore, part.layer.identity
    return part.identity if isinstance(part, Layer) else part


def _name(part: Hooked) -> str:
    if isinstance(part, OtherCore):
        return f"{_name(part.layer)} on the other core"
    if isinstance(part, PlacedSchedule):
        return "a subgraph"
    return f"{part.node.origin.index} {part.node.origin.name}"


def _declared(name: str) -> Function:
    b = Builder()
    with b.function(name, source=""):
        b.parameter("layer", INT32)
    return b.result


NO_HOOKS = LayerHooks()
