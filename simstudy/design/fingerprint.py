"""Fingerprint a value together with all the user's code and data that it reaches.

Installed libraries are not entered. Their names are noted, so that their versions can be recorded.
"""

import dataclasses
import functools
import importlib
import sys
import sysconfig
from collections import Counter
from collections.abc import Callable, Hashable
from contextlib import suppress
from pathlib import PurePath
from types import BuiltinFunctionType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

import numpy as np

from simstudy.design.digest import bytes_digest, digest
from simstudy.design.source import global_paths, inner_imports, normal_form

_ATOMS = {type(None), bool, int, float, complex, str, bytes, range, slice, type(...)}
_DYNAMIC_LOOKUPS = {"globals", "eval", "exec"}
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")


class Reach:
    """Everything that some values depend on, as named parts with a digest each.

    Parameters
    ----------
    packages
        Packages that count as the user's code even where they are installed like a library.
    """

    def __init__(self, packages: frozenset[str] = frozenset()) -> None:
        self.parts: dict[str, str] = {}
        self.libraries: set[str] = set()
        self.modules: set[str] = set()
        self.files: set[str] = set()
        self.inner_imports: set[str] = set()
        self._packages = packages | {"simstudy"}
        self._labels: dict[Hashable, str] = {}
        self._name_counts: Counter[str] = Counter()
        self._open: list[int] = []
        self._alive: list[object] = []  # An id is unique only while its object lives.

    def fingerprint(self, value: object) -> str:
        return digest(self.describe(value), *sorted(self.parts.items()))

    def describe(self, value: Any) -> str:
        """Text that changes when the value does. Code appears by name, and goes into `parts`."""
        if type(value) in _ATOMS:
            return repr(value)
        if isinstance(value, ModuleType):
            return self._module(value)
        if isinstance(value, type | FunctionType):
            return self._definition(value)
        if id(value) in self._open:
            return f"<cycle {self._open.index(id(value))}>"
        self._open.append(id(value))
        try:
            return digest(self._definition(type(value)), *map(self.describe, self._content(value)))
        finally:
            self._open.pop()

    def _content(self, value: Any) -> list[Any]:
        """The values that an object is made of."""
        kind = type(value)
        if kind in (list, tuple):
            return [repr(value)] if set(map(type, value)) <= _ATOMS else list(value)
        if kind in (dict, MappingProxyType):
            return list(value.items())
        if kind in (set, frozenset):
            return sorted(map(self.describe, value))
        if kind is np.ndarray:
            data = value.tolist() if value.dtype.hasobject else _array_digest(value)
            return [str(value.dtype), value.shape, data]
        if isinstance(value, PurePath):
            return [value.as_posix()]
        if isinstance(value, MethodType):
            return [value.__func__, value.__self__]
        if isinstance(value, property):
            return [value.fget, value.fset]
        if isinstance(value, functools.cached_property):
            return [value.func]
        if kind.__module__ == "simstudy.study" or value is np.random.mtrand._rand:
            return []  # SciPy's distributions all hold NumPy's global generator.
        if self._is_library(kind.__module__):
            if kind.__name__ in ("DataFrame", "Series") and hasattr(value, "axes"):
                return _pandas_content(value)
            if hasattr(value, "__wrapped__") and not isinstance(value, functools.partial):
                # A cached, compiled or vectorised function: its cache is no part of its meaning.
                options = [getattr(value, name, None) for name in ("targetoptions", "otypes")]
                return [value.__wrapped__, *options]
        if isinstance(value, BuiltinFunctionType | np.ufunc):
            self._is_library(getattr(value, "__module__", None) or "builtins")
        return _pickled_state(value)

    def _definition(self, value: type | FunctionType) -> str:
        if self._is_library(value.__module__) and "<locals>" not in value.__qualname__:
            return f"{value.__module__.partition('.')[0]}.{value.__qualname__}"
        self._alive.append(value)
        if isinstance(value, type):
            return self._part(value.__name__, id(value), lambda: self._class(value))
        return self._part(value.__name__, id(value), lambda: self._function(value))

    def _part(self, name: str, identity: Hashable, content: Callable[[], list[str]]) -> str:
        if identity not in self._labels:
            self._name_counts[name] += 1
            count = self._name_counts[name]
            self._labels[identity] = label = name if count == 1 else f"{name} ({count})"
            self.parts[label] = digest(*content())
        return self._labels[identity]

    def _function(self, function: FunctionType) -> list[str]:
        code, namespace = function.__code__, function.__globals__
        closure = []
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # A variable that has no value yet.
                closure.append(cell.cell_contents)
        attributes = {k: v for k, v in vars(function).items() if k != "__signature__"}
        held = [function.__defaults__, function.__kwdefaults__, closure, attributes]
        content = [self.describe(held)]
        if self._is_library(namespace.get("__name__")):
            return [code.co_name, *content]
        content.append(normal_form(code))
        self.files.add(code.co_filename)
        for name, *path in global_paths(code):
            if name in _DYNAMIC_LOOKUPS and name not in namespace:
                content += self._all_globals(namespace)
            elif name in namespace and not name.startswith("__"):
                content.append(self._global(namespace, name, path))
        for module_name, names in inner_imports(code):
            with suppress(ImportError):  # The pilot reports it, with the user's own traceback.
                module = importlib.import_module(module_name, namespace.get("__package__"))
                content += self._imported(module, names)
        return content

    def _imported(self, module: ModuleType, names: tuple[str, ...]) -> list[str]:
        if self._is_library(module.__name__):
            return []
        self.inner_imports.add(module.__name__)
        __import__(module.__name__, fromlist=names)
        if not names:
            return [self._module(module)]
        return [self._attribute(module, name, []) for name in names if hasattr(module, name)]

    def _global(self, namespace: dict[str, Any], name: str, attributes: list[str]) -> str:
        value = namespace[name]
        if isinstance(value, ModuleType) and attributes and not self._is_library(value.__name__):
            return self._attribute(value, attributes[0], attributes[1:])
        if isinstance(value, ModuleType | type | FunctionType):
            return self.describe(value)
        return self._part(name, (id(namespace), name), lambda: [self.describe(value)])

    def _attribute(self, module: ModuleType, name: str, attributes: list[str]) -> str:
        if name in vars(module):
            return self._global(vars(module), name, attributes)
        return self.describe(getattr(module, name, None))

    def _all_globals(self, namespace: dict[str, Any]) -> list[str]:
        names = sorted(name for name in namespace if not name.startswith("__"))
        return [f"{name}={self._global(namespace, name, [])}" for name in names]

    def _module(self, module: ModuleType) -> str:
        if self._is_library(module.__name__):
            return module.__name__
        return self._part(module.__name__, id(module), lambda: self._all_globals(vars(module)))

    def _class(self, kind: type) -> list[str]:
        content: list[Any] = [kind.__bases__]
        generated = dataclasses.is_dataclass(kind) or issubclass(kind, tuple)
        if dataclasses.is_dataclass(kind):
            content += [(f.name, f.default, f.default_factory) for f in dataclasses.fields(kind)]
        for name, member in sorted(vars(kind).items()):
            code = getattr(getattr(member, "__wrapped__", member), "__code__", None)
            if code is None:
                matters = not name.startswith(("__", "_abc_"))
            else:  # Methods that Python writes for a record differ between its versions.
                matters = not (generated and _is_generated(code.co_filename))
            if matters:
                content.append((name, member))
        return [self.describe(each) for each in content]

    def _is_library(self, name: str | None) -> bool:
        """Whether a module is installed code. Notes it on the one list or the other."""
        if name is None or name not in sys.modules:
            return False
        package = name.partition(".")[0]
        if name != "__main__" and package not in self._packages and is_installed(name):
            self.libraries.add(package)
            return True
        self.modules.add(name)
        return False


