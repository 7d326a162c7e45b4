"""The arguments that every command that compiles a model takes."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from snugnet.targets.names import DEFAULT_TARGET, TARGET_NAMES

if TYPE_CHECKING:
    from snugnet.job import Job

_Command = TypeVar("_Command", bound=Callable[..., Any])
_PLUGINS = "snugnet.support.plugins"

# The commands check paths themselves, so that every bad file gets the same kind of message.
PATH = click.Path(path_type=Path, readable=False)


def _load_plugins(context: click.Context, option: click.Parameter, files: tuple[Path, ...]) -> None:
    from snugnet.support.plugins import load_plugins

    context.meta[_PLUGINS] = files
    load_plugins(files)


def plugin_files() -> tuple[Path, ...]:
    """The `--plugin` files of the running command."""
    return tuple(click.get_current_context().meta[_PLUGINS])


plugin_option = click.option(
    "--plugin",
    type=PATH,
    multiple=True,
    expose_value=False,
    callback=_load_plugins,
    metavar="FILE.py",
    help="Run a file that registers custom operators or planning algorithms.",
)


input_option = click.option(
    "--input",
    "inputs",
    type=PATH,
    multiple=True,
    metavar="X.npy",
    help="One for each input, or an .npz of all, by name or in order. "
    "An extra leading axis is a sequence of runs. With --hop, it may be a whole signal.",
)

signature_option = click.option(
    "--signature",
    metavar="NAME",
    help="Which one of a .tflite file.  [default: serving_default, or the only one]",
)
shape_option = click.option(
    "--shape",
    multiple=True,
    metavar="NAME=1x3x96x96",
    help="Fix an input's free dimensions. A free batch is 1 by default.",
)
state_option = click.option(
    "--state",
    multiple=True,
    metavar="OUT:IN",
    help="Feed an output back to an input, by name or index, as state that starts at zero.",
)
json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print one JSON object, not a table."
)
port_option = click.option(
    "--port",
    metavar="DEVICE",
    help="Run on the chip behind this serial line, such as /dev/ttyACM0 or COM3. "
    "It must hold the same build, compiled with --serial.",
)
baud_option = click.option(
    "--baud", type=int, metavar="N", help="The speed of --port.  [default: 115200]"
)


def model_options(command: _Command) -> _Command:
    options = [
        click.argument("model", type=PATH),
        click.option(
            "--target",
            metavar="TARGET",
            help=f"The CPU or GPU to write code for: {', '.join(TARGET_NAMES)}.  "
            f"[default: the board's, or {DEFAULT_TARGET}]",
        ),
        click.option(
            "--name",
            metavar="NAME",
            help="The prefix of every file and C symbol.  [default: the model file's stem]",
        ),
        click.option(
            "--optimize",
            metavar="GOAL",
            help="balanced, ram or speed.  [default: speed on the host, else balanced]",
        ),
        click.option(
            "--ram",
            metavar="SIZE",
            help="A limit on the workspace, such as 64K. Alone: the fastest code that fits.",
        ),
        click.option(
            "--flash",
            metavar="SIZE",
            help="A limit on the code and the constants together. Alone: the fastest that fits.",
        ),
        click.option(
            "--board", metavar="BOARD", help="A board file, or a name from `snugnet boards`."
        ),
        signature_option,
        shape_option,
        click.option("--keep-inputs", is_flag=True, help="Do not overwrite the inputs in a run."),
        click.option("--stream-input", is_flag=True, help="Push the input a row at a time."),
        click.option(
            "--integer-io",
            is_flag=True,
            help="Leave out the conversions from and to float at a quantized model's ends.",
        ),
        click.option(
            "--hop",
            type=int,
            metavar="N",
            help="Slide the model's window along a signal. The input is the N newest rows.",
        ),
        state_option,
        click.option(
            "--threads",
            default=1,
            metavar="N",
            help="Through OpenMP on host. On a chip, 2 shares the work with its other core.",
        ),
        click.option("--self-test", is_flag=True, help="Add a function that checks a stored run."),
        click.option("--layer-hooks", is_flag=True, help="Call your functions around each layer."),
        click.option("--serial", is_flag=True, help="Add the program that answers --port."),
        click.option(
            "--package",
            metavar="KIND",
            help="Write an arduino, platformio, esp-idf, zephyr or cmsis package, with an example.",
        ),
        plugin_option,
        json_option,
    ]
    for option in reversed(options):
        command = option(command)
    return command


def job_from(model: Path, **keywords: Any) -> "Job":
    from snugnet.job import Job

    return Job.of(model, **keywords)


def files_read(job: "Job", board: str | None) -> Iterator[Path]:
    """What a command must not overwrite."""
    yield from (*plugin_files(), *([Path(board)] if board else []))
    yield from job.imported.sources
