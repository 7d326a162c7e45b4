"""Time on one thread of this machine, beside the model's own framework."""

import argparse
import math
import time
from pathlib import Path

import peers
from snugnet.job import Job
from snugnet.options import Options
from snugnet.runners.host import HostRunner
from snugnet.runners.samples import generated_inputs
from snugnet.targets.host.cpu import detect_cpu

RACE_SECONDS = 1.0
RUNS_PER_TURN = 20


def race(model: Path, options: Options) -> tuple[float, float | None]:
    """The best microseconds of each, taking turns so that both see the same machine."""
    compilation = Job(model, "host", "net", options).compile()
    runner = HostRunner(compilation.code)
    inputs = [array[0, ...] for array in generated_inputs(compilation.graph, 1)]
    peer = peers.onnxruntime if model.suffix == ".onnx" else peers.xnnpack
    entrants = [run for run in (runner.library.net_run, peer(model, inputs)) if run]
    best, end = [math.inf] * len(entrants), time.perf_counter() + RACE_SECONDS

    while time.perf_counter() < end:
        for number, run in enumerate(entrants):
            for _ in range(RUNS_PER_TURN):
                runner.fill_inputs(inputs)
                start = time.perf_counter_ns()
                run()
                best[number] = min(best[number], (time.perf_counter_ns() - start) / 1000)
    return best[0], best[1] if len(best) > 1 else None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--shape", action="append", default=[], metavar="NAME=1x576")
    arguments = parser.parse_args()

    print(f"The host has {detect_cpu().name}.")
    for model in arguments.models:
        ours, theirs = race(model, Options.checked(optimize=None, ram=None, shape=arguments.shape))
        peer = f"{theirs:,.1f} µs, {theirs / ours:.2f}x" if theirs else "cannot run it"
        print(f"{model.stem}: {ours:,.1f} µs; its framework {peer}", flush=True)


if __name__ == "__main__":
    main()
