"""Model files in a sketch, and the state that a run hands to the next."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from snugnet.graph.graph import Origin, State
from snugnet.graph.tensor import Shape, Tensor
from snugnet.importers import import_model
from snugnet.importers.model import ImportedModel
from snugnet.sketch import checks
from snugnet.sketch.builder import SketchBuilder, is_literal
from snugnet.sketch.tensors import Operand, SketchTensor, describe
from snugnet.support.errors import InputError
from snugnet.support.locking import compiler_lock
from snugnet.support.model_files import GivenModel, ModelFile, model_file
from snugnet.support.text import brief


def model(
    g: SketchBuilder,
    file: GivenModel,
    *inputs: Operand,
    signature: str | None = None,
) -> Tensor | Sequence[Tensor]:
    """Apply a `.tflite` or `.onnx` model. It gives its one output, or a tuple of several.

    The inputs fix the model's free axes, and are converted to the types and scales that it takes.
    """
    signature = None if signature is None else checks.text("signature", signature)
    path = model_file(file)
    shapes = [(checks.array("an input", x) if is_literal(x) else g.value(x)).shape for x in inputs]
    imported = _read(path, shapes, signature)
    ends = zip(inputs, imported.require_graph().inputs, strict=True)
    outputs = _splice(g, imported, {end: _fed(g, given, end) for given, end in ends})
    return outputs[0] if len(outputs) == 1 else outputs


@compiler_lock()
def _read(file: ModelFile, shapes: Sequence[Shape], signature: str | None) -> ImportedModel:
    try:
        return import_model(file, shapes, signature)
    except InputError as error:
        # The importers word their refusals for the command line.
        text = str(error).replace("--shape gives", "the call gives")
        text = text.replace("Export the model again", "Reshape the tensor, or export again")
        raise type(error)(text.replace("--signature", "`signature`")) from error.__cause__


def _fed(g: SketchBuilder, given: Operand, end: Tensor) -> Tensor:
    try:
        source = g.literal(given, end) if is_literal(given) else g.value(given)
        if source.shape != end.shape:
            raise InputError(f"it is {describe(end)}, not {describe(source)}.")
        return g.recoded(source, end)
    except InputError as error:
        raise type(error)(f"for the input {brief(end.name)}: {error}") from None


def _splice(
    g: SketchBuilder, imported: ImportedModel, fed: Mapping[Tensor, Tensor]
) -> list[Tensor]:
    """The nodes read the sketch's tensors directly, since a view could keep neighbours apart."""
    graph, first = imported.require_graph(), g.origin.index + bool(g.nodes)

    def own(tensor: Tensor) -> Tensor:
        return fed.get(tensor, tensor)

    def numbered(origin: Origin) -> Origin:
        is_listed = origin.index >= 0 and not origin.within
        return replace(origin, index=first + origin.index) if is_listed else origin

    for node in graph.nodes:
        inputs = tuple(map(own, node.inputs))
        g.nodes.append(replace(node, inputs=inputs, origin=numbered(node.origin)))
    g.state += (replace(state, value=own(state.value)) for state in graph.state)
    g.spliced += (replace(each, origin=numbered(each.origin)) for each in imported.operators)
    return list(map(own, graph.outputs))


def update(g: SketchBuilder, state: SketchTensor, value: Operand) -> None:
    """Give a tensor from `state` its value for the next run. This run still reads the old one."""
    current = g.value(state)
    if g.record is not None:
        if (kind := g.record.kinds[state]) != "state":
            raise InputError(f"{state} is {kind}. Make a tensor with `state`, and update that.")
        if g.record.state[current].value is not current:
            raise InputError(f"{state} has its next value already.")

    following = g.literal(value, current) if is_literal(value) else g.value(value)
    if is_literal(value) and not following.shape:
        following = g.literal(np.full(current.shape, value), current)
    if following.shape != current.shape:
        raise InputError(f"{state} cannot hold {describe(following)}.")
    following = g.recoded(following, current)
    if g.record is not None:
        kept = following if following.data is None else g.copy(following)
        g.state.append(State(current, kept, g.record.state[current].initial))
