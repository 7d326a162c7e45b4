"""The options of a build, and checking them as a user gave them."""

import inspect
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from os import PathLike
from typing import Any, TypedDict, TypeVar, Unpack

from snugnet.boards import Board, board_of, find_board
from snugnet.memory import Pool
from snugnet.support.arguments import expect
from snugnet.support.errors import InputError
from snugnet.support.plugins import FileName
from snugnet.support.sizes import parse_size
from snugnet.support.text import quoted, suggestion

GOALS = ("balanced", "ram", "speed")
PACKAGES = ("arduino", "platformio", "esp-idf", "zephyr", "cmsis")
_MOST_THREADS = 256

Shapes = str | Iterable[str] | Mapping[str, Sequence[int]]
_Call = TypeVar("_Call", bound=Callable[..., Any])


class BuildOptions(TypedDict, total=False):
    """Options, of which each may be None for its default:
    target: "generic", "host", a core such as "cortex-m4", "opencl" or "cuda".
    name: The prefix of every file and C symbol. By default, the file's stem.
    optimize: "balanced", "ram" or "speed". By default "speed" on the host, else "balanced".
    ram: A limit on the workspace, in bytes or as text such as "64K". Without `optimize`, it
        gives the fastest schedule that fits.
    flash: The same for the code and the constants together.
    board: A board file, or the name of a bundled board. It gives pools and a default target.
    pools: In place of a board, the pools of `snugnet.memory`, most preferred first.
    signature: Which one of a `.tflite` file. By default "serving_default", or the only one.
    shape: Fixes free dimensions of inputs: `{"x": (1, 3, 96, 96)}`, or as "x=1x3x96x96".
    keep_inputs: Do not overwrite the inputs during a run.
    stream_input: The caller pushes the input a row at a time.
    integer_io: Leave out the conversions from and to float at a quantized model's ends.
    hop: The input is so many new rows of a signal, and the model sees its latest window.
    state: Pairs such as "1:0" or "h_out:h_in". Each feeds an output back to an input.
    threads: How many the host uses, through OpenMP. Another CPU can use 2, through hooks.
    self_test: Add a C function that runs a stored input and compares the outputs.
    layer_hooks: The C calls two functions of yours around each layer.
    serial: Add the program with which a chip answers `check` and `profile` on a `port`.
    package: Save as a package, with a self-test and an example: "arduino", "platformio",
        "esp-idf", "zephyr" or "cmsis".
    plugin: Python files to run first, which register custom operators.
    """

    target: str | None
    name: str | None
    optimize: str | None
    ram: int | str | None
    flash: int | str | None
    board: FileName | None
    pools: Iterable[Pool] | None
    signature: str | None
    shape: Shapes | None
    keep_inputs: bool | None
    stream_input: bool | None
    integer_io: bool | None
    hop: int | None
    state: Iterable[str] | None
    threads: int | None
    self_test: bool | None
    layer_hooks: bool | None
    serial: bool | None
    package: str | None
    plugin: FileName | Iterable[FileName] | None


def takes_options(call: _Call) -> _Call:
    """Spell out a call's `**options` in its signature and its docstring, as `help` shows them."""
    signature = inspect.signature(call)
    *own, _ = signature.parameters.values()
    keywords = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind)
        for name, kind in BuildOptions.__annotations__.items()
        if name not in signature.parameters
    ]
    vars(call)["__signature__"] = signature.replace(parameters=[*own, *keywords])
    call.__doc__ = f"{inspect.getdoc(call)}\n\n{inspect.getdoc(BuildOptions)}"
    return call


