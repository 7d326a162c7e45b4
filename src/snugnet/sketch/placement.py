"""What became of each tensor of a sketch."""

from snugnet.gpu.placement import ALIGNMENT, PlacedKernels
from snugnet.gpu.program import ARENA
from snugnet.graph.graph import Graph
from snugnet.graph.regions import Regions
from snugnet.schedule.placed import PlacedSchedule
from snugnet.sketch.record import Recording
from snugnet.sketch.tensors import Memory, SketchTensor


def final_memory(record: Recording, schedule: PlacedSchedule | PlacedKernels) -> dict[int, Memory]:
    """A result that lies in a user tensor stays virtual, since it takes no memory of its own."""
    if isinstance(schedule, PlacedKernels):
        stored = _in_arena(record, schedule)
    else:
        stored = _in_workspace(record, schedule.graph)
    stored = {tensor: place for tensor, place in stored.items() if record.kinds[tensor] != "state"}
    return {tensor.id: stored.get(tensor) or record.memory(tensor) for tensor in record.values}


def _in_arena(record: Recording, placed: PlacedKernels) -> dict[SketchTensor, Memory]:
    # A tensor from `Sketch.auxiliary` is a copy if it would lie in an input or an output.
    kept = placed.graph.outputs[len(placed.graph.outputs) - len(record.auxiliary) :]
    values = record.values | dict(zip(record.auxiliary, kept, strict=True))
    return {
        tensor: Memory("auxiliary", value.bytes, ALIGNMENT, place.offset)
        for tensor, value in values.items()
        if (place := placed.place_of(value)) and place.buffer == ARENA
    }


def _in_workspace(record: Recording, graph: Graph) -> dict[SketchTensor, Memory]:
    """A CPU places blocks of rows, so a tensor has no one offset, and may never be whole."""
    regions, computed = Regions(record.graph()), {node.output.name for node in graph.nodes}
    users = {regions.span(record.values[t]).region for t in (*record.inputs, *record.outputs)}
    return {
        tensor: Memory("auxiliary", value.bytes)
        for tensor, value in record.values.items()
        if value.name in computed
        and not regions.is_external(value)
        and regions.span(value).region not in users
    }
