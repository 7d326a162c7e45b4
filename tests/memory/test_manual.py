"""The manual's Python examples."""

import re

import pytest

from support.needs import ROOT

MANUAL = (ROOT / "docs/memory.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("example", re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL))
def test_an_example_runs_and_its_assertions_hold(example):
    assert "assert " in example
    exec(example, {})
