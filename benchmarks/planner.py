"""`snugnet plan` beside omnimalloc on a folder of traces: peak, CPU time and memory.

Each runs in a process of its own, and both are timed from start-up to the written plan.
"""

import argparse
import csv
import gzip
import importlib.util
import os
import resource
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path

# `supermalloc` aims at the bound only when it has six threads, however few cores there are.
PEERS = ("omni", "supermalloc")
PEER_THREADS = 6


@dataclass(frozen=True)
class Run:
    peak: int
    seconds: float
    megabytes: int

    def describe(self, bound: int) -> str:
        return f"{self.peak / bound - 1:.4%}, {self.seconds:.2f} s, {self.megabytes} MB"


def read_rows(path: Path) -> list[dict[str, str]]:
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", newline="") as file:
        return list(csv.DictReader(file))


def run_peer(name: str, trace: Path, output: Path, seconds: float) -> None:
    from omnimalloc import Allocation, allocate
    from omnimalloc.allocators import OmniAllocator, SupermallocAllocator

    buffers = [
        Allocation(row["id"], int(row["size"]), int(row["lower"]), int(row["upper"]))
        for row in read_rows(trace)
    ]
    if name == "omni":
        placed = allocate(buffers, OmniAllocator())
    else:
        placed = allocate(buffers, SupermallocAllocator(seconds, num_threads=PEER_THREADS))

    with output.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["id", "lower", "upper", "size", "offset"])
        writer.writerows([b.id, b.start, b.end, b.size, b.offset] for b in placed)


def summarise(plan: Path) -> None:
    """Print a plan's count of buffers, lower bound and peak."""
    rows = read_rows(plan)
    changes = [(int(row["lower"]), int(row["size"])) for row in rows]
    changes += [(int(row["upper"]), -int(row["size"])) for row in rows]
    bound = max(accumulate(change for _, change in sorted(changes)))
    print(len(rows), bound, max(int(row["offset"]) + int(row["size"]) for row in rows))


def measure(
    command: list[str], plan: Path, options: argparse.Namespace
) -> tuple[Run, int, int] | None:
    """The run, the count of buffers and the bound; `None` if it passed a limit or failed."""

    def set_limits() -> None:
        resource.setrlimit(resource.RLIMIT_CPU, (int(3 * options.seconds) + 5,) * 2)
        resource.setrlimit(resource.RLIMIT_AS, (options.gigabytes << 30,) * 2)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

    quiet = subprocess.DEVNULL
    process = subprocess.Popen(command, stdout=quiet, stderr=quiet, preexec_fn=set_limits)
    _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        return None

    # A child's peak memory includes this process's, so the big lists are kept out of here.
    summary = subprocess.check_output([sys.executable, __file__, "--summarise", str(plan)])
    count, bound, peak = map(int, summary.split())
    return Run(peak, usage.ru_utime + usage.ru_stime, usage.ru_maxrss // 1000), count, bound


def compare(trace: Path, plan: Path, options: argparse.Namespace) -> list[str]:
    limit = str(options.seconds)
    own = [sys.executable, "-m", "snugnet", "plan", str(trace), "-o", str(plan)]
    measured = measure([*own, "--time-limit", limit], plan, options)
    if measured is None:
        sys.exit(f"snugnet failed on {trace}")

    run, count, bound = measured
    cells = [trace.name.partition(".csv")[0], f"{count:,}", run.describe(bound)]
    for peer in PEERS:
        command = [sys.executable, __file__, "--peer", peer, "--seconds", limit]
        measured = measure([*command, str(trace), str(plan)], plan, options)
        cells.append("no plan" if measured is None else measured[0].describe(bound))
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="+", type=Path, help="traces, or folders of them")
    parser.add_argument("--seconds", type=float, default=10, help="the time limit of a search")
    parser.add_argument("--gigabytes", type=int, default=8, help="the most memory of a process")
    parser.add_argument("--peer", choices=PEERS, help=argparse.SUPPRESS)
    parser.add_argument("--summarise", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.peer:
        run_peer(options.peer, *options.paths, options.seconds)
        return
    if options.summarise:
        summarise(*options.paths)
        return

    if importlib.util.find_spec("omnimalloc") is None:
        sys.exit("omnimalloc is missing. Install it with: pip install --group bench")
    print("| Trace | Buffers | snugnet |", " | ".join(PEERS), "|")
    print("|---|" + "--:|" * (2 + len(PEERS)))
    with tempfile.TemporaryDirectory() as scratch:
        for path in options.paths:
            for trace in sorted(path.glob("*.csv*")) if path.is_dir() else [path]:
                cells = compare(trace, Path(scratch) / "plan.csv", options)
                print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
