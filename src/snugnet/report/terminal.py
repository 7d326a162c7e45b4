"""Reports as tables for the terminal."""

import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from rich.console import Console, Group
from rich.table import Column, Table
from rich.text import Text

from snugnet.graph.tensor import describe_type
from snugnet.runners.measurements import CodeSize, RunCost
from snugnet.targets.names import GPU_TARGETS
from snugnet.text import brief, counted, printable

_WIDTH_WHEN_PIPED = 200
_HOLDERS_SHOWN = 6
_PROFILE_COLUMNS = (
    ("index", "#", "d"),
    ("operator", "Operator", ""),
    ("writes", "Writes", ""),
    ("kernel", "Kernel", ""),
    ("multiplies", "Multiplies", ","),
    ("instructions", "Instructions", ","),
    ("cycles", "Cycles", ","),
    ("microseconds", "Microseconds", ",.1f"),
    ("instructions_per_multiply", "A multiply", ".2f"),
    ("times_floor", "Times the floor", ".2f"),
)


def show_build(report: dict[str, Any], code: CodeSize | None, files: Sequence[Path] = ()) -> None:
    console = open_console()
    console.print(Text(f"{report['name']} for {report['target']}", "bold"))
    totals = _device_rows(report) if report["target"] in GPU_TARGETS else _memory_rows(report, code)
    console.print(table(totals, "left", "right", "left"))

    pools = [
        (
            pool["name"],
            *(_number(pool.get(key)) for key in ("used_bytes", "size_bytes", "moved_bytes")),
            " ".join(filter(None, [pool["kind"], pool.get("section")]))
            + ", the caller's" * (pool.get("owner") == "caller"),
        )
        for pool in report["pools"]
    ]
    headers = ("Pool", "Bytes", "Limit", "Moved in a run", "Kind")
    console.print(table(pools, "left", "right", "right", "right", "left", headers=headers))
    console.print(table(_boundary_rows(report), "left", "left", "left"))
    _show_kernel_notes(console, report)
    if files:
        names = ", ".join(path.name for path in files)
        console.print(f"\nWrote {names} in {printable(str(files[0].parent))}", soft_wrap=True)


def show_inspection(report: dict[str, Any]) -> None:
    console = open_console()
    console.print(Text(printable(report["model"]), "bold"))
    rows = [
        (
            str(operator["index"]),
            operator["operator"],
            " ".join(map(_type, operator["inputs"])),
            " ".join(map(_type, operator["outputs"])),
            f"{operator['multiplies']:,}" if operator["multiplies"] else "",
            "UNSUPPORTED" if operator["unsupported"] else operator["kernel"] or "",
        )
        for operator in report["operators"]
    ]
    headers = ("#", "Operator", "Reads", "Writes", "Multiplies", "Kernel")
    console.print(table(rows, "right", "left", "left", "left", "right", "left", headers=headers))
    console.print()

    if report["build"] is not None:
        show_build(report["build"], None)
        if report["schedules"]:
            _show_schedules(console, report["schedules"])
            _show_peak(console, report["build"]["peak"])
        else:
            _show_boundaries(console, report["build"]["layers"])
        return
    console.print(Text("This model does not compile:", "bold"))
    for reason in report["unsupported"]:
        console.print(f"  {printable(reason)}", soft_wrap=True)


def show_run(runs: int, target: str, cost: RunCost | None, path: Path) -> None:
    console = open_console()
    console.print(Text(f"{counted(runs, 'run')} on {target}{', emulated' if cost else ''}", "bold"))
    if cost is not None:
        rows = [
            ("Instructions", f"{cost.instructions:,}", "in the longest run"),
            ("RAM", f"{cost.static_ram_bytes:,}", f"bytes, and {cost.stack_bytes:,} of stack"),
            ("Flash", f"{cost.flash_bytes:,}", f"bytes, as linked by {cost.compiler}"),
        ]
        console.print(table(rows, "left", "right", "left"))
    console.print(f"\nWrote {printable(str(path))}", soft_wrap=True)


def show_profile(report: dict[str, Any]) -> None:
    console, method = open_console(), printable(report["method"])
    console.print(Text(f"{report['name']} on {report['target']}: {method}", "bold"))

    rows = [*report["layers"], {**report, "operator": "The whole run"}]
    columns = [
        column for column in _PROFILE_COLUMNS if any(r.get(column[0]) is not None for r in rows)
    ]
    cells = [
        ["" if row.get(key) is None else format(row[key], form) for key, _, form in columns]
        for row in rows
    ]
    sides = ("right" if form else "left" for _, _, form in columns)
    console.print(table(cells, *sides, headers=[title for _, title, _ in columns]))
    _show_kernel_notes(console, report)


def _show_kernel_notes(console: Console, report: dict[str, Any]) -> None:
    if dropped := report["dropped_multiplies"]:
        share = dropped / (dropped + report["multiplies"])
        console.print(
            f"\nConstant channels were left out, with {dropped:,} multiplies ({share:.0%})."
        )

    slow = [x for x in report["layers"] if x["kernel"] == "portable" and x["multiplies"]]
    if slow and report["target"] != "generic":
        share = sum(layer["multiplies"] for layer in slow) / report["multiplies"]
        console.print(
            f"\nNo tuned kernel suits {counted(len(slow), 'layer')} with {share:.0%} of the "
            "multiplies. `snugnet inspect` shows which take the portable one."
        )


