"""Compile for a GPU, and run the generated host code as a program of its own."""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np

from snugnet.job import Job
from snugnet.options import Options
from snugnet.runners.toolchain import temporary_files
from support import needs
from support.builds import WARNINGS, check
from support.models import Model
from support.reference import assert_same
from tflite_writer import TfliteWriter

OCLGRIND_CHECKS = ["--data-races", "--uniform-writes", "--check-api"]

# Its optimizer makes intrinsics that its interpreter lacks. And it charges a kernel for the shared
# memory of all whose names begin like its own.
OCLGRIND_BUILD = ["--build-options", "-cl-opt-disable", "--local-mem-size", "1000000"]

_MAIN = """\
#include <stdio.h>
#include "net.h"

int main(void)
{{
    FILE *in = fopen("in", "rb"), *out = fopen("out", "wb");
    for (int run = 0; run < {runs}; run++) {{
        if (run % {reset_every} == 0) net_reset();
        {reads}
        if (net_run() != 0) return fputs(net_error(), stderr), 2;
        {writes}
    }}
    return fclose(in) | fclose(out);
}}
"""
_READ = "if (!fread(net_input_{0}(), NET_INPUT_{0}_BYTES, 1, in)) return 1;"
_WRITE = "fwrite(net_output_{0}(), NET_OUTPUT_{0}_BYTES, 1, out);"


def compile_gpu(model, target="opencl"):
    with tempfile.TemporaryDirectory() as folder:
        return Job(model.save(Path(folder, "net.tflite")), target, "net", Options()).compile()


def every_kernel(dtype):
    """Each kind, with ragged edges, narrow vectors, and work before and after a product."""
    m = Model(dtype, seed=21)
    x = m.conv(m.input((1, 9, 7, 3)), 12, stride=(2, 1), activation="relu")
    x = m.add(x, m.conv(m.depthwise(x, activation="relu6"), 12, 3))
    m.softmax(m.dense(m.pool("max", x), 37, depth=72))
    return m


def stream():
    """A sum over time, in a variable that starts from values other than zero."""
    m = Model("float32")
    x, total = m.input((1, 5)), m.tensor((1, 5))
    initialiser = TfliteWriter(m.writer)
    m.writer.operator("CALL_ONCE", [], [], "CallOnceOptions", initSubgraphIndex=1)

    def handle(writer):
        tensor = writer.tensor("total", [], "resource")
        writer.operator(
            "VAR_HANDLE", [], [tensor], "VarHandleOptions", container="", sharedName="total"
        )
        return tensor

    initial = initialiser.tensor("initial", (1, 5), "float32", data=m.values((1, 5), "float32"))
    initialiser.operator("ASSIGN_VARIABLE", [handle(initialiser), initial], [])
    after = m.add(m.apply("READ_VARIABLE", [handle(m.writer)], total), x)
    m.writer.operator("ASSIGN_VARIABLE", [handle(m.writer), after], [])
    return m


def assert_resets(run, code, samples, expected):
    """The program goes through the samples twice, with a reset between."""
    twice = [[np.concatenate([array, array]) for array in arrays] for arrays in (samples, expected)]
    assert_same(run(code, twice[0], reset_every=len(samples[0])), twice[1])


def shim_nvcc():
    needs.program("g++")
    return [sys.executable, str(Path(__file__).parent / "cuda" / "nvcc.py")]


def run_opencl_program(code, samples, launcher=(), reset_every=None):
    needs.header("CL/cl.h")
    build = ["cc", "-std=c99", "-pedantic", *WARNINGS, "net.c", "-lOpenCL"]
    return _run_program(code, samples, build, launcher, reset_every)


def run_under_oclgrind(code, samples, *options):
    """It fails on a race, on an access out of bounds and on a barrier that some threads miss."""
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "log")
        launcher = [
            needs.program("oclgrind"),
            *OCLGRIND_CHECKS,
            *OCLGRIND_BUILD,
            *options,
            "--log",
            str(log),
        ]
        outputs = run_opencl_program(code, samples, launcher)
        assert not log.read_text(), log.read_text()[:2000]
    return outputs


def run_cuda_program(code, samples, reset_every=None):
    """On the CPU, where the sanitizer also sees a vector that is not aligned, or else on a GPU."""
    if os.environ.get("SNUGNET_TEST_ON_GPU"):
        build = [needs.program("nvcc"), "-arch=native", "net.cu"]
    else:
        sanitizer = ["-fsanitize=undefined", "-fno-sanitize-recover=all"]
        build = [*shim_nvcc(), *sanitizer, *WARNINGS, "net.cu"]
    return _run_program(code, samples, build, (), reset_every)


def _run_program(code, samples, build, launcher, reset_every):
    runs, outputs = len(samples[0]), code.program.outputs
    main = _MAIN.format(
        runs=runs,
        reset_every=reset_every or runs,
        reads="\n        ".join(map(_READ.format, range(len(samples)))),
        writes="\n        ".join(map(_WRITE.format, range(len(outputs)))),
    )
    with temporary_files(code.files) as folder:
        (folder / "main.c").write_text(main)
        (folder / "in").write_bytes(b"".join(s[n].tobytes() for n in range(runs) for s in samples))
        check([*build, "main.c", "net-constants.c", "-o", "main"], folder)
        check([*launcher, "./main"], folder)
        fields = [(f"o{n}", tensor.dtype, tensor.shape) for n, tensor in enumerate(outputs)]
        records = np.fromfile(folder / "out", np.dtype(fields))
    return [records[name] for name, _, _ in fields]
