"""A window that slides along one axis."""

from dataclasses import dataclass, replace

from snugnet.support.defaults import none_is_default

LONG_WINDOW = 64
"""Beyond so many taps, the calls for rows at edges and between blocks are worth some RAM."""


@none_is_default
@dataclass(frozen=True)
class Window:
    """Output position `i` reads `size` taps, the first at `i * stride - before`.

    Taps outside the input are padding. The default reads the output's own position.
    """

    size: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    @property
    def span(self) -> int:
        """The distance covered from the first tap to the last, both included."""
        return (self.size - 1) * self.dilation + 1

    @property
    def is_padded(self) -> bool:
        return self.before > 0 or self.after > 0

    def output_extent(self, extent: int) -> int:
        return (self.before + extent + self.after - self.span) // self.stride + 1

    def input_extent(self, positions: int) -> int:
        """The least extent that gives so many output positions."""
        return (positions - 1) * self.stride + self.span - self.before - self.after

    def same(self, extent: int, *, odd_goes_before: bool = False) -> "Window":
        """With SAME padding, which gives one output position for each stride."""
        total = max(self.input_extent(-(-extent // self.stride)) - extent, 0)
        before = (total + odd_goes_before) // 2
        return self.padded(before, total - before)

    def padded(self, before: int, after: int) -> "Window":
        return replace(self, before=self.before + before, after=self.after + after)

    def taps(self, position: int) -> range:
        first = position * self.stride - self.before
        return range(first, first + self.span, self.dilation)

    def inside(self, position: int, extent: int) -> range:
        """The numbers of a position's taps that are not padding."""
        first = position * self.stride - self.before
        start, stop = (-(-(column - first) // self.dilation) for column in (0, extent))
        return range(self.size)[max(start, 0) : max(stop, 0)]

    def interior(self, extent: int) -> range:
        """The output positions that read no padding."""
        first = -(-self.before // self.stride)
        stop = (self.before + extent - self.span) // self.stride + 1
        return range(first, max(first, stop))
