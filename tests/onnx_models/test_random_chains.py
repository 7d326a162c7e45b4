"""Random chains of operators after a convolution, against onnxruntime.

ONNX's node tests give each operator plain inputs. Here they get values that are stored channels
last, transposed or as int8, and constants on either side.
"""

import numpy as np
import onnx
import pytest

import snugnet
from support.random_chains import Chain, model_of


def check(chains, path, **options):
    nodes = [node for chain in chains for node in chain.nodes]
    constants = {name: data for chain in chains for name, data in chain.constants.items()}
    feeds = {name: data for chain in chains for name, data in chain.feeds.items()}
    onnx.save(model_of(nodes, constants, feeds, [chain.name for chain in chains]), path)

    results = snugnet.compile(path, **options).run(*feeds.values())
    for chain, result in zip(chains, results, strict=True):
        expected = chain.values[chain.name]
        share = 0.04 if chain.is_quantized else 1e-4
        tolerance = share * max(np.abs(expected).max(), 0.1)
        np.testing.assert_allclose(
            result, expected, rtol=0, atol=tolerance, err_msg=chain.name, strict=True
        )


@pytest.mark.parametrize("is_quantized", [False, True], ids=["float", "qdq"])
@pytest.mark.parametrize("first", [0, 10])
def test_chains_match_onnxruntime(first, is_quantized, tmp_path):
    chains = [Chain(seed, is_quantized) for seed in range(first, first + 10)]
    check(chains, tmp_path / "chains.onnx")
