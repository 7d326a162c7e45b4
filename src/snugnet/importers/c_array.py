"""Bytes that were saved as C: a list of numbers, as `xxd -i` writes it, or a string."""

import re
from functools import lru_cache
from itertools import repeat

from snugnet.support import limits
from snugnet.support.text import decode_text

_BINARY = re.compile(rb"[\x01-\x08\x0e-\x19]")
_BINARY_WITHIN = 4096

_SPLICE = re.compile(rb"\\[ \t]*+(?:\r\r?\n|\r|\n)")
_LEXEME = re.compile(
    rb"""
    // [^\r\n]* | /\* .*? (?: \*/ | \Z )
    | \# [ \t]*+ (?: if | el | endif | pragma | line ) [^\r\n]*
    | " (?P<string> (?: [^"\\\r\n]++ | \\. )*+ ) "?
    | ' (?P<character> [^'\\\r\n] | \\ [^\r\n] \w{0,2} ) '
    """,
    re.DOTALL | re.VERBOSE,
)
"""Comments, directives that may stand within a list, and the literals that may hold their marks."""

_ESCAPE = re.compile(rb"\\(?:x[0-9a-fA-F]++|[0-7]{1,3}|.)", re.DOTALL)
_NAMED_ESCAPES = dict(zip(b"abefnrtv", b"\a\b\x1b\f\n\r\t\v", strict=True))

_CAST = re.compile(rb"\( *+[A-Za-z][\w :]{0,20}+\)")
_WRAPPED = re.compile(
    rb"(?:\b[A-Za-z][\w:]{0,20}+(?:<[\w :]{1,20}+>)? ?)?[{(] *+(-?\d\w{0,12}+) *+[})]"
)
"""A number in `UINT8_C(1)`, `std::byte{1}`, `static_cast<char>(1)` or plain brackets."""
_INITIALIZER = re.compile(rb"[{\[]([^{}\[\]]*+)(?:[}\]]|\Z)")
_MACRO = re.compile(rb"# *+define[ \t]++\w++([^\r\n]*+)")
_NUMBER = re.compile(
    rb"([-+]?(?:0[xX][0-9a-fA-F]{1,8}|0[bB][01]{1,8}|[0-9]{1,10}))(?:_?[ui]8|[uUlL]{0,3})"
)
_CHUNK = re.compile(rb".{1,65536}[^\s,]*+", re.DOTALL)
"""A chunk ends between numbers. Splitting a whole array at once would take gigabytes."""


def is_text(source: bytes) -> bool:
    return not _BINARY.search(source, 0, _BINARY_WITHIN)


def byte_arrays(source: bytes) -> list[bytes]:
    """Every string, and every initializer that holds only bytes, or else little-endian words.

    A macro's list or a bare one counts too, as does one in Python's or Rust's brackets.
    """
    if len(source) > limits.C_ARRAY_BYTES.most and not is_text(source):
        return []
    limits.C_ARRAY_BYTES.check(len(source), "its text has", "Give the .tflite file itself")

    code, strings = _split(_SPLICE.sub(b"", decode_text(source, errors="ignore").encode()))
    code = _WRAPPED.sub(rb"\1", _CAST.sub(b"", code))
    lists = [*_INITIALIZER.findall(code), *_MACRO.findall(code), code]
    arrays = (_listed(text, width=1) or _listed(text, width=4) for text in lists)
    return [array for array in (*arrays, *strings) if array]


def _split(text: bytes) -> tuple[bytes, list[bytes]]:
    """The code without comments or strings, and the strings. Adjacent ones are one, as in C."""
    code, end = bytearray(), 0
    strings: list[bytearray] = []
    follows_string = False
    for lexeme in _LEXEME.finditer(text):
        between, end = text[end : lexeme.start()], lexeme.end()
        follows_string = follows_string and not between.strip()
        code += between
        if lexeme.lastgroup == "character":
            code += b"%d" % _unescaped(lexeme["character"])[0]
        elif lexeme.lastgroup == "string":
            if not follows_string:
                strings.append(bytearray())
            strings[-1] += _unescaped(lexeme["string"])
            follows_string = True
        code += b" "
    return bytes(code + text[end:]), list(map(bytes, strings))


def _unescaped(literal: bytes) -> bytes:
    return _ESCAPE.sub(lambda escape: _escaped_byte(escape[0][1:]), literal)


@lru_cache(maxsize=1024)
def _escaped_byte(escape: bytes) -> bytes:
    if escape.startswith(b"x") and len(escape) > 1:
        return bytes([int(escape[1:][-2:], 16)])  # Compilers keep the low byte.
    if escape[0] in b"01234567":
        return bytes([int(escape, 8) % 256])
    return bytes([_NAMED_ESCAPES.get(escape[0], escape[0])])


def _listed(text: bytes, width: int) -> bytes | None:
    chunks = (chunk[0].replace(b",", b" ").split() for chunk in _CHUNK.finditer(text))
    try:
        return b"".join(b"".join(map(_stored, words, repeat(width))) for words in chunks)
    except (OverflowError, ValueError):
        return None


@lru_cache(maxsize=1024)
def _stored(word: bytes, width: int) -> bytes:
    if (number := _NUMBER.fullmatch(word)) is None:
        raise ValueError(word)
    is_octal = number[1].startswith(b"0") and number[1].isdigit()
    value = int(number[1], 8 if is_octal else 0)
    return value.to_bytes(width, "little", signed=value < 0)
