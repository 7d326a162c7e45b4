"""Groups the tensors that must share a grid."""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any

from snugnet.quantizer.network import Activation
from snugnet.quantizer.tflite import forms
from snugnet.quantizer.tflite.editing import TensorKey
from snugnet.quantizer.tflite.slots import LSTM, LSTM_CELL, SVDF_STATE
from snugnet.quantizer.tflite.survey import CandidateOp, Survey
from snugnet.quantizer.ties import tied

Owners = dict[Hashable, Activation]
"""Also for the keys of boundaries, and for tensors that cannot be observed."""

_INT16_STATE = {LSTM: LSTM_CELL, "SVDF": SVDF_STATE}


def find_activations(survey: Survey) -> Owners:
    users: dict[Any, list[CandidateOp]] = defaultdict(list)
    ties = [*survey.boundaries.ties]
    for candidate in survey.candidates.values():
        for key in candidate.operands:
            users[key].append(candidate)
        if candidate.name in (*forms.MOVING, *forms.BLENDING):
            ties += [(candidate.operands[0], key) for key in candidate.operands]

    owners: Owners = {}
    everything: list[Any] = [*users, *(key for pair in ties for key in pair)]
    for group in tied(everything, ties):
        if keys := [key for key in group if key in users]:
            operators = list(dict.fromkeys(each for key in keys for each in users[key]))
            owners |= dict.fromkeys(group, _activation(survey, group, keys, operators))

    for candidate in survey.candidates.values():
        if candidate.name in _INT16_STATE:
            key = candidate.input(_INT16_STATE[candidate.name])
            size = math.prod(survey.shape(key))
            owners[key] = Activation(survey.tensor_name(key), (key,), size, 0, widths=(16,))
    return owners


def _activation(
    survey: Survey, group: Sequence[Hashable], keys: list[TensorKey], operators: list[CandidateOp]
) -> Activation:
    members = set(keys)
    computing = [each for each in operators if each.name not in forms.MOVING]
    writers = [each for each in computing if members.intersection(each.writes)]
    readers = [each for each in computing if members.intersection(each.reads)]
    tables = [survey.file.values(key) for each in operators if (key := survey.table(each))]

    # Values may also come from, and go to, what is no candidate.
    written = {key for each in operators for key in each.writes}
    reads = sum(key in members for each in operators for key in each.reads)
    is_closed = len(group) == len(keys) and reads == sum(survey.reads[key] for key in keys)
    has_constants = any(
        survey.file.is_float(key) and survey.file.is_constant(key)
        for each in operators
        if each.name in forms.MOVING
        for key in map(each.input, range(len(each.op.inputs)))
    )

    fixed = [forms.RESULT_GRIDS.get(each.name, {}) for each in writers] or [{}]
    is_fixed = members <= written and not has_constants and all(x == fixed[0] for x in fixed)
    everything = (-math.inf, math.inf)
    ranges = [forms.SATURATIONS.get(each.name, everything) for each in readers]
    if not (is_closed and ranges) or any(each.name == LSTM for each in writers):
        ranges = [everything]

    kind = survey.title(writers[0]) if writers else f"before {survey.title(operators[0])}"
    return Activation(
        f"{kind}: {survey.tensor_name(keys[0])}",
        tuple(keys),
        elements=max(math.prod(survey.shape(key)) for key in keys),
        work=sum(map(survey.work, computing)),
        covers=(
            min((float(table.min()) for table in tables), default=0.0),
            max((float(table.max()) for table in tables), default=0.0),
        ),
        matters=(min(low for low, _ in ranges), max(high for _, high in ranges)),
        fixed=fixed[0] if is_fixed else {},
        widths=(8,) if tables else (8, 16),
    )
