"""What an importer returns: the model as its file lists it, and its graph if all of it compiles."""

from dataclasses import dataclass, field
from pathlib import Path

from snugnet.graph.graph import Graph, Origin
from snugnet.graph.tensor import Shape, describe_type
from snugnet.support.errors import InputError, UnsupportedError
from snugnet.support.model_files import ModelFile
from snugnet.support.text import brief


@dataclass(frozen=True)
class ListedTensor:
    name: str
    dtype: str
    shape: Shape
    is_constant: bool
    counted_axis: int | None = None
    """The shape has this axis at its capacity. How much of it is in use is known at run time."""
    count_of: str | None = None
    """For an output that the file lacks: the one whose positions in use it counts."""

    def __str__(self) -> str:
        return f"{brief(self.name, 120)} {describe_type(self.dtype, self.shape)}"


@dataclass(frozen=True)
class ListedOperator:
    origin: Origin
    inputs: tuple[ListedTensor, ...]
    outputs: tuple[ListedTensor, ...]
    unsupported: str | None
    """Why it cannot be compiled."""
    departure: str | None = None
    """Why snugnet computes it otherwise than TensorFlow Lite Micro does (or LiteRT, where Micro
    lacks it), as a clause. A branch or a loop has that of the first such operator inside it."""


@dataclass(frozen=True)
class ImportedModel:
    path: ModelFile
    inputs: tuple[ListedTensor, ...]
    outputs: tuple[ListedTensor, ...]
    operators: tuple[ListedOperator, ...]
    unsupported: tuple[str, ...]
    """Every reason why there is no graph, each with its place in the model."""
    graph: Graph | None
    subgraph: int = 0
    """The number of the file's subgraph that is compiled."""
    departures: frozenset[tuple[int, int]] = frozenset()
    """The subgraph and index of each operator with a departure, also inside branches and loops."""
    is_onnx: bool = False
    content: bytes = field(default=b"", repr=False)
    """The file as it was read. It may have changed since, or have been a pipe."""
    sha256: str | None = None
    """Of the model's bytes, followed by those of any weights in other files."""
    sources: tuple[Path, ...] = ()
    """The files that were read to make it, as absolute paths. No output may replace one."""

    def require_unchanged(self, sha256: str) -> None:
        """`sha256` is that of `content` with a later reading of the weights in other files."""
        if sha256 != self.sha256:
            raise InputError(f"{self.path}: its external weights have changed. Compile it again.")

    def require_graph(self) -> Graph:
        if self.graph is None:
            reasons = "".join(f"\n  {reason}" for reason in self.unsupported)
            raise UnsupportedError(
                f"{self.path}: snugnet cannot compile these parts of the model:{reasons}\n"
                "docs/operator-table.md lists what it compiles."
            )
        return self.graph
