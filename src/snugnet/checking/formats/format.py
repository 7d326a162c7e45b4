"""A model file as checking sees it: its references, and its layers' results."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from snugnet.checking.agreement import Agreement
from snugnet.checking.reference import Framework
from snugnet.graph.graph import Graph, Origin
from snugnet.importers.model import ImportedModel
from snugnet.importers.sketched import SketchedModel

SHOWN_TYPES = (
    "float32",
    "bool",
    "int8",
    "uint8",
    "int16",
    "uint16",
    "int32",
    "uint32",
    "int64",
    "uint64",
)

Key = int | str
"""What the file calls a tensor: its index, or its name."""


@dataclass(frozen=True)
class LayerOutput:
    """A result of an operator, which can be made an output of the model."""

    origin: Origin
    name: str
    key: Key
    operands: Sequence[Key] = ()
    departure: str | None = None
    """Why snugnet computes the layer otherwise than the framework does."""


@dataclass(frozen=True)
class Opinion:
    """A model file or a sketch's graph, and the framework to run it in."""

    model: Path | Graph
    framework: Framework


class Format(ABC):
    inputs: Sequence[Key]
    outputs: Sequence[Key]

    def __init__(self, model: ImportedModel, hidden: Collection[str]) -> None:
        """An inner result whose name is `hidden` counts as a part of the layers that read it."""
        self.model, self._hidden = model, hidden

    @cached_property
    def layers(self) -> Sequence[LayerOutput]:
        """The layers' results in the order of a run, the model's outputs included."""
        layers = {
            layer.key: layer
            for layer in self._showable_results()
            if layer.key in self.outputs or layer.name not in self._hidden
        }
        for key, output in zip(self.outputs, self.model.outputs, strict=True):
            layers.setdefault(key, LayerOutput(Origin(-1, "output"), output.name, key))
        return list(layers.values())

    @abstractmethod
    def _showable_results(self) -> Iterator[LayerOutput]:
        """The operators' results that are outputs of the model, or can be made so."""

    @property
    @abstractmethod
    def frameworks(self) -> Sequence[Framework]:
        """The frameworks for the whole model, the strongest first."""

    @abstractmethod
    def write_for_frameworks(self, folder: Path) -> Path | Graph: ...

    @abstractmethod
    def write_showing(self, folder: Path, shown: Sequence[LayerOutput]) -> Path | SketchedModel:
        """A model for snugnet, with these results as further outputs."""

    @abstractmethod
    def opinions(self, folder: Path, wanted: Sequence[LayerOutput]) -> Iterator[Opinion]:
        """Models that take the inputs and then every layer's result, and compute the wanted anew.

        The strongest comes first, and the others are asked where the build differs from it.
        """

    @abstractmethod
    def uncorrected_opinion(self, folder: Path, wanted: Sequence[LayerOutput]) -> Opinion:
        """An opinion from the framework's own kernels, also for the layers with a departure."""

    @abstractmethod
    def agreement(self, layer: LayerOutput, sources: Sequence[str]) -> Agreement:
        """How close a layer must be to the result of these frameworks."""
