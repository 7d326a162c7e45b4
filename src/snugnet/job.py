"""A model file and the options to compile it with, as the commands and the API take them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from snugnet.graph.graph import Graph
from snugnet.importers import import_model
from snugnet.importers.model import ImportedModel
from snugnet.options import Options
from snugnet.pipeline import Compilation, Progress, compile_graph
from snugnet.report.inspection import inspection
from snugnet.targets.c.identifiers import check_prefix, default_prefix
from snugnet.targets.registry import find_target


@dataclass(frozen=True)
class Job:
    model: Path
    target: str
    name: str | None = None
    options: Options = Options()

    def compile(self, progress: Progress = lambda stage: None) -> Compilation:
        return self._compile(self._import().require_graph(), progress)

    def inspect(self, progress: Progress) -> dict[str, Any]:
        model = self._import()
        return inspection(model, self._compile(model.graph, progress) if model.graph else None)

    def _import(self) -> ImportedModel:
        return import_model(self.model, dict(self.options.shapes))

    def _compile(self, graph: Graph, progress: Progress) -> Compilation:
        prefix = default_prefix(self.model.stem) if self.name is None else check_prefix(self.name)
        return compile_graph(
            graph, find_target(self.target, self.options.threads), prefix, self.options, progress
        )
