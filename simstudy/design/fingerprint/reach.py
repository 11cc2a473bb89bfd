"""Fingerprint a value together with all the user's code and data that it reaches.

Installed libraries are not entered, and neither are simstudy's own numerics. Their names are noted,
so that their versions can be recorded.
"""

import dataclasses
import importlib
import os
import pickle
import re
import sys
import sysconfig
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from simstudy.design.digest import digest
from simstudy.design.fingerprint.contents import ATOMS, contents, is_incidental
from simstudy.design.fingerprint.source import global_paths, inner_imports, normal_form, strings
from simstudy.design.folder import StudyFolder
from simstudy.design.foreign import Foreign

Namespace = dict[str, Any]

_DYNAMIC_LOOKUPS = {("globals",), ("eval",), ("exec",), ("sys", "modules")}
_NOTEBOOK_NAMES = {"In", "Out", "exit", "quit", "get_ipython", "open"}
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
OUR_FOLDER = f"{Path(__file__).parents[2]}{os.sep}"
STUDY_MODULE = "__study__"  # What a study's file is loaded as.
_WORD = re.compile(r"(?<![\w.])[^\W\d]\w*")
_CALLED_WORD = re.compile(r"(?<![\w.])[^\W\d]\w*(?=[\w.]*\()")


class Reach:
    """Everything that some values depend on, as named parts with a digest each.

    Parameters
    ----------
    packages
        Packages that count as the user's code even where they are installed like a library.
    folder
        The study's folder. Paths count from there, so that it can be moved.

    Attributes
    ----------
    namespaces
        The globals of the user's functions, by id.
    named
        The globals that are reached by name alone, which pickling a function would leave behind.
    foreign
        The functions and values of other languages, by id.
    """

    def __init__(
        self, packages: frozenset[str] = frozenset(), folder: StudyFolder | None = None
    ) -> None:
        self.parts: dict[str, str] = {}
        self.libraries: set[str] = set()
        self.modules: set[str] = set()
        self.files: set[str] = set()
        self.inner_imports: set[str] = set()
        self.namespaces: dict[int, Namespace] = {}
        self.named: list[tuple[Namespace, str]] = []
        self.foreign: dict[int, Foreign] = {}
        self._packages, self._folder = packages | {"simstudy"}, folder
        self._labels: dict[Hashable, str] = {}
        self._name_counts: Counter[str] = Counter()
        self._words: set[str] = set()
        # Each object is kept with its text, since an id is unique only while its object lives.
        self._described: dict[int, tuple[object, str]] = {}
        self._depth = 0

    def fingerprint(self, value: object, namespaces: Iterable[Namespace] = ()) -> str:
        """A digest of a value and its parts, with the globals that any formula in it names.

        A formula ("y ~ scale(x)") or a query ("x < @CUT") is looked up in the namespaces of the
        functions reached, and in those given.
        """
        text = self.describe(value)
        self.namespaces |= {id(each): each for each in namespaces}
        n_parts = None
        while n_parts != len(self.parts):  # What is found may hold further formulas.
            n_parts = len(self.parts)
            for namespace in list(self.namespaces.values()):
                for name in sorted(self._words & namespace.keys()):
                    # A lower-case array is a notebook's own x or y, not the formula's column.
                    found = namespace[name]
                    if callable(found) or type(found) in {*ATOMS, ModuleType} or name.isupper():
                        self._named(namespace, name)
        return digest(text, *sorted(self.parts.items()))

    def describe(self, value: Any) -> str:
        """Text that changes when the value does. Code appears by name, and goes into `parts`."""
        if type(value) is str:
            self._words |= formula_words(value)
            return self._atom(self._folder.without_prefix(value) if self._folder else value)
        if type(value) in ATOMS:
            return self._atom(value)
        if isinstance(value, ModuleType):
            return self._module(value)
        if isinstance(value, type | FunctionType):
            return self._definition(value)
        if isinstance(value, BuiltinFunctionType) and self._is_library(value.__module__):
            return _public_name(value)
        if Foreign in type(value).__mro__:
            return self._foreign(value)
        if id(value) not in self._described:
            self._described[id(value)] = value, f"<cycle {self._depth}>"
            self._depth += 1
            kind = type(value)
            inside = self._inside(value)
            self._depth -= 1
            name = "" if is_incidental(value) else self._definition(kind)
            self._described[id(value)] = value, digest(name, *inside)
        return self._described[id(value)][1]

    def _foreign(self, value: Foreign) -> str:
        self.foreign[id(value)] = value
        for name, content in self._foreign_parts(value).items():
            self._part(name, (name, content), partial(list, [content]))
        return value.description

    def _foreign_parts(self, value: Foreign) -> Mapping[str, str]:
        return value.parts

    def _atom(self, value: object) -> str:
        return repr(value)

    def _inside(self, value: Any) -> list[str]:
        if type(value) in (set, frozenset):
            return sorted(map(self.describe, value))
        if isinstance(value, np.ufunc):  # Most do not say which library they are from.
            with suppress(pickle.PicklingError):  # One made by frompyfunc is from none.
                self._is_library(pickle.whichmodule(value, value.__name__))  # type: ignore[attr-defined]
        found = contents(value, of_library=self._is_library(type(value).__module__))
        return [self.describe(each) for each in found]

    def _code(self, code: CodeType) -> str:
        return normal_form(code)

    def _definition(self, value: type | FunctionType) -> str:
        # A user's function can bear a library's name through functools.wraps.
        namespace = {} if isinstance(value, type) else value.__globals__
        homes = value.__module__, namespace.get("__name__", "builtins")
        is_local = "<locals>" in value.__qualname__
        if all(map(self._is_library, homes)) and not is_local:
            return _public_name(value)
        if all(is_numerics(name) or name == "builtins" for name in homes) and not is_local:
            return value.__name__
        self._described[id(value)] = value, ""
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
        content.append(self._code(code))
        self.files.add(code.co_filename)
        if not code.co_filename.startswith(OUR_FOLDER):
            self.namespaces[id(namespace)] = namespace
            self._words.update(*map(formula_words, strings(code) - {function.__doc__}))
        for name, *path in global_paths(code):
            if (name, *path[:1]) in _DYNAMIC_LOOKUPS:
                content += [self._named(namespace, each) for each in _own_names(namespace)]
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

    def _global(self, namespace: Namespace, name: str, attributes: list[str]) -> str:
        value = namespace[name]
        if isinstance(value, ModuleType) and attributes and not self._is_library(value.__name__):
            return self._attribute(value, attributes[0], attributes[1:])
        if isinstance(value, ModuleType | type | FunctionType):
            return self.describe(value)
        return self._part(name, (id(namespace), name), lambda: [self.describe(value)])

    def _named(self, namespace: Namespace, name: str) -> str:
        def content() -> list[str]:
            self.named.append((namespace, name))
            return [self._global(namespace, name, [])]

        return self._part(f"the name {name}", ("named", id(namespace), name), content)

    def _attribute(self, module: ModuleType, name: str, attributes: list[str]) -> str:
        if name in vars(module):
            return self._global(vars(module), name, attributes)
        return self.describe(getattr(module, name, None))

    def _module(self, module: ModuleType) -> str:
        if self._is_library(module.__name__) or is_numerics(module.__name__):
            return module.__name__
        namespace = vars(module)

        def content() -> list[str]:
            names = sorted(name for name in namespace if not name.startswith("__"))
            return [f"{name}={self._global(namespace, name, [])}" for name in names]

        return self._part(module.__name__, id(module), content)

    def _class(self, kind: type) -> list[str]:
        content: list[Any] = [kind.__bases__]
        generated = dataclasses.is_dataclass(kind) or issubclass(kind, tuple)
        if dataclasses.is_dataclass(kind):
            content += [(f.name, f.default, f.default_factory) for f in dataclasses.fields(kind)]
        for name, member in self._members(kind):
            code = getattr(getattr(member, "__wrapped__", member), "__code__", None)
            if code is None:
                matters = not name.startswith(("__", "_abc_"))
            else:  # Methods that Python writes for a record differ between its versions.
                matters = not (generated and _is_generated(code.co_filename))
            if matters:
                content.append((name, member))
        return [self.describe(each) for each in content]

    def _members(self, kind: type) -> list[tuple[str, Any]]:
        # From Python 3.14 on, annotations are kept in a function.
        return sorted(each for each in vars(kind).items() if not each[0].startswith("__annotate"))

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