def _show_boundaries(console: Console, kernels: Sequence[dict[str, Any]]) -> None:
    rows = [
        (
            kernel["operator"],
            f"{kernel['blocks']:,} x {kernel['threads']}",
            "; ".join(dict.fromkeys(stored["reason"] for stored in kernel["stores"])),
        )
        for kernel in kernels
    ]
    headers = ("Kernel", "Launch", "Why its result is stored")
    console.print(table(rows, "left", "right", "left", headers=headers))


def _show_schedules(console: Console, schedules: Sequence[dict[str, Any]]) -> None:
    rows = [
        (
            f"{schedule['ram_bytes']:,}",
            f"{schedule['constant_bytes']:,}",
            f"{schedule['relative_cycles']:.2f}x",
            f"{schedule['extra_multiplies']:,}",
            f"--optimize {schedule['optimize']}"
            if schedule["optimize"]
            else f"--ram {schedule['ram_bytes']}",
            "this build" if schedule["is_chosen"] else "",
        )
        for schedule in schedules
    ]
    headers = ("RAM", "Constants", "Modelled time", "Extra multiplies", "Option", "")
    console.print(table(rows, *["right"] * 4, "left", "left", headers=headers))


def _show_peak(console: Console, peak: dict[str, Any]) -> None:
    where = (
        f"in operator {peak['index']} ({peak['operator']})" if peak["operator"] else "between runs"
    )
    console.print(f"\nThe peak is {printable(where)}, with {peak['live_bytes']:,} bytes alive:")

    shown, rest = peak["holders"][:_HOLDERS_SHOWN], peak["holders"][_HOLDERS_SHOWN:]
    rows = [(f"{holder['bytes']:,}", brief(holder["name"]), holder["reason"]) for holder in shown]
    if rest:
        rows.append((f"{sum(holder['bytes'] for holder in rest):,}", f"{len(rest)} more", ""))
    console.print(table(rows, "right", "left", "left"))


def _device_rows(report: dict[str, Any]) -> list[tuple[str, ...]]:
    return [
        ("Kernels", f"{report['kernels']:,}", "launched in a run"),
        ("RAM", f"{report['ram_bytes']:,}", "bytes on the device, with the inputs and outputs"),
        ("Constants", f"{report['constant_bytes']:,}", "bytes, uploaded once"),
    ]


def _memory_rows(report: dict[str, Any], code: CodeSize | None) -> list[tuple[str, ...]]:
    constants = report["constant_bytes"]
    rows: list[tuple[str, ...]] = [
        ("RAM", f"{report['ram_bytes']:,}", "bytes, with the inputs and outputs"),
        ("Stack", f"{report['stack_bytes']:,}", "bytes at most"),
        ("Constants", f"{constants:,}", "bytes" if code else "bytes of flash, besides the code"),
    ]
    if code is not None:
        rows.append(("Code", f"{code.bytes:,}", f"bytes, with {code.compiler} -O2"))
        rest = f", besides the C library's {', '.join(code.library_calls)}"
        note = f"bytes{rest if code.library_calls else ' in all'}"
        rows.append(("Flash", f"{constants + code.bytes:,}", note))
    return rows


def _boundary_rows(report: dict[str, Any]) -> list[tuple[str, ...]]:
    rows: list[tuple[str, ...]] = []
    for side in ("input", "output"):
        for number, tensor in enumerate(report[f"{side}s"]):
            about = brief(tensor["name"])
            if tensor["scale"] is not None:
                about += f", scale {tensor['scale']:.6g}, zero point {tensor['zero_point']}"
            if side == "input" and (pushed := report["pushed_rows"]):
                rows_of = counted(pushed["rows"], "row")
                about += f", pushed as {rows_of} of {counted(pushed['row_bytes'], 'byte')}"
            rows.append((f"{side.capitalize()} {number}", _type(tensor), about))
    return rows


def _number(count: int | None) -> str:
    return "" if count is None else f"{count:,}"


def _type(tensor: dict[str, Any]) -> str:
    return describe_type(tensor["dtype"], tensor["shape"])


def table(rows: Iterable[Sequence[str]], *sides: Any, headers: Sequence[str] = ()) -> Group:
    titles = headers or [""] * len(sides)
    columns = [
        Column(t, justify=side, overflow="fold") for t, side in zip(titles, sides, strict=True)
    ]
    grid = Table(*columns, box=None, show_header=bool(headers), header_style="dim")
    for row in rows:
        grid.add_row(*(Text(printable(cell)) for cell in row))
    return Group("", grid)


def open_console() -> Console:
    width = None if sys.stdout.isatty() else _WIDTH_WHEN_PIPED
    return Console(width=width, markup=False, emoji=False, highlight=False)
