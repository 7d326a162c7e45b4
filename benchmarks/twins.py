"""RAM and instructions of one network in several files, such as a .tflite and its QDQ .onnx."""

import argparse
from pathlib import Path

import numpy as np

from models import CPU, random_input
from snugnet.job import Job
from snugnet.runners import start_runner


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="+", help="the first is the yardstick")

    first = None
    for model in parser.parse_args().models:
        code, rng = Job(model, CPU, "net").compile().code, np.random.default_rng(0)
        emulator = start_runner(code)
        emulator.run([random_input(tensor, rng) for tensor in code.program.inputs])
        ram, count = (
            emulator.cost.static_ram_bytes + emulator.cost.stack_bytes,
            emulator.cost.instructions,
        )
        first = first or (ram, count)
        print(
            f"{model.name}: {ram:,} bytes ({ram / first[0]:.2f}x), "
            f"{count:,} emulated instructions ({count / first[1]:.2f}x)"
        )


if __name__ == "__main__":
    main()