def is_installed(name: str) -> bool:
    """Whether an imported module is part of Python or of an installed package."""
    module = sys.modules[name]
    place = vars(module).get("__file__") or next(iter(vars(module).get("__path__", [])), None)
    if place is None:
        package = name.partition(".")[0]
        return package in sys.stdlib_module_names or (package != name and is_installed(package))
    return place.startswith(_STANDARD_LIBRARY) or any(
        folder in place for folder in ("site-packages", "dist-packages")
    )


def _is_generated(file_name: str) -> bool:
    return file_name == "<string>" or (
        file_name.startswith(_STANDARD_LIBRARY) and "site-packages" not in file_name
    )


def _array_digest(array: np.ndarray[Any, Any]) -> str:
    return bytes_digest(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)


def _pandas_content(table: Any) -> list[Any]:
    """Labels and values, which stay the same however pandas arranges its blocks."""
    columns = [table] if table.ndim == 1 else [column for _, column in table.items()]
    return [table.index.to_numpy(), *((c.name, repr(c.dtype), c.to_numpy()) for c in columns)]


def _pickled_state(value: Any) -> list[Any]:
    try:
        recipe = value.__reduce_ex__(4)
    except Exception:  # Locks, open files and ufuncs.
        return [getattr(value, "__name__", None), dict(getattr(value, "__dict__", {}))]
    if isinstance(recipe, str):
        return [recipe]
    return [*recipe[:3], *(list(items or ()) for items in recipe[3:5])]
