"""Check the Python types of a caller's arguments, so that a slip gets one clear message."""

import os
import reprlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from snugnet.support.errors import InputError
from snugnet.support.text import printable

T = TypeVar("T")


@dataclass(frozen=True)
class Expect:
    """Each method gives the value in its plain form. `what` starts the message of the `error`."""

    error: Callable[[str], InputError]

    def instance(self, what: str, given: object, kind: type[T], wanted: str) -> T:
        return given if isinstance(given, kind) else self.refuse(what, given, wanted)

    def text(self, what: str, given: object) -> str:
        return self.instance(what, given, str, "text")

    def optional_text(self, what: str, given: object) -> str | None:
        return None if given is None else self.text(what, given)

    def whole(self, what: str, given: object) -> int:
        if not isinstance(given, int | Integral):
            self.refuse(what, given, "a whole number")
        return int(given)

    def number(self, what: str, given: object) -> float:
        return float(given) if isinstance(given, Real) else self.refuse(what, given, "a number")

    def flag(self, what: str, given: Any) -> bool:
        """Text such as "false" would count as true."""
        is_plain = given is None or isinstance(given, Integral) or getattr(given, "ndim", 1) == 0
        return bool(given) if is_plain else self.refuse(what, given, "True or False")

    def items(self, what: str, given: object) -> tuple[Any, ...]:
        if isinstance(given, tuple | list):
            return tuple(given)
        is_one = isinstance(given, str | bytes | Mapping) or getattr(given, "ndim", 1) == 0
        if is_one or not isinstance(given, Iterable):
            self.refuse(what, given, "a list")
        return tuple(given)

    def each(self, what: str, given: object, kind: type[T], wanted: str) -> tuple[T, ...]:
        items = self.items(what, given)
        return tuple(self.instance(f"each of {what}", item, kind, wanted) for item in items)

    def key(self, what: str, given: T) -> T:
        try:
            hash(given)
        except TypeError:
            self.refuse(what, given, "text, a number or another hashable value")
        return given

    def mapping(self, what: str, given: object) -> dict[Any, Any]:
        if not (given is None or isinstance(given, Mapping)):
            self.refuse(what, given, "a dict")
        return dict(given or {})

    def path(self, what: str, given: object) -> Path:
        if not isinstance(given, str | os.PathLike):
            self.refuse(what, given, "a path")
        return Path(given)

    def refuse(self, what: str, given: object, wanted: str) -> NoReturn:
        raise self.error(f"{what} must be {wanted}, not {printable(reprlib.repr(given))}")


expect = Expect(lambda cause: InputError(f"{cause}."))
