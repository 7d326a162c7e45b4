"""What a caller asks the planner for."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field, is_dataclass
from itertools import pairwise
from operator import index
from typing import Any, NoReturn

from snugnet.support.arguments import expect
from snugnet.support.defaults import none_is_default
from snugnet.support.errors import InputError
from snugnet.support.text import quoted

# Offsets are 64-bit integers in the compiled loops. This leaves them room to add.
LARGEST_NUMBER = 2**60


@dataclass(frozen=True, slots=True)
class Gap:
    """The times `[lower, upper)` when a buffer is dead, but for the bytes `[a, b)` of `window`.

    Gaps may share times. All of their windows are live then.
    """

    lower: int
    upper: int
    window: tuple[int, int] | None = None

    def __post_init__(self) -> None:
        for name in ("lower", "upper"):
            object.__setattr__(self, name, expect.whole("a gap's time", getattr(self, name)))
        if self.window is not None:
            ends = tuple(
                expect.whole("a window's end", end) for end in _ends("a window", self.window)
            )
            if len(ends) != 2:
                expect.refuse("a window", self.window, "two offsets")
            object.__setattr__(self, "window", ends)

    def __str__(self) -> str:
        window = "" if self.window is None else "@{}:{}".format(*self.window)
        return f"{self.lower}-{self.upper}{window}"


@none_is_default
@dataclass(frozen=True, slots=True)
class Request:
    """A buffer that needs a place.

    A workspace buffer has a half-open `lifetime`, names the buffers that it `conflicts` with,
    or both. A constant has `data` instead: bytes, or an array, which is copied in C's order.

    Attributes:
        offset: Pins the buffer there.
        hint: An offset from an earlier plan, which the search starts from.
        pools: The candidate pools. By default, all of the buffer's kind that `target` can reach.
        target: The processor that uses the buffer, or a list of several.
        reads: Bytes read in a run; `size` by default.
        writes: Bytes written in a run; `size` by default, and none for a constant.
    """

    name: str
    size: int
    _: KW_ONLY
    lifetime: tuple[int, int] | None = None
    gaps: Sequence[Gap] = ()
    conflicts: Sequence[str] | None = None
    data: bytes | None = field(default=None, repr=False)
    alignment: int = 1
    offset: int | None = None
    hint: int | None = None
    pools: Sequence[str] = ()
    target: str | Sequence[str] | None = None
    reads: int | None = None
    writes: int | None = None

    def __post_init__(self) -> None:
        expect.key("a buffer's name", self.name)
        self._freeze_sequences()
        self._check_numbers()
        self._check_kind()
        if self.lifetime is not None:
            self._check_lifetime(*self.lifetime)

    @property
    def targets(self) -> tuple[str, ...]:
        return () if self.target is None else targets_in("its target", self.target)

    def _refuse(self, cause: str) -> NoReturn:
        raise InputError(f"buffer {quoted(self.name)} {cause}")

    def _freeze_sequences(self) -> None:
        for name, freeze in _FREEZERS.items():
            value, absent = getattr(self, name), () if name in ("gaps", "pools") else None
            if value is absent:
                continue
            if isinstance(value, str) and name not in ("target", "data"):
                self._refuse(f"has one string as its {name}. Give a list.")
            try:
                object.__setattr__(self, name, freeze(name, value))
            except InputError as error:
                raise InputError(f"buffer {quoted(self.name)}: {error}") from None

    def _whole(self, what: str, value: int) -> int:
        try:
            number = index(value)
        except TypeError:
            self._refuse(f"has {what} {value!r}. Give a whole number.")
        if abs(number) > LARGEST_NUMBER:
            self._refuse(f"has {what} {number}. The planner counts up to 2**60.")
        return number

    def _check_numbers(self) -> None:
        for name in ("size", "alignment", "offset", "hint", "reads", "writes"):
            value = getattr(self, name)
            least = 1 if name == "alignment" else 0
            if value is None and name not in ("size", "alignment"):
                continue
            object.__setattr__(self, name, self._whole(name, value))
            if value < least:
                self._refuse(f"has {name} {value}. Give {least} or more.")

        if self.offset is not None and self.offset % self.alignment:
            self._refuse(
                f"is pinned at {self.offset}, which is no multiple of its alignment, "
                f"{self.alignment}. Change one of them."
            )

    def _check_kind(self) -> None:
        if self.data is None and self.lifetime is None and self.conflicts is None:
            self._refuse("needs a lifetime, a list of conflicts, or data if it is a constant.")
        if self.data is not None and self.lifetime is not None:
            self._refuse("has data, so it is always alive. Leave out its lifetime.")
        if self.data is not None and len(self.data) != self.size:
            self._refuse(f"has size {self.size} but {len(self.data)} bytes of data.")
        if self.gaps and self.lifetime is None:
            self._refuse("has gaps but no lifetime. Give it one.")
        if self.lifetime is not None and len(self.lifetime) != 2:
            self._refuse(f"has the lifetime {self.lifetime}. Give (lower, upper).")

    def _check_lifetime(self, lower: int, upper: int) -> None:
        if self._whole("the time", lower) > self._whole("the time", upper):
            self._refuse(f"ends at {upper}, before it starts at {lower}. Swap the two times.")
        if lower == upper:
            self._refuse(
                f"starts and ends at {lower}, so it is never alive. "
                "The upper time is exclusive: add 1 to it."
            )

        for gap in self.gaps:
            if not lower <= gap.lower < gap.upper <= upper:
                self._refuse(
                    f"has the gap {gap}. A gap must run forwards, within the lifetime "
                    f"{lower}-{upper}."
                )
            if gap.window is not None and not 0 <= gap.window[0] <= gap.window[1] <= self.size:
                self._refuse(
                    f"has the gap {gap}. A window must run forwards, within the {self.size} bytes."
                )
        self._check_windows_are_apart()

    def _check_windows_are_apart(self) -> None:
        events = []
        for gap in self.gaps:
            if gap.window is not None and gap.window[0] < gap.window[1]:
                events.append((gap.lower, True, tuple(gap.window)))
                events.append((gap.upper, False, tuple(gap.window)))

        # Windows that never share a byte need no sweep, which is slow if very many are live.
        windows = sorted(window for _, opens, window in events if opens)
        if all(one[1] <= other[0] for one, other in pairwise(windows)):
            return

        live: list[tuple[int, ...]] = []
        for time, opens, window in sorted(events):
            at = bisect_left(live, window)
            if not opens:
                del live[at]
                continue
            nearest = live[max(at - 1, 0) : at + 1]
            if any(other[0] < window[1] and window[0] < other[1] for other in nearest):
                self._refuse(f"has two windows on the same bytes at time {time}. Merge them.")
            live.insert(at, window)


def _ends(what: str, given: object) -> tuple[Any, ...]:
    """The items of `range(0, 2)` would be a pair too, but not the one that is meant."""
    if isinstance(given, range) and given.step == 1:
        return given.start, given.stop
    return expect.items(what, given)


def _names(what: str, given: object) -> tuple[Any, ...]:
    """A request or a pool stands for its name."""
    items = expect.items(what, given)
    return expect.key(
        what, tuple(i.name if is_dataclass(i) and hasattr(i, "name") else i for i in items)
    )


def targets_in(what: str, given: object) -> tuple[str, ...]:
    if isinstance(given, str):
        return (given,)
    return () if given is None else expect.each(what, given, str, "text")


def _bytes(what: str, given: Any) -> bytes:
    if isinstance(given, bytes):
        return given
    with suppress(TypeError, ValueError):
        is_list = isinstance(given, list | tuple)
        view = memoryview(bytes(given) if is_list else given)
        if view.format != "O":  # An array of objects holds their addresses.
            return view.tobytes()
    return expect.refuse(what, given, "bytes or an array of numbers")


_FREEZERS: dict[str, Callable[[str, Any], object]] = {
    "lifetime": _ends,
    "gaps": lambda what, given: expect.each(what, given, Gap, "a Gap"),
    "conflicts": _names,
    "pools": _names,
    "target": lambda what, given: given if isinstance(given, str) else targets_in(what, given),
    "data": _bytes,
}
