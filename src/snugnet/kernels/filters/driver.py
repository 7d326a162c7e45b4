"""The driver of convolutions: it cuts a call's rows into tiles, and runs a micro-kernel on each."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial

from snugnet.graph.graph import Node
from snugnet.ir import Buffer, Builder, Expr
from snugnet.ir.expr import Operand, as_expr, const
from snugnet.kernels.filters.micro_kernel import FilterMicroKernel, TileCall, TileSite
from snugnet.kernels.filters.problem import FilterProblem
from snugnet.kernels.filters.signals import turned_kernels
from snugnet.kernels.kernel import Declined, RowFrame, RowKernel, row_stride
from snugnet.kernels.tiling import TileRun, full_and_rest, write_flat_tiles
from snugnet.ops.linear.convolution import Convolution

FilterFactory = Callable[[FilterProblem], FilterMicroKernel]


def pose_filter(node: Node) -> FilterProblem | None:
    operator = node.operator
    if not isinstance(operator, Convolution):
        return None
    return FilterProblem(
        operator.filter(node),
        operator.columns,
        input_width=node.inputs[0].shape[2],
        groups=operator.groups(node),
        row_stride=row_stride(node, 0),
        rows=node.output.rows,
        row_dilation=operator.rows.dilation,
        price=operator.price,
    )


def matmul_kernel(factory: FilterFactory, node: Node) -> RowKernel | None:
    """The kernel of a convolution in which several output channels read the same inputs."""
    problem = pose_filter(node)
    if problem is None or (problem.depth == 1 and problem.groups > 1):
        return None
    return tiled(factory(problem))


def depthwise_kernel(factory: FilterFactory, node: Node) -> RowKernel | None:
    """The kernel of a convolution with a group for each input channel."""
    problem = pose_filter(node)
    if problem is None or problem.depth > 1 or problem.groups == 1 < problem.channels:
        return None
    micro = factory(problem)
    kernel, access = tiled(micro), node.row_access(0)
    assert access is not None

    def write(frame: RowFrame) -> None:
        rows = max(frame.counts)

        def cycles(pair: tuple[FilterMicroKernel, FilterMicroKernel]) -> float:
            """Of a turn, in which each row whose window straddles two blocks is a call."""
            tiles, rest = divmod(rows, pair[0].problem.width)
            several, single = (tiled(each).cycles(1) for each in pair)
            return tiles * several + (rest + problem.taps_y - 1) * single

        best = min(turned_kernels(factory, problem, access.window, rows), key=cycles, default=None)
        if best and cycles(best) < kernel.cycles(rows) + (problem.taps_y - 1) * kernel.cycles(1):
            _write_signal(frame, *best)
        else:
            kernel.write(frame)

    return replace(kernel, write=write) if micro.turns else kernel


@dataclass(frozen=True)
class FasterOf:
    """Of two micro-kernels, the one of less cost. If both decline, the second says why."""

    first: FilterFactory
    second: FilterFactory
    pixels: int
    """They are compared on the fewest rows that hold so many pixels."""

    def __call__(self, problem: FilterProblem) -> FilterMicroKernel:
        try:
            accepted = [self.first(problem)]
        except Declined:
            return self.second(problem)
        with suppress(Declined):
            accepted.append(self.second(problem))
        rows = min(-(-self.pixels // problem.width), problem.rows)
        price = rows * problem.width * problem.price.constants
        return min(accepted, key=lambda each: tiled(each).cycles(rows) - price * each.saved_bytes)


def faster_of(first: FilterFactory, second: FilterFactory, pixels: int = 1) -> FilterFactory:
    return FasterOf(first, second, pixels)


def rivals_apart(factories: Iterable[FilterFactory]) -> list[FilterFactory]:
    """Each micro-kernel that `faster_of` chooses from, on its own."""
    pairs = ([x.first, x.second] if isinstance(x, FasterOf) else [x] for x in factories)
    return list(dict.fromkeys(factory for pair in pairs for factory in pair))


def tiled(micro: FilterMicroKernel) -> RowKernel:
    def together(rows: int) -> int:
        """The rows that are cut into tiles as one."""
        return rows if micro.is_flat else 1

    @cache
    def estimates(rows: int) -> tuple[float, int, int, int]:
        bound = micro.for_call(TileCall(rows * micro.problem.width))
        tiles = _tiles(bound)
        cycles = sum(tile.repeats * bound.cycles(tile) for tile in tiles)
        passes = sum(tile.repeats for tile in tiles)
        return cycles, max(map(bound.scratch_bytes, tiles)), bound.channel_blocks, passes

    def scratch_bytes(rows: int) -> int:
        return estimates(together(rows))[1]

    def write(frame: RowFrame) -> None:
        rows = max(frame.counts)
        bound = micro.for_call(tile_call(frame, together(rows) * micro.problem.width))
        bound.prepare(frame.builder, scratch_bytes(rows))
        write_tiles(frame, bound)

    return RowKernel(
        micro.name,
        write,
        cycles=lambda rows: estimates(together(rows))[0] * (rows // together(rows)),
        scratch_bytes=scratch_bytes,
        channel_blocks=lambda rows: estimates(together(rows))[2],
        passes=lambda rows: estimates(together(rows))[3] * (rows // together(rows)),
        may_overtake=micro.may_overtake,
    )


def tile_call(frame: RowFrame, pixels: int) -> TileCall:
    source, result = frame.node.inputs[0], frame.node.output
    return TileCall(pixels, frame.alignment(source), frame.alignment(result), frame.channel_part)


def _tiles(micro: FilterMicroKernel) -> list[TileRun]:
    if not micro.is_flat:
        return list(micro.row_tiles())
    sizes = full_and_rest(micro.call.pixels, micro.tile_pixels)
    return [micro.flat_tile(pixels, repeats) for repeats, pixels in sizes]


def write_tiles(frame: RowFrame, micro: FilterMicroKernel) -> None:
    rows = frame.tap_table(0)
    if micro.is_flat:
        write_tile = partial(write_flat_tile, frame, micro, rows)
        write_flat_tiles(frame, micro.problem.width, micro.tile_pixels, write_tile)
        return

    with frame.builder.serial("row", frame.count) as row:
        _write_row(frame, micro, rows, row)


def write_flat_tile(
    frame: RowFrame, micro: FilterMicroKernel, rows: Buffer, first: Expr, pixels: int
) -> None:
    """A tile that may span rows. Its `first` pixel counts from the call's."""
    b, problem = frame.builder, micro.problem
    start = frame.row_offset(0, 0) + first * problem.pitch
    output = frame.output.address((0, first * problem.channels))
    site = TileSite(b, output, rows, start, const(0), const(0), problem.input_channels)
    micro.write_tile(micro.flat_tile(pixels), site)


