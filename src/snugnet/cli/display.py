"""What a command shows: a spinner on a terminal while it works, and then its report."""

import json
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import click

Report = dict[str, Any]


@contextmanager
def progress(first_stage: str, *, logs: bool = False) -> Iterator[Callable[[str], None]]:
    """Yield a function that names the stage now running.

    With `logs`, what is no terminal gets a line for each stage, but not for each of its counts.
    """
    if not sys.stderr.isatty():
        logged: set[str] = set()

        def log(stage: str) -> None:
            if logs and (words := re.sub(r"\d+", "", stage)) not in logged:
                logged.add(words)
                click.echo(stage, err=True)

        yield log
        return

    from rich.console import Console
    from rich.text import Text

    with Console(stderr=True).status(Text(first_stage)) as status:
        yield lambda stage: status.update(Text(stage))


def print_report(report: Report, as_json: bool, show: Callable[[Report], None]) -> None:
    if as_json:
        click.echo(json.dumps(report, indent=2))
    else:
        show(report)
