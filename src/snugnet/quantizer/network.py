"""A float model as the quantizer sees it in any format, and the plan that it makes for one."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Key = Hashable
"""What the format calls a tensor."""
Observation = Mapping[Key, Sequence[Array]]
"""The values that tensors took in one run: many in a loop, and in a branch maybe none."""
Observer = Callable[[Sequence[Array]], Observation]
Watcher = Callable[[Sequence[Key]], Iterable[Observation]]
"""What these tensors are in each run of the samples."""


@dataclass(frozen=True)
class IntegerGrid:
    """The real numbers that int8 or int16 stands for. Int16 has no zero point."""

    scale: float
    zero_point: int
    bits: int

    def stored(self, reals: Array) -> Array:
        limits = np.iinfo(f"int{self.bits}")
        steps = np.rint(np.asarray(reals, float) / self.scale) + self.zero_point
        return np.asarray(steps.clip(limits.min, limits.max), limits.dtype)

    def rounded(self, reals: Array) -> Array:
        return (self.stored(reals).astype(np.float32) - self.zero_point) * np.float32(self.scale)

    def widened(self) -> "IntegerGrid":
        """An int16 grid that holds each of these numbers exactly."""
        return self if self.bits == 16 else IntegerGrid(self.scale / 128, 0, 16)


@dataclass(frozen=True, eq=False)
class Activation:
    """Tensors that share one grid, such as the two sides of a reshape or a max pool."""

    name: str
    keys: tuple[Key, ...]
    """Those that are computed. Constants count through `covers`."""
    elements: int
    """Of the largest."""
    work: int
    """The multiplies, or else the elements, of the operators that write and read them."""
    covers: tuple[float, float] = (0.0, 0.0)
    """A range that the grid must hold."""
    matters: tuple[float, float] = (-math.inf, math.inf)
    """No reader tells values beyond this range from its ends, as when all are ReLUs."""
    fixed: Mapping[int, IntegerGrid] = field(default_factory=dict)
    """By bits, the grid that the format prescribes, as for the result of a softmax."""
    widths: tuple[int, ...] = (8, 16)
    """The bits that it may have, the usual first."""


@dataclass(frozen=True, eq=False)
class WeightedLayer:
    """Constant weights that multiply activations. Operators that share them are one layer."""

    name: str
    weights: Array
    """As [groups, channels of a group, depth]. Along the depth, input channels vary fastest."""
    bias: Array | None
    """As [groups, channels of a group]. Zeros if it could have one, and None if it cannot."""
    sources: tuple[Key, ...]
    results: tuple[Key, ...]
    patches: Callable[[Array], Array]
    """From a source's value, what the weights multiply: [groups, positions, depth]."""
    has_channel_scales: bool = True
    has_int4: bool = True
    has_channel_scales_in_int4: bool = True
    sum_bits: int = 64
    """Of its accumulator on int16 activations."""


@dataclass(frozen=True)
class Link:
    """Layers between which a channel may be multiplied by any positive number.

    Only what commutes with that lies between them: ReLUs, pools, pads and sums of two results.
    A ReLU6 may too, since no tensor's range grows.
    """

    writers: tuple[WeightedLayer, ...]
    readers: tuple[WeightedLayer, ...]
    channel_axes: Mapping[Key, int]
    """The tensors between them."""


@dataclass(frozen=True)
class PlannedWeights:
    """In the shapes of the layer's own. With 32 bits the values are floats, and the scales 1."""

    values: Array
    scales: Array
    """As [groups, channels of a group], even if all are one number."""
    bias: Array | None
    """Real numbers. The format rounds them, since their scale depends on the source's."""
    bits: int

    @property
    def real(self) -> Array:
        return np.asarray(self.values * self.scales[..., None], np.float32)


@dataclass(frozen=True)
class QuantizationPlan:
    """An activation that it leaves out stays float, and such a layer keeps its weights."""

    grids: Mapping[Activation, IntegerGrid] = field(default_factory=dict)
    weights: Mapping[WeightedLayer, PlannedWeights] = field(default_factory=dict)
    float_cells: frozenset[WeightedLayer] = frozenset()
    """Recurrent layers that compute in float, whatever their grids and weights."""

    @cached_property
    def grids_by_key(self) -> Mapping[Key, IntegerGrid]:
        return {key: grid for activation, grid in self.grids.items() for key in activation.keys}

    def activation_bits(self, layer: WeightedLayer) -> int:
        """What the layer computes in: 8, 16, or 32 for float."""
        grids = (self.grids_by_key.get(key) for key in (*layer.sources, *layer.results))
        return max(32 if grid is None else grid.bits for grid in grids)

    def weights_of(self, layer: WeightedLayer) -> PlannedWeights:
        own = PlannedWeights(layer.weights, np.ones(layer.weights.shape[:2]), layer.bias, 32)
        return self.weights.get(layer, own)


class FloatNetwork(ABC):
    """One model file. Its activations and layers are in the order of a run."""

    activations: Sequence[Activation]
    layers: Sequence[WeightedLayer]
    links: Sequence[Link] = ()
    outputs: Sequence[Key]
    """In the order of the imported model's."""

    @abstractmethod
    def observer(self, plan: QuantizationPlan, keys: Sequence[Key]) -> Observer:
        """Simulates the plan in float: its real weights, and activations rounded to its grids.

        It takes one run's inputs, keeps state from call to call, and gives values as rounded.
        The quantizer asks for a few for each layer, so it should skip what the keys do not need.
        """

    @abstractmethod
    def write(self, plan: QuantizationPlan) -> bytes:
        """The file, with the float inputs and outputs that it had. Every layer is in the plan.

        An operator is int16 if any of its activations is, and then takes the others as
        `IntegerGrid.widened`. It is float, between conversions, if one has no grid.
        """

    @abstractmethod
    def float_operators(self, plan: QuantizationPlan) -> Sequence[str]:
        """The kind of each operator that still computes in float."""

    def float_cells(self, plan: QuantizationPlan, watch: Watcher) -> frozenset[WeightedLayer]:
        """Those whose integer cells would not give what the file means, with this plan."""
        return frozenset()

    def caveats(self, plan: QuantizationPlan) -> Sequence[str]:
        """Sentences on what its framework cannot do with the file."""
        return ()
