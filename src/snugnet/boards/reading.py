"""Reads a board's TOML file into pools."""

import re
import tomllib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from snugnet import limits
from snugnet.boards.lines import BoardLines, canonical_key
from snugnet.errors import InputError
from snugnet.files import read_file
from snugnet.memory import ConstantPool, Pool, WorkspacePool
from snugnet.memory.decoding import decode_text
from snugnet.sizes import parse_size
from snugnet.text import printable, quoted

_KINDS: dict[str, type[Pool]] = {"workspace": WorkspacePool, "constants": ConstantPool}
_NUMBER_KEYS = (
    "clock_frequency_hz",
    "read_latency_cycles",
    "write_latency_cycles",
    "read_bandwidth_bytes_per_cycle",
    "write_bandwidth_bytes_per_cycle",
)
_POOL_KEYS = (
    *("name", "size", "section", "alignment", "targets", "burst_bytes", "owner"),
    *_NUMBER_KEYS,
)
_LARGEST_ALIGNMENT = 65536


@dataclass(frozen=True)
class Board:
    """The pools of each kind, most preferred first."""

    target: str | None
    workspace: tuple[WorkspacePool, ...]
    constants: tuple[ConstantPool, ...]
    places: Mapping[str, str] = field(default_factory=dict, compare=False)
    """The file and line that first name each target. Only later passes know which names exist."""

    @property
    def pools(self) -> tuple[Pool, ...]:
        return self.workspace + self.constants

    def error_at(self, target: str, message: str) -> InputError:
        place = self.places.get(target)
        return InputError(message if place is None else f"{place}: {message}")


def read_board(path: Path) -> Board:
    text = decode_text(path, read_file(path, limits.BOARD_BYTES))
    try:
        return _Reader(path, text).board()
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


class _Reader:
    def __init__(self, path: Path, text: str) -> None:
        self._path, self._lines = path, BoardLines(text)
        self._places: dict[str, str] = {}
        self._pool_names: set[str] = set()
        self._sections: set[str] = set()

    def board(self) -> Board:
        limits.TOML_DEPTH.check(self._lines.depth, "its keys or values nest", "Flatten them")
        try:
            document = tomllib.loads(self._lines.canonical_text)
        except tomllib.TOMLDecodeError as error:
            raise InputError(
                f"this is not valid TOML: {printable(str(error))}. Give each key once, start each "
                'pool with [[workspace]] or [[constants]], and quote text, as in size = "64K".'
            ) from None
        except (RecursionError, ValueError):
            raise InputError("a value is too long or too deeply nested. Shorten it.") from None

        settings = self._known_keys(document, ("target", *_KINDS), table=None)
        target = settings.get("target")
        if target is not None and not isinstance(target, str):
            raise self._error(None, "target", 'target must be a name, such as "cortex-m4".')

        if target is not None:
            target = _target(target)
            self._note_targets(None, "target", [target])

        board = Board(
            target=target,
            workspace=self._pools("workspace", settings),
            constants=self._pools("constants", settings),
            places=self._places,
        )
        if not board.workspace:
            raise InputError("there is no workspace pool. Add [[workspace]] with a name and size.")
        return board

    def _pools(self, kind: str, settings: dict[str, Any]) -> tuple[Any, ...]:
        tables = settings.get(kind, [])
        if isinstance(tables, dict):  # One pool, under single brackets.
            tables = [tables]
        if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
            raise self._error(None, kind, f"{kind} must hold pools. Start each with [[{kind}]].")
        limits.BOARD_POOLS.check(len(self._pool_names) + len(tables), "it has", "Merge some")
        return tuple(self._pool((kind, number), table) for number, table in enumerate(tables))

    def _pool(self, table: tuple[str, int], entries: dict[str, Any]) -> Pool:
        settings = self._known_keys(entries, _POOL_KEYS, table)
        name = settings.pop("name", None)
        if not isinstance(name, str) or not name.strip():
            raise self._error(table, "name", 'this pool needs a name, such as name = "sram".')

        name = name.strip()
        if name.casefold() in self._pool_names:
            raise self._error(table, "name", f"two pools are named {quoted(name)}. Rename one.")
        self._pool_names.add(name.casefold())

        kind = _KINDS[table[0]]
        properties: dict[str, Any] = {}
        for key, value in settings.items():
            try:
                properties["size_bytes" if key == "size" else key] = _converted(key, value)
                kind(name, **properties)  # Fails at the key that is at fault.
            except InputError as error:
                raise self._error(table, key, str(error)) from None

        for key in ("targets", "burst_bytes"):
            if isinstance(properties.get(key), Collection):
                self._note_targets(table, key, properties[key])
        return self._placeable(table, kind(name, **properties))

    def _note_targets(
        self, table: tuple[str, int] | None, key: str, targets: Collection[str]
    ) -> None:
        line = self._lines.find(table, key)
        place = str(self._path) if line is None else f"{self._path}: line {line}"
        for target in targets:
            self._places.setdefault(target, place)

    def _placeable(self, table: tuple[str, int], pool: Pool) -> Pool:
        most = min(pool.size_bytes or _LARGEST_ALIGNMENT, _LARGEST_ALIGNMENT)
        if pool.alignment > most:
            cause = f"pool {quoted(pool.name)} has alignment {pool.alignment:,}."
            raise self._error(table, "alignment", f"{cause} Give a power of two up to {most:,}.")

        if pool.section in self._sections:
            cause = f"two pools are in the section {quoted(pool.section)}. Give each its own."
            raise self._error(table, "section", cause)
        if pool.section:
            self._sections.add(pool.section)
        return pool

    def _known_keys(
        self, entries: dict[str, Any], known: Collection[str], table: tuple[str, int] | None
    ) -> dict[str, Any]:
        settings = {}
        for written, value in entries.items():
            key = canonical_key(written)
            if key in settings:
                raise self._error(table, key, f"{quoted(key)} is given twice. Remove one.")
            if key not in known:
                cause = f"the key {quoted(written)} is unknown here. {_remedy(key, known)}"
                raise self._error(table, key, cause)
            settings[key] = value
        return settings

    def _error(self, table: tuple[str, int] | None, key: str, message: str) -> InputError:
        line = self._lines.find(table, key)
        return InputError(message if line is None else f"line {line}: {message}")


