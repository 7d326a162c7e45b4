"""A layer's weights as the quantizer takes them and as the file holds them, and their links."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from onnx import NodeProto

from snugnet.graph.window import Window
from snugnet.quantizer.network import Array, Link, WeightedLayer
from snugnet.quantizer.onnx.activations import Activations
from snugnet.quantizer.onnx.flat import FlatGraph, attributes_of, operand
from snugnet.quantizer.onnx.folding import RESHAPES
from snugnet.quantizer.onnx.spelling import DENSE, channel_axis
from snugnet.quantizer.onnx.steps import Form, OnnxStep, clamp_of
from snugnet.quantizer.patches import convolution_patches, dense_patches
from snugnet.quantizer.ties import tied

_OVER_SPACE = {
    *(*RESHAPES, "AveragePool", "GlobalAveragePool", "GlobalMaxPool", "MaxPool", "Pad"),
    *("ReduceMean", "Resize"),
}
"""These keep channels apart, if those are the second axis and they leave it as it is."""


@dataclass(frozen=True)
class Matrix:
    layer: WeightedLayer
    in_file: Callable[[Array], Array]
    """From the layer's [groups, channels, depth] to the shape that is stored."""
    axis: int
    """The stored one that the scales vary along."""


def matrices_of(
    flat: FlatGraph, steps: Sequence[OnnxStep], activations: Activations
) -> dict[OnnxStep, list[Matrix]]:
    """A recurrent layer has two. Operators with equal weights and biases share theirs."""
    alike: dict[Hashable, list[OnnxStep]] = {}
    for step in (step for step in steps if step.form in (Form.LAYER, Form.CELL)):
        node = step.nodes[0]
        constants = (flat.constants[name] for name in node.input[1:4] if name)
        contents = ((data.shape, data.tobytes()) for data in constants)
        key = (step.kind, flat.floats[node.input[0]], str(node.attribute), *contents)
        alike.setdefault(key, []).append(step)

    found: dict[OnnxStep, list[Matrix]] = {}
    for users in alike.values():
        nodes = [step.nodes[0] for step in users]
        sources = tuple(node.input[0] for node in nodes)
        results = tuple(activations.key(node.output[0]) for node in nodes)
        blank = WeightedLayer(
            nodes[0].name or results[0],
            np.empty(0),
            None,
            sources,
            results,
            np.asarray,
            sum_bits=32,
        )
        found |= dict.fromkeys(users, _READERS.get(users[0].kind, _cell)(flat, nodes[0], blank))
    return found


def _dense(flat: FlatGraph, node: NodeProto, blank: WeightedLayer) -> list[Matrix]:
    weights, bias = (flat.constants[name] for name in node.input[1:])
    patches = partial(dense_patches, depth=len(weights))
    layer = replace(blank, weights=weights.T[None], bias=bias[None], patches=patches)
    return [Matrix(layer, lambda rows: rows[0].T, 1)]


