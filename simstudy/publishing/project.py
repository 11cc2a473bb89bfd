"""Find the files that a study is made of: its code, its design and its data."""

import ast
import glob
import os
import re
import sys
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import resolve_name
from itertools import chain
from pathlib import Path

from simstudy.design.folder import normal
from simstudy.design.program import Program

_LIBRARY_FOLDERS = {"site-packages", "dist-packages"}
_LONGEST_PATH, _MOST_PARTS = 255, 3
_WRITER = re.compile(r"save.*|to_.*|write.*")
# Formats that only compiled libraries open.
_UNOBSERVED = (".parquet", ".feather", ".arrow", ".h5", ".hdf5", ".nc", ".sav", ".duckdb")


@dataclass
class Project:
    """A study's files.

    Attributes
    ----------
    code
        What is always packed. Each file has the folder that it is imported from, if it is a module.
    libraries
        The installed packages that the code imports.
    texts
        Those in the code, which may name data files. `cases` are the ones that name the conditions.
    patterns
        For the files with computed names that no hook sees, such as "wave_*.parquet".
    looks_above
        Whether the code climbs out of its folder, as with `Path(__file__).parents[1]`.
    """

    file: Path
    code: dict[Path, Path | None] = field(default_factory=dict)
    libraries: set[str] = field(default_factory=set)
    texts: set[str] = field(default_factory=set)
    cases: set[str] = field(default_factory=set)
    patterns: set[str] = field(default_factory=set)
    looks_above: bool = False

    @classmethod
    def of(cls, file: Path, program: Program) -> "Project":
        """Imports are read from the text, as a fingerprint knows only those that a step uses."""
        project = cls(normal(file))
        project._add(file, None, "")
        if file.suffix.lower() == ".toml":
            design = tomllib.loads(file.read_text(encoding="utf-8-sig"))
            if design["study"].endswith(".py"):
                project._add(file.parent / design["study"], None, "")
            else:
                project._follow(design["study"])
            if isinstance(design.get("cases"), str):
                project.cases.add(Path(design["cases"]).name)
        for reach in program.reaches:
            project.libraries |= reach.libraries
            for name in reach.modules - {"__main__"}:
                project._follow(name)
        for function in program.foreign:
            project.code |= {normal(Path(name)): None for name in function.sources}
        return project

    def add_module(self, file: Path) -> None:
        """One that was imported by a computed name."""
        homes = filter(file.is_relative_to, (normal(Path(each)) for each in sys.path))
        home = max(homes, key=lambda each: len(each.parts), default=None)
        self._add(file, home, ".".join(file.relative_to(home).parent.parts) if home else "")

    def named_files(self) -> Iterator[Path]:
        """The files that texts in the code name. No hook sees a compiled library open them."""
        folders = {Path.cwd(), *(file.parent for file in self.code)}
        if self.looks_above:
            folders.add(self.file.parent.parent)
        # A path is often put together, as in ROOT / "data" / "raw" / "panel.parquet".
        parts = [text for text in self.texts if text.strip("./\\")]
        for _ in range(_MOST_PARTS):
            joined = (folder / part for folder in folders for part in parts)
            folders |= set(map(normal, filter(os.path.isdir, joined)))
        for folder in folders:
            matches = (glob.glob(each, root_dir=folder) for each in self.patterns)  # noqa: PTH207
            paths = (folder / name for name in chain(self.texts, *matches))
            yield from map(normal, filter(os.path.isfile, paths))  # Path's raises for odd text.

    def _add(self, file: Path, home: Path | None, package: str) -> None:
        if (file := normal(file)) in self.code:
            return
        self.code[file] = home
        if file.suffix.lower() != ".py":
            return
        with suppress(SyntaxError):  # In a module that is named, but never imported.
            nodes = list(ast.walk(ast.parse(file.read_bytes())))
            saved = {part for node in nodes for part in _destinations(node)}
            for node in nodes:
                if node not in saved:
                    self._read(node, package)

    def _read(self, node: ast.AST, package: str) -> None:
        match node:
            case ast.Import(names):
                for each in names:
                    self._follow(each.name)
            case ast.ImportFrom(module, names, level):
                with suppress(ImportError):
                    module = resolve_name("." * level + (module or ""), package)
                    for each in names:
                        self._follow(f"{module}.{each.name}")
            case ast.keyword("cases"):
                self.cases.update(Path(text).name for text in _texts(node))
            case (
                ast.Constant("..")
                | ast.Attribute(_, "parents")
                | ast.Attribute(ast.Attribute(_, "parent"), "parent")
            ):
                self.looks_above = True
            case ast.Constant():
                self.texts.update(_texts(node))
            case ast.JoinedStr() if (pattern := _pattern(node)).endswith(_UNOBSERVED):
                self.patterns.add(pattern.removeprefix("*/"))

    def _follow(self, name: str) -> None:
        """Add a module of the user's and the packages above it, without running any."""
        parts = name.split(".")
        if parts[0] in sys.stdlib_module_names or parts[0] == "simstudy":
            return
        places: list[str] | None = None
        for depth in range(1, len(parts) + 1):
            module = ".".join(parts[:depth])
            if (spec := _find(module, places)) is None:
                return
            file = Path(spec.origin) if spec.has_location and spec.origin else None
            if file and _LIBRARY_FOLDERS.intersection(file.parts):
                self.libraries.add(parts[0])
                return
            is_package = spec.submodule_search_locations is not None
            if file:
                home = normal(file).parents[depth if is_package else depth - 1]
                self._add(file, home, module if is_package else module.rpartition(".")[0])
            if not is_package:
                return
            places = list(spec.submodule_search_locations or ())


def _find(module: str, places: list[str] | None) -> ModuleSpec | None:
    # Within a package it goes by its last part, or a namespace would look for its parent.
    name = module.rpartition(".")[2]
    finders = sys.meta_path if places is None else [PathFinder]
    specs = (finder.find_spec(name, places) for finder in finders)
    return next(filter(None, specs), None)


def _destinations(node: ast.AST) -> Iterator[ast.AST]:
    """The parts of a call that say where it writes, as in `table.save("table1.tex")`."""
    match node:
        case ast.Call(ast.Attribute(path, "write_text" | "write_bytes")):
            yield from ast.walk(path)
        case ast.Call(ast.Attribute(attr=name), [path, *_]) if _WRITER.fullmatch(name):
            if not any(isinstance(each, ast.Call) for each in ast.walk(path)):
                yield from ast.walk(path)
        case ast.Call(ast.Name("open"), [path, ast.Constant("w" | "wb" | "a"), *_]):
            yield from ast.walk(path)


def _pattern(text: ast.JoinedStr) -> str:
    parts = (each.value if isinstance(each, ast.Constant) else None for each in text.values)
    return "".join(glob.escape(part) if isinstance(part, str) else "*" for part in parts)


def _texts(node: ast.AST) -> Iterator[str]:
    for each in ast.walk(node):
        text = each.value if isinstance(each, ast.Constant) else None
        if isinstance(text, str) and 0 < len(text) < _LONGEST_PATH:
            yield text
