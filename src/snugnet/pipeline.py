"""The stages in order, from a graph to the generated code."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

from snugnet.budget.fitting import FlashFitter
from snugnet.budget.limit import NO_LIMIT, FlashLimit
from snugnet.budget.programs import ProgramWriter
from snugnet.codegen.c.code_bound import code_bound
from snugnet.codegen.c.files import print_program
from snugnet.codegen.c.serial.files import serial_files
from snugnet.codegen.driver import build_program
from snugnet.codegen.hooks import LayerHooks, profiled_parts
from snugnet.codegen.program import CompiledCode, Program
from snugnet.codegen.provenance import Provenance
from snugnet.codegen.self_test import SelfTest
from snugnet.codegen.stack import other_core_stack_bound, stack_bound
from snugnet.gpu.compilation import compile_kernels
from snugnet.gpu.placement import PlacedKernels
from snugnet.graph.graph import Graph
from snugnet.ops.integer_ends import with_integer_ends
from snugnet.options import Options
from snugnet.preparation import (
    PreparedModel,
    prepare,
    rewrites_of,
    schedulable,
    with_interface,
    with_less_scratch,
)
from snugnet.runners.chip.port import SerialPort
from snugnet.runners.chip.runner import ChipRunner, on_chip
from snugnet.runners.self_test import record_self_test
from snugnet.schedule.choice import Chooser
from snugnet.schedule.fitting import Fitter, ShortOfRamError
from snugnet.schedule.flash import flash_cache_of
from snugnet.schedule.memories import Memories
from snugnet.schedule.placed import PlacedSchedule
from snugnet.schedule.replay import replay
from snugnet.sliding.signal import Signal
from snugnet.support.errors import DoesNotFitError, InputError, ToolError
from snugnet.targets.registry import GENERIC
from snugnet.targets.target import Target

Progress = Callable[[str], None]
_Choice = tuple[Chooser, Fitter, PlacedSchedule]


@dataclass(frozen=True)
class Compilation:
    """The result for any target. Only the schedule's kind tells a CPU from a GPU."""

    code: CompiledCode[Any]
    options: Options
    source: Graph
    """The model as it was imported, with the inputs and outputs of the build."""
    model: PreparedModel
    graph: Graph
    """What a run computes. With a hop, it takes the newest rows and has state."""
    schedule: PlacedSchedule | PlacedKernels
    chooser: Chooser | None = None
    """Knows the schedules that were not chosen. A GPU has only one."""
    memories: Memories = Memories()

    @property
    def signal(self) -> Signal | None:
        return self.model.signal

    @property
    def files(self) -> Mapping[str, str]:
        """The sources that a user gets. Runners build only the code's own."""
        return {**self.code.files, **(serial_files(self.code) if self.options.serial else {})}

    def on_chip(self, port: SerialPort) -> AbstractContextManager[ChipRunner]:
        if not isinstance(self.schedule, PlacedSchedule):
            raise InputError(f"--port is for a chip, and {self.code.target.name} is for a GPU.")
        return on_chip(self.code, port, self.code.program.cycles.of_run, bool(self.graph.state))

    @cached_property
    def code_bytes(self) -> int:
        """For a CPU: an upper estimate, with what the code takes from libraries."""
        return code_bound(self.code.program, self.code.target)

    @property
    def flash_bytes(self) -> int:
        return int(self.code.program.constant_bytes) + self.code_bytes

    def ram_with_integer_ends(self) -> int | None:
        """Where floats at the ends are half of the RAM, and `--integer-io` would save some."""
        schedule = self.schedule
        if isinstance(schedule, PlacedKernels):
            return None
        ends = (*schedule.graph.filled_before, *schedule.graph.outputs)
        holds_peak = 2 * sum(end.bytes for end in ends if end.is_float) >= schedule.ram_bytes
        if not holds_peak or (source := _integer_source(self.source)) is None:
            return None
        with suppress(DoesNotFitError):
            ram = _ram_of(source, self.code.target, self.memories, self.options)
            return ram if ram < schedule.ram_bytes else None
        return None

    def code_to_profile(self, *, layer_hooks: bool) -> CompiledCode[Any]:
        """The same schedule, without a self-test. A GPU times its launches, and needs no hooks."""
        schedule, code, options = self.schedule, self.code, Options(layer_hooks=layer_hooks)
        if isinstance(schedule, PlacedKernels):
            return code
        if layer_hooks or self.options.layer_hooks:
            hooks = LayerHooks(code.name, profiled_parts(schedule) if layer_hooks else ())
            program = build_program(
                schedule, self.memories, hooks, 0, code.target, steps=not layer_hooks
            )
        else:
            program = replace(code.program, self_test=None)
        return print_program(program, code.name, code.target, Provenance.of(None, options))


