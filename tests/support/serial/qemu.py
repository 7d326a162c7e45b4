"""A Cortex-M4 under QEMU, whose UART is behind a pty."""

import os
import select
import subprocess
import threading
import tty
from contextlib import contextmanager
from pathlib import Path

from support import needs
from support.builds import check

_MAIN = Path(__file__).with_name("qemu_board.c")
_FIRMWARE = needs.ROOT / "examples/firmware"


def firmware(build, folder, *flags):
    build.save(folder)
    (folder / "net.ld").touch()
    gcc, sources = needs.program("arm-none-eabi-gcc"), [_MAIN, *folder.glob("*.c")]
    core = ["-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16", "-O2", "-I."]
    start = ["-nostartfiles", "-T", _FIRMWARE / "mps2-an386.ld", _FIRMWARE / "startup.c"]
    check([gcc, *core, *flags, *start, *sources, "-lm", "-o", "board"], folder)
    return folder / "board"


class Cable:
    """Carries bytes between a pty and a board, through a function for each direction."""

    def __init__(self, board):
        self._board, self._is_open = board, True
        self._near, self._far = os.openpty()
        tty.setraw(self._far)
        self.port = os.ttyname(self._far)
        self.to_board = self.to_host = bytes
        self._thread = threading.Thread(target=self._carry)
        self._thread.start()

    def close(self):
        self._is_open = False
        self._thread.join()
        os.close(self._near)
        os.close(self._far)

    def _carry(self):
        while self._is_open:
            ready = select.select([self._near, self._board.stdout], [], [], 0.02)[0]
            if self._board.stdout in ready:
                os.write(self._near, self.to_host(self._board.stdout.read(4096)))
            elif ready:
                self._board.stdin.write(self.to_board(os.read(self._near, 4096)))


@contextmanager
def plugged(image):
    """Once the board is up, however long a busy machine takes to start it."""
    machine = ["-machine", "mps2-an386", "-display", "none", "-monitor", "none", "-nic", "none"]
    command = [needs.program("qemu-system-arm"), *machine, "-serial", "stdio", "-kernel", image]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, bufsize=0) as board:
        assert board.stdout.readline() == b"up\n"
        cable = Cable(board)
        try:
            yield cable
        finally:
            cable.close()
            board.kill()
