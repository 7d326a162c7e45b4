"""What holds the peak of RAM, by default and with the least RAM, and the time to compile."""

import argparse
import re
import time
from collections import Counter
from pathlib import Path

import snugnet

KINDS = {
    "input": "^an input",
    "output": "^an output",
    "state": "^state|^a cache|carries from step|^the running sums",
    "rows": "^the rows",
    "scratch": "working space",
    "whole": "",
}
"""By the report's reasons."""


def measured(model: Path, target: str, goal: str, shapes: list[str]) -> str:
    start = time.process_time()
    report = snugnet.compile(model, target=target, optimize=goal, shape=shapes).report
    seconds = time.process_time() - start

    sizes: Counter[str] = Counter()
    for holder in report["peak"]["holders"]:
        kind = next(kind for kind, words in KINDS.items() if re.search(words, holder["reason"]))
        sizes[kind] += holder["bytes"]
    holders = ", ".join(f"{kind} {size:,}" for kind, size in sizes.most_common())
    return f"{report['ram_bytes']:,} | {holders} | {seconds:.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--target", default="cortex-m4")
    parser.add_argument("--shape", action="append", default=[], metavar="NAME=1x576")
    arguments = parser.parse_args()

    print("| Model | Workspace | Held by | Seconds | With the least RAM | Held by | Seconds |")
    print("|---|--:|---|--:|--:|---|--:|")
    for model in arguments.models:
        goals = (measured(model, arguments.target, x, arguments.shape) for x in ("balanced", "ram"))
        print(f"| {model.stem} | {' | '.join(goals)} |", flush=True)


if __name__ == "__main__":
    main()
