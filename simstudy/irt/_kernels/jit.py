"""Compile a hot loop with Numba."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Kernel = TypeVar("Kernel", bound=Callable[..., Any])


def jit(function: Kernel) -> Kernel:
    """Compile on first call, and keep the machine code on disk if any folder can take it.

    Division by zero gives inf or NaN, as in NumPy, which also lets loops vectorise.
    """
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy"}
    try:
        return cast(Kernel, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # the install and home folders are both read-only
        return cast(Kernel, numba.njit(**options)(function))
