"""The passes in order, from a graph to C."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from snugnet.graph.graph import Graph
from snugnet.graph.passes.remove_unused import remove_unused
from snugnet.lowering.driver import build_program
from snugnet.lowering.kernels import LoweredKernel, lower_kernels
from snugnet.schedule.replay import replay
from snugnet.schedule.steps import Layer, choose_kernels, whole_tensor_steps
from snugnet.schedule.storage import plan_workspace
from snugnet.targets.c.files import print_program
from snugnet.targets.program import CompiledCode
from snugnet.targets.target import Target

Progress = Callable[[str], None]


@dataclass(frozen=True)
class Compilation:
    code: CompiledCode
    kernels: Mapping[Layer, LoweredKernel]


def compile_graph(
    graph: Graph, target: Target, name: str, progress: Progress = lambda stage: None
) -> Compilation:
    progress("Choosing kernels")
    graph = remove_unused(graph)
    layers = choose_kernels(graph, target)
    steps = whole_tensor_steps(layers)

    progress("Writing kernels")
    kernels = lower_kernels(steps)

    progress("Planning memory")
    scratch = {layer: kernel.scratch for layer, kernel in kernels.items()}
    workspace = plan_workspace(graph, steps, scratch, target.alignment)
    replay(graph, steps, scratch, workspace)

    progress("Printing C")
    program = build_program(graph, steps, kernels, workspace)
    files = print_program(program, name, target)
    return Compilation(CompiledCode(name, target, program, files), kernels)
