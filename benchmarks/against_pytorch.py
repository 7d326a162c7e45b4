"""The CUDA target against PyTorch with cuDNN at batch 1, from a host's array to a host's array."""

import argparse
import copy
import multiprocessing
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import torch

from snugnet.gpu.program import GpuCode
from snugnet.job import Job
from snugnet.runners.cuda import CudaRunner
from torch_networks import NETWORKS, network

Run = Callable[[], object]
TURNS, RUNS_PER_TURN = 10, 20


def compiled(name: str) -> GpuCode:
    module, x = network(name)
    torch.backends.mha.set_fastpath_enabled(False)  # Its fused operator has no ONNX form.
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "net.onnx")
        torch.onnx.export(module, (x,), path, dynamo=False, opset_version=17)
        return Job(path, "cuda", "net").compile().code


def in_pytorch(module: torch.nn.Module, x: torch.Tensor, *, channels_last: bool) -> tuple[Run, Run]:
    """Eagerly, and as one CUDA graph. Both copy from and to pinned memory."""
    source, result = x.pin_memory(), module(x).pin_memory()
    module, stream = copy.deepcopy(module).cuda(), torch.cuda.Stream()
    if channels_last:
        module = module.to(memory_format=torch.channels_last)
        source = x.contiguous(memory_format=torch.channels_last).pin_memory()

    def enqueue() -> None:
        result.copy_(module(source.cuda(non_blocking=True)), non_blocking=True)

    with torch.cuda.stream(stream):
        for _ in range(3):
            enqueue()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=stream):
        enqueue()

    wait = torch.cuda.current_stream().synchronize
    return lambda: (enqueue(), wait()), lambda: (graph.replay(), wait())


def median_microseconds(runs: list[Run]) -> list[float]:
    """They take turns, so that all see the same clocks."""
    times: list[list[float]] = [[] for _ in runs]
    for _ in range(TURNS):
        for run, own in zip(runs, times, strict=True):
            for _ in range(RUNS_PER_TURN):
                start = time.perf_counter_ns()
                run()
                own.append((time.perf_counter_ns() - start) / 1000)
    return list(map(statistics.median, times))


def race(name: str, runner: CudaRunner) -> str:
    module, x = network(name)
    expected = copy.deepcopy(module).double()(x.double())
    error = (torch.from_numpy(runner.run([x.numpy()])[0]) - expected).norm() / expected.norm()
    if not error < 1e-4:
        raise SystemExit(f"{name} is off by {error:.1e} of its outputs.")

    layouts = [False, True] if x.ndim == 4 else [False]
    rivals = [run for last in layouts for run in in_pytorch(module, x, channels_last=last)]
    ours, *theirs = median_microseconds([runner.library.net_run, *rivals])
    eager, graph = min(theirs[::2]), min(theirs[1::2])
    kernels = len(runner.code.program.launches)
    return (
        f"| {name} | {kernels} | {ours:,.0f} | {eager:,.0f} | {eager / ours:.1f} "
        f"| {graph:,.0f} | {graph / ours:.2f} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="the networks whose names contain this")
    names = [name for name in NETWORKS if parser.parse_args().only in name]

    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as processes:
        codes = list(processes.map(compiled, names))
    with ThreadPoolExecutor() as threads:
        runners = list(threads.map(CudaRunner, codes))

    torch.backends.cudnn.benchmark = True
    cudnn = torch.backends.cudnn.version()
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, cuDNN {cudnn}\n")
    print("| Network | Kernels | snugnet, µs | Eager, µs | Ratio | CUDA graph, µs | Ratio |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    with torch.inference_mode():
        for name, runner in zip(names, runners, strict=True):
            print(race(name, runner), flush=True)


if __name__ == "__main__":
    main()
