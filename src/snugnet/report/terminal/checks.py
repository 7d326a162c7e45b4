"""The result of `snugnet check`, for the terminal."""

from typing import Any

from rich.text import Text

from snugnet.report.terminal.tables import open_console, print_table
from snugnet.support.text import brief, counted, printable


def show_check(report: dict[str, Any]) -> None:
    console, runs, reference = open_console(), report["runs"], report["reference"]
    console.print(Text(_headline(report), "bold"))

    rows = [
        (
            f"{number} {brief(output['name'])}",
            _error(output),
            f"{output['allowed']:.3g}",
            _remark(output),
        )
        for number, output in enumerate(report["outputs"])
    ]
    print_table(console, rows, "<Output", ">Largest error", ">Allowed", "<")

    if report["right"] is not None:
        scores = (("snugnet", report["right"]), (reference, report["reference_right"]))
        accuracies = [
            (name, f"{right:,} of {runs:,} right", f"{right / runs:.1%}") for name, right in scores
        ]
        print_table(console, accuracies, "<", ">", ">")

    if sentences := [*report["notes"], *_about_layers(report)]:
        console.print(Text("\n" + "\n".join(sentences)))


def _headline(report: dict[str, Any]) -> str:
    verdict = "agrees with" if report["agrees"] else "differs from"
    if not report["is_conclusive"]:
        verdict = "could not be checked against"
    unit = "window" if "hop" in report else "input"
    inputs = counted(report["runs"], f"generated {unit}" if report["is_generated"] else unit)
    if report["added_runs"]:
        inputs += f" and {counted(report['added_runs'], 'generated one')}"
    if "hop" in report:
        inputs += f", in hops of {counted(report['hop'], 'row')}"
    place = f" on {printable(report['port'])}" if "port" in report else ""
    return f"{report['target']}{place} {verdict} {report['reference']} on {inputs}"


def _remark(output: dict[str, Any]) -> str:
    if not output["agrees"]:
        return f"first in run {output['first_run']}"
    if "end_to_end_error" in output:
        return f"in its own layer; {output['end_to_end_error']:.3g} end to end"
    return ""


def _about_layers(report: dict[str, Any]) -> list[str]:
    if layer := report["first_layer"]:
        return [
            f"The first layer that differs is operator {layer['index']} ({layer['operator']}): "
            f"{brief(layer['name'])} is off by {_error(layer)}."
        ]
    if not report["compared_layers"] or not report["is_conclusive"]:
        return []
    if "port" in report and not report["agrees"]:
        return [
            "On this machine every layer of the same model agrees. So look at the firmware: its "
            "compiler's flags, its stack, and whether anything else writes to the model's memory."
        ]
    if report["agrees"]:
        results = counted(report["compared_layers"], "result")
        return [f"Given the same operands, every layer agrees: {results} compared."]
    return ["No layer was found to differ on its own. Try --optimize speed, and report this."]


def _error(result: dict[str, Any]) -> str:
    return "its size" if result["largest_error"] is None else f"{result['largest_error']:.3g}"
