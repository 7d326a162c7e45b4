"""The parts of the quantizer's report."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from snugnet.checking.labels import count_right
from snugnet.graph.tensor import Tensor
from snugnet.quantizer.budget import Budgeted
from snugnet.quantizer.network import Array, FloatNetwork, QuantizationPlan
from snugnet.quantizer.simulation import Simulation, relative_error, rms_error
from snugnet.quantizer.widths import Widths

_WORST = 5


def describe_errors(
    held: Simulation, tensors: Sequence[Tensor], found: Sequence[Array]
) -> dict[str, Any]:
    expected, labels = held.outputs(QuantizationPlan()), held.samples.labels
    outputs = [
        {
            "name": tensor.name,
            "error": _finite(rms_error(own, wanted)),
            "relative_error": _finite(relative_error(own, wanted)),
        }
        for tensor, own, wanted in zip(tensors, found, expected, strict=True)
    ]
    float_right, right = (
        None if labels is None else count_right(np.asarray(each[0]), tensors[0], labels)
        for each in (expected, found)
    )
    return {"outputs": outputs, "float_right": float_right, "right": right}


def describe_plan(network: FloatNetwork, result: Budgeted, widths: Widths) -> dict[str, Any]:
    plan = result.plan
    losses = [(layer.name, "int4 weights", loss) for layer, loss in result.losses.items()]
    for activation, grid in plan.grids.items():
        if (loss := widths.losses.get(activation, {}).get(grid.bits)) is not None:
            losses.append((activation.name, f"int{grid.bits} values", loss))

    def kind(bits: int) -> str:
        return "float32" if bits == 32 else f"int{bits}"

    return {
        "layers": [
            {
                "name": layer.name,
                "weights": kind(plan.weights_of(layer).bits),
                "activations": kind(
                    32 if layer in plan.float_cells else plan.activation_bits(layer)
                ),
            }
            for layer in network.layers
        ],
        "int16_tensors": [
            each.name for each, grid in plan.grids.items() if grid.bits > each.widths[0]
        ],
        "float_operators": dict(Counter(network.float_operators(plan))),
        "notes": list(network.caveats(plan)),
        "worst": [
            {"name": name, "cause": cause, "relative_error": _finite(math.sqrt(loss))}
            for name, cause, loss in sorted(losses, key=lambda each: -each[2])[:_WORST]
        ],
    }


def _finite(number: float) -> float | None:
    """JSON has no infinity."""
    return number if math.isfinite(number) else None
