"""Run generated code on QEMU's Cortex-M55, and count its instructions and its stack.

The image holds a small monitor, which serves calls, reads and writes over QEMU's standard streams.
QEMU's clock advances by a fixed time for each instruction, so a board timer counts them.
"""

import shutil
import struct
import subprocess
import weakref
from collections.abc import Sequence
from contextlib import suppress
from enum import IntEnum
from pathlib import Path

from snugnet.errors import InternalError, ToolError
from snugnet.runners.emulated import STACK_BYTES, EmulatedRunner
from snugnet.runners.image import link
from snugnet.runners.toolchain import SUPPORT, Compiler, source_folder
from snugnet.targets.program import CompiledCode

QEMU = "qemu-system-arm"
COUNTER_ADDRESS = 0x4930_2018
"""Of the board's timer."""

_CLOCK_SHIFT, _TICKS_PER_SECOND = 7, 20_000_000
TICKS_PER_INSTRUCTION = 2**_CLOCK_SHIFT * _TICKS_PER_SECOND / 1e9

_OPTIONS = (
    *("-machine", "mps3-an547", "-nic", "none"),
    *("-display", "none", "-serial", "none", "-monitor", "none"),
    *("-semihosting-config", "enable=on,target=native"),
    *("-icount", f"shift={_CLOCK_SHIFT},align=off,sleep=off"),
)
_MONITOR_SECTIONS = (".vectors", ".monitor")
_INSTRUCTIONS_AROUND_A_CALL = 2
_STACK_BASE = 0x2100_0000


class _Request(IntEnum):
    CALL = 0
    READ = 1
    WRITE = 2


class QemuRunner(EmulatedRunner):
    def __init__(
        self, code: CompiledCode, compiler: Compiler | None = None, flags: Sequence[str] = ()
    ) -> None:
        if shutil.which(QEMU) is None:
            raise ToolError(
                f"running {code.target.name} code needs the program {QEMU}. "
                f"Run: sudo apt install {QEMU} (on macOS: brew install qemu)"
            )
        super().__init__(code, compiler, _STACK_BASE)

        with source_folder(code) as folder:
            monitor = [str(SUPPORT / "monitor.c"), "-Wl,-e,snugnet_monitor"]
            image = link(code, folder, self._compiler, "an547.ld", [*flags, *monitor])
            self.symbols = image.symbols
            self._sections = [s for s in image.sections if s.name not in _MONITOR_SECTIONS]

            # The first reply shows that QEMU has loaded the image, so the folder can go.
            self._process = _start(image.path)
            weakref.finalize(self, _stop, self._process)
            self._paint_stack()
            self.reset()

    def call(self, function: str) -> int:
        address = self.symbols[f"{self.code.name}_{function}"]
        self._send(_Request.CALL, address, _STACK_BASE + STACK_BYTES)
        result, ticks, centiseconds = struct.unpack("<3I", self._receive(12))

        # The timer has 32 bits. A slower one tells how often it wrapped.
        wraps = round((centiseconds * _TICKS_PER_SECOND / 100 - ticks) / 2**32)
        instructions = round((ticks + wraps * 2**32) / TICKS_PER_INSTRUCTION)
        self._instructions += instructions - _INSTRUCTIONS_AROUND_A_CALL
        return int(result)

    def read(self, address: int, size: int) -> bytes:
        self._send(_Request.READ, address, size)
        return self._receive(size)

    def write(self, address: int, content: bytes) -> None:
        self._send(_Request.WRITE, address, len(content), content)

    def _send(self, request: _Request, address: int, size: int, content: bytes = b"") -> None:
        assert self._process.stdin is not None
        try:
            self._process.stdin.write(struct.pack("<3I", request, address, size) + content)
            self._process.stdin.flush()
        except OSError:
            raise self._failure() from None

    def _receive(self, size: int) -> bytes:
        assert self._process.stdout is not None
        content = self._process.stdout.read(size)
        if len(content) < size:
            raise self._failure()
        return content

    def _failure(self) -> Exception:
        """After a fault the monitor ends QEMU without a word."""
        assert self._process.stderr is not None
        lines = self._process.stderr.read().decode(errors="replace").splitlines()
        complaints = [line for line in lines if line.strip() and "warning:" not in line]
        if complaints:
            return ToolError(f"{QEMU} stopped: {complaints[0]}. It must be version 6.2 or later.")
        return InternalError("the emulated CPU stopped on a fault")


def _start(image: Path) -> "subprocess.Popen[bytes]":
    command, pipe = [QEMU, *_OPTIONS, "-kernel", str(image)], subprocess.PIPE
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe)


def _stop(process: "subprocess.Popen[bytes]") -> None:
    with suppress(BrokenPipeError), process:
        process.kill()