def formula_words(text: str) -> set[str]:
    """The names that text may refer to, if it is a model formula, a term of one, or a query."""
    if "~" in text or "@" in text:
        return set(_WORD.findall(text))
    return set(_CALLED_WORD.findall(text)) if "(" in text else set()


def is_numerics(name: str | None) -> bool:
    """Whether a module is simstudy's own, but no bundled study."""
    package, _, rest = (name or "").partition(".")
    return package == "simstudy" and not rest.startswith(("studies", "conditions"))


def is_installed(name: str) -> bool:
    """Whether an imported module is part of Python or of an installed package."""
    if name == STUDY_MODULE:  # No other process can import it, wherever its file lies.
        return False
    module = sys.modules[name]
    place = vars(module).get("__file__") or next(iter(vars(module).get("__path__", [])), None)
    if place is None:
        package = name.partition(".")[0]
        return package in sys.stdlib_module_names or (package != name and is_installed(package))
    return place.startswith(_STANDARD_LIBRARY) or any(
        folder in place for folder in ("site-packages", "dist-packages")
    )


def _own_names(namespace: Namespace) -> list[str]:
    """The globals that a lookup by a computed name may find, less a notebook's own history."""
    return sorted(
        name
        for name, value in namespace.items()
        if not re.fullmatch(r"__.*|_+|_i*\d*|_[dio]h", name)
        and not (name in _NOTEBOOK_NAMES and "get_ipython" in namespace)
        and not is_incidental(value)
    )


def _public_name(value: Any) -> str:
    """A library's name for something, less the private modules that change between releases."""
    first, *rest = value.__module__.split(".")
    return ".".join([first, *(each for each in rest if each[0] != "_"), value.__qualname__])


def _is_generated(file_name: str) -> bool:
    return file_name == "<string>" or (
        file_name.startswith(_STANDARD_LIBRARY) and "site-packages" not in file_name
    )
