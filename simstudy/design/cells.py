"""A design ready to run: wired functions, a grid, and the identity of every result."""

import inspect
import linecache
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from simstudy.design.digest import digest
from simstudy.design.files import file_digests
from simstudy.design.fingerprint import OUR_FOLDER, Reach, formula_words
from simstudy.design.grid import RESERVED, Grid, Position, apply_to_settings
from simstudy.design.settings import Label, Setting, as_label
from simstudy.design.steps import Node, Step, find_defaults, wire
from simstudy.design.streams import SCHEME
from simstudy.errors import InputError, suggest

Labels = tuple[tuple[str, tuple[Label, ...]], ...]


class Cell(NamedTuple):
    """One method under one value of the settings that it reads. Conditions may share a cell.

    Attributes
    ----------
    settings
        Those settings, as canonical JSON.
    fingerprint
        All else that decides the results, as "basis-code-content": the seed, batch size and
        stream scheme; the method's code and its steps'; and any files or code among the settings.
    labels
        The labels of each output dimension that has them.
    """

    method: str
    settings: str
    fingerprint: str
    labels: Labels


@dataclass(frozen=True)
class Design:
    """What decides a study's results.

    Attributes
    ----------
    folder
        Where the study's file is.
    float_errors
        What NumPy was told to do on a floating-point error, for the workers to do the same.
    """

    nodes: Mapping[str, Node]
    grid: Grid
    defaults: Mapping[str, Setting]
    seed: int
    batch_size: int | None
    folder: Path
    float_errors: Mapping[str, Any]

    @classmethod
    def of(
        cls, steps: Mapping[str, Step], grid: Grid, seed: int, batch_size: int | None, folder: Path
    ) -> "Design":
        nodes = wire(steps, grid, batch_size)
        return cls(nodes, grid, find_defaults(steps), seed, batch_size, folder, np.geterr())

    @property
    def methods(self) -> dict[str, Node]:
        return {name: node for name, node in self.nodes.items() if node.step.recorded}

    def settings(self, position: Position) -> dict[str, Setting]:
        return {**self.defaults, **self.grid.settings(position)}

    def check_all_read(self, by_measures: set[str]) -> None:
        """Refuse a setting that nothing reads: most often its name is mistyped."""
        read = set(by_measures)
        for node in self.nodes.values():
            read.update(node.settings)
            for function in filter(callable, [node.step.when, *node.step.coords.values()]):
                read.update(inspect.signature(function).parameters)
        read_factors = {self.grid.suppliers.get(name) for name in read}
        for name in self.grid.names:
            if name not in read and not (name in self.grid.factors and name in read_factors):
                hint = suggest(name, sorted(read - set(self.grid.names)) or sorted(read))
                raise InputError(
                    f'No function or measure reads the setting "{name}". Remove it, or correct '
                    f"its name. {hint}"
                )

    @cached_property
    def home(self) -> str:
        return f"{self.folder.as_posix().rstrip('/')}/"

    def key(self, node: Node, settings: Mapping[str, Setting]) -> str:
        """The settings that decide a step's value, the same wherever the study's folder is."""
        return self.relative(node.key(settings))

    def relative(self, text: str) -> str:
        return text.replace(f'"{self.home}', '"')

    def block_size(self, method: str) -> int:
        """How many replications one call of a method gives."""
        return (self.batch_size or 1) if self.nodes[method].random else 1

    @cached_property
    def reaches(self) -> dict[str, Reach]:
        """What each step's own function depends on."""
        reaches = {}
        for name, node in self.nodes.items():
            step = node.step
            reach = reaches[name] = Reach(self._packages, self.home)
            ranks = {output: len(dims) for output, dims in sorted(step.dims.items())}
            declared = [step.function, sorted(step.bind.items()), step.fixed, ranks, node.inputs]
            files = list(file_digests([*step.bind.values()], self.folder))
            reach.fingerprint(declared)
            reach.parts[f"the declaration of {name}"] = reach.describe([declared, files])
        return reaches

    @property
    def all_reaches(self) -> list[Reach]:
        """What the steps depend on, and what the code and formulas among the settings do."""
        return [*self.reaches.values(), *(reach for _, reach in self._contents.values() if reach)]

    def code_parts(self, method: str) -> dict[str, str]:
        """A digest of each function, class and constant that decides a method's results."""
        return {
            f"{step}: {part}": value
            for step in self.nodes[method].lineage
            for part, value in self.reaches[step].parts.items()
        }

    @cached_property
    def sources(self) -> dict[str, str]:
        """The text of each of the user's files that the study reaches."""
        files = sorted({file for reach in self.all_reaches for file in reach.files})
        own = [f for f in files if not f.startswith(OUR_FOLDER) or Path(f).parent.name == "studies"]
        return {file: text for file in own if (text := "".join(linecache.getlines(file)))}

    def code(self, method: str) -> str:
        """The first two thirds of the fingerprint of all a method's cells."""
        node = self.nodes[method]
        draws = any(self.nodes[name].draws or self.nodes[name].batched for name in node.lineage)
        basis = digest(*([self.seed, self.batch_size, SCHEME] if draws else []))
        raising = sorted(kind for kind, action in self.float_errors.items() if action == "raise")
        return f"{basis}-{digest(*sorted(self.code_parts(method).items()), *raising)}"

    @cached_property
    def cells(self) -> dict[str, list[Cell | None]]:
        """Each method's cell in each condition; None where it does not apply."""
        return {name: self._cells(node) for name, node in self.methods.items()}

    def _cells(self, node: Node) -> list[Cell | None]:
        name, code = node.step.name, self.code(node.step.name)
        contents = self._contents

        def identify(position: Position) -> tuple[str, str]:
            settings = self.settings(position)
            content = [contents.get(id(settings[each]), ("",))[0] for each in node.reads]
            return self.key(node, settings), "".join(content)

        fingerprints: dict[tuple[str, Labels], str] = {}
        cells: list[Cell | None] = []
        for (key, content), labels, applies in zip(
            self.grid.per_condition(node.reads, identify),
            self._labels(node),
            self._applies(node),
            strict=True,
        ):
            if (content, labels) not in fingerprints:
                # Labels count, since an output is checked against them and put in their order.
                fingerprints[content, labels] = f"{code}-{digest(content, labels)[:12]}"
            cells.append(
                Cell(name, key, fingerprints[content, labels], labels) if applies else None
            )
        return cells

    def _applies(self, node: Node) -> list[bool]:
        applies = [True] * len(self.grid)
        for step in (self.nodes[name].step for name in node.lineage):
            if step.when is not None:
                own = apply_to_settings(step.when, self.grid, self.defaults, f"when= of the {step}")
                applies = [bool(a and b) for a, b in zip(applies, own, strict=True)]
        return applies

    def _labels(self, node: Node) -> list[Labels]:
        step = node.step
        dims = [dim for each in step.dims.values() for dim in each]
        for dim in dims:
            if dim in (*RESERVED, *self.grid.factors):
                raise InputError(
                    f'The {step} has a dimension "{dim}", which is a factor or a reserved name. '
                    "Call it something else."
                )
        for other in (each.step for each in self.methods.values() if not each.step.hidden):
            for dim in (other.coords.keys() - step.coords.keys()) & set(dims):
                raise InputError(
                    f'The {other} labels "{dim}", but the {step} does not, so they cannot be '
                    "lined up. Give coords to both."
                )
        columns = []
        for dim, given in step.coords.items():
            place = f'coords["{dim}"] of the {step}'
            if dim not in dims:
                raise InputError(f"{place} is not one of its dims. {suggest(dim, dims)}")
            raw = [given] * len(self.grid)
            if callable(given):
                raw = apply_to_settings(given, self.grid, self.defaults, place)
            distinct = {id(each): each for each in raw}
            parsed = {key: (dim, _parse_labels(each, place)) for key, each in distinct.items()}
            columns.append([parsed[id(each)] for each in raw])
        return list(zip(*columns, strict=True)) or [()] * len(self.grid)

    @cached_property
    def _contents(self) -> dict[int, tuple[str, Reach | None]]:
        """By id, a digest for each setting whose text is not the whole of it."""
        namespaces = [each for reach in self.reaches.values() for each in reach.namespaces.values()]
        names = set().union(*namespaces)
        contents = {}
        for setting in self._all_settings():
            content, reach = list(file_digests(setting.value, self.folder)), None
            if setting.partial or formula_words(repr(setting.value)) & names:
                reach = Reach(self._packages, self.home)
                fingerprint = reach.fingerprint(setting.value, namespaces)
                if setting.partial or reach.parts:
                    content.append(fingerprint)
            if content:
                contents[id(setting)] = digest(*content), reach
        return contents

    def _all_settings(self) -> Iterator[Setting]:
        yield from self.defaults.values()
        yield from self.grid.constants.values()
        for levels in self.grid.factors.values():
            for level in levels:
                yield from level.settings.values()

    @cached_property
    def _packages(self) -> frozenset[str]:
        """The packages that the study's own functions live in: its code, even if installed."""
        modules = (getattr(node.step.function, "__module__", "") for node in self.nodes.values())
        return frozenset(name.partition(".")[0] for name in modules if name) - {"functools"}


def _parse_labels(given: Any, place: str) -> tuple[Label, ...]:
    if isinstance(given, str) or not hasattr(given, "__iter__"):
        raise InputError(f"{place} is {given!r}. Give a list of labels.")
    labels = tuple(map(as_label, given))
    if len(set(labels)) < len(labels):
        raise InputError(f"{place} has a label twice. Make the labels distinct.")
    return labels
