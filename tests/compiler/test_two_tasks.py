"""The FreeRTOS example, on a scheduler of the tests' own that preempts at uneven times."""

import re
import subprocess
from pathlib import Path

import pytest

import snugnet
from support import needs
from support.builds import WARNINGS, check, steps_of
from support.models import Model

EXAMPLE = Path(__file__).parents[2] / "examples" / "freertos"
SCHEDULER = Path(__file__).parents[1] / "support" / "rtos"
MACHINES = {"cortex-m4": "mps2-an386", "cortex-m55": "mps3-an547"}


def network(dtype):
    """The transpose leaves most of the work to the last push."""
    m = Model(dtype)
    x = m.transpose(m.conv(m.input((1, 12, 12, 3)), 8, activation="relu"), (0, 2, 1, 3))
    m.conv(m.depthwise(m.conv(x, 16)), 8, 1)
    return m


def run_example(folder, target, dtype, *flags):
    with steps_of(5000):
        for name in ("camera", "voice"):
            path = network(dtype).save(folder / "net.tflite")
            snugnet.compile(path, target=target, name=name, stream_input=name == "camera").save(
                folder
            )

    sources = [*folder.glob("*.c"), *EXAMPLE.glob("*.c"), SCHEDULER / "scheduler.c"]
    compiling = [f"-mcpu={target}", "-mfloat-abi=hard", "-O2", *WARNINGS, *flags]
    linking = ["-nostartfiles", "--specs=nano.specs", "-T", EXAMPLE / "board.ld"]
    gcc, qemu = needs.program("arm-none-eabi-gcc"), needs.program("qemu-system-arm")
    check([gcc, *compiling, "-I.", f"-I{SCHEDULER}", *sources, *linking], folder)

    options = ["-display", "none", "-serial", "none", "-monitor", "none", "-nic", "none"]
    command = [qemu, "-machine", MACHINES[target], *options, "-semihosting", "-icount", "shift=5"]
    return subprocess.run(
        [*command, "-kernel", "a.out"], cwd=folder, capture_output=True, text=True, timeout=120
    )


@pytest.mark.sweep
@pytest.mark.parametrize(("target", "dtype"), [("cortex-m4", "float32"), ("cortex-m55", "int8")])
def test_two_models_that_preempt_each_other_stay_exact(tmp_path, target, dtype):
    done = run_example(tmp_path, target, dtype)
    found = re.findall(r"4 exact runs of 4, in (\d+) steps, .* interrupted (\d+)", done.stderr)
    assert (done.returncode, len(found)) == (0, 2), done.stderr
    assert all(int(steps) < 2 * int(interrupted) > 20 for steps, interrupted in found)


@pytest.mark.sweep
def test_on_helium_a_switch_must_save_the_fpu_even_for_integers(tmp_path):
    done = run_example(tmp_path, "cortex-m55", "int8", "-DFORGETS_THE_FPU")
    assert done.returncode != 0
    assert re.search(r"[0-3] exact runs of 4|on a fault", done.stderr)
