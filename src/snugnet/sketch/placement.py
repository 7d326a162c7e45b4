"""What became of each tensor of a sketch."""

from snugnet.gpu.arena import ALIGNMENT
from snugnet.gpu.compilation import GpuCompilation
from snugnet.graph.regions import Regions
from snugnet.pipeline import Compilation
from snugnet.sketch.record import Record
from snugnet.sketch.tensors import Memory, SketchTensor
from snugnet.targets.gpu.program import ARENA


def final_memory(record: Record, compilation: Compilation | GpuCompilation) -> dict[int, Memory]:
    """A result that lies in a user tensor stays virtual, since it takes no memory of its own."""
    if isinstance(compilation, GpuCompilation):
        stored = _in_arena(record, compilation)
    else:
        stored = _in_workspace(record, compilation)
    return {tensor.id: stored.get(tensor) or record.memory(tensor) for tensor in record.values}


def _in_arena(record: Record, compilation: GpuCompilation) -> dict[SketchTensor, Memory]:
    # One that was asked for is a copy, if it would otherwise lie in an input or an output.
    kept = compilation.graph.outputs[len(record.outputs) :]
    values = record.values | dict(zip(record.auxiliary, kept, strict=True))
    return {
        tensor: Memory("auxiliary", value.bytes, ALIGNMENT, place.offset)
        for tensor, value in values.items()
        if (place := compilation.arena.place_of(value)) and place.buffer == ARENA
    }


def _in_workspace(record: Record, compilation: Compilation) -> dict[SketchTensor, Memory]:
    """A CPU places blocks of rows, so a tensor has no one offset, and may never be whole."""
    graph = compilation.schedule.graph
    regions, computed = Regions(record.graph()), {node.output.name for node in graph.nodes}
    users = {regions.span(record.values[t]).region for t in (*record.inputs, *record.outputs)}
    return {
        tensor: Memory("auxiliary", value.bytes)
        for tensor, value in record.values.items()
        if value.name in computed
        and not regions.is_external(value)
        and regions.span(value).region not in users
    }
