"""What the reports of CPU and GPU builds share."""

from typing import Any

from snugnet.graph.tensor import Tensor

FORMAT = 1


def describe_tensor(tensor: Tensor) -> dict[str, Any]:
    is_quantized = tensor.quantization is not None
    return {
        "name": tensor.name,
        "dtype": tensor.dtype.name,
        "shape": list(tensor.shape),
        "bytes": tensor.bytes,
        "scale": tensor.scale if is_quantized else None,
        "zero_point": tensor.zero_point if is_quantized else None,
    }
