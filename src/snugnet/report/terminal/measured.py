"""What `run` and `profile` print."""

from pathlib import Path
from typing import Any

from rich.text import Text

from snugnet.report.terminal.notes import show_kernel_notes
from snugnet.report.terminal.tables import nested, open_console, print_table
from snugnet.report.timing import at_clock, in_milliseconds
from snugnet.runners.measurements import RunCost
from snugnet.support.text import counted, printable

_PROFILE_COLUMNS = (
    ("index", "#", "d"),
    ("operator", "Operator", ""),
    ("writes", "Writes", ""),
    ("kernel", "Kernel", ""),
    ("runs", "Runs", ","),
    ("multiplies", "Multiplies", ","),
    ("instructions", "Instructions", ","),
    ("cycles", "Cycles", ","),
    ("modelled_milliseconds", "Modelled ms", ",.3f"),
    ("microseconds", "Microseconds", ",.1f"),
    ("busier_core_instructions", "Busier core's instructions", ","),
    ("busier_core_cycles", "Its cycles", ","),
    ("busier_core_microseconds", "Its microseconds", ",.1f"),
    ("instructions_per_multiply", "A multiply", ".2f"),
    ("times_floor", "Times the floor", ".2f"),
)


def show_run(runs: int, target: str, cost: RunCost | None, path: Path) -> None:
    console = open_console()
    console.print(Text(f"{counted(runs, 'run')} on {target}{', emulated' if cost else ''}", "bold"))
    if cost is not None:
        rows = [
            ("Instructions", f"{cost.instructions:,}", "in the longest run"),
            ("RAM", f"{cost.static_ram_bytes:,}", f"bytes, and {cost.stack_bytes:,} of stack"),
            ("Flash", f"{cost.flash_bytes:,}", f"bytes, as linked by {cost.compiler}"),
        ]
        print_table(console, rows, "<", ">", "<")
    console.print(f"\nWrote {printable(str(path))}", soft_wrap=True)


def show_profile(report: dict[str, Any]) -> None:
    console, method = open_console(), printable(report["method"])
    console.print(Text(f"{report['name']} on {report['target']}: {method}", "bold"))

    rows = [
        {
            **layer,
            "operator": "  " * depth + layer["operator"],
            "runs": layer["runs"] if depth else None,
        }
        for depth, layer in nested(report["layers"])
    ]
    rows.append({**report, "operator": "The whole run"})
    columns = [
        column for column in _PROFILE_COLUMNS if any(r.get(column[0]) is not None for r in rows)
    ]
    cells = [
        ["" if row.get(key) is None else format(row[key], form) for key, _, form in columns]
        for row in rows
    ]
    print_table(console, cells, *((">" if form else "<") + title for _, title, form in columns))
    if time := report.get("modelled_time"):
        console.print(f"\nA run takes {in_milliseconds(time['milliseconds'])} {at_clock(time)}.")
    if hops := report.get("hops"):
        unit = "cycles" if "port" in report else "instructions"
        console.print(
            f"\nThat is the first hop after a reset. Of {counted(hops['count'], 'hop')}, the mean "
            f"takes {hops[f'mean_{unit}']:,} {unit}, "
            f"and the worst {hops[f'most_{unit}']:,}."
        )
    if steps := report.get("steps"):
        console.print(f"\nIn {counted(steps['count'], 'step')}, the longest takes {_time(steps)}.")
    if pushes := report.get("pushes"):
        console.print(
            f"The last push takes {_time(pushes, 'last')}, and "
            f"any other at most {_time(pushes, 'longest_other')}."
        )
    show_kernel_notes(console, report)


def _time(figures: dict[str, Any], which: str = "longest") -> str:
    if (instructions := figures.get(f"{which}_instructions")) is not None:
        return f"{instructions:,} instructions"
    return f"{figures[f'{which}_microseconds']:,.1f} microseconds"
