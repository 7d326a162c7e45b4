"""Lets a caller give None for any option, and so pass on one that it was not given itself."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

_Public = TypeVar("_Public", bound=Callable[..., Any])


def none_is_default(public: _Public) -> _Public:
    """Decorates a function, or a class for its constructor and its public methods."""
    if not inspect.isclass(public):
        return cast(_Public, _defaulting(public))

    for name, method in inspect.getmembers(public, inspect.isfunction):
        if name == "__init__" or not name.startswith("_"):
            is_static = isinstance(inspect.getattr_static(public, name), staticmethod)
            if (wrapper := _defaulting(method)) is not method:
                setattr(public, name, staticmethod(wrapper) if is_static else wrapper)
    return public


def _defaulting(function: Callable[..., Any]) -> Callable[..., Any]:
    defaults: dict[int | str, Any] = {}
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        if parameter.default is not None and parameter.default is not parameter.empty:
            defaults[parameter.name] = parameter.default
            if parameter.kind is not parameter.KEYWORD_ONLY:
                defaults[position] = parameter.default
    if not defaults:
        return function

    @wraps(function)
    def defaulting(*arguments: Any, **keywords: Any) -> Any:
        listed = [defaults.get(at) if x is None else x for at, x in enumerate(arguments)]
        named = {key: defaults.get(key) if x is None else x for key, x in keywords.items()}
        return function(*listed, **named)

    return defaulting
