"""A design ready to run: wired functions, a grid, and the identity of every result."""

import inspect
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from simstudy.design.conditions import Position
from simstudy.design.digest import digest
from simstudy.design.folder import StudyFolder
from simstudy.design.grid import RESERVED, Grid, apply_to_settings
from simstudy.design.program import CarriedLevels, Program, may_be_in_any_order
from simstudy.design.settings import Label, Setting, as_label
from simstudy.design.spellings import History, Speller
from simstudy.design.steps import Node, Step, check_supplied, find_defaults, wire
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


class Job(NamedTuple):
    """A cell, with the position and the levels of a condition that has it."""

    cell: Cell
    position: tuple[int, ...]
    levels: CarriedLevels


class Design:
    """A program and the conditions to run it in, which together decide a study's results."""

    def __init__(self, program: Program, grid: Grid, speller: Speller) -> None:
        self.program, self.grid, self.speller = program, grid, speller
        self.nodes, self.methods = program.nodes, program.methods
        self.visible = [name for name, node in self.methods.items() if not node.step.hidden]
        self._n_held = [len(levels) for levels in program.factors.values()]
        self._has_new_levels = self._n_held != [len(levels) for levels in grid.factors.values()]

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
        nodes, defaults = wire(steps, grid, batch_size), find_defaults(steps)
        functions = [inspect.unwrap(step.function) for step in steps.values()]
        files = {each.__code__.co_filename for each in functions if hasattr(each, "__code__")}
        home = StudyFolder(folder)
        speller = Speller(home, history, defaults, any_order=may_be_in_any_order(files))
        grid = speller.respell(grid)
        program = Program(
            nodes=nodes,
            defaults=defaults,
            constants=grid.constants,
            factors=grid.factors,
            seed=seed,
            batch_size=batch_size,
            folder=home,
            float_errors=np.geterr(),
            written=history.written,
        )
        return cls(program, grid, speller)

    def extended(self, cases: Sequence[Mapping[str, Any]]) -> tuple["Design", list[int]]:
        """The same program with more conditions, and their places among all."""
        grid, places = self.grid.extended(cases)
        for node in self.nodes.values():
            for name in set(node.settings) - self.program.defaults.keys():
                check_supplied(name, f"The {node.step}", grid)
        return Design(self.program, self.speller.respell(grid), self.speller), places

    def with_method(self, step: Step) -> "Design":
        steps = {name: node.step for name, node in self.nodes.items()} | {step.name: step}
        nodes = wire(steps, self.grid, self.program.batch_size)
        return Design(replace(self.program, nodes=nodes), self.grid, self.speller)

    def settings(self, position: Position) -> dict[str, Setting]:
        return {**self.program.defaults, **self.grid.settings(position)}

    def job(self, cell: Cell, position: tuple[int, ...]) -> Job:
        if not self._has_new_levels:
            return Job(cell, position, position)
        places = zip(position, self._n_held, self.grid.factors.values(), strict=True)
        return Job(cell, position, [k if k < n_held else own[k] for k, n_held, own in places])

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
                if not read:
                    hint = f"To read it, give a step or a method the parameter `{name}`."
                raise InputError(
                    f'No function or measure reads the setting "{name}". Remove it, or correct '
                    f"its name. {hint}"
                )

    @cached_property
    def cells(self) -> dict[str, list[Cell | None]]:
        """Each method's cell in each condition; None where it does not apply."""
        return {name: self._cells(node) for name, node in self.methods.items()}

    @cached_property
    def outlines(self) -> dict[str, str]:
        """For each of the cells' fingerprints, the same in outline."""
        outlines = {}
        for name, cells in self.cells.items():
            code = self.program.code(name, in_outline=True)
            for cell, position in zip(cells, self.grid.positions, strict=True):
                if cell is not None and cell.fingerprint not in outlines:
                    content = self.program.in_outline.content(self.read_by(name, position.tolist()))
                    outlines[cell.fingerprint] = digest(code, content, cell.labels)
        return outlines

    def read_by(self, name: str, position: Position) -> Iterable[Setting]:
        """The settings that a step reads, itself or through others."""
        return map(self.settings(position).__getitem__, self.nodes[name].reads)

    def _cells(self, node: Node) -> list[Cell | None]:
        name, code = node.step.name, self.program.code(node.step.name)

        def identify(position: Position) -> tuple[str, str]:
            settings = self.settings(position)
            read = [settings[each] for each in node.reads]
            return node.key(settings), self.program.exact.content(read) + "".join(
                s.detail for s in read
            )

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
                own = apply_to_settings(
                    step.when, self.grid, self.program.defaults, f"when= of the {step}"
                )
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
                raw = apply_to_settings(given, self.grid, self.program.defaults, place)
            distinct = {id(each): each for each in raw}
            parsed = {key: (dim, _parse_labels(each, place)) for key, each in distinct.items()}
            columns.append([parsed[id(each)] for each in raw])
        return list(zip(*columns, strict=True)) or [()] * len(self.grid)


def _parse_labels(given: Any, place: str) -> tuple[Label, ...]:
    if isinstance(given, str) or not hasattr(given, "__iter__"):
        raise InputError(f"{place} is {given!r}. Give a list of labels.")
    labels = tuple(map(as_label, given))
    if len(set(labels)) < len(labels):
        raise InputError(f"{place} has a label twice. Make the labels distinct.")
    return labels
