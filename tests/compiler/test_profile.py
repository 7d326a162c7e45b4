import json

import pytest
from click.testing import CliRunner

from snugnet.cli import main
from snugnet.targets.registry import find_target
from support import needs

DIGITS = str(needs.ROOT / "examples" / "digits" / "digits.tflite")


def profile(*options):
    result = CliRunner().invoke(main, ["profile", DIGITS, *options])
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.mark.parametrize("options", [[], ["--stream-input"]])
def test_the_layers_add_up_to_the_run(options):
    report = json.loads(profile("--target", "cortex-m4", "--json", *options))
    for figure in ("instructions", "cycles"):
        assert sum(layer[figure] for layer in report["layers"]) == pytest.approx(
            report[figure], 0.1
        )
    assert sum(layer["multiplies"] for layer in report["layers"]) == report["multiplies"]
    assert report["instructions"] < report["cycles"] < 2 * report["instructions"]
    assert min(filter(None, (layer["times_floor"] for layer in report["layers"]))) >= 1


@pytest.mark.parametrize("core", ["m0plus", "m4", "m7", "m33", "m55"])
def test_every_core_has_a_floor(core):
    floor = find_target(f"cortex-{core}").floor
    assert 0 < floor.dense < floor.depthwise


def test_the_host_is_timed():
    report = json.loads(profile("--json"))
    assert all(
        layer["microseconds"] > 0 and not layer["instructions"] for layer in report["layers"]
    )
    assert "The whole run" in profile()


@pytest.mark.parametrize(
    ("target", "code", "cycles"),
    [
        ("cortex-m4", "0868 4a68 8018", 2 + 1 + 1),  # ldr, ldr, adds
        ("cortex-m0plus", "0868 4a68 0860", 2 + 2 + 2),  # ldr, ldr, str
        ("cortex-m4", "0ec8 d0e90023", 4 + 3),  # ldm of three, ldrd
    ],
)
def test_the_cycle_model(target, code, cycles):
    model = needs.package("snugnet.runners.cycles").cycle_model(target)
    assert model.of_block(bytes.fromhex(code)) == cycles
