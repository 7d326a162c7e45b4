"""Lists what programs may rely on: Python names, commands, flags and the C header.

Run it to add today's lines to the committed list. It never removes one.
"""

import inspect
import re
import sys
import tempfile
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

import click

import snugnet
from snugnet.boards.bundled import bundled_boards
from snugnet.cli import main as commands
from snugnet.options import GOALS
from snugnet.targets.names import TARGET_NAMES

ROOT = Path(__file__).parent.parent
STORED = ROOT / "tests/compatibility/stored"
LIST = STORED.parent / "surface.txt"
MODEL = ROOT / "examples/digits/digits.tflite"
MANUAL = "\n".join(path.read_text() for path in (ROOT / "docs").glob("*.md"))
"""Of a class, only what this names is public."""

MODULES = ("snugnet", "snugnet.ir", "snugnet.memory")
BUILDS: dict[str, dict[str, Any]] = {
    "plain": {"self_test": True, "layer_hooks": True},
    "streamed": {"stream_input": True},
    "board": {"board": STORED / "board.toml"},
    "opencl": {"target": "opencl"},
    "cuda": {"target": "cuda"},
}
_DEMAND = re.compile(
    r"(?P<parameter>(?P<function>[\w.]+)\(\w+\)|(?P<command>\$ snugnet \w+) .+)"
    r" (at \d+|by name|takes a value)"
)
"""A line that stands for a parameter of a function or a command."""


def python_lines(name: str, value: object) -> Iterator[str]:
    yield name
    if inspect.isfunction(value) or inspect.ismethod(value):
        yield from parameter_lines(name, value)
    if not inspect.isclass(value):
        return

    if issubclass(value, Exception):
        yield from (f"{name} is a {base.__name__}" for base in value.__mro__[1:-2])
    if inspect.isfunction(value.__init__) and f"{value.__name__}(" in MANUAL:
        yield from parameter_lines(name, value.__init__)
    own = [base for base in value.__mro__ if base.__module__.startswith("snugnet")]
    for member in {member for base in own for member in (*vars(base), *_fields(base))}:
        if not member.startswith("_") and re.search(rf"[`.]{member}\b", MANUAL):
            found = getattr(value, member, None)
            yield from python_lines(f"{name}.{member}", None if inspect.isclass(found) else found)


def _fields(cls: type) -> list[str]:
    return list(getattr(cls, "__dataclass_fields__", ()))


def parameter_lines(name: str, function: Any) -> Iterator[str]:
    """Making a parameter optional only adds a line. Moving it or requiring it loses one."""
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for position, parameter in enumerate(parameters):
        place = "by name" if parameter.kind is parameter.KEYWORD_ONLY else f"at {position}"
        yield f"{name}({parameter.name}) {place}"
        is_variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        if is_variadic or parameter.default is not parameter.empty:
            yield f"{name}({parameter.name}) is optional"


def command_lines() -> Iterator[str]:
    for name, command in commands.commands.items():
        yield f"$ snugnet {name}"
        arguments = [each for each in command.params if isinstance(each, click.Argument)]
        for position, argument in enumerate(arguments):
            yield from usage_lines(f"$ snugnet {name} argument {position}", argument)
        for option in command.params:
            for flag in option.opts if isinstance(option, click.Option) else ():
                yield from usage_lines(f"$ snugnet {name} {flag}", option)

    choices = {"--target": TARGET_NAMES, "--optimize": GOALS, "--board": bundled_boards()}
    yield from (f"{flag} may be {value}" for flag, values in choices.items() for value in values)


def usage_lines(usage: str, parameter: click.Parameter) -> Iterator[str]:
    is_switch = isinstance(parameter, click.Option) and parameter.is_flag
    yield usage
    yield f"{usage} {'stands alone' if is_switch else 'takes a value'}"
    if not parameter.required:
        yield f"{usage} is optional"
    if parameter.multiple:
        yield f"{usage} may repeat"


def header_lines(header: str) -> Iterator[str]:
    code = re.sub(r"/\*.*?\*/", "", header, flags=re.DOTALL)
    yield from re.findall(r"^#define NET_\w+", code, flags=re.MULTILINE)
    yield from re.findall(r"^\w[^\n;{]*\bnet_\w+\([^)]*\)", code, flags=re.MULTILINE)
    for position, member in enumerate(re.findall(r"(?:const )?void \*\w+;", code)):
        yield from (member, f"{member} at {position}")


def surface() -> set[str]:
    lines = set(command_lines())
    for module in map(import_module, MODULES):
        for name in module.__all__:
            lines.update(python_lines(f"{module.__name__}.{name}", getattr(module, name)))

    for kind, options in BUILDS.items():
        with tempfile.TemporaryDirectory() as folder:
            paths = snugnet.compile(MODEL, name="net", **options).save(folder)
            header = (Path(folder) / "net.h").read_text()
        lines.update(f"{kind} writes {path.name}" for path in paths)
        lines.update(f"{kind} net.h: {line}" for line in header_lines(header))
    return lines


def committed() -> set[str]:
    return set(LIST.read_text().splitlines())


def breaks(earlier: set[str], today: set[str]) -> list[str]:
    """What is gone, and what callers of an earlier function or command would have to add."""
    demands = (_DEMAND.fullmatch(line) for line in today - earlier)
    required = [
        f"{demand['parameter']} is new and required"
        for demand in filter(None, demands)
        if (demand["function"] or demand["command"]) in earlier
        and demand["parameter"] + " is optional" not in today
    ]
    return sorted([*(f"{line} is gone" for line in earlier - today), *required])


if __name__ == "__main__":
    earlier, today = committed(), surface()
    if broken := breaks(earlier, today):
        sys.exit("\n".join(["Programs may rely on what has changed:", *broken]))
    LIST.write_text("".join(f"{line}\n" for line in sorted(today)))
