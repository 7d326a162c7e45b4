"""The report of `snugnet inspect`: a model's operators, whether or not it compiles."""

from typing import Any

from snugnet.importers.model import ImportedModel, ListedTensor


def inspection(model: ImportedModel, build: dict[str, Any] | None) -> dict[str, Any]:
    """`build` is the report of the compiled model, if it compiles."""
    layers = {layer["index"]: layer for layer in build["layers"]} if build else {}
    return {
        "model": model.path.name,
        "inputs": [_tensor(tensor) for tensor in model.inputs],
        "outputs": [_tensor(tensor) for tensor in model.outputs],
        "operators": [
            {
                "index": operator.origin.index,
                "operator": operator.origin.name,
                "inputs": [_tensor(tensor) for tensor in operator.inputs if not tensor.is_constant],
                "outputs": [_tensor(tensor) for tensor in operator.outputs],
                "kernel": layers.get(operator.origin.index, {}).get("kernel"),
                "multiplies": layers.get(operator.origin.index, {}).get("multiplies"),
                "unsupported": operator.unsupported,
            }
            for operator in model.operators
        ],
        "unsupported": list(model.unsupported),
        "build": build,
    }


def _tensor(tensor: ListedTensor) -> dict[str, Any]:
    return {"name": tensor.name, "dtype": tensor.dtype, "shape": list(tensor.shape)}