@dataclass(frozen=True)
class Options:
    optimize: str | None = None
    ram: int | None = None
    keep_inputs: bool = False
    stream_input: bool = False
    state: tuple[str, ...] = ()
    threads: int = 1
    shapes: tuple[tuple[str, tuple[int, ...]], ...] = ()
    board: Board | None = None
    layer_hooks: bool = False
    """The driver calls two functions of the user's around each turn of a layer."""
    self_test: bool = False
    drops_channels: bool = True
    """Only benchmarks turn this off, to tell what it gains."""
    signature: str | None = None
    trims_rows: bool = True
    """Only references turn this off, so that they share no fault with the build."""
    hop: int | None = None
    """The input is so many new rows of a signal, along which the model's window slides."""
    integer_io: bool = False
    flash: int | None = None
    """A limit on the code and the constants together."""
    recomputes: bool = True
    """Only a refusal's hints turn this off, since each would take a long search of its own."""
    serial: bool = field(default=False, repr=False)
    """It adds files and changes none, so it is not a part of the build's provenance."""
    package: str | None = None

    def goal_on(self, usual: str) -> str:
        """`usual` is the target's goal. A limit alone asks for the fastest build within it."""
        has_limit = self.ram is not None or self.flash is not None
        return self.optimize or ("speed" if has_limit else usual)

    @staticmethod
    def checked(**keywords: Unpack[BuildOptions]) -> "Options":
        """The target, the name and the plugins are the job's."""
        for unknown in keywords.keys() - BuildOptions.__annotations__:
            hint = suggestion(unknown, BuildOptions.__annotations__)
            raise TypeError(f"there is no option {quoted(unknown)}. {hint}")
        given: dict[str, Any] = {key: value for key, value in keywords.items() if value is not None}

        def flag(key: str) -> bool:
            return expect.flag(key, given.get(key))

        if "pools" in given and given.keys() & {"ram", "board"}:
            raise InputError("`pools` takes the place of `board` and of `ram`. Give only one.")
        if "ram" in given and "board" in given:
            raise InputError(
                "--ram and --board exclude each other. Set the size in the board file."
            )
        if flag("keep_inputs") and flag("stream_input"):
            raise InputError(
                "--keep-inputs and --stream-input exclude each other: a streamed input is never "
                "whole in RAM. Leave one out."
            )
        if "hop" in given and flag("stream_input"):
            raise InputError(
                "--hop and --stream-input exclude each other: with --hop, the input is only the "
                "newest rows already. Leave one out."
            )

        return Options(
            optimize=_goal(given.get("optimize")),
            ram=checked_size(given.get("ram"), "RAM"),
            flash=checked_size(given.get("flash"), "flash"),
            board=_board(given.get("board"), given.get("pools")),
            signature=expect.optional_text("signature", given.get("signature")),
            shapes=_shapes(given.get("shape", ())),
            keep_inputs=flag("keep_inputs"),
            stream_input=flag("stream_input"),
            integer_io=flag("integer_io"),
            hop=_hop(given.get("hop")),
            state=_texts("state", given.get("state", ()), "1:0"),
            threads=_threads(given.get("threads", 1)),
            self_test=flag("self_test") or "package" in given,
            package=_package(given.get("package")),
            layer_hooks=flag("layer_hooks"),
            serial=flag("serial"),
        )


def _goal(optimize: object) -> str | None:
    goal = None if optimize is None else expect.text("optimize", optimize).strip().lower()
    if goal is not None and goal not in GOALS:
        raise InputError(f"cannot optimize for {quoted(goal)}. Use {', '.join(GOALS)}.")
    return goal


def _package(package: object) -> str | None:
    if package is None:
        return None
    given = expect.text("package", package)
    for kind in PACKAGES:
        if re.sub(r"[\s_-]", "", given).lower() == kind.replace("-", ""):
            return kind
    raise InputError(f"there is no kind of package {quoted(given)}. {suggestion(given, PACKAGES)}")


def _board(board: object, pools: object) -> Board | None:
    if pools is not None:
        return board_of([pools] if isinstance(pools, Pool) else pools)
    if not isinstance(board, str | PathLike | None):
        expect.refuse("board", board, "a name or a path")
    return None if board is None else find_board(board)


def _hop(hop: Any) -> int | None:
    if hop is not None and (isinstance(hop, bool) or not isinstance(hop, Integral) or hop < 1):
        raise InputError(f"a window cannot move by {hop!r} rows. Give --hop 1 or more.")
    return None if hop is None else int(hop)


def _is_count(given: Any) -> bool:
    """True would pass for 1."""
    return isinstance(given, Integral) and not isinstance(given, bool) and int(given) >= 0


def _threads(threads: Any) -> int:
    if not (_is_count(threads) and 1 <= int(threads) <= _MOST_THREADS):
        raise InputError(f"cannot use {threads!r} threads. Give 1 to {_MOST_THREADS}.")
    return int(threads)


def checked_size(given: int | str | None, memory: str) -> int | None:
    size = parse_size(given) if isinstance(given, str) else given
    if size is not None and not _is_count(size):
        raise InputError(f"{given!r} is not a size of {memory}. Give bytes, or text such as '64K'.")
    return None if size is None else int(size)


def _texts(option: str, given: str | Iterable[str], example: str) -> tuple[str, ...]:
    several = [given] if isinstance(given, str) else given
    return expect.each(option, several, str, f'text such as "{example}"')


def _shapes(given: Shapes) -> tuple[tuple[str, tuple[int, ...]], ...]:
    if isinstance(given, Mapping):
        listed = {name: expect.items("an input's shape", sizes) for name, sizes in given.items()}
        given = [f"{name}={'x'.join(map(str, extents))}" for name, extents in listed.items()]

    shapes: dict[str, tuple[int, ...]] = {}
    for text in _texts("shape", given, "x=1x8"):
        name, _, extents = text.rpartition("=")
        words = re.split(r"\s*[xX,*\N{MULTIPLICATION SIGN}]\s*", extents.strip(" []()"))
        if not name.strip() or not all(re.fullmatch("0*[1-9][0-9]{0,9}", word) for word in words):
            raise InputError(
                f"--shape {quoted(text)} is not a name and positive sizes, such as image=1x3x96x96."
            )
        shape = tuple(map(int, words))
        if shapes.setdefault(name.strip(), shape) != shape:
            raise InputError(f"--shape gives {quoted(name.strip())} two shapes. Keep one.")
    return tuple(shapes.items())
