"""The guide's Python and the two examples, run as a user would."""

import re
import runpy
import sys

import numpy as np
import pytest

import snugnet
from support import needs
from support.builds import check
from support.models import Model
from support.needs import ROOT
from write_custom_example import model_content

EXAMPLES = ROOT / "examples"


def python_of(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def test_the_guide(tmp_path, capsys):
    (tmp_path / "guide.py").write_text("\n".join(python_of("ir.md")))
    runpy.run_path(tmp_path / "guide.py")
    assert 'with b.block("sum"):' in capsys.readouterr().out


def test_the_page_on_custom_operators(tmp_path):
    (tmp_path / "page.py").write_text("\n".join(python_of("custom-operators.md")))
    m = Model("float32")
    x = m.input((2, 5, 3, 4))
    for name in ("RowDifference", "Halve"):
        x = m.apply(f"CUSTOM:{name}", [x], m.tensor(x.shape))
    extremes = [m.writer.tensor(dtype, (2, 5, 1), dtype) for dtype in ("float32", "bool")]
    m.writer.operator("CUSTOM:Extremes", [x], extremes)

    build = snugnet.compile(m.content([x, *extremes]), plugin=tmp_path / "page.py")
    image = m.samples(1)[0][0] + np.float32([0, 9, 0, 9, 0])[:, None, None]
    halves = np.diff(image, axis=1, prepend=np.float32(0)) / 2
    rows = halves.reshape(2, 5, 1, -1)
    wanted = halves, rows.max(3), rows.min(3) < 0
    for actual, expected in zip(build.run(image), wanted, strict=True):
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("page", ["ir-gpu.md", "ir-transforms.md"])
def test_the_other_pages(page):
    needs.package("pyopencl")
    blocks = python_of(page)
    assert blocks and all("assert " in block for block in blocks)
    exec("\n".join(blocks), {})


def test_the_page_on_changes_names_every_node():
    page = (ROOT / "docs" / "ir-transforms.md").read_text()
    assert [name for name in snugnet.ir.nodes.__all__ if f"`{name}`" not in page] == []


def test_the_guide_names_everything_public():
    guide = (ROOT / "docs" / "ir.md").read_text()
    assert {name for name in snugnet.ir.__all__ if name not in guide} <= {"Expr", "Function"}


def test_the_kernel_example(tmp_path):
    printed = check([sys.executable, EXAMPLES / "build_a_kernel.py"], tmp_path)
    for line in ("with b.init():", "interpreter: matches NumPy", "C: matches NumPy"):
        assert line in printed


def test_the_operator_example(tmp_path):
    printed = check([sys.executable, EXAMPLES / "custom_operator.py"], tmp_path)
    assert "matches NumPy" in printed
    assert "all three are streamed" in printed


def test_the_examples_model_is_what_its_script_writes():
    assert (EXAMPLES / "custom_operator.tflite").read_bytes() == model_content()
