"""Reads a board's TOML file into pools."""

import re
import tomllib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from snugnet.boards.board import LARGEST_ALIGNMENT, Board, pool_faults
from snugnet.boards.lines import BoardLines, TablePlace, canonical_key
from snugnet.memory import ConstantPool, Pool, WorkspacePool
from snugnet.support import limits
from snugnet.support.errors import InputError
from snugnet.support.files import read_file
from snugnet.support.sizes import parse_size
from snugnet.support.text import decode_text, printable, quoted, suggestion

_KINDS: dict[str, type[Pool]] = {"workspace": WorkspacePool, "constants": ConstantPool}
_NUMBER_KEYS = (
    "clock_frequency_hz",
    "read_latency_cycles",
    "write_latency_cycles",
    "read_bandwidth_bytes_per_cycle",
    "write_bandwidth_bytes_per_cycle",
)
_SWITCHES = {"workspace": ("dma", "needs_fragment"), "constants": ("needs_fragment",)}
_TENANTS = {"stack": "workspace", "code": "constants"}
"""The kind of pool that the stack and the code may each share."""
_POOL_KEYS = (
    *("name", "size", "section", "alignment", "targets", "burst_bytes", "owner"),
    *_NUMBER_KEYS,
)
_FIELDS = {"size": "size_bytes"}
_CLOCK = "clock_frequency_hz"
_BOARD_KEYS = ("target", _CLOCK, *_TENANTS, "cache_line", "flash_cache", "flash_cycles_per_byte")
_HERTZ = {"": 1, "k": 1e3, "m": 1e6, "g": 1e9}
_LARGEST_FLASH_FIGURE = 1 << 30


def read_board(path: Path) -> Board:
    content = read_file(path, limits.BOARD_BYTES)
    try:
        return _board(path, BoardLines(decode_text(content)))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


class _Table:
    """The settings at the top of the file, or those of one pool, under their canonical keys."""

    def __init__(
        self, lines: BoardLines, place: TablePlace, entries: dict[str, Any], known: Collection[str]
    ) -> None:
        self.line_of = partial(lines.find, place)
        self.settings: dict[str, Any] = {}
        for written, value in entries.items():
            key = canonical_key(written)
            if key in self.settings:
                self.refuse(key, f"{quoted(key)} is given twice. Remove one.")
            if key not in known:
                remedy = _remedy(key, known)
                self.refuse(key, f"the key {quoted(written)} is unknown here. {remedy}")
            self.settings[key] = value

    def switch(self, key: str, default: bool) -> bool:
        spelling = str(self.settings.get(key, default)).strip().lower()
        if spelling not in ("true", "false"):
            self.refuse_value(key, "Give true or false.")
        return spelling == "true"

    def refuse_value(self, key: str, remedy: str) -> NoReturn:
        self.refuse(key, f"{key} is {printable(repr(self.settings[key]))}. {remedy}")

    def refuse(self, key: str, message: str) -> NoReturn:
        line = self.line_of(key)
        raise InputError(message if line is None else f"line {line}: {message}") from None


def _board(path: Path, lines: BoardLines) -> Board:
    top = _Table(lines, None, _document(lines), (*_BOARD_KEYS, *_KINDS))
    target = top.settings.get("target")
    if not isinstance(target, str | None):
        top.refuse("target", 'target must be a name, such as "cortex-m4".')
    target = target and _target(target)

    tables: dict[Pool, _Table] = {}
    for kind in _KINDS:
        for number, entries in enumerate(_pool_entries(top, kind)):
            limits.BOARD_POOLS.check(len(tables) + 1, "it has", "Merge some")
            table = _Table(lines, (kind, number), entries, (*_POOL_KEYS, *_SWITCHES[kind]))
            tables[_pool(_KINDS[kind], table, tables)] = table

    workspace = tuple(pool for pool in tables if isinstance(pool, WorkspacePool))
    constants = tuple(pool for pool in tables if isinstance(pool, ConstantPool))
    if not workspace:
        raise InputError("there is no workspace pool. Add [[workspace]] with a name and size.")

    target_lines = [(target, top.line_of("target"))] if target else []
    for pool, table in tables.items():
        bursts = pool.burst_bytes if isinstance(pool.burst_bytes, Mapping) else ()
        target_lines += [(name, table.line_of("targets")) for name in pool.targets]
        target_lines += [(name, table.line_of("burst_bytes")) for name in bursts]

    return Board(
        target,
        workspace,
        constants,
        stack=_home(top, "stack", workspace),
        code=_home(top, "code", constants),
        cache_line=_cache_line(top),
        flash_cache=_flash_cache(top),
        flash_cycles_per_byte=_flash_cycles(top),
        clock_frequency_hz=_clock(top),
        without_dma=tuple(pool.name for pool in tables if not tables[pool].switch("dma", True)),
        needing_fragment=tuple(pool.name for pool in tables if _needs_fragment(tables[pool])),
        places={
            name: f"{path}: line {line}" if line else str(path)
            for name, line in reversed(target_lines)
        },
    )


def _document(lines: BoardLines) -> dict[str, Any]:
    limits.TOML_DEPTH.check(lines.depth, "its keys or values nest", "Flatten them")
    try:
        return tomllib.loads(lines.canonical_text)
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f"this is not valid TOML: {printable(str(error))}. Give each key once, start each "
            'pool with [[workspace]] or [[constants]], and quote text, as in size = "64K".'
        ) from None
    except (RecursionError, ValueError):
        raise InputError("a value is too long or too deeply nested. Shorten it.") from None


