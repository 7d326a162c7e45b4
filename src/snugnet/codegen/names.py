"""Names for the driver's numbers: offsets into the pools, and the columns of step tables."""

from dataclasses import dataclass, replace

from snugnet.ir.expr import Var
from snugnet.ir.types import INT32


class NamedNumber(Var):
    """A constant that is printed as a macro. It is a variable, so that no folding loses it."""

    value: int
    heading: str
    """The comment above the macros that belong together. Empty if the header defines this one."""
    note: str = ""


@dataclass(frozen=True)
class Name:
    """The start of some macros' names. No text from a model enters it, only the heading."""

    stem: str
    heading: str

    def then(self, part: str) -> "Name":
        return replace(self, stem=f"{self.stem}_{part}".lstrip("_"))

    def number(self, value: int, note: str = "") -> NamedNumber:
        return NamedNumber(INT32, self.stem, value, self.heading, note)

    def offset(self, value: int, size: int | None = None) -> NamedNumber:
        return self.then("at").number(value, "" if size is None else f"{size:,} bytes")


MODEL = Name("", "The whole model")