def compile_graph(
    graph: Graph,
    target: Target,
    name: str,
    options: Options,
    progress: Progress = lambda stage: None,
    *,
    model_sha256: str | None = None,
    fuses: bool = True,
    auxiliary: int = 0,
) -> Compilation:
    """`fuses` and `auxiliary` matter only on a GPU: see `compile_kernels`."""
    source = with_interface(graph, options)
    model = prepare(source, target, options, folds=fuses or not target.gpu_dialect)
    signal, provenance = model.signal, Provenance.of(model_sha256, options)

    if target.gpu_dialect:
        if options.serial:
            raise InputError(f"--serial is for a chip, and {target.name} is for a GPU.")
        graph = model.for_gpu()
        progress("Writing kernels")
        gpu_code, kernels = compile_kernels(
            graph,
            target,
            name,
            options,
            provenance,
            fuses=fuses,
            auxiliary=auxiliary,
            signal=signal,
        )
        return Compilation(gpu_code, options, source, model, graph, kernels)

    # Choosing searches for steps, writes their kernels, and plans the workspace.
    memories = Memories.of(options.board, options.ram, target.name)
    target = replace(target, flash_cache=flash_cache_of(target, options.board))
    try:
        chooser, fitter, schedule = _scheduled(
            model.variants(target), target, memories, progress, options
        )
    except ShortOfRamError as error:
        hints = _other_options(source, target, memories, options, error.need)
        raise DoesNotFitError("\n".join([str(error), *hints])) from None

    self_test = None
    if options.self_test:
        progress("Computing the self-test")
        self_test = _self_test(source, replace(build_program(schedule), signal=signal))

    limit = FlashLimit.of(options.flash, memories)
    hooks_of = partial(_hooks, name=name, options=options)
    writer = ProgramWriter(target, memories, limit, hooks_of, signal, self_test)
    if limit != NO_LIMIT:
        progress("Fitting the flash")
        schedule = FlashFitter(fitter, writer).fit(schedule, options.goal_on(target.goal))
    fitter.check_stack(schedule)

    progress("Checking the plan")
    for each in schedule.with_subgraphs():
        replay(each)

    progress("Printing C")
    code = print_program(writer.program(schedule), name, target, provenance)
    graph = schedule.graph if signal else model.trimmed
    return Compilation(code, options, source, model, graph, schedule, chooser, memories)


def _self_test(graph: Graph, program: Program) -> SelfTest:
    """The expected outputs come from `generic`, on whole tensors and windows, on this machine."""
    options = Options("speed", drops_channels=False, trims_rows=False)
    reference = compile_graph(graph, GENERIC, "reference", options)
    try:
        return record_self_test(program, reference.code, reference.graph)
    except ToolError as error:
        need = "a self-test, which every package has, needs a run of the model on this machine"
        raise ToolError(f"{need}, but {error}") from None


def _hooks(schedule: PlacedSchedule, name: str, options: Options) -> LayerHooks:
    return LayerHooks(name, list(schedule.pieces) if options.layer_hooks else ())


def _scheduled(
    variants: list[Graph], target: Target, memories: Memories, progress: Progress, options: Options
) -> _Choice:
    graphs = [schedulable(graph, target, options) for graph in variants]
    graphs = [each for graph in graphs for each in with_less_scratch(graph, target)]
    rewrites = rewrites_of(variants, target, options)
    chooser = Chooser(graphs, rewrites, target, progress, memories.spare_bytes)

    def stack_of(schedule: PlacedSchedule) -> int:
        program = build_program(schedule, hooks=_hooks(schedule, "net", options))
        # An RTOS takes the stacks of both cores' tasks from one pool.
        other = other_core_stack_bound(program.run, target.frame) if memories.stack_pool else 0
        return stack_bound(program.run, target.frame) + other

    fitter = Fitter(chooser, memories, stack_of)
    return chooser, fitter, fitter.fit(options.goal_on(target.goal))


def _other_options(
    source: Graph, target: Target, memories: Memories, options: Options, need: int
) -> Iterator[str]:
    """For a model that does not fit: what each option that saves RAM would do."""
    options = replace(options, optimize="ram", recomputes=False)
    least = replace(options, keep_inputs=False)
    changes = {"Without --keep-inputs": (source, least)} if options.keep_inputs else {}
    if integers := _integer_source(source):
        changes["With --integer-io"] = integers, options
    if len(source.inputs) == 1 and not options.stream_input and options.hop is None:
        changes["With --stream-input"] = source, replace(least, stream_input=True)

    for change, (graph, changed) in changes.items():
        try:
            yield f"{change} it fits, in {_ram_of(graph, target, memories, changed):,} bytes."
        except ShortOfRamError as error:
            if error.need < need:
                yield f"{change} it would need at most {error.need:,} bytes."


def _ram_of(source: Graph, target: Target, memories: Memories, options: Options) -> int:
    variants = prepare(source, target, options, folds=True).variants(target)
    return _scheduled(variants, target, memories, lambda stage: None, options)[2].ram_bytes


def _integer_source(source: Graph) -> Graph | None:
    """What `--integer-io` makes of a model, unless that changes none of its ends."""
    graph = with_integer_ends(source).graph
    return None if (graph.inputs, graph.outputs) == (source.inputs, source.outputs) else graph
