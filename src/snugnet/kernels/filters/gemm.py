"""Convolution as im2col and a GEMM: copy a tile's patches into a panel, and multiply that."""

from abc import abstractmethod
from contextlib import nullcontext
from functools import lru_cache

from snugnet.ir import Buffer, Builder, Expr
from snugnet.ir.function import Function
from snugnet.ir.types import INT32, DType, Pointer
from snugnet.kernels.filters.grouped import GroupedMicroKernel
from snugnet.kernels.filters.micro_kernel import TileSite
from snugnet.kernels.filters.patches import PatchGeometry
from snugnet.kernels.tiling import TileRun

_CYCLES_PER_COPY, _CYCLES_PER_TAP, _CYCLES_PER_CALL = 5, 8, 20


class GemmMicroKernel(GroupedMicroKernel):
    """A new core needs only `pack`, `multiply` and `multiply_cycles`.

    The panel is then [input of the patch, pixel], in the input's type. A core that wants another
    layout overrides the methods of im2col too.
    """

    unrolls_edges = False
    panel_alignment = 1
    """Beyond what its type needs."""
    panel: Buffer

    @abstractmethod
    def multiply(
        self, b: Builder, pixels: int, output: Expr, panel: Expr, *packed: Expr, group: Expr
    ) -> None:
        """Compute one group's channels of a tile. `packed` points at each array of `pack`."""

    @abstractmethod
    def multiply_cycles(self, pixels: int) -> float: ...

    # Im2col

    @property
    def panel_type(self) -> DType:
        return self.problem.input_type

    @property
    def reads_in_place(self) -> bool:
        """Whether the input serves as the panel."""
        return self.tile_pixels == 1 and self.problem.has_contiguous_patches

    @property
    def widens_in_order(self) -> bool:
        """Whether a dense layer's panel is written from its start on, in int16, as it is read."""
        return False

    def panel_bytes(self, tile: TileRun) -> int:
        return tile.pixels * self.problem.patch * self.panel_type.bytes

    def gather_cycles(self, tile: TileRun) -> float:
        per_pixel = self.problem.taps * _CYCLES_PER_TAP + self.problem.patch * _CYCLES_PER_COPY
        return _CYCLES_PER_CALL + tile.pixels * per_pixel

    def gather(self, tile: TileRun, site: TileSite, panel: Expr) -> None:
        patches = PatchGeometry.of(self.problem)
        site.builder.call(_im2col(patches), panel, site.rows.data, site.offset, site.x, tile.pixels)

    # What the driver calls

    def scratch_bytes(self, tile: TileRun) -> int:
        return 0 if self.reads_in_place else self.panel_bytes(tile)

    def cycles(self, tile: TileRun) -> float:
        gathering = 0 if self.reads_in_place else self.gather_cycles(tile)
        groups, multiplying = self.problem.groups, self.multiply_cycles(tile.pixels)
        return gathering * (1 if self._keeps_panel else groups) + groups * multiplying

    @property
    def _keeps_panel(self) -> bool:
        """Whether a call has one tile, whose panel serves all groups."""
        return self.problem.shares_inputs and self.is_flat and self.call.pixels == self.tile_pixels

    def prepare(self, b: Builder, scratch_bytes: int) -> None:
        super().prepare(b, scratch_bytes)
        if scratch_bytes:
            elements = scratch_bytes // self.panel_type.bytes
            self.panel = b.scratch("panel", self.panel_type, (elements,), self.panel_alignment)

    def write_tile(self, tile: TileRun, site: TileSite) -> None:
        b = site.builder
        with self.each_group(site) as (group, own, packed):
            if self.reads_in_place:
                panel = own.inputs(0)
            else:
                panel = self.panel.data
                with b.when(group.equals(0)) if self._keeps_panel else nullcontext():
                    self.gather(tile, own, panel)
            self.multiply(b, tile.pixels, own.output, panel, *packed, group=group)


@lru_cache(maxsize=256)
def _im2col(patches: PatchGeometry) -> Function:
    b, window, depth = Builder(), patches.columns, patches.depth
    summary = f"Copy a {patches.taps_y}x{window.size}x{depth} patch for each pixel into the panel."

    with b.function("im2col", summary=summary):
        first = b.parameter("panel", Pointer(patches.dtype))
        rows = b.input("rows", Pointer(patches.dtype, readonly=True), (patches.taps_y,))
        offset, x, pixels = (b.parameter(name, INT32) for name in ("offset", "x", "pixels"))

        with b.grid(pixel=pixels, tap_y=patches.taps_y, tap_x=window.size) as (pixel, y, tap_x):
            start = first.advanced((y * window.size + tap_x) * depth * pixels + pixel)
            to = b.view("to", start, (depth, pixels))
            shift = tap_x * window.dilation - window.before

            def copy() -> None:
                at = offset + pixel * patches.input_pitch + shift * patches.input_channels
                source = b.view("source", rows[y].advanced(at), (depth,))
                with b.serial("i", depth) as i:
                    b.store(to, (i, 0), source[i])

            if window.is_padded:
                column = b.bind("column", (x + pixel) * window.stride + shift)
                with b.when((column >= 0) & (column < patches.input_width)):
                    copy()
                with b.otherwise(), b.serial("i", depth) as i:
                    b.store(to, (i, 0), patches.padding)
            else:
                copy()
    return b.result
