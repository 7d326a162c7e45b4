"""What a file's operators imply about its tensors, beyond what their own records say."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from snugnet.importers.refusals import MalformedError
from snugnet.importers.tflite.compressed import DECODE
from snugnet.importers.tflite.detection_options import DETECTION, read_detection_options
from snugnet.importers.tflite.records import FileOperator, FileTensor

_EXPANDERS = {"DENSIFY": 1, "DEQUANTIZE": 1, DECODE: 2}
"""The operators that expand a constant's small form, with how many inputs each output has."""


def with_implied_facts(
    declared: Sequence[FileTensor], operators: Sequence[FileOperator], inputs: Sequence[int]
) -> tuple[FileTensor, ...]:
    tensors = [_with_blocks(tensor, declared) for tensor in declared]
    for operator in operators:
        if operator.name == DETECTION:
            _shape_detections(tensors, operator)
        elif operator.name in _EXPANDERS and not set(operator.inputs) & set(inputs):
            _link_expansions(tensors, operator)
    return tuple(tensors)


def _with_blocks(tensor: FileTensor, declared: Sequence[FileTensor]) -> FileTensor:
    if tensor.blocks is None:
        return tensor
    parts = tuple(replace(declared[index], blocks=None) for index in tensor.blocks.tensors)
    return replace(tensor, small_form=parts)


def _shape_detections(tensors: list[FileTensor], operator: FileOperator) -> None:
    """Converters leave the shapes empty. Faulty options are for the import rule to report."""
    with suppress(MalformedError):
        shapes = read_detection_options(operator.custom_options).output_shapes
        for index, shape in zip(operator.outputs, shapes, strict=False):
            tensors[index] = replace(tensors[index], shape=tensors[index].shape or shape)


def _link_expansions(tensors: list[FileTensor], operator: FileOperator) -> None:
    count = _EXPANDERS[operator.name]
    if len(operator.inputs) != count * len(operator.outputs) or min(operator.inputs, default=0) < 0:
        return

    for number, index in enumerate(operator.outputs):
        parts = tuple(tensors[part] for part in operator.inputs[number * count :][:count])
        is_second_step = operator.name == "DEQUANTIZE" and parts[0].expander in ("DENSIFY", DECODE)
        if is_second_step or all(part.data is not None and not part.is_variable for part in parts):
            tensors[index] = replace(tensors[index], expander=operator.name, small_form=parts)
