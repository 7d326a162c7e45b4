"""The attributes of an operator that the converter has left to TensorFlow.

With `allow_custom_ops` they are a FlexBuffers map. With `SELECT_TF_OPS`, a vector holds the
operator's name and its `NodeDef`, in Protobuf's encoding.
"""

import struct
from collections.abc import Iterator, Mapping
from typing import TypeVar

from flatbuffers import flexbuffers

from snugnet.importers.refusals import MalformedError
from snugnet.importers.tflite.flex_options import read_map
from snugnet.support.protobuf import DELIMITED, FIXED_BYTES, VARINT, read_varint

_T = TypeVar("_T")

_ATTRIBUTE, _KEY, _VALUE = 5, 1, 2
"""The numbers of the fields: of a `NodeDef`, and of its map's entries."""
_LIST, _TEXT, _INTEGER, _FLAG = 1, 2, 3, 5
"""Those of an `AttrValue`, which its `ListValue` shares."""


def under_both_names(by_name: Mapping[str, _T]) -> dict[str, _T]:
    """From TensorFlow's names of operators to those in a file."""
    return {f"CUSTOM:{flex}{name}": by_name[name] for name in by_name for flex in ("", "Flex")}


def read_attributes(options: bytes) -> Mapping[str, object]:
    """Integers, flags, text and lists of integers. Any other is None."""
    if (values := read_map(options)) is not None:
        return values
    try:
        definition = bytes(flexbuffers.GetRoot(options).AsVector[1].AsStringBytes)
        entries = [dict(_fields(entry)) for n, entry in _fields(definition) if n == _ATTRIBUTE]
        return {_text(entry[_KEY]): _value(dict(_fields(entry[_VALUE]))) for entry in entries}
    except (struct.error, LookupError, TypeError, ValueError):
        raise MalformedError("its options hold no attributes of TensorFlow's") from None


def integer_attributes(options: bytes) -> Mapping[str, int]:
    attributes = read_attributes(options).items()
    return {name: value for name, value in attributes if isinstance(value, int)}


def _value(fields: Mapping[int, bytes | int]) -> object:
    if _TEXT in fields:
        return _text(fields[_TEXT])
    if _LIST in fields:
        return list(_packed(dict(_fields(fields[_LIST])).get(_INTEGER, b"")))
    return fields.get(_INTEGER, fields.get(_FLAG))


def _packed(field: bytes | int) -> Iterator[int]:
    at = 0
    while isinstance(field, bytes) and at < len(field):
        number, at = read_varint(field, at)
        yield number


def _text(field: bytes | int) -> str:
    return field.decode(errors="replace") if isinstance(field, bytes) else ""


def _fields(message: bytes | int) -> Iterator[tuple[int, bytes | int]]:
    if not isinstance(message, bytes):
        raise TypeError(message)
    at = 0
    while at < len(message):
        tag, at = read_varint(message, at)
        number, wire_type = divmod(tag, 8)
        if wire_type == VARINT:
            value, at = read_varint(message, at)
            yield number, value
            continue
        is_delimited = wire_type == DELIMITED
        length, at = read_varint(message, at) if is_delimited else (FIXED_BYTES[wire_type], at)
        yield number, message[at : at + length]
        at += length
