"""Keep a state's next value where its current one lay, so that no run ends with copying it."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from snugnet.graph.graph import Graph, Node, State
from snugnet.graph.regions import Regions
from snugnet.kernels.kernel import RowKernel
from snugnet.schedule.in_place import Homes, find_homes, home_of, overwritable_inputs
from snugnet.schedule.steps import Layer, Step

_UNCHOSEN = RowKernel("", write=lambda frame: None, cycles=lambda rows: 0)


def patch_state(graph: Graph, regions: Regions, steps: Sequence[Step]) -> tuple[Graph, Homes]:
    """The graph with the state marked that these steps can patch, and the homes that do it."""
    shown = {regions.span(output).region for output in graph.outputs}
    private = [state for state in graph.state if regions.span(state.value).region not in shown]

    def stays(state: State) -> bool:
        old, new = (home_of(regions.span(t), homes) for t in (state.current, state.value))
        return old == new

    # Any result may take a state's place, but only if its next value then ends up there.
    patched = private
    while True:
        homes = find_homes(_marked(graph, patched), regions, steps)
        if all(map(stays, patched)):
            break
        patched = list(filter(stays, patched))

    placed = {regions.span(t).region for t in graph.filled_before}
    placed |= {regions.span(state.value).region for state in patched}
    for state in private:
        region = regions.span(state.value).region
        if region not in placed and _is_free_in_time(state, regions, steps):
            homes[region] = regions.span(state.current)
            placed.add(region)
            patched = [*patched, state]
    return _marked(graph, patched), homes


def patch_state_in_order(graph: Graph, regions: Regions, nodes: Sequence[Node]) -> Graph:
    """For estimates: as if each layer ran whole."""
    if not graph.state:
        return graph
    layers = enumerate((Layer(node, _UNCHOSEN) for node in nodes), start=1)
    steps = [Step(layer, 0, layer.node.domain.rows, time) for time, layer in layers]
    return patch_state(graph, regions, steps)[0]


def _marked(graph: Graph, patched: Collection[State]) -> Graph:
    state = tuple(replace(state, is_patched=state in patched) for state in graph.state)
    return replace(graph, state=state)


def _is_free_in_time(state: State, regions: Regions, steps: Sequence[Step]) -> bool:
    """Whether the next value has bytes of its own, and is begun when the current one is dead."""
    old, new = regions.span(state.current), regions.span(state.value)
    if new.region.bytes != state.value.bytes or regions.is_external(state.value):
        return False

    first = next(step for step in steps if any(map(new.overlaps, step.writes(regions))))
    later = (step for step in steps if step.time >= first.time)
    readers = {step.layer.node for step in later if any(map(old.overlaps, step.reads(regions)))}
    writer = first.layer.node
    if old in map(regions.span, overwritable_inputs(writer, regions)):
        readers.discard(writer)
    return not readers
