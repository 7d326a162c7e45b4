"""Sends one request at a time, and sends it again until its reply comes whole."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from snugnet.codegen.c.serial.protocol import OUTCOME, Answer, Command
from snugnet.runners.chip.frames import ChipRequest, ReplyFinder
from snugnet.runners.chip.port import SerialPort, Wire, reason_of
from snugnet.support.errors import ToolError
from snugnet.support.text import counted, quoted

PATIENCE_SECONDS = 4.0
"""Opening a port restarts many boards, and a bootloader may then wait for two seconds."""
_TURNAROUND_SECONDS, _LONGEST_TURNAROUND_SECONDS = 0.06, 0.5
"""A USB bridge holds bytes back for up to 16 ms each way."""
_LATE_ATTEMPTS = 4
"""After the wait. A reply may have been lost whole, or in a restart that spoils the next too."""
_SMALLEST_CHUNK, _LARGEST_CHUNK = 8, 1024
_CHUNK_SECONDS = 0.25
_FRAME_BYTES = 32
_SHOWN_BYTES = 40


class BoardRestartedError(Exception):
    """The board has lost the model's input and state."""


class Timed(NamedTuple):
    """The outcome of a RUN or a WAIT."""

    result: int
    cycles: int
    """Modulo the counter's period."""
    seconds: float
    """By this machine's clock, from the first request to the reply."""
    is_repeated: bool


@dataclass
class _Heard:
    """What came while one request was under way."""

    attempts: int = 0
    damaged: int = 0
    has_started: bool = False
    has_echo: bool = False
    size: int = 0
    latest: bytes = b""


