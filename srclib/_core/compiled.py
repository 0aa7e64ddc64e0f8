"""Compile the few loops that NumPy cannot run in one pass."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])


class _Compiled:
    """Loads Numba at the first call, which costs half a second that most fits save."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    @cached_property
    def _dispatcher(self) -> Any:
        from numba import njit

        # Sums may be reordered, to vectorise. NaN and infinity keep their meaning.
        flags = {"reassoc", "nsz"}
        jit = partial(njit, nogil=True, error_model="numpy", fastmath=flags)
        try:
            return jit(cache=True)(self.function)
        except RuntimeError:  # neither the package's folder nor the user's is writable
            return jit()(self.function)

    @property
    def _numba_type_(self) -> Any:
        """Let one compiled function call another."""
        return self._dispatcher._numba_type_

    def __call__(self, *arguments: Any) -> Any:
        return self._dispatcher(*arguments)


def compiled(function: Function) -> Function:
    """Compile at the first call, and keep the code on disk for later processes.

    Numba notices only changes to the function's own file, so keep its callees there.
    """
    return cast(Function, _Compiled(function))
