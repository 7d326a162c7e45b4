"""A spinner for long work. It shows on a terminal only, and leaves nothing behind."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress(first_stage: str) -> Iterator[Callable[[str], None]]:
    """Yield a function that names the stage now running."""
    if not sys.stderr.isatty():
        yield lambda stage: None
        return

    from rich.console import Console
    from rich.text import Text

    with Console(stderr=True).status(Text(first_stage)) as status:
        yield lambda stage: status.update(Text(stage))
