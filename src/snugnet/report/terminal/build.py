"""What `compile` prints."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.text import Text

from snugnet.packages.saving import edited_files
from snugnet.report.terminal.notes import show_flash_note, show_kernel_notes
from snugnet.report.terminal.tables import open_console, print_table, type_of
from snugnet.report.timing import at_clock, in_milliseconds
from snugnet.runners.measurements import CodeSize
from snugnet.support.text import brief, counted, printable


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
    show_kernel_notes(console, report)
    show_flash_note(console, report)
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
            rows.append((f"{side.capitalize()} {number}", type_of(tensor), about))
    return rows


def _number(count: int | None) -> str:
    return "" if count is None else f"{count:,}"
