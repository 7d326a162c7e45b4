"""What decides the code of a depthwise kernel that works on one pixel's channels at a time."""

from dataclasses import dataclass
from typing import Generic, TypeVar

from snugnet.graph.window import Window

_Requantizer = TypeVar("_Requantizer")


@dataclass(frozen=True)
class DepthwiseShape(Generic[_Requantizer]):
    taps_y: int
    columns: Window
    input_width: int
    channels: int
    padding: int
    requantizer: _Requantizer

    @property
    def taps(self) -> int:
        return self.taps_y * self.columns.size
