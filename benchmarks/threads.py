"""A model's time on this machine with one thread and with several, which take turns."""

import argparse
import math
import time
from pathlib import Path

import numpy as np

from models import random_input
from snugnet.job import Job
from snugnet.options import Options
from snugnet.runners.host import HostRunner
from snugnet.targets.host.cpu import detect_cpu

RUNS_PER_TURN = 10


def best_microseconds(runner: HostRunner, inputs: list[np.ndarray]) -> float:
    best = math.inf
    for _ in range(RUNS_PER_TURN):
        runner.fill_inputs(inputs)
        start = time.perf_counter_ns()
        runner.library.net_run()
        best = min(best, (time.perf_counter_ns() - start) / 1000)
    return best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=5)
    arguments = parser.parse_args()

    codes = {
        threads: Job(arguments.model, "host", "net", Options(threads=threads)).compile().code
        for threads in (1, arguments.threads)
    }
    runners = {threads: HostRunner(code) for threads, code in codes.items()}
    rng = np.random.default_rng(0)
    inputs = [random_input(tensor, rng) for tensor in codes[1].program.inputs]

    expected, found = (runners[threads].run(inputs) for threads in (1, arguments.threads))
    if not all(map(np.array_equal, expected, found)):
        raise SystemExit("The outputs differ.")

    best, end = dict.fromkeys(runners, math.inf), time.perf_counter() + arguments.seconds
    while time.perf_counter() < end:
        for threads, runner in runners.items():
            best[threads] = min(best[threads], best_microseconds(runner, inputs))

    print(f"{arguments.model.stem} with {detect_cpu().name}")
    for threads, microseconds in best.items():
        print(f"--threads {threads}: {microseconds:,.0f} µs, {best[1] / microseconds:.2f}x")


if __name__ == "__main__":
    main()
