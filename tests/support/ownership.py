"""Watch every load and store of emulated code, and know which layer owns each byte.

It takes from the compiler only the graph and the order of the calls. Where anything lies, and for
how long, it learns from the machine code's own accesses. Where the driver itself copies, around
subgraphs and for state, the code is built with layer hooks, which say whose turn it is.

PIE loads the aligned blocks around the bytes that it wants. So the ESP32-S3's code runs twice. On
an ESP32, where the same calls take their portable bodies, each byte that is read must be the
layer's own. On its own chip, each such block must hold one.
"""

import re
from dataclasses import replace

import numpy as np

from snugnet.codegen.hooks import profiled_parts
from snugnet.graph.control import Branch, Loop
from snugnet.graph.structure import is_layout
from snugnet.ir.types import INT32
from snugnet.runners import toolchain
from snugnet.runners.profiling import with_marked_layers
from snugnet.runners.xtensa.runner import XtensaRunner
from snugnet.schedule.placed import subgraphs_of
from snugnet.schedule.steps import Layer
from snugnet.schedule.workspace import CURSOR
from snugnet.targets.registry import find_target
from support import needs
from support.builds import emulator
from support.reference import assert_same

CALLER, NOBODY = -1, -2
PIE_BLOCK_SIZES = (8, 16)


class OwnershipError(AssertionError):
    pass


def run_watched(compilation, samples):
    """Run as `run_all` does, on a workspace of garbage. A read of another's byte raises."""
    code, schedule = compilation.code, compilation.schedule
    if any(map(subgraphs_of, schedule.layers)) or any(s.is_copied for s in schedule.graph.state):
        code = with_marked_layers(compilation.code_to_profile(layer_hooks=True))
    if code.target.name != "esp32-s3":
        return _Watcher(code, schedule).run_all(samples)

    on_esp32 = replace(code, target=replace(code.target, platform=find_target("esp32").platform))
    portable = _Watcher(on_esp32, schedule).run_all(samples)
    outputs = _Watcher(code, schedule, PIE_BLOCK_SIZES).run_all(samples)
    assert_same(outputs, portable)
    return outputs


class _Writers:
    """The nodes whose bytes each node may read, at any depth. None is the caller or the driver.

    Each comes with whether only what it wrote in an earlier run will do, as for state.
    """

    def __init__(self, schedule):
        self.producers, self.borrowed = {}, {}
        self.state = {state.current: state.value for state in schedule.graph.state}
        self.inner_outputs = {}
        for each in schedule.with_subgraphs():
            self.producers |= {t: node for node in each.graph.nodes for t in node.results}
            for layer in each.layers:
                graphs = [inner.graph for inner in subgraphs_of(layer)]
                self.inner_outputs[layer.node] = [t for graph in graphs for t in graph.outputs]
                for graph in graphs:
                    self.lend(layer.node, graph)

    def lend(self, node, graph):
        """What a loop carries lies in its own results. What a body captures keeps its tensor."""
        given = list(node.inputs[isinstance(node.operator, Branch) :])
        if isinstance(node.operator, Loop):
            given[: node.operator.carried] = [node.output] * node.operator.carried
        pairs = enumerate(zip(graph.inputs, given, strict=True))
        self.borrowed |= {own: node.starts.get(n, t) for n, (own, t) in pairs if own is not t}

    def read_by(self, node):
        return self.of([*node.inputs, *self.inner_outputs[node]])

    def of(self, tensors, of_earlier_run=False):
        found = set()
        for tensor in tensors:
            node = self.producers.get(tensor)
            if tensor in self.borrowed:
                found |= self.of([self.borrowed[tensor]], of_earlier_run)
            elif node is not None and is_layout(node):
                found |= self.of(node.inputs, of_earlier_run)
            elif tensor.data is None:
                found.add((node, of_earlier_run))
                if node is not None and node.operator.patches:
                    found |= self.of(node.inputs[:1], of_earlier_run)
                if tensor in self.state and not of_earlier_run:
                    found |= self.of([self.state[tensor]], of_earlier_run=True)
        return found


