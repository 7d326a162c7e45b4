"""Reports as tables for the terminal."""

import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from rich.console import Console, Group
from rich.table import Table
from rich.text import Text

from snugnet.graph.tensor import describe_type
from snugnet.packages.saving import edited_files
from snugnet.report.timing import at_clock, in_milliseconds
from snugnet.runners.measurements import CodeSize, RunCost
from snugnet.support.text import brief, counted, printable

_WIDTH_WHEN_PIPED = 200
_HOLDERS_SHOWN = 6
_NOTABLE_RAM_RATIO = 1.5
_NOTABLE_FLASH_WAIT = 0.2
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


def show_build(
    report: dict[str, Any],
    code: CodeSize | None,
    files: Sequence[Path] = (),
    integer_ram: int | None = None,
) -> None:
    console = open_console()
    console.print(Text(f"{report['name']} for {report['target']}", "bold"))
    totals = _device_rows(report) if "auxiliary_bytes" in report else _memory_rows(report, code)
    print_table(console, totals, "<", ">", "<")

    pools = [
        (
            pool["name"],
            *(_number(pool.get(key)) for key in ("used_bytes", "size_bytes", "moved_bytes")),
            " ".join(filter(None, [pool["kind"], pool.get("section")]))
            + ", the caller's" * (pool.get("owner") == "caller")
            + (f", with the {pool['shared_with']}" if pool.get("shared_with") else ""),
        )
        for pool in report["pools"]
    ]
    print_table(console, pools, "<Pool", ">Bytes", ">Limit", ">Moved in a run", "<Kind")
    print_table(console, _boundary_rows(report), "<", "<", "<")
    _show_kernel_notes(console, report)
    _show_flash_note(console, report)
    if integer_ram is not None:
        console.print(
            "\nFloats at the model's ends hold the peak. "
            f"With --integer-io it takes {integer_ram:,} bytes of RAM."
        )
    if files:
        _show_files(console, files)


def _show_files(console: Console, files: Sequence[Path]) -> None:
    folder = min((path.parent for path in files), key=lambda parent: len(parent.parts))
    names = [path.relative_to(folder).as_posix() for path in files]
    edited = sorted(edited_files(folder).intersection(names))
    written = ", ".join(name for name in names if name not in edited)
    console.print(f"\nWrote {written} in {printable(str(folder))}", soft_wrap=True)

    if kept := ", ".join(edited):
        remedy = "To get one that suits this build, delete it and compile again."
        console.print(f"Kept what you have edited: {kept}. {remedy}", soft_wrap=True)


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
        for depth, layer in _nested(report["layers"])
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
    if steps := report.get("steps"):
        console.print(f"\nIn {counted(steps['count'], 'step')}, the longest takes {_time(steps)}.")
    if pushes := report.get("pushes"):
        console.print(
            f"The last push takes {_time(pushes, 'last')}, and "
            f"any other at most {_time(pushes, 'longest_other')}."
        )
    if hops := report.get("hops"):
        unit = "cycles" if "port" in report else "instructions"
        console.print(
            f"\nThat is the first hop after a reset. Of {counted(hops['count'], 'hop')}, the mean "
            f"takes {hops[f'mean_{unit}']:,} {unit}, "
            f"and the worst {hops[f'most_{unit}']:,}."
        )
    _show_kernel_notes(console, report)


def _time(figures: dict[str, Any], which: str = "longest") -> str:
    if (instructions := figures.get(f"{which}_instructions")) is not None:
        return f"{instructions:,} instructions"
    return f"{figures[f'{which}_microseconds']:,.1f} microseconds"


def _nested(layers: Sequence[dict[str, Any]]) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each layer with its depth. A subgraph's layers follow the one that runs it."""
    for layer in layers:
        yield 0, layer
        for subgraph in layer.get("subgraphs", ()):
            yield from ((depth + 1, inner) for depth, inner in _nested(subgraph))


def _show_flash_note(console: Console, report: dict[str, Any]) -> None:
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


def _show_kernel_notes(console: Console, report: dict[str, Any]) -> None:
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

    layers = [layer for _, layer in _nested(report["layers"])]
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


def _show_declined(console: Console, layers: Sequence[dict[str, Any]]) -> None:
    operators: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for depth, layer in _nested(layers):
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


