"""What the host and the program of `--serial` agree on. docs/chip.md describes the frames."""

import json
import struct
import zlib
from enum import IntEnum

from snugnet.codegen.program import CpuCode

VERSION = 1
"""It is the first byte of the reply to HELLO, in every version."""

REQUEST = struct.Struct("<BBHIH")
"""The command, its sequence number, and a place with an offset and a size in it."""
GREETING = struct.Struct("<BBBIH")
"""The version, the counter's bits, the pools' error, the build's id, and its identity's size."""
OUTCOME = struct.Struct("<iI")
"""What a RUN or a WAIT returned, and the cycles that it took."""

FLIPPED_BIT = 0x20
"""A byte that follows ESCAPE has it inverted."""
_LONGEST_VALUE = 24


class Mark(IntEnum):
    """The bytes that frame a message. Requests and replies start apart, so an echo is harmless."""

    REQUEST = ord("{")
    REPLY = ord("|")
    ESCAPE = ord("}")
    END = ord("~")


class Command(IntEnum):
    HELLO, RESET, WRITE, READ, RUN, WAIT = range(1, 7)


class Answer(IntEnum):
    DONE = 0
    STARTED = 1
    """The board will not listen until it has sent DONE."""
    DAMAGED = 2
    NOT_GREETED = 3
    """No HELLO has come since the board last started."""
    REFUSED = 4


class CounterFault(IntEnum):
    STUCK, BACKWARD = 1, 2


class Spot(IntEnum):
    """The places that the host can name. The inputs and then the outputs follow these."""

    IDENTITY, LAYER_CYCLES, FIRST_TENSOR = range(3)


def identity_of(code: CpuCode) -> list[str]:
    """What a build was made from, in few bytes. It tells the user why two builds' ids differ."""
    made = code.provenance
    return [
        f"snugnet {made.snugnet_version}",
        f"the model with SHA-256 {made.model_sha256[:8]}..." if made.model_sha256 else "a sketch",
        f"--name {code.name}",
        f"--target {code.target.name}",
        *(_as_flag(option, value) for option, value in made.options.items()),
    ]


def _as_flag(option: str, value: object) -> str:
    flag = "--shape" if option == "shapes" else f"--{option.replace('_', '-')}"
    if value is True:
        return flag
    text = json.dumps(value).strip('"')
    is_short = len(text) <= _LONGEST_VALUE
    return f"{flag} {text}" if is_short else f"{flag} (checksum {zlib.crc32(text.encode()):08x})"
