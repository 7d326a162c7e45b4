"""The `snugnet` command. Commands import the compiler inside their bodies, to start quickly."""

from typing import Any

import click

from snugnet.cli.boards import boards_command
from snugnet.cli.check import check_command
from snugnet.cli.compile import compile_command
from snugnet.cli.inspect import inspect_command
from snugnet.cli.pin import pin_command
from snugnet.cli.plan import plan_command
from snugnet.cli.profile import profile_command
from snugnet.cli.run import run_command
from snugnet.errors import DoesNotFitError, InternalError, SnugnetError

_EXIT_NEGATIVE_ANSWER = 1
_EXIT_BAD_INPUT = 2
_EXIT_BUG = 70


class _Commands(click.Group):
    """Turns snugnet's errors into one message and an exit code."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except InternalError as error:
            click.echo(f"internal error, please report it: {error}", err=True)
            ctx.exit(_EXIT_BUG)
        except SnugnetError as error:
            click.echo(f"error: {error}", err=True)
            negative = isinstance(error, DoesNotFitError)
            ctx.exit(_EXIT_NEGATIVE_ANSWER if negative else _EXIT_BAD_INPUT)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="snugnet", prog_name="snugnet")
def main() -> None:
    """Compile trained networks to plain C with every byte placed at compile time."""


main.add_command(boards_command)
main.add_command(check_command)
main.add_command(compile_command)
main.add_command(inspect_command)
main.add_command(pin_command)
main.add_command(plan_command)
main.add_command(profile_command)
main.add_command(run_command)
