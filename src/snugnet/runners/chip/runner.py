"""The runner whose calls, reads and writes go to a board."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from snugnet.codegen.c.serial.files import tensor_places
from snugnet.codegen.c.serial.protocol import GREETING, VERSION, Command, Spot, identity_of
from snugnet.codegen.program import CpuCode, RunError
from snugnet.runners.chip.clock import TOO_NOISY, ChipClock
from snugnet.runners.chip.frames import ChipRequest
from snugnet.runners.chip.link import PATIENCE_SECONDS, BoardRestartedError, SerialLink, Timed
from snugnet.runners.chip.port import SerialPort
from snugnet.runners.measurements import Cost, Profile
from snugnet.runners.runner import Arrays, CpuRunner
from snugnet.support.text import counted, printable

_SLOWEST_HERTZ = 1e6
"""A run is given up once the modelled cycles have passed at this rate."""
_MOST_RESTARTS = 3
_TIMED_RUNS, _MOST_TIMED_RUNS = 3, 10

_T = TypeVar("_T")


@contextmanager
def on_chip(
    code: CpuCode, port: SerialPort, cycles: float, has_state: bool
) -> Iterator["ChipRunner"]:
    """`cycles` are about those of a run. The board must hold this very build."""
    with port.opened() as wire:
        link = SerialLink(port, wire)
        runner = ChipRunner(code, port, link, cycles, has_state)
        yield runner

    warn, device = logging.getLogger("snugnet").warning, printable(port.device)
    if link.repeats:
        warn("note: %s: %s had to be sent again.", device, counted(link.repeats, "request"))
    if runner.restarts:
        warn("note: %s: the board restarted %s.", device, counted(runner.restarts, "time"))


class ChipRunner(CpuRunner):
    """An address is the number of a place on the board."""

    def __init__(
        self, code: CpuCode, port: SerialPort, link: SerialLink, cycles: float, has_state: bool
    ) -> None:
        super().__init__(code)
        self.port, self._link, self._has_state = port, link, has_state
        self._places = {
            x: at for at, x in enumerate(tensor_places(code.program), Spot.FIRST_TENSOR)
        }
        self._longest = PATIENCE_SECONDS + cycles / _SLOWEST_HERTZ
        self._usual: dict[int, float] = {}
        """The seconds that each push of a run, or the run, has taken."""

        self._history: list[Arrays] = []
        """The inputs that have made the state, to make it anew if the board restarts."""
        self._calls: list[Timed] = []
        """Those of the latest run."""
        self.restarts = 0

        self._counter_bits = 0
        self._surviving(lambda: None, is_greeted=False)

    def reset(self) -> None:
        self._history.clear()
        self._surviving(super().reset)

    def run(self, inputs: Arrays) -> list[NDArray[Any]]:
        outputs = self._surviving(lambda: self._run_once(inputs))
        if self._has_state:
            self._history.append(inputs)
        return outputs

    def call(self, function: str) -> int:
        if function in self._places:
            return self._places[function]
        if function == "reset":
            self._link.ask(Command.RESET)
            return 0

        number = len(self._calls)
        timed = self._link.timed(ChipRequest(Command.RUN), self._usual.get(number), self._longest)
        if not timed.is_repeated or number not in self._usual:
            self._usual[number] = timed.seconds
        self._calls.append(timed)
        return timed.result

    def read(self, address: int, size: int) -> bytes:
        return self._link.read(address, size)

    def write(self, address: int, content: bytes) -> None:
        self._link.write(address, content)

    def measure(self, inputs: Arrays) -> Profile:
        """The best of a few runs, each the first after a reset. Layers need `--layer-hooks`."""
        clock = self._clock
        self._history.clear()

        samples: list[list[int]] = []
        for _ in range(_MOST_TIMED_RUNS):
            samples += filter(None, [self._surviving(lambda: self._timed_run(inputs))])
            if len(samples) == _TIMED_RUNS:
                break
        if not samples:
            raise self.port.failure(TOO_NOISY)

        whole, *layers = np.min(samples, axis=0).tolist()
        method = f"timed on {self.port.device}, whose counter runs at {clock.hertz / 1e6:.3g} MHz"
        if not self.code.program.layer_names:
            method += ". For each layer's time, build it with --layer-hooks"
        elif whole - sum(layers) >= clock.period:
            method, layers = f"{method}. It wraps within a layer, so those have no times", []

        whole, *layers = (
            Cost(cycles=cycles, microseconds=cycles / clock.hertz * 1e6)
            for cycles in (whole, *layers)
        )
        return Profile(whole, layers, method)

    @property
    def last_cycles(self) -> int | None:
        """Those of the latest run, unless a repeated request has left them in doubt."""
        calls = self._calls.copy()
        known = [cycles for call in calls if (cycles := self._clock.cycles_of(call)) is not None]
        return sum(known) if len(known) == len(calls) else None

    @cached_property
    def _clock(self) -> ChipClock:
        name, bits = self.code.name, self._counter_bits
        return self._surviving(lambda: ChipClock.measure(self._link, self.port, name, bits))

    def _timed_run(self, inputs: Arrays) -> list[int] | None:
        """The cycles of the run, and then of each layer."""
        self.call("reset")
        self._run_once(inputs)
        if (whole := self.last_cycles) is None:
            return None
        size = np.dtype(np.uint64).itemsize * self.code.program.hooked_layers
        return [whole, *np.frombuffer(self.read(Spot.LAYER_CYCLES, size), "<u8").tolist()]

    def _run_once(self, inputs: Arrays) -> list[NDArray[Any]]:
        self._calls.clear()
        return super().run(inputs)

    def _surviving(self, work: Callable[[], _T], *, is_greeted: bool = True) -> _T:
        """If the board restarts, its state is made anew, and the work starts over."""
        for attempt in range(_MOST_RESTARTS):
            with suppress(BoardRestartedError):
                if attempt or not is_greeted:
                    self._greet()
                    self.call("reset")
                    for inputs in self._history:
                        self._run_once(inputs)
                return work()
            self.restarts += 1
        raise self.port.failure(
            f"the board restarted {_MOST_RESTARTS} times in a row. Check its watchdog, the size of "
            "its stack, and its power."
        )

    def _greet(self) -> None:
        greeting, name = self._link.ask(Command.HELLO), self.code.name
        if greeting[:1] != bytes([VERSION]):
            raise self.port.failure(
                f"the board's {name}-serial.c is from another version of snugnet. Flash it again."
            )

        _, self._counter_bits, pools_error, build_id, identity_bytes = GREETING.unpack(greeting)
        if build_id != int(self.code.build_id, 16):
            theirs = self.read(Spot.IDENTITY, identity_bytes).decode(errors="replace")
            raise self.port.failure(_other_build(theirs.splitlines(), identity_of(self.code)))
        if pools_error:
            macro = RunError(pools_error).macro(name)
            raise self.port.failure(f"the pools that {name}_serial_poll_in gets give {macro}.")


def _other_build(theirs: list[str], ours: list[str]) -> str:
    lines = [
        f"  only {where}: {printable(', '.join(own))}"
        for where, facts, others in (("on the board", theirs, ours), ("here", ours, theirs))
        if (own := [fact for fact in facts if fact not in others])
    ]
    return "\n".join(
        [
            "the board holds another build.",
            *(lines or ["The options are the same, so a sketch, a plugin or snugnet has changed."]),
            "Give the model and the options that it was compiled with, or flash it again.",
        ]
    )
