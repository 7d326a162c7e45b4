"""Finds the layers between which channels may be rescaled."""

from collections import Counter, defaultdict
from collections.abc import Hashable

from snugnet.quantizer.network import Link, WeightedLayer
from snugnet.quantizer.tflite.editing import TensorKey
from snugnet.quantizer.tflite.slots import SLOTS
from snugnet.quantizer.tflite.survey import CandidateOp, Survey
from snugnet.quantizer.ties import tied

_LINEAR = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV")
_RESHAPES = ("EXPAND_DIMS", "RESHAPE", "SQUEEZE")
_CHANNELWISE = (
    *("ADD", "AVERAGE_POOL_2D", "LEAKY_RELU", "MAX_POOL_2D", "MEAN", "PAD", "RELU", "RELU6"),
    *("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR", "SUB"),
)


def find_links(survey: Survey) -> list[Link]:
    uses = Counter(survey.layer_at.values())
    writers: dict[TensorKey, WeightedLayer] = {}
    readers: dict[TensorKey, list[WeightedLayer]] = defaultdict(list)
    passed: set[TensorKey] = set()
    reads: Counter[TensorKey] = Counter()
    ties: list[tuple[Hashable, Hashable]] = []
    for each in survey.candidates.values():
        if each.name in _LINEAR and uses[layer := survey.layer_at[each, SLOTS[each.name][0]]] == 1:
            writers[each.writes[0]] = layer
            readers[each.reads[0]].append(layer)
            reads.update(each.reads)
        elif _commutes(survey, each):
            passed.add(each.writes[0])
            ties += [(each.writes[0], key) for key in each.reads]
            reads.update(each.reads)

    links = []
    for keys in tied([*writers, *passed, *reads], ties):
        is_closed = all(
            (key in writers or key in passed) and reads[key] == survey.reads[key] for key in keys
        )
        link = Link(
            tuple(writers[key] for key in keys if key in writers),
            tuple(layer for key in keys for layer in readers[key]),
            dict.fromkeys(keys, -1),
        )
        if is_closed and link.readers and _keeps_channels(survey, link, keys):
            links.append(link)
    return links


def _commutes(survey: Survey, each: CandidateOp) -> bool:
    if each.name not in _CHANNELWISE:
        return each.name in _RESHAPES
    if len({survey.shape(key)[-1:] for key in each.operands}) > 1:
        return False
    if each.name in ("MEAN", "PAD"):
        if not survey.file.is_constant(each.input(1)):
            return False
        values, rank = survey.file.values(each.input(1)), len(survey.shape(each.reads[0]))
        return not (values[-1] if each.name == "PAD" else values % rank == rank - 1).any()
    return each.name not in ("ADD", "SUB") or len(each.reads) == 2


def _keeps_channels(survey: Survey, link: Link, keys: list[TensorKey]) -> bool:
    """An element's channel is its index modulo their number, also after flattening."""
    counts = {layer.weights[..., 0].size for layer in link.writers}
    if len(counts) != 1:
        return False
    (channels,) = counts
    lines: dict[Hashable, int] = {key: (1, *survey.shape(key))[-1] for key in keys}

    def reads_them(layer: WeightedLayer) -> bool:
        groups, _, depth = layer.weights.shape
        return depth % channels == 0 if groups == 1 else lines[layer.sources[0]] == channels

    is_aligned = all(line % channels == 0 for line in lines.values())
    return is_aligned and all(map(reads_them, link.readers))