def _write_signal(frame: RowFrame, several: FilterMicroKernel, single: FilterMicroKernel) -> None:
    b, rows, length = frame.builder, frame.tap_table(0), several.problem.width
    several, single = (m.for_call(tile_call(frame, m.problem.width)) for m in (several, single))

    tiles = b.bind("tiles", frame.count / length)
    several.prepare(b, 0)
    with b.serial("rows", tiles) as tile:
        _write_row(frame, several, rows, tile * length)
    if any(count % length for count in frame.counts):
        single.prepare(b, 0)
        with b.serial("row", frame.count, start=tiles * length) as row:
            _write_row(frame, single, rows, row)


def _write_row(frame: RowFrame, micro: FilterMicroKernel, rows: Buffer, row: Expr) -> None:
    write_row(frame.builder, micro, rows, frame.row_offset(0, row), frame.output.address((row, 0)))


def write_row(b: Builder, micro: FilterMicroKernel, rows: Buffer, start: Expr, first: Expr) -> None:
    """The tiles of a row, whose inputs are `start` past `rows` and whose outputs are at `first`."""
    problem = micro.problem

    def site(x: Operand, origin: Operand) -> TileSite:
        output = first.advanced(x * problem.channels)
        return TileSite(b, output, rows, start, as_expr(origin), as_expr(x), problem.input_channels)

    micro.start_row(site(0, 0))
    for run in micro.row_tiles():
        with b.serial("tile", run.repeats) as tile:
            origin = tile * (run.pixels * problem.columns.stride) + run.origin
            micro.write_tile(run, site(tile * run.pixels + run.first, origin))
