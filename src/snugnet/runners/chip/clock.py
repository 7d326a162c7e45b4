"""The board's counter, timed against this machine's clock."""

from dataclasses import dataclass

from snugnet.codegen.c.serial.protocol import Command, CounterFault
from snugnet.runners.chip.frames import ChipRequest
from snugnet.runners.chip.link import PATIENCE_SECONDS, SerialLink, Timed
from snugnet.runners.chip.port import SerialPort

WAIT_SECONDS = 0.5
"""A USB bridge delays each reply by a few milliseconds more or less."""
_FIRST_WAIT, _GROWTH, _LONGEST_WAIT = 64, 8, 2**31
_LONG_ENOUGH = 0.8
_SHORTEST_PERIOD_SECONDS = 0.05
_SAMPLES, _MOST_ATTEMPTS = 2, 16

TOO_NOISY = "the line loses too many bytes to time anything. Check the wires, or lower --baud."


@dataclass(frozen=True)
class ChipClock:
    hertz: float
    period: int
    """The cycles after which the counter wraps."""
    latency: float
    """The seconds that a request and its reply take."""

    @staticmethod
    def measure(link: SerialLink, port: SerialPort, prefix: str, bits: int) -> "ChipClock":
        def wait(cycles: int) -> Timed:
            """The quickest of a few, since this machine may be late to notice the reply."""
            samples = []
            for _ in range(_MOST_ATTEMPTS):
                request = ChipRequest(Command.WAIT, offset=cycles)
                timed = link.timed(request, WAIT_SECONDS, PATIENCE_SECONDS)
                if timed.result:
                    raise port.failure(_described(CounterFault(timed.result), prefix, bits))
                if not timed.is_repeated:
                    samples.append(timed)
                if len(samples) == _SAMPLES:
                    return min(samples, key=lambda sample: sample.seconds)
            raise port.failure(TOO_NOISY)

        latency, cycles = wait(0).seconds, _FIRST_WAIT
        while True:
            timed = wait(cycles)
            spent = max(timed.seconds - latency, WAIT_SECONDS / _GROWTH)
            if spent >= WAIT_SECONDS * _LONG_ENOUGH or cycles == _LONGEST_WAIT:
                break
            cycles = min(int(timed.cycles * WAIT_SECONDS / spent), _LONGEST_WAIT)

        hertz = timed.cycles / spent
        if 2**bits / hertz < _SHORTEST_PERIOD_SECONDS:
            raise port.failure(
                f"{prefix}_serial_cycles wraps every {2**bits / hertz * 1000:.2g} ms, too often "
                "to be followed. Use a wider or a slower counter."
            )
        return ChipClock(hertz, 2**bits, latency)

    def cycles_of(self, timed: Timed) -> int | None:
        """This machine's clock tells how often the counter wrapped, unless a repeat delayed it."""
        expected = (timed.seconds - self.latency) * self.hertz
        wraps = max(round((expected - timed.cycles) / self.period), 0)
        return None if wraps and timed.is_repeated else timed.cycles + wraps * self.period


def _described(fault: CounterFault, prefix: str, bits: int) -> str:
    if fault == CounterFault.STUCK:
        return f"{prefix}_serial_cycles always gives the same number. Start the counter first."
    return (
        f"{prefix}_serial_cycles went backward. It must count up through all of {bits} bits. For a "
        f"narrower counter, build with -D{prefix.upper()}_SERIAL_COUNTER_BITS=N."
    )
