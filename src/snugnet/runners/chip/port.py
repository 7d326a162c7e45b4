"""The serial line as a user names it, and opening it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Protocol

from snugnet.support.arguments import expect
from snugnet.support.errors import InputError, ToolError
from snugnet.support.text import printable

DEFAULT_BAUD = 115_200
_SLOWEST_BAUD, _FASTEST_BAUD = 300, 100_000_000
_BITS_IN_A_BYTE = 10
_POLL_SECONDS, _WRITE_SECONDS = 0.005, 5


class Wire(Protocol):
    """What is used of pyserial's `Serial`. A read waits only briefly."""

    @property
    def in_waiting(self) -> int: ...

    def read(self, size: int) -> bytes: ...

    def write(self, content: bytes) -> object: ...


@dataclass(frozen=True)
class SerialPort:
    """Eight data bits, no parity, one stop bit, and no flow control."""

    device: str
    baud: int = DEFAULT_BAUD

    @staticmethod
    def checked(device: object, baud: object) -> "SerialPort | None":
        if device is None:
            if baud is not None:
                raise InputError("--baud is the speed of --port. Give that too.")
            return None

        name = os.fspath(device) if isinstance(device, os.PathLike) else device
        rate = DEFAULT_BAUD if baud is None else expect.whole("baud", baud)
        if not _SLOWEST_BAUD <= rate <= _FASTEST_BAUD:
            raise InputError(f"no serial line has {rate:,} baud. Give one such as {DEFAULT_BAUD}.")
        return SerialPort(expect.text("port", name), rate)

    def seconds_for(self, size: int) -> float:
        return size * _BITS_IN_A_BYTE / self.baud

    def failure(self, cause: str) -> ToolError:
        return ToolError(f"{printable(self.device)}: {cause}")

    @contextmanager
    def opened(self) -> Iterator[Wire]:
        import serial  # No other command needs it.

        try:
            wire = serial.Serial(
                self.device,
                self.baud,
                timeout=_POLL_SECONDS,
                write_timeout=_WRITE_SECONDS,
                exclusive=True,
            )
        except (OSError, ValueError) as error:
            raise self.failure(
                f"cannot open it as a serial line: {reason_of(error)}. Check its name and your "
                "rights to it, and close any terminal that has it open."
            ) from None
        with wire:
            yield wire


def reason_of(error: Exception) -> str:
    """The system's own words, which pyserial wraps in its own."""
    cause = error.__context__ if isinstance(error.__context__, OSError) else error
    return printable(getattr(cause, "strerror", None) or str(cause)).rstrip(".")
