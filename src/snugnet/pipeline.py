"""The passes in order, from a graph to C."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from snugnet.errors import DoesNotFitError, InputError
from snugnet.gpu.compilation import GpuCompilation, compile_kernels, with_state_at_the_edges
from snugnet.graph.control import Control
from snugnet.graph.graph import Graph, Node
from snugnet.graph.passes.feed_back import feed_back
from snugnet.graph.passes.fold_neighbours import fold_neighbours
from snugnet.graph.passes.protect_carried import protect_carried
from snugnet.graph.passes.protect_from_updates import protect_from_updates
from snugnet.graph.passes.read_by_rows import read_by_rows
from snugnet.graph.passes.remove_unused import remove_unused
from snugnet.graph.passes.separate_joins import separate_joins
from snugnet.graph.passes.stream_input import stream_input
from snugnet.graph.passes.time_as_rows import time_as_rows
from snugnet.lowering.choice import Chooser
from snugnet.lowering.driver import build_program
from snugnet.lowering.fitting import Fitter, ShortOfRamError
from snugnet.lowering.hooks import LayerHooks
from snugnet.lowering.memories import Memories
from snugnet.lowering.placed import PlacedSchedule
from snugnet.ops.channels.dropping import drop_constant_channels
from snugnet.options import Options
from snugnet.schedule.replay import replay
from snugnet.targets.c.files import print_program
from snugnet.targets.program import CompiledCode
from snugnet.targets.target import Target

Progress = Callable[[str], None]

_GPU_CHANNEL_GROUP = 8


@dataclass(frozen=True)
class Compilation:
    code: CompiledCode
    options: Options
    schedule: PlacedSchedule
    chooser: Chooser
    """Knows the schedules that were not chosen."""
    memories: Memories
    dropped_multiplies: int
    """Those of the channels that are provably constant, or that nothing depends on."""


def compile_graph(
    graph: Graph,
    target: Target,
    name: str,
    options: Options,
    progress: Progress = lambda stage: None,
) -> Compilation:
    whole = graph = _simplified(feed_back(graph, options.state))
    if options.drops_channels:
        graph = drop_constant_channels(graph, target.channel_group)
    dropped = whole.multiplies - graph.multiplies

    # Choosing searches for steps, writes their kernels, and plans the workspace.
    memories = Memories.of(options.board, options.ram, target.name)
    try:
        chooser, schedule = _scheduled(graph, target, options, memories, progress)
    except ShortOfRamError as error:
        hints = _other_options(graph, target, options, memories, progress, error.need)
        raise DoesNotFitError("\n".join([str(error), *hints])) from None

    progress("Checking the plan")
    for each in schedule.with_subgraphs():
        replay(each.graph, each.steps, each.scratch, each.workspace)

    progress("Printing C")
    code = print_code(schedule, memories, target, name, options)
    return Compilation(code, options, schedule, chooser, memories, dropped)


def compile_for_gpu(
    graph: Graph,
    target: str,
    name: str,
    options: Options,
    *,
    fuses: bool = True,
    auxiliary: int = 0,
) -> GpuCompilation:
    """The graph's last `auxiliary` outputs stay in the arena, and are not the caller's."""
    for option in ("board", "layer_hooks", "self_test", "stream_input"):
        if getattr(options, option):
            raise InputError(f"--{option.replace('_', '-')} is not for {target}. Leave it out.")

    fed_back = feed_back(graph, options.state)
    graph = with_state_at_the_edges(fed_back)
    whole = graph = _simplified(graph) if fuses else separate_joins(remove_unused(graph))
    if options.drops_channels:
        graph = drop_constant_channels(graph, _GPU_CHANNEL_GROUP)

    state = fed_back.state
    compilation = compile_kernels(
        graph, target, name, state=state, fuses=fuses, auxiliary=auxiliary
    )
    if options.ram is not None and (need := compilation.code.program.ram_bytes) > options.ram:
        raise DoesNotFitError(
            f"the model needs {need:,} bytes of device memory besides its weights, which is "
            f"{need - options.ram:,} more than {options.ram:,}. Allow at least --ram {need}."
        )
    return replace(compilation, dropped_multiplies=whole.multiplies - graph.multiplies)


def print_code(
    schedule: PlacedSchedule, memories: Memories, target: Target, name: str, options: Options
) -> CompiledCode:
    hooks = LayerHooks(name, schedule.layers if options.layer_hooks else ())
    program = replace(build_program(schedule, memories, hooks), has_self_test=options.self_test)
    return CompiledCode(name, target, program, print_program(program, name, target))


def _scheduled(
    graph: Graph, target: Target, options: Options, memories: Memories, progress: Progress
) -> tuple[Chooser, PlacedSchedule]:
    graph = protect_from_updates(replace(graph, keeps_inputs=options.keep_inputs))
    if options.stream_input:
        graph = stream_input(graph)
    chooser = Chooser(graph, _streamable, target, progress)
    goal = options.optimize or ("speed" if options.ram is not None else target.goal)
    return chooser, Fitter(chooser, memories).fit(goal)


def _other_options(
    graph: Graph,
    target: Target,
    options: Options,
    memories: Memories,
    progress: Progress,
    need: int,
) -> Iterator[str]:
    """For a model that does not fit: what each option that saves RAM would do."""
    least = replace(options, optimize="ram", keep_inputs=False)
    changes = {"Without --keep-inputs": least} if options.keep_inputs else {}
    if len(graph.inputs) == 1 and not options.stream_input:
        changes["With --stream-input"] = replace(least, stream_input=True)

    for change, changed in changes.items():
        try:
            size = _scheduled(graph, target, changed, memories, progress)[1].ram_bytes
            yield f"{change} it fits, in {size:,} bytes."
        except ShortOfRamError as error:
            if error.need < need:
                yield f"{change} it would need {error.need:,} bytes."


def _simplified(graph: Graph) -> Graph:
    def within(node: Node) -> list[Node] | None:
        if not isinstance(node.operator, Control):
            return None
        subgraphs = tuple(map(_simplified, node.operator.subgraphs))
        return [replace(node, operator=replace(node.operator, subgraphs=subgraphs))]

    graph = protect_carried(remove_unused(graph).rewritten(within))
    return separate_joins(fold_neighbours(graph))


def _streamable(graph: Graph) -> Graph:
    return read_by_rows(time_as_rows(graph))
