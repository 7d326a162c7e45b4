"""Requests as bytes on the line, and the replies among whatever a board sends."""

import re
import zlib
from collections.abc import Iterator
from typing import NamedTuple

from snugnet.codegen.c.serial.protocol import FLIPPED_BIT, REQUEST, Command, Mark

_CRC_BYTES, _REPLY_HEADER_BYTES = 4, 3
_CONSOLE_KEYS = b"\x03\x04\n\r\x11\x13"
"""A console or a bridge may act on these, or change them."""
_TO_ESCAPE = re.compile(b"[%s]" % re.escape(bytes(Mark) + _CONSOLE_KEYS))
_ESCAPED = re.compile(re.escape(bytes([Mark.ESCAPE])) + b"(.)", re.DOTALL)
_LONGEST_REPLY = 1 << 16


class ChipRequest(NamedTuple):
    command: Command
    place: int = 0
    offset: int = 0
    size: int = 0
    payload: bytes = b""

    def frame(self, sequence: int) -> bytes:
        header = REQUEST.pack(self.command, sequence, self.place, self.offset, self.size)
        content = header + _crc(header) + self.payload + _crc(self.payload)
        escaped = _TO_ESCAPE.sub(lambda x: bytes([Mark.ESCAPE, x[0][0] ^ FLIPPED_BIT]), content)
        return bytes([Mark.REQUEST, *escaped, Mark.END])


class ChipReply(NamedTuple):
    command: int
    sequence: int
    answer: int
    payload: bytes


class ReplyFinder:
    """Bytes outside a frame, such as a boot banner or a log, are passed over."""

    def __init__(self) -> None:
        self._pending = b""

    def replies(self, arrived: bytes) -> Iterator[ChipReply | None]:
        """Those that these bytes complete. A damaged one is None."""
        *ended, rest = (self._pending + arrived).split(bytes([Mark.END]))
        self._pending = rest[-_LONGEST_REPLY:]
        for part in ended:
            _, has_start, escaped = part.rpartition(bytes([Mark.REPLY]))
            if has_start:
                yield _reply(_ESCAPED.sub(lambda x: bytes([x[1][0] ^ FLIPPED_BIT]), escaped))


def _reply(frame: bytes) -> ChipReply | None:
    content, crc = frame[:-_CRC_BYTES], frame[-_CRC_BYTES:]
    if len(content) < _REPLY_HEADER_BYTES or crc != _crc(content):
        return None
    command, sequence, answer = content[:_REPLY_HEADER_BYTES]
    return ChipReply(command, sequence, answer, content[_REPLY_HEADER_BYTES:])


def _crc(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(_CRC_BYTES, "little")
