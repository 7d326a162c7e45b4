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
import snugnet.sketch
from snugnet.boards.bundled import bundled_boards
from snugnet.cli import main as commands
from snugnet.options import GOALS
from snugnet.targets.names import TARGET_NAMES

ROOT = Path(__file__).parent.parent
STORED = ROOT / "tests/compatibility/stored"
LIST = STORED.parent / "surface.txt"
MODEL = ROOT / "examples/digits/digits.tflite"
SECTIONS = {
    f"{page.stem}#{section.splitlines()[0]}": section
    for page in (ROOT / "docs").glob("*.md")
    if page.stem not in ("design", "testing")
    for section in re.split(r"^##+ ", page.read_text(), flags=re.MULTILINE)
}
"""The user's manual, by page and heading."""

_BOARD_KEYS = ("boards#Board files",)
_CUSTOM = tuple(title for title in SECTIONS if title.startswith("custom-operators#"))
ALSO_DESCRIBED_IN = {
    "Builder": ("ir#A function", "ir#Buffers", "ir#Frames", *_CUSTOM),
    "CustomOperator": _CUSTOM,
    "Expr": ("ir#Expressions",),
    **dict.fromkeys(("Pool", "PoolProperties", "WorkspacePool", "ConstantPool"), _BOARD_KEYS),
    **dict.fromkeys(("Request", "Gap"), ("memory#The trace",)),
    "Sketch": (
        *(f"sketches#{title}" for title in ("Tensors", "Quantized tensors", "Models", "State")),
        *(title for title in SECTIONS if title.startswith("sketch-operators#")),
    ),
}
"""Sections that list a class's members without naming the class."""

MODULES = ("snugnet", "snugnet.ir", "snugnet.memory")
"""Every name in their `__all__` is public. Of `snugnet.sketch`, only those in the manual are."""

BUILDS: dict[str, dict[str, Any]] = {
    "plain": {"self_test": True, "layer_hooks": True},
    "streamed": {"stream_input": True},
    "sliding": {"hop": 1},
    "board": {"board": STORED / "board.toml"},
    "opencl": {"target": "opencl"},
    "cuda": {"target": "cuda"},
}
_CODE = re.compile(r"```.*?```|`.*?`", re.DOTALL)
_DEMAND = re.compile(
    r"(?P<parameter>(?P<function>[\w.]+)\(\w+\)|(?P<command>\$ snugnet \w+) .+)"
    r" (at \d+|by name|takes a value)"
)
"""A line that stands for a parameter of a function or a command."""


def python_lines(name: str, value: object) -> Iterator[str]:
    yield name
    if inspect.isfunction(value):
        yield from parameter_lines(name, value)
    if not inspect.isclass(value):
        return

    if issubclass(value, Exception):
        yield from (f"{name} is a {base.__name__}" for base in value.__mro__[1:-2])

    shown = code_about(value)
    if inspect.isfunction(value.__init__) and f"{value.__name__}(" in shown:
        yield from parameter_lines(name, value.__init__)

    own = [base for base in value.__mro__ if base.__module__.startswith("snugnet")]
    for member in {member for base in own for member in (*vars(base), *_fields(base))}:
        if not member.startswith("_") and re.search(rf"[`.]{member}\b", shown):
            yield f"{name}.{member}"
            method = getattr(value, member, None)
            if inspect.isfunction(method) or inspect.ismethod(method):
                yield from parameter_lines(f"{name}.{member}", method, shown)


def code_about(cls: type) -> str:
    """The code in the sections that describe a class. Only the members shown there are public."""
    code = {title: " ".join(_CODE.findall(section)) for title, section in SECTIONS.items()}
    naming = [title for title in code if re.search(rf"\b{cls.__name__}\b", code[title])]
    return " ".join(code[title] for title in (*naming, *ALSO_DESCRIBED_IN.get(cls.__name__, ())))


def _fields(cls: type) -> list[str]:
    return list(getattr(cls, "__dataclass_fields__", ()))


def parameter_lines(name: str, function: Any, shown: str | None = None) -> Iterator[str]:
    """Making a parameter optional only adds a line. Moving it or requiring it loses one.

    Of a method, the manual's code (`shown`) decides which parameters have a public name. For the
    others only the position counts, and one without a position is private if it is optional.
    """
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for position, parameter in enumerate(parameters):
        is_keyword = parameter.kind in (parameter.KEYWORD_ONLY, parameter.VAR_KEYWORD)
        is_variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        is_optional = is_variadic or parameter.default is not parameter.empty
        is_named = shown is None or re.search(rf"\b{parameter.name}\b", shown)
        if is_keyword and is_optional and not is_named:
            continue

        label = f"{name}({parameter.name if is_named or is_keyword else position})"
        is_by_name = parameter.kind is parameter.KEYWORD_ONLY
        yield f"{label} by name" if is_by_name else f"{label} at {position}"
        if is_optional:
            yield f"{label} is optional"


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
    code = re.sub(r".*_[0-9a-f]{8}\b.*", "", code)  # Names that end in a build's id are private.
    yield from re.findall(r"^#define NET_\w+", code, flags=re.MULTILINE)
    yield from re.findall(r"^\w[^\n;{]*\bnet_\w+\([^)]*\)", code, flags=re.MULTILINE)
    for position, member in enumerate(re.findall(r"(?:const )?void \*\w+;", code)):
        yield from (member, f"{member} at {position}")


def surface() -> set[str]:
    lines = set(command_lines())
    for module in map(import_module, MODULES):
        for name in module.__all__:
            lines.update(python_lines(f"{module.__name__}.{name}", getattr(module, name)))
    for name in snugnet.sketch.__all__:
        if name != "Sketch" and code_about(value := getattr(snugnet.sketch, name)):
            lines.update(python_lines(f"snugnet.sketch.{name}", value))

    for kind, options in BUILDS.items():
        with tempfile.TemporaryDirectory() as folder:
            paths = snugnet.compile(MODEL, name="net", **options).save(folder)
            header = (Path(folder) / "net.h").read_text()
        lines.update(f"{kind} writes {path.name}" for path in paths)
        lines.update(f"{kind} net.h: {line}" for line in header_lines(header))
    return lines


def committed() -> set[str]:
    return set(LIST.read_text().splitlines())


def _with_todays_names(earlier: set[str], today: set[str]) -> set[str]:
    """A parameter that had only a position loses nothing when the manual comes to name it."""
    named = filter(None, (re.fullmatch(r"([\w.]+)\((\w+)\) at (\d+)", line) for line in today))
    names = {f"{each[1]}({each[3]})": f"{each[1]}({each[2]})" for each in named}
    parts = (line.partition(" ") for line in earlier)
    return {names.get(label, label) + space + rest for label, space, rest in parts}


def breaks(earlier: set[str], today: set[str]) -> list[str]:
    """What is gone, and what callers of an earlier function or command would have to add."""
    earlier = _with_todays_names(earlier, today)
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
