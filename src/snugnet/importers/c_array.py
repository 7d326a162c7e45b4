"""Bytes that were saved as a C array, as `xxd -i` writes them."""

import re

_COMMENT = re.compile(r"//[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_INITIALIZER = re.compile(r"=\s*\{([^{}]*)(?:\}|\Z)")
_NUMBER = re.compile(r"(-?(?:0[xX][0-9a-fA-F]{1,2}|[1-9][0-9]{0,2}|0))[uU]?")


def byte_arrays(source: str) -> list[bytes]:
    """Every initializer that holds only bytes. With no declaration, the text is one."""
    code = _COMMENT.sub(" ", source)
    arrays = (_bytes(text) for text in _INITIALIZER.findall(code) or [code])
    return [array for array in arrays if array]


def _bytes(initializer: str) -> bytes | None:
    values = bytearray()
    for word in initializer.replace(",", " ").split():
        number = _NUMBER.fullmatch(word)
        if number is None or not -128 <= (value := int(number[1], 0)) < 256:
            return None
        values.append(value % 256)
    return bytes(values)
