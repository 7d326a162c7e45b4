"""The result of `snugnet quantize`, for the terminal."""

from collections import Counter
from typing import Any

from rich.text import Text

from snugnet.report.terminal.tables import open_console, print_table
from snugnet.support.text import brief, counted, printable

_COSTS = {"ram_bytes": "RAM, bytes", "flash_bytes": "Flash, bytes", "instructions": "Instructions"}


def show_quantizing(report: dict[str, Any]) -> None:
    console, held = open_console(), report["held_samples"]
    calibrated = counted(report["calibration_samples"], "sample")
    console.print(Text(f"Calibrated on {calibrated}, and compared on {held:,} others", "bold"))

    errors = [
        (f"{number} {brief(each['name'])}", _shown(each["error"], ".3g"), _share(each))
        for number, each in enumerate(report["outputs"])
    ]
    print_table(console, errors, "<Output", ">RMS error", ">Of its spread")

    before, after = report["before"], report["after"]
    costs: list[tuple[str, ...]] = [
        (title, _shown(before[key], ","), _shown(after[key], ","))
        for key, title in _COSTS.items()
        if after[key] is not None
    ]
    if report["right"] is not None:
        costs.append(("Accuracy", *(f"{report[x] / held:.1%}" for x in ("float_right", "right"))))
    print_table(console, costs, f"<On {report['target']}", ">Before", ">After")

    worst = [
        (brief(each["name"], 70)[1:-1], each["cause"], _share(each)) for each in report["worst"]
    ]
    print_table(console, worst, "<Loses most", "<Through", ">Error by itself")
    console.print(Text("\n" + "\n".join(_sentences(report))), soft_wrap=True)


def _sentences(report: dict[str, Any]) -> list[str]:
    kinds = Counter((layer["weights"], layer["activations"]) for layer in report["layers"])
    sentences = [
        f"{counted(count, 'layer')} with {weights} weights on {activations}."
        for (weights, activations), count in kinds.most_common()
    ]
    if wide := report["int16_tensors"]:
        sentences.append(
            f"{counted(len(wide), 'tensor')} got int16, where int8 lost too much for what it saved."
        )
    if floats := report["float_operators"]:
        listed = ", ".join(f"{count:,} {printable(name)}" for name, count in floats.items())
        sentences.append(f"Still in float: {listed}.")
    if ram := report["after"]["integer_io_ram_bytes"]:
        sentences.append(f"Compiled with --integer-io, it takes {ram:,} bytes of RAM.")
    if flash := report["compile_with_flash"]:
        sentences.append(f"It fits only when it is compiled with --flash {flash}.")
    if report["could_keep_int8"]:
        sentences.append(
            "A slower build fits with no int4, and loses less. "
            "For that, give --flash to compile and not to quantize."
        )
    return [*sentences, *report["notes"], f"Wrote {printable(report['output'])}"]


def _shown(number: float | None, form: str) -> str:
    return "" if number is None else format(number, form)


def _share(row: dict[str, Any]) -> str:
    return _shown(row["relative_error"], ".1%") or "not finite"
