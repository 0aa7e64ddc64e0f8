"""Compile the few loops that NumPy cannot run in one pass."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba import njit

Function = TypeVar("Function", bound=Callable[..., Any])

# Sums may be reordered, so that they vectorise. NaN and infinity keep their meaning.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"reassoc", "nsz"},
}


def compiled(function: Function) -> Function:
    """Compile at the first call, and keep the code on disk for later processes.

    Numba notices only changes to the function's own file, so keep its callees there.
    """
    try:
        return cast(Function, njit(cache=True, **_OPTIONS)(function))
    except RuntimeError:  # neither the package's folder nor the user's is writable
        return cast(Function, njit(**_OPTIONS)(function))
