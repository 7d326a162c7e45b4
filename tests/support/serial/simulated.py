"""A board and its line in simulated time, so that no test depends on this machine's speed.

The board runs the generated C. Its UART has room for one byte, and sending keeps it busy.
"""

import ctypes
import shutil
from collections import deque
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from unittest.mock import patch

from support.builds import check

HERTZ = 100_000_000
BANNER = b"boot |v1.0| {ok}~\n"
"""It looks like a damaged reply."""

_MAIN = Path(__file__).with_name("simulated_board.c")
_STRICT = ("-std=c99", "-Wall", "-Wextra", "-Wconversion", "-Wshadow", "-pedantic", "-Werror")
_BYTE_SECONDS, _BRIDGE_SECONDS, _POLL_SECONDS = 10 / 115_200, 0.002, 0.005
_COPIES = count()


def firmware(build, folder, *flags):
    build.save(folder)
    check(["cc", *_STRICT, "-c", "net-serial.c"], folder)
    linking = ["-shared", "-fPIC", "-Wl,--wrap=net_run", "-lm", "-o", "board.so"]
    check(["cc", *flags, "-I.", _MAIN, *folder.glob("*.c"), *linking], folder)
    return folder / "board.so"


class _Board:
    """One life of the firmware. `send` takes each line that it prints, once that has left."""

    def __init__(self, image, now, send):
        # A library that is loaded twice would keep its variables.
        self._library = ctypes.CDLL(shutil.copy(image, image.with_stem(f"life-{next(_COPIES)}")))
        self._ticks = ctypes.c_uint64.in_dll(self._library, "ticks")
        self._callbacks = (
            ctypes.CFUNCTYPE(None, ctypes.c_uint8)(self._put),
            ctypes.CFUNCTYPE(ctypes.c_int)(self._get),
        )
        self._library.connect_line(*self._callbacks)
        self._send, self._line, self._waiting = send, bytearray(), -1
        self._read_at = self.now = now

    @property
    def now(self):
        return self._ticks.value / HERTZ

    @now.setter
    def now(self, seconds):
        self._ticks.value = round(seconds * HERTZ)

    def print(self, text):
        for byte in text:
            self._put(byte)

    def take(self, byte, arrival):
        """False if the byte before it was still unread."""
        if arrival < self._read_at:
            return False
        self._read_at = self.now = max(self.now, arrival)
        self._waiting = byte
        self._library.poll_line()
        return True

    def _put(self, byte):
        self.now += _BYTE_SECONDS
        self._line.append(byte)
        if byte == ord("\n"):
            line, self._line = bytes(self._line), bytearray()
            self._send(self, line)

    def _get(self):
        byte, self._waiting = self._waiting, -1
        return byte


class Cable:
    """It stands in for pyserial's port and for the host's clock.

    Each request passes through `to_board`, and each line of the board's through `to_host`.
    """

    port = "simulated"

    def __init__(self, image):
        self.to_board = self.to_host = bytes
        self.overruns = 0
        self._image, self._board = image, None
        self._now = self._sent_until = 0.0
        self._coming = deque()
        """What is on its way to the host, each with the time at which it arrives."""
        self.restart()
        self._coming.clear()

    def restart(self):
        """What the board was about to send is lost."""
        now = max(self._now, self._board.now) if self._board else self._now
        self._board = _Board(self._image, now, self._carry_to_host)
        self._board.print(BANNER)

    def send_to_host(self, content):
        self._coming.append((max(self._now, self._board.now) + _BRIDGE_SECONDS, content))

    def perf_counter(self):
        return self._now

    def write(self, content):
        self._sent_until = max(self._sent_until, self._now + _BRIDGE_SECONDS)
        for byte in self.to_board(content):
            self._sent_until += _BYTE_SECONDS
            self.overruns += not self._board.take(byte, self._sent_until)

    @property
    def in_waiting(self):
        return sum(len(content) for arrival, content in self._coming if arrival <= self._now)

    def read(self, size):
        if not self._coming or self._coming[0][0] > self._now + _POLL_SECONDS:
            self._now += _POLL_SECONDS
            return b""

        arrival, content = self._coming.popleft()
        self._now = max(self._now, arrival)
        if content[size:]:
            self._coming.appendleft((arrival, content[size:]))
        return content[:size]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._coming.clear()

    def _carry_to_host(self, board, line):
        if board is self._board and (content := self.to_host(line)):
            self.send_to_host(content)


@contextmanager
def plugged(image):
    cable = Cable(image)
    with patch("serial.Serial", return_value=cable), patch("snugnet.runners.chip.link.time", cable):
        yield cable
