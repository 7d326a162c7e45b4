"""Build generated code as users do, with warnings as errors, and run it."""

import subprocess
import tempfile
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np

from snugnet.importers import import_model
from snugnet.kernels.selection import KernelSet
from snugnet.options import Options
from snugnet.pipeline import compile_graph
from snugnet.runners import runner_class, toolchain
from snugnet.runners.arrays import run_all
from snugnet.support.programs import host_compiler
from snugnet.targets.registry import find_target
from snugnet.targets.two_cores import on_two_cores
from support import needs
from support.reference import assert_same, micro_outputs

WARNINGS = ["-Wall", "-Wextra", "-Werror"]
SANITIZERS = ["-O0", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
STRICT_C99 = ["-std=c99", "-pedantic", *SANITIZERS]

PORTABLE = replace(find_target("generic"), kernels=KernelSet("none"))
"""Its kernels take no scratch, so its RAM is the tensors' alone."""

_MAIN = """\
#include <stdio.h>
#include <string.h>
#include "net.h"

int main(int argc, char **argv)
{{
    FILE *in = fopen(argv[argc - 2], "rb"), *out = fopen(argv[argc - 1], "wb");
    net_reset();
    for (int run = 0; run < {runs}; run++) {{
{reads}
{writes}
    }}
    return fclose(in) | fclose(out);
}}
"""
_PUSH_ROWS = """\
        for (int row = 0; row < NET_INPUT_0_ROWS; row++) {
            if (!fread(net_input_0_row(), NET_INPUT_0_ROW_BYTES, 1, in)) return 1;
            if (net_push() != 0) return 2;
        }"""


def compile_model(content, target, **options):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "net.tflite")
        path.write_bytes(content)
        graph = import_model(path).require_graph()
    target = find_target(target) if isinstance(target, str) else target
    return compile_graph(graph, target, "net", Options(**options))


def sharing_small_layers():
    """A context or a decorator. Few layers of a test are large enough for a second thread."""
    return mock.patch("snugnet.targets.host.threads._LEAST_SHARED_CYCLES", 1)


def eager_to_share(name):
    """The target on two cores. A hand-over is free, since few layers of a test are worth one."""
    return on_two_cores(replace(find_target(name), hand_over_cycles=0))


def decoding_small_layers():
    """A context or a decorator. Few layers of a test have enough weights to repay a decoder."""
    return mock.patch("snugnet.numerics.filter._DECODER_BYTES", 0)


@contextmanager
def dear_flash():
    """A context or a decorator. Few models of a test are slow enough to give up speed for flash."""
    with (
        mock.patch("snugnet.ops.linear.flash_price._CYCLES_PER_MULTIPLY", 1e6),
        mock.patch("snugnet.ops.linear.shared_weights._LEAST_REPEATED_BYTES", 1),
    ):
        yield


def steps_of(cycles):
    """A context or a decorator. Few models of a test are long enough for a second step."""
    return mock.patch("snugnet.codegen.stepping.step.STEP_CYCLES", cycles)


def looking_ahead_in_short_sequences():
    """A context or a decorator. Few sequences of a test are long enough to spare the RAM."""
    return mock.patch("snugnet.kernels.recurrent.ahead._SHARE_OF_RAM", 2)


def run_program(code, samples, flags, compiler=None, launcher=()):
    """Build a program around the code and run it, so that sanitizers and QEMU can watch."""
    program, runs = code.program, len(samples[0])
    reads = [
        f"        if (!fread(net_input_{k}(), NET_INPUT_{k}_BYTES, 1, in)) return 1;"
        for k in range(len(program.inputs))
    ]
    reads.append("        if (net_run() != 0) return 2;")
    if program.pushed:
        reads = [_PUSH_ROWS]
        samples = [samples[0].swapaxes(2, 3)] if program.pushed.is_planar else samples
    writes = [
        f"        fwrite(net_output_{k}(), NET_OUTPUT_{k}_BYTES, 1, out);"
        for k in range(len(program.outputs))
    ]

    with toolchain.source_folder(code) as folder:
        main = _MAIN.format(runs=runs, reads="\n".join(reads), writes="\n".join(writes))
        (folder / "main.c").write_text(main)
        (folder / "in").write_bytes(
            b"".join(s[run].tobytes() for run in range(runs) for s in samples)
        )
        sources = ["main.c", *toolchain.source_names(code)]
        check(
            [*(compiler or host_compiler()), *WARNINGS, *flags, *sources, "-lm", "-o", "main"],
            folder,
        )
        check([*launcher, "./main", "in", "out"], folder)
        fields = [(f"o{k}", t.dtype, t.shape) for k, t in enumerate(program.outputs)]
        records = np.fromfile(folder / "out", np.dtype(fields))
    return [records[name] for name, _, _ in fields]


def check(command, folder=None):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode == 0, f"{command} gave {done.returncode}:\n{done.stderr[-3000:]}"
    return done.stdout


def emulator(code, compiler=None, flags=()):
    needs.package("snugnet.runners.unicorn")
    if code.target.platform.runner == "qemu":
        needs.program("qemu-system-arm")
    return runner_class(code.target)(code, compiler, [*WARNINGS, *flags])


def run_on_target(code, samples):
    if code.target.platform.toolchain:
        runner = emulator(code)
        return run_all(code.program, samples, lambda: runner)
    is_generic = code.target.name == "generic"
    return run_program(
        code, samples, STRICT_C99 if is_generic else ["-O2", *code.target.platform.flags]
    )


def assert_matches_micro(model, target, *, samples=None, outputs=None, **options):
    """Compile, build, run and compare. Returns the compilation."""
    content, samples = model.content(outputs), samples or model.samples(6)
    expected = micro_outputs(content, samples)
    compilation = compile_model(content, target, **options)
    assert_same(run_on_target(compilation.code, samples), expected)
    return compilation


def kernel_names(compilation):
    return [layer.kernel.name for layer in compilation.schedule.kernels]


def filter_kernels(compilation):
    layers = compilation.schedule.kernels
    return {layer.kernel.name for layer in layers if layer.node.operator.name == "convolution"}


def has_own_kernels(compilation):
    """Whether no layer falls back on another core's kernel, on plain C or on the portable one."""
    kernels = [layer.kernel for layer in compilation.schedule.kernels]
    return not any(kernel.declined or kernel.name == "portable" for kernel in kernels)