def _remedy(key: str, known: Collection[str]) -> str:
    if key == "target":
        return "Move it above the first pool, or list who can reach this pool as 'targets'."
    if key in _POOL_KEYS:
        return "Move it under a [[workspace]] or [[constants]] line."

    longer = [other for other in known if other.startswith(key)]
    nearest = longer[:1] or get_close_matches(key, known, n=1)
    if nearest:
        return f"Did you mean {quoted(nearest[0])}?"
    return f"Use one of: {', '.join(known)}."


def _converted(key: str, value: Any) -> Any:
    """A setting in the form that a pool takes, which then checks its range."""
    if key == "burst_bytes" and isinstance(value, dict):
        return {_target(target): _size(burst) for target, burst in value.items()}
    if key in ("size", "alignment", "burst_bytes"):
        return _size(value)
    if key in _NUMBER_KEYS:
        return _number(value)
    if key == "section" and not re.fullmatch(r"[A-Za-z_.][A-Za-z0-9_.]*", _text(key, value)):
        raise InputError(f"the section {value!r} is no name for a linker. Give one like .dtcm.")
    if key == "targets":
        targets = value if isinstance(value, list) else [value]
        return [_target(_text(key, target)) for target in targets]
    return _text(key, value).lower() if key == "owner" else _text(key, value)


def _target(name: str) -> str:
    return canonical_key(name).replace("_", "-").replace("+", "plus")


def _size(value: Any) -> Any:
    return parse_size(value) if isinstance(value, str) else value


def _number(value: Any) -> Any:
    try:
        return float(value) if isinstance(value, str) else value
    except ValueError:
        return value


def _text(key: str, value: Any) -> str:
    if not isinstance(value, str) or not value.strip():
        raise InputError(f"{key} is {value!r}. Give a name in quotes.")
    return value.strip()
