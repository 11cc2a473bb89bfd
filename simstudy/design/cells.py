"""A design ready to run: wired functions, a grid, and the identity of every result."""

import inspect
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from simstudy.design.digest import digest
from simstudy.design.fingerprint.digests import Digests, NamedFiles
from simstudy.design.fingerprint.outline import Outline
from simstudy.design.fingerprint.reach import OUR_FOLDER, Reach
from simstudy.design.fingerprint.source import mentions_sets, text_of
from simstudy.design.fingerprint.survey import Survey
from simstudy.design.folder import StudyFolder
from simstudy.design.grid import RESERVED, Grid, Position, apply_to_settings
from simstudy.design.settings import Label, Setting, as_label
from simstudy.design.spellings import History, Speller, named_settings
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
    float_errors
        What NumPy was told to do on a floating-point error, for the workers to do the same.
    spellings, borrowed
        As the `Speller` of its grid has them.
    written
        As in the `History` of its results folder.
    """

    nodes: Mapping[str, Node]
    grid: Grid
    defaults: Mapping[str, Setting]
    seed: int
    batch_size: int | None
    folder: StudyFolder
    float_errors: Mapping[str, Any]
    spellings: Mapping[str, str] = field(default_factory=dict)
    borrowed: frozenset[str] = frozenset()
    written: Mapping[str, str | None] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        steps: Mapping[str, Step],
        grid: Grid,
        seed: int,
        batch_size: int | None,
        folder: Path,
        history: History,
    ) -> "Design":
        nodes, defaults, home = (
            wire(steps, grid, batch_size),
            find_defaults(steps),
            StudyFolder(folder),
        )
        codes = (
            getattr(inspect.unwrap(step.function), "__code__", None) for step in steps.values()
        )
        any_order = _any_order({code.co_filename for code in codes if code})
        speller = Speller(home, history, any_order=any_order)
        return cls(
            nodes,
            speller.respell(grid, defaults),
            defaults,
            seed,
            batch_size,
            home,
            np.geterr(),
            speller.spellings,
            frozenset(speller.borrowed),
            history.written,
        )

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

    def block_size(self, method: str) -> int:
        """How many replications one call of a method gives."""
        return (self.batch_size or 1) if self.nodes[method].random else 1

    @cached_property
    def named_files(self) -> NamedFiles:
        return NamedFiles(self.folder, self.written)

    @cached_property
    def exact(self) -> Digests[Reach]:
        new_reach = partial(Reach, self._packages, self.folder)
        return Digests(self.nodes, self._all_settings, self.named_files, new_reach)

    @cached_property
    def in_outline(self) -> Digests[Outline]:
        new_reach = partial(
            Outline, self._packages, self.folder, any_order=_any_order(self.sources)
        )
        return Digests(self.nodes, self._all_settings, self.named_files, new_reach)

    def survey(self, method: str | None = None) -> Survey:
        """What the code of one method, or of all, holds at this moment."""
        survey = Survey(self._packages)
        for name in self.nodes[method].lineage if method else self.nodes:
            step = self.nodes[name].step
            survey.visit(name, step.function)
            for parameter, value in step.bind.items():
                survey.visit(parameter, value)
        for name, setting in [*self.defaults.items(), *named_settings(self.grid)]:
            if setting.opaque and (method is None or name in self.nodes[method].reads):
                survey.visit(name, setting.value)
        return survey

    @cached_property
    def sources(self) -> dict[str, str]:
        """The text of each of the user's files that the study reaches."""
        files = sorted({file for reach in self.exact.reaches for file in reach.files})
        bundled = ("studies", "conditions")
        own = [f for f in files if not f.startswith(OUR_FOLDER) or Path(f).parent.name in bundled]
        return {file: text for file in own if (text := text_of(file))}

    def code(self, method: str) -> str:
        """The first two thirds of the fingerprint of all a method's cells."""
        return self._code(method, self.exact)

    @cached_property
    def cells(self) -> dict[str, list[Cell | None]]:
        """Each method's cell in each condition; None where it does not apply."""
        return {name: self._cells(node) for name, node in self.methods.items()}

    @cached_property
    def outlines(self) -> dict[str, str]:
        """For each of the cells' fingerprints, the same in outline."""
        outlines = {}
        for name, cells in self.cells.items():
            code = self._code(name, self.in_outline)
            for cell, position in zip(cells, self.grid.positions, strict=True):
                if cell is not None and cell.fingerprint not in outlines:
                    content = self.in_outline.content(self.read_by(name, position.tolist()))
                    outlines[cell.fingerprint] = digest(code, content, cell.labels)
        return outlines

    def read_by(self, name: str, position: Position) -> Iterable[Setting]:
        """The settings that a step reads, itself or through others."""
        return map(self.settings(position).__getitem__, self.nodes[name].reads)

    def code_digest(self, parts: Mapping[str, str]) -> str:
        raising = sorted(kind for kind, action in self.float_errors.items() if action == "raise")
        return digest(*sorted(parts.items()), *raising)

    def _code(self, method: str, digests: Digests[Any]) -> str:
        lineage = [self.nodes[name] for name in self.nodes[method].lineage]
        draws = any(node.draws or node.batched or node.step.fixed for node in lineage)
        basis = digest(*([self.seed, self.batch_size, SCHEME] if draws else []))
        return f"{basis}-{self.code_digest(digests.code_parts(method))}"

    def _cells(self, node: Node) -> list[Cell | None]:
        name, code = node.step.name, self.code(node.step.name)

        def identify(position: Position) -> tuple[str, str]:
            settings = self.settings(position)
            read = [settings[each] for each in node.reads]
            return node.key(settings), self.exact.content(read) + "".join(s.detail for s in read)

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

    @property
    def _all_settings(self) -> list[Setting]:
        return [*self.defaults.values(), *(setting for _, setting in named_settings(self.grid))]

    @cached_property
    def _packages(self) -> frozenset[str]:
        """The packages that the study's own functions live in: its code, even if installed."""
        modules = (getattr(node.step.function, "__module__", "") for node in self.nodes.values())
        return frozenset(name.partition(".")[0] for name in modules if name) - {"functools"}


def _any_order(files: Iterable[str]) -> bool:
    """Whether some of the user's files make sets, so that a list of names may be in any order."""
    return any(mentions_sets(text_of(file)) for file in files if not file.startswith(OUR_FOLDER))


def _parse_labels(given: Any, place: str) -> tuple[Label, ...]:
    if isinstance(given, str) or not hasattr(given, "__iter__"):
        raise InputError(f"{place} is {given!r}. Give a list of labels.")
    labels = tuple(map(as_label, given))
    if len(set(labels)) < len(labels):
        raise InputError(f"{place} has a label twice. Make the labels distinct.")
    return labels
