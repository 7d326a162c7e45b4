"""What a user asks for: a model as a file, as bytes or as a sketch, and its options."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Unpack

from snugnet.budget.advice import flash_advice
from snugnet.codegen.c.identifiers import check_prefix, default_prefix
from snugnet.importers import import_model
from snugnet.importers.model import ImportedModel
from snugnet.importers.sketch_file import read_sketch
from snugnet.importers.sketched import SketchedModel
from snugnet.options import BuildOptions, Options
from snugnet.packages.kinds import check_name, check_sections, check_target
from snugnet.pipeline import Compilation, Progress, compile_graph
from snugnet.runners.code_size import ShortOfFlashError, check_code_fits, check_flash_fits
from snugnet.schedule.placed import PlacedSchedule
from snugnet.support import limits
from snugnet.support.arguments import expect
from snugnet.support.errors import InputError
from snugnet.support.model_files import GivenModel, ModelFile, model_file
from snugnet.support.plugins import load_plugins
from snugnet.targets.names import DEFAULT_TARGET
from snugnet.targets.registry import board_target, find_target, target_name


@dataclass(frozen=True)
class Job:
    """A model and the options to compile it with, as the commands and the API take them."""

    model: ModelFile | SketchedModel
    target: str | None
    name: str | None = None
    options: Options = Options()

    @staticmethod
    def of(model: GivenModel | SketchedModel, **keywords: Unpack[BuildOptions]) -> "Job":
        """Every command and every Python call comes through here, with what its user gave."""
        options = Options.checked(**keywords)
        target, name = (expect.optional_text(key, keywords.get(key)) for key in ("target", "name"))
        load_plugins(keywords.get("plugin"))
        if not isinstance(model, SketchedModel):
            file = model_file(model)
            if not (isinstance(file, Path) and file.suffix.lower() == ".py"):
                return Job(file, target, name, options)
            model = read_sketch(file)

        if options.shapes or options.signature is not None:
            raise InputError(
                "--shape and --signature are for a model file. A sketch fixes its own shapes."
            )
        has_target = target or (options.board and options.board.target)
        return Job(model, target if has_target else model.target, name, options)

    @property
    def file(self) -> ModelFile:
        """What messages call the model."""
        return self.model.path if isinstance(self.model, SketchedModel) else self.model

    @property
    def target_name(self) -> str:
        given = self.target or board_target(self.options.board) or DEFAULT_TARGET
        return target_name(given, self.options.threads)

    @cached_property
    def imported(self) -> ImportedModel:
        if isinstance(self.model, SketchedModel):
            return self.model
        return import_model(self.model, dict(self.options.shapes), self.options.signature)

    def compile(self, progress: Progress = lambda stage: None) -> Compilation:
        with limits.of_file(self.file):
            return self._compile(progress)

    def _compile(self, progress: Progress) -> Compilation:
        graph, options = self.imported.require_graph(), self.options
        target = find_target(self.target_name, options.threads)
        name = default_prefix(self.file.stem) if self.name is None else check_prefix(self.name)
        if options.package:
            check_name(options.package, name)
            check_target(options.package, target.name)

        fuses, auxiliary = True, 0
        if isinstance(self.model, SketchedModel) and target.gpu_dialect:
            # The caller finds a sketch's tensors in a GPU's arena, so they keep their channels.
            options = replace(options, drops_channels=False)
            fuses, auxiliary = self.model.fuses, self.model.auxiliary

        result = compile_graph(
            graph,
            target,
            name,
            options,
            progress,
            model_sha256=self.imported.sha256,
            fuses=fuses,
            auxiliary=auxiliary,
        )
        if isinstance(result.schedule, PlacedSchedule):
            _check_flash(result, result.schedule)
        if options.package:
            check_sections(options.package, result.code.program)
        return result


def _check_flash(result: Compilation, schedule: PlacedSchedule) -> None:
    """Where no build fits by its estimate, this is the smallest, which may still fit in fact."""
    code, flash = result.code, result.options.flash
    try:
        if flash is not None:
            check_flash_fits(code, result.code_bytes, flash)
        if result.memories.board and result.memories.board.code:
            check_code_fits(code, result.code_bytes, result.memories)
    except ShortOfFlashError as error:
        advice = flash_advice(schedule, code.target, error.need, error.room)
        raise ShortOfFlashError(f"{error}\n{advice}", error.need, error.room) from None
