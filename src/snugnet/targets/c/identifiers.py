"""C names and comments that no text from a model can break."""

import re
import unicodedata

from snugnet.errors import InputError
from snugnet.ir.mathlib import ARITIES
from snugnet.text import quoted

_KEYWORDS = frozenset(
    """
    alignas alignof and asm auto bool break case catch char class compl const constexpr continue
    default delete do double else enum explicit export extern false float for friend goto if
    inline int long mutable namespace new not nullptr operator or private protected public
    register requires restrict return short signed sizeof static struct switch template this
    throw true try typedef typeid typename typeof union unsigned using virtual void volatile
    while xor
    """.split()  # noqa: SIM905
)

# A local name must not be a macro, or hide a type or a function that the code may go on to use.
_TAKEN_BY_C = re.compile(
    r"[A-Z][A-Z0-9]*_.*|[A-Z]{3,}[0-9]*|(?:linux|unix|i386|errno|math_errhandling)"
    rf"|(?:{'|'.join(ARITIES)})f?"
)

# With the output folder on the include path, a header of such a name would hide the system's.
_SYSTEM_HEADERS = frozenset(
    """
    alloca arm_neon assert complex ctype endian errno features fenv float immintrin inttypes
    limits locale malloc math memory newlib setjmp signal stdarg stdbool stddef stdint stdio stdlib
    string strings time unistd wchar
    """.split()  # noqa: SIM905
)


def default_prefix(stem: str) -> str:
    """A file's stem, made a C identifier."""
    plain = unicodedata.normalize("NFKD", stem).encode("ascii", "ignore").decode()
    name = re.sub(r"[^A-Za-z0-9_]", "_", plain).lstrip("_") or "model"
    return f"model_{name}" if name[0].isdigit() or name.lower() in _SYSTEM_HEADERS else name


def check_prefix(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name):
        cause = "it must be a letter and then letters, digits or underscores"
    elif name.lower() in _SYSTEM_HEADERS:
        cause = f"{name}.h would hide a header of the C library"
    else:
        return name
    raise InputError(f"{quoted(name)} cannot name the C code: {cause}. Try {default_prefix(name)}.")


def comment_text(text: str) -> str:
    """Keep only what cannot end a comment, continue a line or form a trigraph."""
    return re.sub(r"[^ -~]|[\\?]|\*(?=/)|(?<=/)\*", "_", text)


def local_hint(name: str, prefix: str) -> str:
    """A variable's name, changed if C or the file's own definitions may use it."""
    name = re.sub(r"[^A-Za-z0-9_]", "_", name)
    if not name or name[0].isdigit() or name.startswith("_") or name.endswith("_t"):
        return f"v{name}_"
    is_taken = _TAKEN_BY_C.fullmatch(name) or name.lower().startswith(f"{prefix.lower()}_")
    return f"{'w' if prefix.lower() == 'my' else 'my'}_{name}" if is_taken else name


class Namespace:
    """Hands out identifiers that differ from each other and from an outer namespace's."""

    def __init__(self, outer: "Namespace | None" = None) -> None:
        self._outer = outer
        self._taken: set[str] = set()
        self._repeats: dict[str, int] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._taken or name in (self._outer or _KEYWORDS)

    def reserve(self, name: str) -> None:
        self._taken.add(name)

    def claim(self, hint: str) -> str:
        name = stem = re.sub(r"[^A-Za-z0-9_]|^(?=\d)|^$", "_", hint)
        while name in self:
            self._repeats[stem] = self._repeats.get(stem, 1) + 1
            name = f"{stem}_{self._repeats[stem]}"
        self._taken.add(name)
        return name