def _convolution(flat: FlatGraph, node: NodeProto, blank: WeightedLayer) -> list[Matrix]:
    weights, bias = (flat.constants[name] for name in node.input[1:])
    groups, last = attributes_of(node).get("group", 1), np.moveaxis(weights, 1, -1)
    layer = replace(
        blank,
        weights=last.reshape(groups, len(weights) // groups, -1),
        bias=bias.reshape(groups, -1),
        patches=partial(_patches, _windows(node, weights, flat.floats[node.input[0]]), groups),
    )
    return [Matrix(layer, lambda rows: np.moveaxis(rows.reshape(last.shape), -1, 1), 0)]


def _transposed(flat: FlatGraph, node: NodeProto, blank: WeightedLayer) -> list[Matrix]:
    """The file's weights are [input channel, output channel in the group, *taps]."""
    weights, bias = (flat.constants[name] for name in node.input[1:])
    groups, per_group = attributes_of(node).get("group", 1), weights.shape[1]
    last = np.moveaxis(weights.reshape(groups, -1, *weights.shape[1:]), 1, -1)
    windows = _windows(node, weights, flat.floats[node.output[0]])

    def patches(source: Array) -> Array:
        """It convolves the mirrored source, with zeros between the pixels."""
        pairs = list(zip(windows, source.shape[2:], strict=True))
        extents = (window.stride * (extent - 1) + 1 for window, extent in pairs)
        spread = np.zeros((*source.shape[:2], *extents), source.dtype)
        places = (slice(None, None, -window.stride) for window in windows)
        spread[(slice(None), slice(None), *places)] = source
        backward = [replace(w, stride=1, before=w.span - 1, after=w.span - 1) for w in windows]
        return _patches(backward, groups, spread)

    def in_file(rows: Array) -> Array:
        return np.moveaxis(rows.reshape(last.shape), -1, 1).reshape(weights.shape)

    layer = replace(
        blank,
        weights=last.reshape(groups, per_group, -1),
        bias=bias.reshape(groups, -1),
        patches=patches,
        has_channel_scales=1 in (groups, per_group),
    )
    return [Matrix(layer, in_file, int(groups == 1))]


def _cell(flat: FlatGraph, node: NodeProto, blank: WeightedLayer) -> list[Matrix]:
    """Each direction is a group. Their rows are stored as one matrix, with a scale for each."""
    of_input, of_hidden = (flat.constants[name] for name in node.input[1:3])
    directions, rows, depth = of_input.shape
    biases = flat.constants.get(operand(node, 3), np.zeros((directions, 2 * rows), np.float32))
    first = replace(
        blank,
        weights=of_input,
        bias=biases[:, :rows],
        patches=lambda source: dense_patches(source, depth).repeat(directions, axis=0),
        has_int4=False,
    )
    second = replace(
        first,
        name=f"{blank.name} (recurrent)",
        weights=of_hidden,
        bias=None,
        sources=blank.results,
        patches=lambda states: states.swapaxes(0, 1).reshape(directions, -1, states.shape[-1]),
    )
    return [Matrix(layer, np.concatenate, 0) for layer in (first, second)]


_READERS = {DENSE: _dense, "Conv": _convolution, "ConvTranspose": _transposed}


def _windows(node: NodeProto, weights: Array, source: Sequence[int]) -> list[Window]:
    attributes, sizes = attributes_of(node), weights.shape[2:]
    strides, dilations = (
        attributes.get(name, [1] * len(sizes)) for name in ("strides", "dilations")
    )
    pads, mode = attributes.get("pads", [0] * 2 * len(sizes)), attributes.get("auto_pad", "")
    windows = list(map(Window, sizes, strides, dilations, pads, pads[len(sizes) :]))
    if not mode.startswith("SAME"):
        return windows
    pairs = zip(windows, source[2:], strict=True)
    return [window.same(extent, odd_goes_before=mode != "SAME_UPPER") for window, extent in pairs]


def _patches(windows: Sequence[Window], groups: int, source: Array) -> Array:
    sizes, strides, dilations = zip(*((w.size, w.stride, w.dilation) for w in windows), strict=True)
    pads = [(window.before, window.after) for window in windows]
    return convolution_patches(np.moveaxis(source, 1, -1), sizes, strides, dilations, pads, groups)


def links_of(
    flat: FlatGraph,
    steps: Sequence[OnnxStep],
    activations: Activations,
    matrices: Mapping[OnnxStep, Sequence[Matrix]],
) -> Iterator[Link]:
    passing = {step for step in steps if _passes_gains(flat, step)}
    pairs = ((step.results[0], name) for step in passing for name in step.sources)
    for group in tied([name for step in steps for name in step.results], pairs):
        names = set(group)
        writers = [step for step in steps if names.intersection(step.results)]
        readers = [step for step in steps if names.intersection(step.sources)]
        between = passing.intersection(writers)
        writers, readers = ([s for s in some if s not in passing] for some in (writers, readers))

        ends = [*writers, *readers]
        if not (writers and readers) or not names.isdisjoint(flat.outputs):
            continue
        if not all(s.form is Form.LAYER and len(matrices[s][0].layer.sources) == 1 for s in ends):
            continue
        axis, *others = {channel_axis(flat, step.nodes[0]) for step in ends}
        if others or any(not names.issuperset(step.sources) for step in between):
            continue
        if axis != 1 and any(step.kind in _OVER_SPACE for step in between):
            continue
        yield Link(
            tuple(matrices[step][0].layer for step in writers),
            tuple(matrices[step][0].layer for step in readers),
            {activations.key(name): axis for name in group},
        )


def _passes_gains(flat: FlatGraph, step: OnnxStep) -> bool:
    """Whether multiplying a channel of its sources by a positive number does so to its result."""
    if step.form is Form.FLOAT or step.constants or len(step.results) != 1:
        return False
    shapes = [flat.floats[name] for name in (*step.sources, *step.results)]
    if step.kind in ("Add", "Sub"):
        return len(step.sources) == 2 and len(set(shapes)) == 1
    if step.kind not in _OVER_SPACE:
        return step.kind == "LeakyRelu" or clamp_of(flat, step) is not None

    given = flat.constants.get(operand(step.nodes[0], 1), np.zeros(0))
    if step.kind == "ReduceMean" and not (given.size and np.all(given % len(shapes[0]) > 1)):
        return False
    if step.kind == "Pad" and np.any(given < 0):
        return False
    return len({shape[:2] for shape in shapes}) == 1