def _pool_entries(top: _Table, kind: str) -> list[dict[str, Any]]:
    entries = top.settings.get(kind, [])
    if isinstance(entries, dict):  # One pool, under single brackets.
        return [entries]
    if not isinstance(entries, list) or not all(isinstance(each, dict) for each in entries):
        top.refuse(kind, f"{kind} must hold pools. Start each with [[{kind}]].")
    return entries


def _pool(kind: type[Pool], table: _Table, earlier: Collection[Pool]) -> Pool:
    name = table.settings.get("name")
    if not isinstance(name, str) or not name.strip():
        table.refuse("name", 'this pool needs a name, such as name = "sram".')
    pool = kind(name.strip())

    # One key at a time, so that a refusal has the line of the key at fault.
    for key, value in table.settings.items():
        try:
            if key in _POOL_KEYS:
                pool = replace(pool, **{_FIELDS.get(key, key): _converted(key, value)})
        except InputError as error:
            table.refuse(key, str(error))

    for key, fault in pool_faults(pool, earlier):
        table.refuse(key, fault)
    return pool


def _needs_fragment(table: _Table) -> bool:
    is_needed = table.switch("needs_fragment", False)
    if is_needed and "section" not in table.settings:
        cause = "needs_fragment is for a pool with a section. Add one, or remove it."
        table.refuse("needs_fragment", cause)
    return is_needed


def _home(top: _Table, key: str, pools: Sequence[Pool]) -> str | int | None:
    """The name of the pool that the stack or the code shares, or the size of its own memory."""
    value, names = top.settings.get(key), {pool.name.casefold(): pool.name for pool in pools}
    if isinstance(value, str) and value.strip().casefold() in names:
        return names[value.strip().casefold()]

    size = _whole_size(value)
    if size is None and value is not None:
        hint = f" {suggestion(str(value), names.values())}" if names else ""
        wanted = f'Name a [[{_TENANTS[key]}]] pool, or give a size such as "4K".'
        top.refuse_value(key, wanted + hint)
    return size


def _cache_line(top: _Table) -> int:
    size = _whole_size(top.settings.get("cache_line", 1))
    if size is None or size.bit_count() != 1 or size > LARGEST_ALIGNMENT:
        top.refuse_value("cache_line", "Give a power of two, such as 32.")
    return size


def _flash_cache(top: _Table) -> int | None:
    size = _whole_size(top.settings.get("flash_cache"))
    if "flash_cache" in top.settings and not 0 < (size or 0) <= _LARGEST_FLASH_FIGURE:
        top.refuse_value("flash_cache", 'Give a size, such as "16K".')
    return size


def _flash_cycles(top: _Table) -> float | None:
    key = "flash_cycles_per_byte"
    if (cycles := _number(top.settings.get(key))) is None:
        return None
    if type(cycles) not in (int, float) or not 0 <= cycles <= _LARGEST_FLASH_FIGURE:
        top.refuse_value(key, "Give a number, such as 7, or 0 if the constants are as fast as RAM.")
    return float(cycles)


def _clock(top: _Table) -> float | None:
    if (hertz := _frequency(top.settings.get(_CLOCK))) is None:
        return None
    if type(hertz) not in (int, float) or not 1e4 <= hertz <= 1e11:
        top.refuse_value(_CLOCK, 'Give the core\'s clock in hertz, or as text such as "168 MHz".')
    return float(hertz)


def _remedy(key: str, known: Collection[str]) -> str:
    if key == "target":
        return "Move it above the first pool, or list who can reach this pool as 'targets'."
    if key in _BOARD_KEYS:
        return "Move it above the first pool."
    if key in (*_POOL_KEYS, "needs_fragment"):
        return "Move it under a [[workspace]] or [[constants]] line."
    if key == "dma":
        return "Move it under a [[workspace]] line."

    longer = [other for other in known if other.startswith(key)]
    return suggestion(longer[0] if longer else key, known)


def _converted(key: str, value: Any) -> Any:
    """A setting in the form that a pool takes, which then checks its range."""
    if key == "burst_bytes" and isinstance(value, dict):
        return {_target(target): _size(burst) for target, burst in value.items()}
    if key in ("size", "alignment", "burst_bytes"):
        return _size(value)
    if key == _CLOCK:
        return _frequency(value)
    if key in _NUMBER_KEYS:
        return _number(value)
    if key == "targets":
        targets = value if isinstance(value, list) else [value]
        return [_target(_text(key, target)) for target in targets]
    return _text(key, value).lower() if key == "owner" else _text(key, value)


def _target(name: str) -> str:
    return canonical_key(name).replace("_", "-").replace("+", "plus")


def _size(value: Any) -> Any:
    return parse_size(value) if isinstance(value, str) else value


def _whole_size(value: Any) -> int | None:
    try:
        size = _size(value)
    except InputError:
        return None
    return size if type(size) is int and size >= 0 else None


def _number(value: Any) -> Any:
    try:
        return float(value) if isinstance(value, str) else value
    except ValueError:
        return value


def _frequency(value: Any) -> Any:
    if isinstance(value, str) and (given := re.fullmatch(r"(.*?)([kmg]?)hz\s*", value.lower())):
        number = _number(given[1])
        return number * _HERTZ[given[2]] if isinstance(number, float) else value
    return _number(value)


def _text(key: str, value: Any) -> str:
    if not isinstance(value, str) or not value.strip():
        raise InputError(f"{key} is {value!r}. Give a name in quotes.")
    return value.strip()
