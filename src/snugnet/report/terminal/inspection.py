"""What `inspect` prints."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from rich.console import Console
from rich.text import Text

from snugnet.report.terminal.build import show_build
from snugnet.report.terminal.tables import nested, open_console, print_table, type_of
from snugnet.support.text import brief, printable

_HOLDERS_SHOWN = 6


def show_inspection(report: dict[str, Any]) -> None:
    console = open_console()
    console.print(Text(printable(report["model"]), "bold"))
    rows = [
        (
            str(operator["index"]),
            operator["operator"],
            " ".join(map(type_of, operator["inputs"])),
            " ".join(map(type_of, operator["outputs"])),
            f"{operator['multiplies']:,}" if operator["multiplies"] else "",
            "UNSUPPORTED" if operator["unsupported"] else operator["kernel"] or "",
        )
        for operator in report["operators"]
    ]
    print_table(console, rows, ">#", "<Operator", "<Reads", "<Writes", ">Multiplies", "<Kernel")
    console.print()

    if report["build"] is not None:
        show_build(report["build"], None, integer_ram=report["integer_io_ram_bytes"])
        if report["schedules"]:
            _show_declined(console, report["build"]["layers"])
            _show_schedules(console, report["schedules"], slides=bool(report["build"]["window"]))
            _show_peak(console, report["build"]["peak"])
        else:
            _show_boundaries(console, report["build"]["layers"])
        return
    console.print(Text("This model does not compile:", "bold"))
    for reason in report["unsupported"]:
        console.print(f"  {printable(reason)}", soft_wrap=True)


def _show_declined(console: Console, layers: Sequence[dict[str, Any]]) -> None:
    operators: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for depth, layer in nested(layers):
        if not depth:
            outermost = layer["index"]
        if layer["declined"]:
            label = f"{layer['index']} in {outermost}" if depth else str(outermost)
            operators[layer["kernel"], *layer["declined"]].append(label)

    rows = []
    for (kernel, first, *others), indices in operators.items():
        rows.append((", ".join(dict.fromkeys(indices)), kernel, first))
        rows += [("", "", reason) for reason in others]
    if rows:
        print_table(console, rows, "<#", "<Kernel", "<Declined by")


def _show_boundaries(console: Console, kernels: Sequence[dict[str, Any]]) -> None:
    rows = [
        (
            kernel["operator"],
            f"{kernel['blocks']:,} x {kernel['threads']}",
            "; ".join(dict.fromkeys(stored["reason"] for stored in kernel["stores"])),
        )
        for kernel in kernels
    ]
    print_table(console, rows, "<Kernel", ">Launch", "<Why its result is stored")


def _show_schedules(console: Console, schedules: Sequence[dict[str, Any]], *, slides: bool) -> None:
    fetches = [">Fetched from flash"] if "fetched_bytes" in schedules[0] else []
    work = "multiplies" if slides else "extra_multiplies"
    rows = [
        (
            f"{schedule['ram_bytes']:,}",
            f"{schedule['constant_bytes']:,}",
            f"{schedule['flash_bytes']:,}",
            *([f"{schedule['fetched_bytes']:,}"] if fetches else []),
            f"{schedule['relative_cycles']:.2f}x",
            f"{schedule[work]:,}",
            _option_for(schedule),
            "this build" if schedule["is_chosen"] else "",
        )
        for schedule in schedules
    ]
    print_table(
        console,
        rows,
        ">RAM",
        ">Constants",
        ">Flash, estimated",
        *fetches,
        ">Modelled time",
        ">Multiplies a hop" if slides else ">Extra multiplies",
        "<Option",
        "<",
    )


def _option_for(schedule: dict[str, Any]) -> str:
    if schedule["optimize"]:
        return f"--optimize {schedule['optimize']}"
    flash = f" --flash {schedule['flash_bytes']}" * schedule["saves_flash"]
    return f"--ram {schedule['ram_bytes']}{flash}"


def _show_peak(console: Console, peak: dict[str, Any]) -> None:
    where = (
        f"in operator {peak['index']} ({peak['operator']})" if peak["operator"] else "between runs"
    )
    console.print(f"\nThe peak is {printable(where)}, with {peak['live_bytes']:,} bytes alive:")

    shown, rest = peak["holders"][:_HOLDERS_SHOWN], peak["holders"][_HOLDERS_SHOWN:]
    rows = [(f"{holder['bytes']:,}", brief(holder["name"]), holder["reason"]) for holder in shown]
    if rest:
        rows.append((f"{sum(holder['bytes'] for holder in rest):,}", f"{len(rest)} more", ""))
    print_table(console, rows, ">", "<", "<")
