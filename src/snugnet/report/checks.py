"""The result of `snugnet check`, for the terminal."""

from typing import Any

from rich.text import Text

from snugnet.report.terminal import open_console, table
from snugnet.text import brief, counted


def show_check(report: dict[str, Any]) -> None:
    console, runs, reference = open_console(), report["runs"], report["reference"]
    verdict = "agrees with" if report["agrees"] else "differs from"
    inputs = counted(runs, "generated input" if report["is_generated"] else "input")
    console.print(Text(f"{report['target']} {verdict} {reference} on {inputs}", "bold"))

    rows = [
        (
            f"{number} {brief(output['name'])}",
            _error(output),
            f"{output['allowed']:.3g}",
            "" if output["agrees"] else f"first in run {output['first_run']}",
        )
        for number, output in enumerate(report["outputs"])
    ]
    headers = ("Output", "Largest error", "Allowed", "")
    console.print(table(rows, "left", "right", "right", "left", headers=headers))

    if report["right"] is not None:
        scores = (("snugnet", report["right"]), (reference, report["reference_right"]))
        accuracies = [
            (name, f"{right:,} of {runs:,} right", f"{right / runs:.1%}") for name, right in scores
        ]
        console.print(table(accuracies, "left", "right", "right"))

    if layer := report["first_layer"]:
        console.print(
            f"\nThe first layer that differs is operator {layer['index']} ({layer['operator']}): "
            f"{brief(layer['name'])} is off by {_error(layer)}."
        )
    elif not report["agrees"]:
        console.print(
            "\nNo layer was found to differ on its own. Try --optimize speed, and report this."
        )


def _error(result: dict[str, Any]) -> str:
    return "its size" if result["largest_error"] is None else f"{result['largest_error']:.3g}"
