"""GEMM by dot products: a vector of one pixel's inputs times the weights of four channels in turn.

VMLADAV makes eight products of int16, twice what an outer product does. For floats this form
fills the lanes that few channels would leave empty.
"""

from abc import abstractmethod
from functools import partial

from snugnet.kernels.tiling import full_and_rest
from snugnet.targets.arm.helium.assembler import VECTOR_BYTES, Bits
from snugnet.targets.arm.helium.requantize import QUAD
from snugnet.targets.arm.helium.wide.endings import RawEnding
from snugnet.targets.arm.helium.wide.int16_endings import LONG_CHANNELS, LongEnding
from snugnet.targets.arm.helium.wide.layout import ChannelBlocks, ConstantLayout
from snugnet.targets.arm.helium.wide.routine import WideAssembly, WideTask
from snugnet.targets.arm.helium.wide.tile import WideTile


class _DotProducts(WideAssembly):
    bits: Bits
    width = QUAD

    @classmethod
    def layout_for(cls, task: WideTask, pixels: int) -> ConstantLayout:
        sizes = full_and_rest(task.channels, cls.width)
        chunk = VECTOR_BYTES // task.ending.input_type.bytes
        blocks = tuple(ChannelBlocks(*each, task.form.unpaired) for each in sizes)
        return ConstantLayout(task.channels, task.patch, blocks, task.ending, task.run, chunk)

    def __init__(self, tile: WideTile) -> None:
        super().__init__(tile)
        self.spares = self.asm.take_vectors("weights", 2)
        (self.inputs,) = self.asm.take_vectors("inputs")
        (self.results,) = self.asm.take_vectors("results")

    @abstractmethod
    def start_totals(self, channels: int) -> None: ...

    @abstractmethod
    def multiply(self, blocks: ChannelBlocks, size: int) -> None:
        """Add the products of a chunk of inputs. Past its size, their lanes hold zeros."""

    def write_tile(self) -> tuple[int, int]:
        layout, windows = self.layout, self.windows
        for blocks in layout.blocks:
            row = windows.taps_x * windows.depth // layout.run * self._run_size(blocks)
            with self.counted(blocks.count, "block of channels"):
                self.start_totals(blocks.width)
                if short := layout.run % layout.chunk:
                    self.asm.select_lanes(short, self.bits, self.spare)
                self.each_row(row, partial(self._take_row, blocks))
                self.finish_sums([[self.results]], blocks)
                self.store_sums([[self.results]], blocks.lanes)
        return layout.channels, 0

    def _chunk_size(self, blocks: ChannelBlocks) -> float:
        return 1 + blocks.width * (blocks.form.instructions + 1)

    def _run_size(self, blocks: ChannelBlocks) -> float:
        return -(-self.layout.run // self.layout.chunk) * self._chunk_size(blocks)

    def _take_row(self, blocks: ChannelBlocks) -> None:
        windows, run, size = self.windows, self.layout.run, self._run_size(blocks)
        pitch = windows.tap_pitch if run < windows.taps_x * windows.depth else run
        for taps, pixels in windows.tap_runs():
            runs = len(taps) * windows.depth // run
            if pixels:
                self.seek(windows.position(0, taps[0]))
                self.each(runs, size, "tap", partial(self._take_run, blocks, pitch))
                self.at += runs * pitch
            elif windows.padding:
                self.each(runs, size, "tap", partial(self._take_run, blocks, None))
            else:
                self.skip_weights(blocks, runs * run)

    def _take_run(self, blocks: ChannelBlocks, pitch: int | None) -> None:
        """Without a pitch from this run to the next, its inputs are padding."""
        asm, run, chunk = self.asm, self.layout.run, self.layout.chunk

        def take_chunk(size: int) -> None:
            if pitch is None:
                asm.set(self.spare, self.windows.padding)
                if size < chunk:
                    asm.fill_bytes(self.inputs, 0)
                    asm.masked(1)
                asm.broadcast_halves(self.inputs, self.spare)
            else:
                if size < chunk:
                    asm.masked(1)
                step = size * self.element_bytes
                asm.load_vector(self.inputs, self.cursor, step=step, bits=self.bits)
            self.multiply(blocks, size)

        size = self._chunk_size(blocks)
        self.each(run // chunk, size, "vector of inputs", partial(take_chunk, chunk))
        if run % chunk:
            take_chunk(run % chunk)
        if pitch is not None:
            asm.add(self.cursor, self.cursor, (pitch - run) * self.element_bytes)


class Int16Dots(_DotProducts):
    bits, most_unrolled = 16, 90

    def __init__(self, tile: WideTile) -> None:
        super().__init__(tile)
        self._totals = self.asm.take_such("accumulators", QUAD, lambda each: each.number % 2 == 0)
        (self.spare,) = self.asm.take("temporary", 1)

    def start_totals(self, channels: int) -> None:
        if isinstance(self.ending, RawEnding):
            for lane, total in enumerate(self._totals[:channels]):
                self.asm.load(total, self.output, 4 * lane)
        else:
            self.asm.load_next(self._totals, self.constants)

    def multiply(self, blocks: ChannelBlocks, size: int) -> None:
        for lane, total in enumerate(self._totals[: blocks.width]):
            weights = self.spares[lane % 2]
            self.asm.load_vector(weights, self.constants, step=size, lanes=16)
            self.asm.add_dot_of_halves(total, self.inputs, weights)

    def collect_sums(self, channels: int) -> None:
        for first in range(min(channels, 2)):
            self.asm.set_words(self.results, first, self._totals[first], self._totals[first + 2])


class LongDots(_DotProducts):
    """Int16 whose sums may pass 32 bits. Each takes an even register and an odd one."""

    ending: LongEnding
    bits, width = 16, LONG_CHANNELS

    def __init__(self, tile: WideTile) -> None:
        super().__init__(tile)
        take = self.asm.take_such
        lows = take("lower word of a sum", self.width, lambda each: each.number % 2 == 0)
        highs = take("upper word of a sum", self.width, lambda each: each.number % 2 == 1)
        self._totals = list(zip(lows, highs, strict=True))
        self._temporaries = self.asm.take("temporary", 2)
        self.spare = self._temporaries[0]

    def start_totals(self, channels: int) -> None:
        for total in self._totals:
            self.asm.load_elements(total, self.constants, 4)

    def multiply(self, blocks: ChannelBlocks, size: int) -> None:
        for total, weights in zip(self._totals[: blocks.width], self.spares, strict=False):
            self.asm.load_vector(weights, self.constants, step=size, lanes=16)
            self.asm.dot_halves_long(total, self.inputs, weights, accumulate=True)

    def collect_sums(self, channels: int) -> None:
        for lane, total in enumerate(self._totals):
            self.ending.scale(self.asm, total, self.constants, self._temporaries)
            self.asm.set_words(self.results, lane, *total)


class FloatDots(_DotProducts):
    bits = 32

    def __init__(self, tile: WideTile) -> None:
        super().__init__(tile)
        widest = self.layout.blocks[0].width
        self._totals = self.asm.take_vectors("partial sums of a channel", widest)
        (self.spare,) = self.asm.take("temporary", 1)

    def start_totals(self, channels: int) -> None:
        self.start_sums([[self.results]], [channels])
        for total in self._totals[:channels]:
            self.asm.fill_bytes(total, 0)

    def multiply(self, blocks: ChannelBlocks, size: int) -> None:
        """What follows a short chunk's weights could be a NaN, so its products are masked too."""
        vectors = blocks.form.load(self.asm, self.constants, [size] * blocks.width, self.spares)
        for weights, total in zip(vectors, self._totals, strict=False):
            if size < QUAD:
                self.asm.masked(1)
            self.asm.add_float_product(total, self.inputs, weights)

    def collect_sums(self, channels: int) -> None:
        for lane, total in enumerate(self._totals[:channels]):
            self.asm.add_float_lanes(self.inputs, lane, total)
        self.asm.apply_to_floats("add", self.results, self.results, self.inputs)