class SerialLink:
    def __init__(self, port: SerialPort, wire: Wire) -> None:
        self._port, self._wire, self._finder = port, wire, ReplyFinder()
        self._sequence, self._has_answered = 0, False
        self._largest_chunk = min(_LARGEST_CHUNK, int(_CHUNK_SECONDS / port.seconds_for(1)) + 1)
        self._chunk = self._largest_chunk
        """A noisy line gets shorter frames, of which more come through."""
        self._turnaround = _TURNAROUND_SECONDS
        self.repeats = 0

    def ask(self, command: Command) -> bytes:
        return self._exchange(lambda: ChipRequest(command))[0]

    def read(self, place: int, size: int) -> bytes:
        content = bytearray()

        def request() -> ChipRequest:
            wanted = min(size - len(content), self._chunk)
            return ChipRequest(Command.READ, place, len(content), wanted)

        while len(content) < size:
            content += self._exchange(request)[0]
        return bytes(content)

    def write(self, place: int, content: bytes) -> None:
        start = end = 0

        def request() -> ChipRequest:
            nonlocal end
            end = min(start + self._chunk, len(content))
            return ChipRequest(Command.WRITE, place, start, end - start, content[start:end])

        while end < len(content):
            start = end
            self._exchange(request)

    def timed(self, request: ChipRequest, usual: float | None, longest: float) -> Timed:
        """The board is busy for about `usual` seconds, if that is known, and at most `longest`."""
        start = time.perf_counter()
        payload, heard = self._exchange(lambda: request, usual, longest)
        result, cycles = OUTCOME.unpack(payload)
        return Timed(result, cycles, time.perf_counter() - start, heard.attempts > 1)

    def _exchange(
        self, request: Callable[[], ChipRequest], usual: float | None = 0, longest: float = 0
    ) -> tuple[bytes, _Heard]:
        """All attempts have one sequence number, by which the board knows a repeat.

        A later attempt may be shorter, but never longer, so the reply to any one will do.
        """
        self._sequence, heard = (self._sequence + 1) % 256, _Heard()
        start, late_attempts = time.perf_counter(), 0
        while True:
            sent, heard.attempts = request(), heard.attempts + 1
            waited = time.perf_counter() - start
            try:
                payload = self._attempt(sent, heard, usual, longest)
            except OSError as error:
                raise self._port.failure(f"the line broke: {reason_of(error)}.") from None

            if payload is not None:
                self._has_answered = True
                self._chunk = min(self._chunk + self._chunk // 4 + 1, self._largest_chunk)
                return payload, heard

            if self._has_answered:
                self.repeats += 1
            if sent.size:
                self._chunk = max(min(self._chunk, sent.size) // 2, min(sent.size, _SMALLEST_CHUNK))

            late_attempts += waited > max(PATIENCE_SECONDS, longest)
            if late_attempts == _LATE_ATTEMPTS:
                raise self._failure(heard, waited)

    def _attempt(
        self, request: ChipRequest, heard: _Heard, usual: float | None, longest: float
    ) -> bytes | None:
        frame = request.frame(self._sequence)
        reply_bytes = _FRAME_BYTES + 2 * request.size * (request.command == Command.READ)
        turnaround = min(self._turnaround * heard.attempts, _LONGEST_TURNAROUND_SECONDS)
        slack = turnaround + self._port.seconds_for(len(frame) + reply_bytes)

        self._wire.write(frame)
        deadline = time.perf_counter() + slack + 2 * (usual or 0) * (heard.attempts == 1)
        while time.perf_counter() < deadline:
            arrived = self._wire.read(self._wire.in_waiting or 1)
            heard.size += len(arrived)
            heard.has_echo |= frame in heard.latest + arrived
            heard.latest = (heard.latest + arrived)[-_SHOWN_BYTES:]

            has_spoken, is_rejected = heard.has_started and bool(arrived.strip()), False
            for reply in list(self._finder.replies(arrived)):
                if reply is None:
                    # It may be a line of a log, with the true reply still to come.
                    heard.damaged += self._has_answered
                    has_spoken = heard.has_started
                elif reply.answer == Answer.DAMAGED:
                    heard.damaged, is_rejected = heard.damaged + 1, True
                elif (reply.command, reply.sequence) != (request.command, self._sequence):
                    # An earlier request is answered twice, so it was repeated too soon.
                    self._turnaround = min(2 * self._turnaround, _LONGEST_TURNAROUND_SECONDS)
                elif reply.answer == Answer.DONE:
                    return reply.payload
                elif reply.answer == Answer.STARTED:
                    # Bytes that came now would overrun the board's UART.
                    heard.has_started, busy = True, longest if usual is None else 2 * usual
                    deadline, has_spoken = time.perf_counter() + slack + busy, False
                elif reply.answer == Answer.NOT_GREETED:
                    raise BoardRestartedError
                else:
                    raise self._port.failure("the board refuses a request. Flash it again.")
            if is_rejected:
                break
            if has_spoken:
                # The run is over, or the board is starting anew.
                deadline = min(deadline, time.perf_counter() + slack)
        return None

    def _failure(self, heard: _Heard, waited: float) -> ToolError:
        baud, time_ = f"{self._port.baud} baud", f"{waited:.0f} seconds"
        if heard.has_echo:
            cause = (
                "the line only echoes what it gets. The board runs a shell or another program, "
                "or its TX and RX are joined."
            )
        elif heard.damaged > heard.attempts // 4:
            cause = (
                f"the line is too bad: {counted(heard.attempts, 'attempt')} at one request failed. "
                "Check the wires and their ground, poll in a tighter loop, or use a lower --baud "
                "at both ends."
            )
        elif heard.has_started:
            cause = (
                f"the board began a run, and has not ended it in {time_}. It may have stopped on a "
                "fault: check the size of its stack, and that its FPU is on."
            )
        elif self._has_answered:
            cause = f"the board stopped answering {time_} ago. Check its power and the cable."
        elif heard.size:
            text = quoted(heard.latest.decode("ascii", "backslashreplace"))
            cause = (
                f"in {time_} the board sent {counted(heard.size, 'byte')}, but no answer. They end "
                f"with {text}. Check that it uses {baud}, receives, and runs the program of "
                "`snugnet compile --serial`."
            )
        else:
            cause = (
                f"the board sent nothing in {time_}. Check that it runs the program of `snugnet "
                f"compile --serial` at {baud}, and that TX and RX are crossed."
            )
        return self._port.failure(cause)