class _Watcher:
    def __init__(self, code, schedule, block_sizes=()):
        self.block_sizes = block_sizes

        # Unicorn loses its place in an IT block when it hooks a load or store inside one.
        gcc = toolchain.cross_gcc(code.target) or needs.missing(f"no GCC for {code.target.name}")
        self.runner = runner = emulator(code, gcc, ["-fno-if-conversion", "-fno-if-conversion2"])
        self.calls = [step.layer.node for step in schedule.steps if step.layer.node.inputs]
        self.parts = profiled_parts(schedule) if code.program.hooked_layers else []
        nodes = [layer.node for each in schedule.with_subgraphs() for layer in each.layers]
        self.numbers = {node: number for number, node in enumerate(nodes)}

        def numbered(writers):
            return {(self.numbers.get(node, CALLER), is_old) for node, is_old in writers}

        writers = _Writers(schedule)
        self.sources = {node: numbered(writers.read_by(node)) for node in nodes}
        self.sources[None] = numbered(writers.of(writers.state.values()))
        self.outputs = [numbered(writers.of([tensor])) for tensor in schedule.graph.outputs]

        self.base, size = runner.symbols["net_workspace"], schedule.workspace.used_bytes
        self.owner, self.written_in = [NOBODY] * size, [-1] * size
        self.call, self.run_start, self.node, self.fault = -1, 0, None, None
        runner.write(self.base, np.random.default_rng(0).bytes(size))

        names = {node.operator.kernel_name(node) for node in self.calls}
        kernels = [
            address
            for symbol, address in runner.symbols.items()
            if re.sub(r"^net_|_\d+$", "", symbol) in names
        ]
        if self.parts:
            kernels = [runner.symbols[f"net_layer_{side}"] for side in ("begin", "end")]

        # The cursor of a pushed input is the driver's own.
        cursor = schedule.workspace.offsets.get(CURSOR, size)
        self.cursor = range(self.base + cursor, self.base + cursor + CURSOR.bytes)
        watch = self.watch_xtensa if isinstance(runner, XtensaRunner) else self.watch_unicorn
        watch(kernels, range(self.base, self.base + size))

        # A reset reads one word, whoever's it is, to see whether a run has paused.
        self.read_by_reset = []
        runner.reset()
        assert sum(self.read_by_reset) <= INT32.bytes
        self.read_by_reset = None

        write = runner.write
        runner.write = lambda at, data: (write(at, data), self.claim(at, len(data), CALLER))

    def watch_unicorn(self, kernels, workspace):
        unicorn, add = needs.package("unicorn"), self.runner.cpu.hook_add

        def enter(cpu, address, *_):
            self.enter(address, cpu.reg_read(self.runner._isa.first_argument))

        for address in kernels:
            add(unicorn.UC_HOOK_BLOCK, enter, begin=address & ~1, end=address & ~1)
        extent = {"begin": workspace.start, "end": workspace.stop - 1}
        add(unicorn.UC_HOOK_MEM_READ, lambda *event: self.load(*event[2:4]), **extent)
        add(unicorn.UC_HOOK_MEM_WRITE, lambda *event: self.store(*event[2:4]), **extent)

    def watch_xtensa(self, kernels, workspace):
        handlers = (self.enter, self.load, self.store)
        self.runner.machine.watch(lambda event, *rest: handlers[event](*rest), kernels, workspace)

    def run_all(self, samples):
        runs = [self.run(sample) for sample in zip(*samples, strict=True)]
        return [np.stack(output) for output in zip(*runs, strict=True)]

    def run(self, sample):
        self.run_start = self.call + 1
        outputs = self.runner.run(sample)
        if self.fault:
            raise OwnershipError(self.fault)
        assert self.parts or self.call - self.run_start == len(self.calls) - 1

        for number, (output, writers) in enumerate(zip(outputs, self.outputs, strict=True)):
            start = self.runner.call(f"output_{number}") - self.base
            places = range(start, start + output.nbytes)
            if writers and not all(self.is_written_by(writers, at) for at in places):
                raise OwnershipError(f"output {number} was overwritten")
        return outputs

    def enter(self, address, argument):
        self.call += 1
        if not self.parts:
            self.node = self.calls[self.call - self.run_start]
            return
        part = self.parts[argument]
        begins = address | 1 == self.runner.symbols["net_layer_begin"] | 1
        self.node = part.node if begins and isinstance(part, Layer) else None

    def claim(self, address, size, owner):
        start = address - self.base
        self.owner[start : start + size] = [owner] * size
        self.written_in[start : start + size] = [self.call] * size

    def store(self, address, size):
        if address not in self.cursor:
            self.claim(address, size, self.numbers.get(self.node, CALLER))

    def load(self, address, size):
        if self.read_by_reset is not None:
            self.read_by_reset.append(size)
        if address in self.cursor or self.read_by_reset:
            return
        node, start = self.node, address - self.base
        read = range(start, min(start + size, len(self.owner)))
        foreign = [at for at in read if not self.may_read(node, at)]
        is_excess = size in self.block_sizes and len(foreign) < len(read)
        if foreign and not (is_excess or self.fault):
            at, reader = foreign[0], node.origin if node else "the driver"
            self.fault = f"{reader} read byte {at}, which layer {self.owner[at]} owns"

    def may_read(self, node, at):
        is_own = self.owner[at] == self.numbers.get(node) and (
            self.written_in[at] == self.call
            or node.is_sequential
            or isinstance(node.operator, Loop)
        )
        return is_own or self.is_written_by(self.sources[node], at)

    def is_written_by(self, writers, at):
        owner, is_old = self.owner[at], self.written_in[at] < self.run_start
        return (owner, False) in writers or (owner, is_old) in writers
