"""RAM, flash and instructions on an emulated Cortex-M4, and time on this machine, beside peers."""

import argparse
from pathlib import Path

import numpy as np
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

import peers
from host import race
from snugnet import InputError
from snugnet.graph.tensor import Tensor
from snugnet.job import Job
from snugnet.options import Options
from snugnet.runners import start_runner
from snugnet.targets.host.cpu import detect_cpu

CPU = "cortex-m4"

HEADERS = (
    "RAM\nwith stack",
    "TFLM\ntensors",
    "Flash",
    "CMSIS-NN\nflash",
    "Instructions",
    "CMSIS-NN\ninstructions",
    "Speed-up",
    "Host\nµs",
    "XNNPACK\nµs",
    "Speed-up",
)


def random_input(tensor: Tensor, rng: np.random.Generator) -> np.ndarray:
    if tensor.is_float:
        return rng.uniform(-1, 1, tensor.shape).astype(tensor.dtype)
    limits = np.iinfo(tensor.dtype)
    return rng.integers(limits.min, limits.max, tensor.shape, tensor.dtype, endpoint=True)


def measure(model: Path, cmsis_nn: peers.Recorded | None) -> list[str]:
    code, rng = Job(model, CPU, "net").compile().code, np.random.default_rng(0)
    inputs = [random_input(tensor, rng) for tensor in code.program.inputs]
    emulator = start_runner(code)
    emulator.run(inputs)
    cost, (ours, theirs) = emulator.cost, race(model, Options())

    cells = [
        (cost.static_ram_bytes + cost.stack_bytes, "{:,}"),
        (peers.micro_tensor_bytes(model), "{:,}"),
        (cost.flash_bytes, "{:,}"),
        (cmsis_nn and cmsis_nn.flash_bytes, "{:,}"),
        (cost.instructions, "{:,}"),
        (cmsis_nn and cmsis_nn.instructions, "{:,}"),
        (cmsis_nn and cmsis_nn.instructions / cost.instructions, "{:.2f}x"),
        (ours, "{:,.1f}"),
        (theirs, "{:,.1f}"),
        (theirs and theirs / ours, "{:.2f}x"),
    ]
    return ["-" if value is None else form.format(value) for value, form in cells]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds .tflite files")
    parser.add_argument(
        "--cmsis-nn",
        type=Path,
        metavar="CSV",
        help="CMSIS-NN's figures (default: FOLDER/../baselines/cmsis_nn.csv, if it exists)",
    )
    arguments = parser.parse_args()

    models = sorted(arguments.folder.glob("*.tflite"))
    recorded = arguments.cmsis_nn or arguments.folder / ".." / "baselines" / "cmsis_nn.csv"
    if not models:
        parser.error(f"{arguments.folder} holds no .tflite file")
    if arguments.cmsis_nn and not recorded.is_file():
        parser.error(f"{recorded} is not a file")
    cmsis_nn = peers.read_recorded(recorded, CPU) if recorded.is_file() else {}

    table = Table("Model", *(Column(header, justify="right") for header in HEADERS), box=None)
    console, refused = Console(width=170, highlight=False, markup=False), []
    for model in models:
        with console.status(Text(model.name)):
            try:
                table.add_row(model.stem, *measure(model, cmsis_nn.get(model.stem)))
            except InputError:
                refused.append(model.stem)

    console.print(table)
    console.print(f"\nThe Cortex-M4 is emulated. The host has {detect_cpu().name}.")
    if refused:
        console.print(f"Not supported: {', '.join(refused)}.")


if __name__ == "__main__":
    main()
