"""The import rule for each ONNX operator that snugnet does not take from its function body."""

from snugnet.importers.onnx.operation import OnnxRule
from snugnet.importers.tables import collect_rules

RULES: dict[str, OnnxRule] = collect_rules("snugnet.importers.onnx.operators")
"""By name, which outside the default domain is "DOMAIN::NAME"."""

OLDEST_OPSET, NEWEST_OPSET = 6, 29
"""The rules follow the definitions in these versions, and those between."""

_DRAWS = "it draws random numbers. Export the model in inference mode, or make them an input"
_SIZED_BY_DATA = "the shape of its result depends on the data. End the exported model before it"
_RANDOM = ("Normal", "NormalLike", "Uniform", "UniformLike")

NEVER_STATIC = {
    **dict.fromkeys(["Bernoulli", "Multinomial", *(f"Random{kind}" for kind in _RANDOM)], _DRAWS),
    **dict.fromkeys(["NonZero", "Unique"], _SIZED_BY_DATA),
}
"""Why each of these is refused."""
RANDOM = frozenset(name for name, reason in NEVER_STATIC.items() if reason is _DRAWS)
