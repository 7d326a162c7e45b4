"""GEMM by outer products: a vector of channels' weights times one input in a core register.

Six vectors hold sums: three pixels by eight channels, two by twelve, or one by twenty-four.
"""

from functools import partial

from snugnet.kernels.tiling import full_and_rest
from snugnet.targets.arm.assembler import Register
from snugnet.targets.arm.helium.assembler import PAIR_REACH
from snugnet.targets.arm.helium.requantize import QUAD
from snugnet.targets.arm.helium.wide.layout import ChannelBlocks, ConstantLayout
from snugnet.targets.arm.helium.wide.routine import WideAssembly, WideTask
from snugnet.targets.arm.helium.wide.tile import WideTile
from snugnet.targets.arm.helium.wide.weights import OCTET

MOST_OUTER_PIXELS = 3
_SUM_VECTORS = 6


class OuterProducts(WideAssembly):
    @classmethod
    def layout_for(cls, task: WideTask, pixels: int) -> ConstantLayout:
        form, most = task.form, QUAD * (_SUM_VECTORS // pixels)
        unit = QUAD if form == form.unpaired else OCTET
        rest = task.channels % unit if unit == OCTET else 0
        whole = task.channels - rest

        # A slightly narrower block that leaves no rest halves the code.
        widths = [width for width in range(most, 2 * most // 3 - 1, -QUAD) if width % unit == 0]
        width = min(widths, key=lambda width: whole % width > 0)
        blocks = [ChannelBlocks(*sizes, form) for sizes in full_and_rest(whole, width)]
        blocks += [ChannelBlocks(1, rest, form.unpaired)] * (rest > 0)
        return ConstantLayout(task.channels, task.patch, tuple(blocks), task.ending)

    def __init__(self, tile: WideTile) -> None:
        super().__init__(tile)
        asm, windows, pixels = self.asm, self.windows, self.windows.pixels
        if windows.meets_padding:
            self.most_unrolled //= 2

        is_near = (pixels - 1) * windows.pixel_pitch * self.element_bytes <= PAIR_REACH + 8
        others = asm.take("another pixel's input pointer", 0 if is_near else pixels - 1)
        self._cursors = [self.cursor, *others]

        self._joins_taps = windows.taps_x == 1 or windows.tap_pitch == windows.depth
        longest = windows.depth * (windows.taps_x if self._joins_taps else 1)
        takes_pairs = self.ending.is_float and longest > 1 and asm.free_registers >= 2 * pixels
        self._at_once = 2 if takes_pairs else 1
        self._inputs = [asm.take(f"inputs of pixel {n}", self._at_once) for n in range(pixels)]
        self.spare = self._inputs[0][0]

        self.spares = asm.take_vectors("weights", 2)
        vectors = max(len(blocks.lanes) for blocks in self.layout.blocks)
        by_pixel = [asm.take_vectors(f"accumulators of pixel {n}", vectors) for n in range(pixels)]
        self._sums = list(zip(*by_pixel, strict=True))

    def write_tile(self) -> tuple[int, int]:
        for blocks in self.layout.blocks:
            sums = self._sums[: len(blocks.lanes)]
            row = self.windows.taps_x * self.windows.depth * self._size(blocks)
            with self.counted(blocks.count, "block of channels"):
                self.start_sums(sums, blocks.lanes)
                self.each_row(row, partial(self._take_row, blocks))
                self.finish_sums(sums, blocks)
                self.store_sums(sums, blocks.lanes)
        return self.layout.channels, 0

    def _size(self, blocks: ChannelBlocks) -> float:
        """The instructions for one input of each pixel."""
        pixels = self.windows.pixels
        return pixels / self._at_once + len(blocks.lanes) * (blocks.form.instructions + pixels)

    def _take_row(self, blocks: ChannelBlocks) -> None:
        windows = self.windows
        for taps, pixels in windows.tap_runs():
            if not pixels and not windows.padding:
                self.skip_weights(blocks, len(taps) * windows.depth)
                continue
            if pixels:
                self.seek(windows.position(pixels[0], taps[0]))
            cursors = self._cursors[: len(pixels)]
            for distance, cursor in enumerate(cursors[1:], 1):
                self.asm.add(cursor, self.cursor, distance * self._pixel_bytes)

            runs, length, gap = len(taps), windows.depth, windows.tap_pitch - windows.depth
            if self._joins_taps:
                runs, length, gap = 1, len(taps) * windows.depth, 0
            take_run = partial(self._take_run, blocks, pixels, length, gap)
            self.each(runs, length * self._size(blocks), "tap", take_run)
            self.at += runs * (length + gap) if pixels else 0

    def _take_run(self, blocks: ChannelBlocks, pixels: list[int], length: int, gap: int) -> None:
        asm, take = self.asm, partial(self._take_inputs, blocks, pixels)
        for pixel, inputs in enumerate(self._inputs):
            if self.windows.padding and pixel not in pixels:
                asm.set(inputs[0], self.windows.padding)

        times, rest = divmod(length, self._at_once)
        size = self._at_once * self._size(blocks)
        item = "two inputs" if self._at_once > 1 else "input"
        self.each(times, size, item, partial(take, self._at_once))
        if rest:
            take(rest)
        for cursor in self._cursors[: len(pixels)]:
            asm.add(cursor, cursor, gap * self.element_bytes)

    def _take_inputs(self, blocks: ChannelBlocks, pixels: list[int], count: int) -> None:
        """Each pixel's load comes a multiply before its first use, which hides its latency."""
        asm = self.asm
        loads = (self._load(self._inputs[p][:count], p - pixels[0]) for p in pixels)
        for _ in range(2):
            next(loads, None)

        for i in range(count):
            vectors = blocks.form.load(asm, self.constants, blocks.lanes, self.spares)
            for weights, sums in zip(vectors, self._sums, strict=False):
                for pixel in range(self.windows.pixels) if self.windows.padding else pixels:
                    if self.ending.is_float:
                        asm.add_float_product(sums[pixel], weights, self._inputs[pixel][i])
                    else:
                        asm.add_multiple(sums[pixel], weights, self._inputs[pixel][i])
                    next(loads, None)

    def _load(self, inputs: list[Register], distance: int) -> list[Register]:
        """For the pixel that lies `distance` after the first one inside, whose load came before."""
        asm, size = self.asm, self.element_bytes
        if distance < len(self._cursors):
            asm.load_elements(inputs, self._cursors[distance], size)
        else:
            offset = distance * self._pixel_bytes - len(inputs) * size
            asm.load_elements(inputs, self.cursor, size, offset)
        return inputs

    @property
    def _pixel_bytes(self) -> int:
        return self.windows.pixel_pitch * self.element_bytes
