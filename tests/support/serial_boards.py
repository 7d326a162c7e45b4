"""Boards for `--port`: QEMU or a program of this machine, behind a pty whose line can be bad."""

import os
import select
import subprocess
import threading
import tty
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from support import needs
from support.builds import check

_MAIN = Path(__file__).with_name("serial_board.c")
_FIRMWARE = needs.ROOT / "examples/firmware"
_STRICT = ("-std=c99", "-Wall", "-Wextra", "-Wconversion", "-Wshadow", "-pedantic", "-Werror")


def firmware(build, folder, *flags):
    """The command that starts a board with this build: QEMU for a Cortex-M4, or else a program."""
    build.save(folder)
    sources = [_MAIN, *folder.glob("*.c")]
    if build.report["target"] != "cortex-m4":
        check(["cc", *_STRICT, "-c", "net-serial.c"], folder)
        check(["cc", *flags, "-I.", *sources, "-lm", "-o", "board"], folder)
        return [folder / "board"]

    gcc, qemu = map(needs.program, ["arm-none-eabi-gcc", "qemu-system-arm"])
    (folder / "net.ld").touch()
    core = ["-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16", "-O2", "-I."]
    start = ["-nostartfiles", "-T", _FIRMWARE / "mps2-an386.ld", _FIRMWARE / "startup.c"]
    check([gcc, *core, *flags, *start, *sources, "-lm", "-o", "board"], folder)
    machine = ["-machine", "mps2-an386", "-display", "none", "-monitor", "none", "-nic", "none"]
    return [qemu, *machine, "-serial", "stdio", "-kernel", folder / "board"]


def noisy(seed, share):
    """Loses, damages or doubles that share of the bytes."""
    rng = np.random.default_rng(seed)

    def spoilt(content):
        result = bytearray()
        for byte in content:
            faults = [[], [byte ^ 1 << int(rng.integers(8))], [byte, byte]]
            result.extend(faults[rng.integers(3)] if rng.random() < share else [byte])
        return bytes(result)

    return spoilt


class Cable:
    """Carries bytes between a pty and a board, through a function for each direction."""

    def __init__(self, command):
        self._command, self._board, self._is_open = command, None, True
        self._near, self._far = os.openpty()
        tty.setraw(self._far)
        self.port = os.ttyname(self._far)
        self.to_board = self.to_host = bytes
        self.restart()
        self._thread = threading.Thread(target=self._carry)
        self._thread.start()

    def restart(self):
        self._stop_board()
        pipe = subprocess.PIPE
        self._board = subprocess.Popen(
            self._command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, bufsize=0
        )

    def send_to_host(self, content):
        os.write(self._near, content)

    def close(self):
        self._is_open = False
        self._thread.join()
        self._stop_board()
        os.close(self._near)
        os.close(self._far)

    def _stop_board(self):
        if self._board:
            with self._board:
                self._board.kill()

    def _carry(self):
        while self._is_open:
            ready = select.select([self._near, self._board.stdout], [], [], 0.02)[0]
            if self._near in ready:
                content = self.to_board(os.read(self._near, 4096))
                self._board.stdin.write(content)
            elif ready:
                self.send_to_host(self.to_host(self._board.stdout.read(4096)))


@contextmanager
def plugged(command):
    cable = Cable(command)
    try:
        yield cable
    finally:
        cable.close()
