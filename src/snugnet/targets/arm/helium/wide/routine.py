"""What the routines share: the loops over tiles and a filter's rows, and the ends of a block."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from itertools import pairwise

from snugnet.ir.function import Native
from snugnet.targets.arm.assembler import LINK, SP, Register
from snugnet.targets.arm.helium.assembler import (
    HAS_FLOAT_HELIUM,
    HAS_HELIUM,
    VECTOR_BYTES,
    Bits,
    Vector,
    VectorRoutine,
)
from snugnet.targets.arm.helium.requantize import QUAD
from snugnet.targets.arm.helium.wide.endings import Ending, RawEnding, Sums
from snugnet.targets.arm.helium.wide.layout import ChannelBlocks, ConstantLayout
from snugnet.targets.arm.helium.wide.tile import WideTile
from snugnet.targets.arm.helium.wide.weights import WeightCoding
from snugnet.targets.assembly import MachineRegister

_SCRATCH = Register(12)
_INSTRUCTIONS_PER_CALL = 12


class MeteredRoutine(VectorRoutine):
    """Counts the instructions that a run executes, so that no formula need estimate them."""

    def __init__(self, guard: str) -> None:
        super().__init__(guard=guard)
        self.executed, self._trips = 0, 1
        # A fifth argument goes in the one other register that need not be saved.
        self._free.remove(_SCRATCH)
        self._free.insert(4, _SCRATCH)
        self._free.remove(LINK)

    def take_such(self, role: str, count: int, suits: Callable[[Register], bool]) -> list[Register]:
        others = [register for register in self._free if not suits(register)]
        self._free = [register for register in self._free if suits(register)]
        taken = self.take(role, count)
        self._free += others
        return sorted(taken)

    def finish(self) -> Native:
        self._taken.sort()
        return super().finish()

    @contextmanager
    def metered(self, loop: AbstractContextManager[None], trips: int) -> Iterator[None]:
        outer = self._trips
        with loop:
            self._trips *= trips
            yield
        self._trips = outer

    @contextmanager
    def loop(self, times: int, item: str) -> Iterator[None]:
        with self.metered(super().loop(times, item), times):
            yield

    def _emit(self, name: str, *operands: MachineRegister | int | str) -> None:
        super()._emit(name, *operands)
        self.executed += self._trips


@dataclass(frozen=True)
class AssembledTile:
    native: Native
    instructions_per_tile: int

    def instructions(self, tiles: int) -> int:
        return _INSTRUCTIONS_PER_CALL + tiles * self.instructions_per_tile


@dataclass(frozen=True)
class WideTask:
    """What a layout is chosen for."""

    channels: int
    patch: int
    run: int
    """The inputs of a patch that lie end to end, and are all inside or all padding."""
    form: WeightCoding
    ending: Ending


class WideAssembly(ABC):
    """A subclass computes one tile, and leaves the output's pointer after its channels."""

    most_unrolled = 60
    """About the most instructions in a loop's body."""
    has_free_hardware_loop = True

    def __init__(self, tile: WideTile) -> None:
        self.tile, self.windows, self.layout = tile, tile.windows, tile.layout
        self.ending = ending = tile.layout.ending
        self.asm = asm = MeteredRoutine(HAS_FLOAT_HELIUM if ending.is_float else HAS_HELIUM)
        self.element_bytes = ending.input_type.bytes
        self.output_bits: Bits = 16 if ending.output_type.bits == 16 else 32

        is_tall = self.windows.taps_y > 1
        self.output, self._rows, self.constants = asm.take_each(
            "output", "table of rows" if is_tall else "input pointer", "constants"
        )
        self._offset = asm.take("offset", int(is_tall))
        self._tiles = asm.take("tiles left", int(self.windows.is_repeated))

        self._row_cursors = [] if is_tall else [self._rows]
        """A pointer into each row, unless one is fetched from the table for each in turn."""
        if is_tall and self.holds_rows():
            self._row_cursors = asm.take_such("pointer into a row", self.windows.taps_y, _is_low)
        self.cursor = (self._row_cursors or asm.take_such("input pointer", 1, _is_low_and_odd))[0]

        self._counters: dict[str, Register | int] = {}
        self.spare: Register
        self.spares: Sequence[Vector]
        self.at = 0
        """The element at which the cursor points, counted as the tile's positions are."""

    @classmethod
    @abstractmethod
    def layout_for(cls, task: WideTask, pixels: int) -> ConstantLayout:
        """For a layer whose largest tile has so many pixels."""

    @abstractmethod
    def write_tile(self) -> tuple[int, int]:
        """Returns how many elements it moves the output's pointer and the inputs' origin."""

    def holds_rows(self) -> bool:
        """Whether each row's code is unrolled, and has its own pointer."""
        return False

    def set_up(self) -> None:  # noqa: B027
        """Write what all tiles share."""

    def collect_sums(self, channels: int) -> None:  # noqa: B027
        """Bring a block's sums into the lanes of their vectors, if they are not there."""

    def assembled(self) -> AssembledTile:
        asm, windows = self.asm, self.windows
        for offset in self._offset:
            asm.shift_left(offset, self.element_bytes.bit_length() - 1)
        self._move(self._offset or self._row_cursors, self.first_position)
        if self._offset and self._row_cursors:
            asm.load_next(self._row_cursors, self._rows)
            for cursor in self._row_cursors:
                asm.add(cursor, cursor, self._offset[0])
        self.set_up()

        if not windows.is_repeated:
            self.write_tile()
            return AssembledTile(asm.finish(), asm.executed)

        with asm.repeat_while("ne", "tile"):
            written, passed = self.write_tile()
            outputs = windows.pixels * windows.output_pitch - written
            inputs = windows.pixels * windows.pixel_pitch - passed
            asm.add(self.output, self.output, outputs * self.output_bits // 8)
            self._move(self._row_cursors or self._offset, inputs)
            asm.add(self.constants, self.constants, -4 * self.layout.words)
            asm.count_down(self._tiles[0])
        return AssembledTile(asm.finish(), asm.executed)

    @property
    def first_position(self) -> int:
        """Where the cursor is at the start of each row."""
        runs = self.windows.tap_runs()
        return next((self.windows.position(p[0], taps[0]) for taps, p in runs if p), 0)

    # Loops

    def each(self, times: int, size: float, item: str, body: Callable[[], None]) -> None:
        """Repeat a body that has about `size` instructions if all its loops are unrolled."""
        copies = int(self.most_unrolled // max(size, 1))
        if times <= max(copies, 1):
            for _ in range(times):
                body()
        elif copies and self.has_free_hardware_loop:
            self.asm.unroll(times, copies, item, body)
        else:
            with self.counted(times, item):
                body()

    def counted(self, times: int, item: str) -> AbstractContextManager[None]:
        """A loop that may hold others. Once registers run out, it counts on the stack."""
        return self.asm.metered(self._counted(times, item), times)

    @contextmanager
    def _counted(self, times: int, item: str) -> Iterator[None]:
        asm, role = self.asm, f"counter of each {item}"
        if times == 1:
            yield
            return
        if role not in self._counters:
            self._counters[role] = asm.take(role, 1)[0] if asm.free_registers else asm.slot(role)

        if isinstance(counter := self._counters[role], Register):
            with asm.repeat(times, counter, item):
                yield
            return
        asm.set(self.spare, times)
        with asm.repeat_while("ne", item):
            asm.store(self.spare, SP, counter)
            yield
            asm.load(self.spare, SP, counter)
            asm.count_down(self.spare)

    def each_row(self, size: float, body: Callable[[], None], step: int = 0) -> None:
        """Repeat a body that reads through the cursor, and then move the origin by `step`."""
        asm, rows = self.asm, self.windows.taps_y
        for cursor in self._row_cursors:
            self.cursor, self.at = cursor, self.first_position
            body()
            self.seek(self.first_position + step)

        def take_row() -> None:
            asm.load_next([self.cursor], self._rows)
            asm.add(self.cursor, self.cursor, self._offset[0])
            self.at = self.first_position
            body()

        if not self._row_cursors:
            self.each(rows, size + 2, "filter row", take_row)
            asm.add(self._rows, self._rows, -4 * rows)
            self._move(self._offset, step)

    def _move(self, pointers: Sequence[Register], elements: int) -> None:
        for pointer in pointers:
            self.asm.add(pointer, pointer, elements * self.element_bytes)

    def seek(self, position: int) -> None:
        self.asm.add(self.cursor, self.cursor, (position - self.at) * self.element_bytes)
        self.at = position

    def skip_weights(self, blocks: ChannelBlocks, inputs: int) -> None:
        self.asm.add(self.constants, self.constants, blocks.bytes_for(inputs))

    # The ends of a block of channels. `lanes` has the channels in each of its vectors.

    def start_sums(self, sums: Sums, lanes: Sequence[int]) -> None:
        asm = self.asm
        for at, (first, *others) in enumerate(sums):
            if isinstance(self.ending, RawEnding):
                self._select(lanes[at])
                self._mask(lanes[at])
                asm.load_vector(first, self.output, offset=VECTOR_BYTES * at, bits=32)
            elif self.ending.head_words:
                asm.load_vector(first, self.constants, step=VECTOR_BYTES, bits=32)
            else:
                asm.fill_bytes(first, 0)
            for vector in others:
                asm.copy(vector, first)

    def finish_sums(self, sums: Sums, blocks: ChannelBlocks) -> None:
        self.asm.phase("Finish and store the sums")
        self.asm.add(self.constants, self.constants, -blocks.bytes_for(self.layout.patch) % 4)
        self.collect_sums(blocks.width)
        self.ending.finish(self.asm, sums, self.constants, self.spares, self.spare)

    def store_sums(self, sums: Sums, lanes: Sequence[int]) -> None:
        """The output's pointer ends after the first pixel's block."""
        asm, bits, windows = self.asm, self.output_bits, self.windows
        stores = [(pixel, at) for pixel in range(windows.pixels) for at in range(len(lanes))]
        places = [pixel * windows.output_pitch + QUAD * at for pixel, at in stores] + [sum(lanes)]

        self._select(lanes[-1])
        for (pixel, at), (place, next_place) in zip(stores, pairwise(places), strict=True):
            self._mask(lanes[at])
            step = (next_place - place) * bits // 8
            asm.store_vector(sums[at][pixel], self.output, step=step, bits=bits, lanes=32)

    def _select(self, lanes: int) -> None:
        if lanes < QUAD:
            self.asm.select_lanes(lanes, 32, self.spare)

    def _mask(self, lanes: int) -> None:
        if lanes < QUAD:
            self.asm.masked(1)


def _is_low_and_odd(register: Register) -> bool:
    """A widening load needs a low register, and dot products need the even ones."""
    return register.is_low and register.number % 2 == 1


def _is_low(register: Register) -> bool:
    return register.is_low
