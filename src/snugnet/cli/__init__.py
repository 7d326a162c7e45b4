"""The `snugnet` command. Commands import the compiler inside their bodies, to start quickly."""

import sys
from collections.abc import Sequence
from functools import partial
from typing import Any, NoReturn

import click

from snugnet.cli.boards import boards_command
from snugnet.cli.check import check_command
from snugnet.cli.compile import compile_command
from snugnet.cli.inspect import inspect_command
from snugnet.cli.install_xtensa import install_xtensa_command
from snugnet.cli.pin import pin_command
from snugnet.cli.plan import plan_command
from snugnet.cli.process import EXIT_CLOSED_PIPE, exit_code
from snugnet.cli.profile import profile_command
from snugnet.cli.quantize import quantize_command
from snugnet.cli.run import run_command


class _Commands(click.Group):
    def main(  # type: ignore[override]
        self, args: Sequence[str] | None = None, **options: Any
    ) -> NoReturn:
        command = partial(super().main, args, **options, standalone_mode=False)
        sys.exit(exit_code(command, sys.argv[1:] if args is None else list(map(str, args))))

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            ctx.exit(EXIT_CLOSED_PIPE)  # Click would give 1, which means a negative answer.


@click.group(
    cls=_Commands,
    commands=[
        *(compile_command, inspect_command, run_command, check_command, profile_command),
        *(quantize_command, boards_command, plan_command, pin_command, install_xtensa_command),
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="snugnet", prog_name="snugnet")
def main() -> None:
    """Compile trained networks to plain C with every byte placed at compile time."""
