"""A model and a board for the tests of the report's page."""

from support.models import Model

_TWO_POOLS = """
[[workspace]]
name = "fast"
size = 2000

[[workspace]]
name = "slow"
size = 30000
read_latency_cycles = 20
"""


def residual(dtype="int8", name="image"):
    model = Model(dtype)
    x = model.conv(model.input((1, 24, 24, 3), name=name), 16, activation="relu")
    x = model.add(x, model.conv(model.depthwise(x, activation="relu"), 16, 1))
    model.dense(model.pool("average", model.conv(x, 16, stride=2), 12), 4)
    return model


def two_pools(folder):
    (folder / "board.toml").write_text(_TWO_POOLS)
    return folder / "board.toml"
