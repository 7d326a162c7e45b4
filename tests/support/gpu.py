"""Compile for a GPU, and run the generated host code as a program of its own."""

import sys
import tempfile
from pathlib import Path

from snugnet.job import Job
from snugnet.options import Options
from support import needs
from support.builds import run_program
from support.models import Model

OCLGRIND_CHECKS = ["--data-races", "--uniform-writes", "--check-api"]

# Its optimizer makes intrinsics that its interpreter lacks.
OCLGRIND_BUILD = ["--build-options", "-cl-opt-disable"]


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


def shim_nvcc():
    needs.program("g++")
    return [sys.executable, str(Path(__file__).parent / "cuda" / "nvcc.py")]


def run_opencl_program(code, samples, launcher=()):
    needs.header("CL/cl.h")
    flags = ["-std=c99", "-pedantic", "-Wl,--no-as-needed", "-lOpenCL"]
    return run_program(code, samples, flags, launcher=launcher)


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


def run_cuda_program(code, samples):
    """On the CPU, where the sanitizer also sees a vector that is not aligned."""
    flags = ["-fsanitize=undefined", "-fno-sanitize-recover=all", "net.cu"]
    return run_program(code, samples, flags, shim_nvcc())
