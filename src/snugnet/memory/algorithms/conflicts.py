"""Which buffers are ever alive together, for the algorithms that think in conflicts."""

from bisect import bisect_left, bisect_right

from snugnet.memory.packing.layout import Layout


class Conflicts:
    """Answers for one buffer at a time, as the whole graph of a long trace takes gigabytes."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._by_start = sorted(
            (piece.start, piece.stop, buffer)
            for buffer in range(len(layout))
            for piece in layout.pieces(buffer)
        )
        self._starts = sorted(layout.starts)

    def of(self, buffer: int) -> list[int]:
        others = {
            other
            for piece in self._layout.pieces(buffer)
            for _, stop, other in self._by_start[: bisect_left(self._starts, piece.stop)]
            if stop > piece.start
        }
        return sorted(others - {buffer})

    def counts(self) -> list[int]:
        layout = self._layout
        buffers = range(len(layout))
        if any(len(layout.pieces(buffer)) > 1 for buffer in layout.shaped):
            return [len(self.of(buffer)) for buffer in buffers]

        stops = sorted(layout.stops)
        return [
            sum(
                bisect_left(self._starts, piece.stop) - bisect_right(stops, piece.start) - 1
                for piece in layout.pieces(buffer)
            )
            for buffer in buffers
        ]
