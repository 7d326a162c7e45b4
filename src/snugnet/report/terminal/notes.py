"""The sentences under a build's tables: what was left out, done twice or left slow."""

from collections.abc import Sequence
from typing import Any

from rich.console import Console

from snugnet.report.terminal.tables import nested
from snugnet.support.text import counted

_NOTABLE_RAM_RATIO = 1.5
_NOTABLE_FLASH_WAIT = 0.2


def show_flash_note(console: Console, report: dict[str, Any]) -> None:
    """Only for a user who has not said how much RAM there is to spend."""
    share = report.get("avoidable_flash_wait", 0)
    if share >= _NOTABLE_FLASH_WAIT and not report["options"].keys() & {
        "optimize",
        "ram",
        "flash",
        "board",
    }:
        console.print(
            f"\nAs modelled, {share:.0%} of a run waits for weights that flash delivers again. "
            "More RAM avoids that: give --board or --ram."
        )


def _show_window_note(console: Console, report: dict[str, Any], window: dict[str, Any]) -> None:
    sentences = [f"Of the RAM, {window['kept_bytes']:,} bytes are kept from hop to hop."]
    if window["multiplies"]:
        sentences.append(
            f"A hop takes {report['multiplies']:,} multiplies, "
            f"and a whole window {window['multiplies']:,}."
        )
    smallest = window["smallest"]
    if smallest and smallest["ram_bytes"] * _NOTABLE_RAM_RATIO <= report["ram_bytes"]:
        sentences.append(
            f"The smallest build needs about {smallest['ram_bytes']:,} bytes, and takes "
            f"{smallest['relative_cycles']:.1f} times as long. "
            "`snugnet inspect` lists the builds between, and --ram picks one."
        )
    console.print("", *sentences, sep="\n")


def show_kernel_notes(console: Console, report: dict[str, Any]) -> None:
    if window := report["window"]:
        _show_window_note(console, report, window)
    left_out = {
        "Constant channels": report["dropped_multiplies"],
        "Rows that no output needs": report["unread_multiplies"],
    }
    extra = report["extra_multiplies"]
    needed = report["multiplies"] - extra
    if extra:
        console.print(
            f"\nTo save RAM, some values are computed twice, "
            f"with {extra:,} extra multiplies ({extra / needed:.1%})."
        )
    whole = sum(left_out.values()) + (window["multiplies"] if window else needed)
    for what, count in left_out.items():
        if count:
            console.print(
                f"\n{what} were left out, with {count:,} multiplies ({count / whole:.0%})."
            )

    layers = [layer for _, layer in nested(report["layers"])]
    if "flash_slowdown" in report:
        smaller = counted(sum("saves_flash" in layer for layer in layers), "layer")
        console.print(
            f"\nTo fit the flash, {smaller} took smaller kernels. As modelled, a run takes "
            f"{report['flash_slowdown']:.2f} times as long as the fastest build's."
        )

    slow = [layer for layer in layers if _lacks_kernel(layer) and layer["multiplies"]]
    if slow:
        share = _portable_multiplies(report["layers"]) / report["multiplies"]
        console.print(
            f"\nNo tuned kernel suits {counted(len(slow), 'layer')} with {share:.0%} of the "
            "multiplies. `snugnet inspect` shows which, and why."
        )


def _lacks_kernel(layer: dict[str, Any]) -> bool:
    return layer["kernel"] == "portable" and "saves_flash" not in layer


def _portable_multiplies(layers: Sequence[dict[str, Any]]) -> float:
    """A branch or a loop shares its multiplies out as the layers inside it do."""
    total = 0.0
    for layer in layers:
        inside = [inner for subgraph in layer.get("subgraphs", ()) for inner in subgraph]
        if _lacks_kernel(layer):
            total += layer["multiplies"]
        elif whole := sum(inner["multiplies"] for inner in inside):
            total += layer["multiplies"] * _portable_multiplies(inside) / whole
    return total
