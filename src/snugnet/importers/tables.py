"""Gather a file format's import rules, so that a new family of operators is one new file."""

import importlib
import pkgutil
from typing import Any


def collect_rules(package_name: str) -> dict[str, Any]:
    """The entries of `RULES` in every module of a package, by operator."""
    package = importlib.import_module(package_name)
    rules: dict[str, Any] = {}
    for module in pkgutil.iter_modules(package.__path__, f"{package_name}."):
        rules.update(getattr(importlib.import_module(module.name), "RULES", {}))
    return rules
