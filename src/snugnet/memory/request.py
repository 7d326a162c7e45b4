"""What a caller asks the planner for."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from itertools import pairwise
from operator import index
from typing import NoReturn

from snugnet.errors import InputError
from snugnet.text import quoted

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

    def __str__(self) -> str:
        window = "" if self.window is None else "@{}:{}".format(*self.window)
        return f"{self.lower}-{self.upper}{window}"


@dataclass(frozen=True, slots=True)
class Request:
    """A buffer that needs a place.

    A workspace buffer has a half-open `lifetime`, names the buffers that it `conflicts` with,
    or both. A constant has `data` instead.

    Attributes:
        offset: Pins the buffer there.
        hint: An offset from an earlier plan, which the search starts from.
        pools: The pools that it may use. By default, all of its kind that `target` can reach.
        target: The processor that uses it.
        reads: Bytes read from it in a run; `size` by default.
        writes: Bytes written to it in a run; `size` by default, and none for a constant.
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
    target: str | None = None
    reads: int | None = None
    writes: int | None = None

    def __post_init__(self) -> None:
        self._freeze_sequences()
        self._check_numbers()
        self._check_kind()
        if self.lifetime is not None:
            self._check_lifetime(*self.lifetime)

    def _refuse(self, cause: str) -> NoReturn:
        raise InputError(f"buffer {quoted(self.name)} {cause}")

    def _freeze_sequences(self) -> None:
        for name in ("lifetime", "gaps", "conflicts", "pools"):
            value = getattr(self, name)
            if isinstance(value, str):
                self._refuse(f"has one string as its {name}. Give a list.")
            if value is not None:
                object.__setattr__(self, name, tuple(value))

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