def _device_rows(report: dict[str, Any]) -> list[tuple[str, ...]]:
    return [
        ("Kernels", f"{report['kernels']:,}", "launched in a run"),
        ("RAM", f"{report['ram_bytes']:,}", "bytes on the device, with the inputs and outputs"),
        ("Constants", f"{report['constant_bytes']:,}", "bytes, uploaded once"),
    ]


def _memory_rows(report: dict[str, Any], code: CodeSize | None) -> list[tuple[str, ...]]:
    constants, other = report["constant_bytes"], report.get("other_core_stack_bytes")
    other_core = "" if other is None else f", and {other:,} on the other core"
    rows: list[tuple[str, ...]] = [
        ("RAM", f"{report['ram_bytes']:,}", "bytes, with the inputs and outputs"),
        ("Stack", f"{report['stack_bytes']:,}", f"bytes at most{other_core}"),
        ("Constants", f"{constants:,}", "bytes"),
    ]
    if code is not None:
        self_test = " and the self-test" * ("self_test" in report["options"])
        rows.append(
            ("Code", f"{code.bytes:,}", f"bytes, measured with {code.compiler} -O2{self_test}")
        )
        rest = f", besides the C library's {', '.join(code.library_calls)}"
        note = f"bytes{rest if code.library_calls else ' in all'}"
        rows.append(("Flash", f"{constants + code.bytes:,}", note))
    else:
        code_bytes = report["estimated_code_bytes"]
        rows.append(("Code", f"{code_bytes:,}", "bytes at most, as estimated for GCC -O2"))
        rows.append(("Flash", f"{report['flash_bytes']:,}", "bytes in all, by that estimate"))
    if time := report.get("modelled_time"):
        rows.append(("Time", in_milliseconds(time["milliseconds"]), at_clock(time)))
    return [*rows, *_stepping_rows(report["stepping"])]


def _stepping_rows(stepping: dict[str, Any]) -> Iterator[tuple[str, ...]]:
    added = (
        f"{stepping['ram_bytes']:,} bytes of RAM and {stepping['estimated_code_bytes']:,} of code"
    )
    note = f"cycles, modelled. Running in steps adds up to {added}"
    yield "Longest step", f"{stepping['longest_step_cycles']:,}", note
    if "longest_push_cycles" in stepping:
        note = (
            f"cycles, modelled, and {stepping['longest_other_push_cycles']:,} before the last row"
        )
        yield "Longest push", f"{stepping['longest_push_cycles']:,}", note


def _boundary_rows(report: dict[str, Any]) -> list[tuple[str, ...]]:
    rows: list[tuple[str, ...]] = []
    for side in ("input", "output"):
        for number, tensor in enumerate(report[f"{side}s"]):
            about = brief(tensor["name"])
            if tensor["scale"] is not None:
                about += f", scale {tensor['scale']:.6g}, zero point {tensor['zero_point']}"
            if labels := tensor.get("labels"):
                about += f", an index into {', '.join(map(brief, labels[:4]))}"
                about += f" and {len(labels) - 4:,} more" * (len(labels) > 4)
            if side == "input" and (pushed := report["pushed_rows"]):
                rows_of = counted(pushed["rows"], "row")
                about += f", pushed as {rows_of} of {counted(pushed['row_bytes'], 'byte')}"
            if side == "input" and (window := report["window"]):
                about += f", the newest {window['hop']:,} of {counted(window['rows'], 'row')}"
            rows.append((f"{side.capitalize()} {number}", _type(tensor), about))
    return rows


def _number(count: int | None) -> str:
    return "" if count is None else f"{count:,}"


def _type(tensor: dict[str, Any]) -> str:
    return describe_type(tensor["dtype"], tensor["shape"])


def print_table(console: Console, rows: Iterable[Sequence[str]], *columns: str) -> None:
    """Each column is its title, if it has one, after "<" or ">" for its alignment."""
    table = Table(box=None, show_header=any(x[1:] for x in columns), header_style="dim")
    for column in columns:
        is_right, title = column.startswith(">"), column[1:]
        table.add_column(title, justify="right" if is_right else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    console.print(Group("", table))


def open_console() -> Console:
    width = None if sys.stdout.isatty() else _WIDTH_WHEN_PIPED
    return Console(width=width, markup=False, emoji=False, highlight=False)
