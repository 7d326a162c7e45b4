"""NumPy 1 on Windows, as far as its default integer goes: that has 32 bits there."""

import builtins

import numpy as np
from numpy._core import _methods

_GIVE_POSITIONS = {
    *("argmax", "argmin", "argsort", "argwhere", "bincount", "count_nonzero", "flatnonzero"),
    *("lexsort", "ravel_multi_index", "searchsorted"),
}
"""A position is as wide as a pointer everywhere."""


def _asks_for_64_bits(value):
    if isinstance(value, list | tuple):
        return any(map(_asks_for_64_bits, value))
    if isinstance(value, int):
        return not -(2**31) <= value < 2**31
    if isinstance(value, np.ndarray | np.generic):
        value = value.dtype
    try:
        return value is not int and value is not None and np.dtype(value) in (np.int64, np.uint32)
    except (TypeError, ValueError):
        return False


class _Narrowed:
    """NumPy or one of its functions. A result has 64 bits only if an argument asks for them."""

    def __init__(self, original):
        self._original = original

    def __getattr__(self, name):
        member = getattr(self._original, name)
        is_function = callable(member) and not isinstance(member, type)
        return _Narrowed(member) if is_function and name not in _GIVE_POSITIONS else member

    def __call__(self, *arguments, **options):
        if self._original is np.ldexp and _asks_for_64_bits(arguments[1]):
            raise TypeError("the exponent of ldexp is a C long")
        result = self._original(*arguments, **options)
        is_wide = isinstance(result, np.ndarray | np.generic) and result.dtype == np.int64
        if is_wide and not _asks_for_64_bits([*arguments, *options.values()]):
            return result.astype(np.int32)
        return result


def narrow_default_integers():
    """For the rest of this process: in snugnet's later imports, and in any array's sum or product.

    It cannot reach `astype(int)`, which tests/test_source.py forbids.
    """
    plain_import = builtins.__import__

    def importing(name, scope=None, *rest, **options):
        module = plain_import(name, scope, *rest, **options)
        is_ours = (scope or {}).get("__name__", "").startswith("snugnet.")
        return _Narrowed(np) if module is np and is_ours else module

    builtins.__import__ = importing
    _methods.umr_sum, _methods.umr_prod = map(_Narrowed, (_methods.umr_sum, _methods.umr_prod))
