"""The loop over a window's columns, which convolution and pooling share."""

from collections.abc import Iterator
from contextlib import contextmanager

from snugnet.graph.window import Window
from snugnet.ir import Builder, Expr


@contextmanager
def columns_inside(
    b: Builder, window: Window, position: Expr, width: int
) -> Iterator[tuple[Expr, Expr]]:
    """Yield each tap that is not padding, with the input column that it reads."""
    with b.serial("tap_x", window.size) as tap:
        column = b.bind("column", position * window.stride + tap * window.dilation - window.before)
        if window.is_padded:
            with b.when((column >= 0) & (column < width)):
                yield tap, column
        else:
            yield tap, column
