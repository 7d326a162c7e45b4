"""Instructions, modelled cycles, RAM and flash on an emulated core, beside a library's."""

import argparse
from pathlib import Path

import peers
from snugnet.job import Job
from snugnet.options import Options
from snugnet.report.profile import profile_build
from snugnet.runners import runner_class
from snugnet.runners.samples import generated_inputs


def measure(
    model: Path, core: str, flags: list[str], peer: peers.Recorded | None, *, drops_channels: bool
) -> str:
    compilation = Job(model, core, "net", Options(drops_channels=drops_channels)).compile()
    emulator = runner_class(compilation.code.target)(compilation.code, flags=flags)
    emulator.run([array[0] for array in generated_inputs(compilation.graph, 1)])
    cost, multiplies = emulator.cost, compilation.schedule.multiplies

    figures = [
        f"{cost.instructions:,} instructions",
        f"{cost.instructions / multiplies:.2f} a multiply",
        f"{cost.static_ram_bytes + cost.stack_bytes:,} of RAM",
        f"{cost.flash_bytes:,} of flash",
    ]
    if peer is not None:
        figures.append(f"{peer.instructions / cost.instructions:.2f}x the library's speed")
        figures.append(f"{cost.flash_bytes / peer.flash_bytes:.2f}x its flash")
    if core == "cortex-m4" and peer is not None and not flags:
        figures.append(f"{profile_build(compilation, [])['cycles']:,} modelled cycles")
    if drops_channels and compilation.model.dropped_multiplies:
        figures.append(f"{compilation.model.dropped_multiplies:,} multiplies dropped")
        kept = measure(model, core, flags, peer, drops_channels=False)
        figures.append(f"and with them kept: {kept}")
    return ", ".join(figures)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("core", help="a target, such as cortex-m55")
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--cmsis-nn", type=Path, metavar="CSV", help="its recorded figures")
    parser.add_argument(
        "--peer", nargs=3, metavar=("CSV", "CPU", "NAME"), help="another library's figures"
    )
    parser.add_argument("--flags", type=str.split, default=[], help="more for the C compiler")
    arguments = parser.parse_args()

    recorded = {}
    if arguments.cmsis_nn:
        recorded = peers.read_recorded(arguments.cmsis_nn, arguments.core)
    elif arguments.peer:
        recorded = peers.read_recorded(Path(arguments.peer[0]), *arguments.peer[1:])

    for model in arguments.models:
        peer = recorded.get(model.stem)
        figures = measure(model, arguments.core, arguments.flags, peer, drops_channels=True)
        print(f"{model.stem}: {figures}", flush=True)


if __name__ == "__main__":
    main()
