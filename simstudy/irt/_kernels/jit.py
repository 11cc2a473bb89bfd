"""Compile a hot loop with Numba, and keep its machine code on disk.

A kernel's machine code holds that of the kernels it calls, and the constants it reads. Numba's own
cache looks only at the kernel's own file, so it misses an edit to those. Here a cached file's name
holds a digest of all that went into it, so a file left by other code is never even opened.
"""

import contextlib
import hashlib
import inspect
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.runtime.nrt import rtsys

Kernel = TypeVar("Kernel", bound=Callable[..., Any])

# Sources are read on import: a later edit must not lend its digest to the code that is running.
_SHARED_SOURCE = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
_SOURCES: dict[Callable[..., Any], bytes] = {}


def jit(function: Kernel, **options: Any) -> Kernel:
    """Compile on first call, and keep the machine code on disk if any folder can take it.

    Division by zero gives inf or NaN, as in NumPy, which also lets loops vectorise.
    """
    # Unless `fastmath` is given, a kernel takes it from whichever kernel happens to call it first.
    defaults: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": False}
    kernel: Any = numba.njit(**defaults | options)(function)
    # There may be no source file, or the install and home folders may both be read-only.
    with contextlib.suppress(OSError, RuntimeError):
        _SOURCES[function] = Path(inspect.getfile(function)).read_bytes()
        kernel._cache = _KernelCache(function)  # type: ignore[no-untyped-call]
    return cast(Kernel, kernel)


def jit_in_any_order(function: Kernel) -> Kernel:
    """As `jit`, but sums may be taken in any order, which lets them vectorise."""
    return jit(function, fastmath={"reassoc"})


def jit_inline(function: Kernel) -> Kernel:
    """For a formula that is to vectorise inside other kernels' loops."""
    return jit(function, forceinline=True, fastmath={"contract"})


class _KernelCache(FunctionCache):
    """Numba's cache, with a file for each version of a kernel's code and argument types."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        self._choose_file(sig, target_context.codegen())
        # Numba would first import its whole compiler. Machine code needs only the runtime.
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)  # type: ignore[no-untyped-call]

    def _choose_file(self, signature: Any, codegen: Any) -> None:
        """Numba always tries to load before it saves, so the choice serves both."""
        digest = hashlib.sha256(_SHARED_SOURCE + f"{signature}{codegen.magic_tuple()}".encode())
        for ingredient in _ingredients(self._py_func, set()):
            digest.update(ingredient)
        name = f"{self._impl.filename_base}.{digest.hexdigest()[:16]}"
        self._cache_file = IndexDataCacheFile(self.cache_path, name, source_stamp=None)


def _ingredients(function: Any, seen: set[Any]) -> Iterator[bytes]:
    """A kernel's source file and the constants it reads, and the same for each kernel it calls."""
    seen.add(function)
    yield _SOURCES.get(function, function.__code__.co_code)
    names = function.__code__.co_names
    values = [function.__globals__.get(name) for name in names]
    for module in [value for value in values if isinstance(value, ModuleType) and value is not np]:
        values += [vars(module).get(name) for name in names]
    for value in values:
        if isinstance(value, np.ndarray | np.generic):
            yield value.tobytes()
        elif isinstance(value, int | float | str | tuple):
            yield repr(value).encode()
        elif hasattr(value, "py_func") and value.py_func not in seen:
            yield from _ingredients(value.py_func, seen)
