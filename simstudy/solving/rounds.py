"""Run all the searches together, in rounds of one runner."""

from collections import Counter, defaultdict
from collections.abc import Generator, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from simstudy.arrays import BoolArray, FloatArray, IntArray
from simstudy.design.choices import parse_choice
from simstudy.design.grid import Exclusion, apply_to_settings
from simstudy.errors import InputError
from simstudy.runner import Runner
from simstudy.solving.answer import Answer
from simstudy.solving.grain import grain
from simstudy.solving.points import More, Points
from simstudy.solving.question import Question
from simstudy.solving.search import Search
from simstudy.store.manifest import Manifest
from simstudy.summary import counts, kinds
from simstudy.summary.estimates import free_dims, summarise_store
from simstudy.summary.remarks import method_remarks
from simstudy.summary.stored import Stored


@dataclass
class Row:
    """The search for one method in one of the other conditions, and for one element of its output.

    Attributes
    ----------
    asked
        The replications that it has asked for at each value.
    n_done, n_failed
        At each of its points.
    """

    condition: int
    method: str
    element: dict[str, Any]
    asked: More
    answer: Answer | None = None
    search: Generator[More, Points, Answer] = field(init=False)
    points: Points = field(init=False)
    n_done: IntArray = field(init=False)
    n_failed: IntArray = field(init=False)


class Rounds:
    """Each method is computed only at the values that a search of it has asked for."""

    def __init__(self, runner: Runner, question: Question, exclude: Sequence[Exclusion]) -> None:
        _check_redo(runner, question.setting)
        self._runner, self._question = runner, question
        self._rules = [rule for rule in exclude if callable(rule)]
        self._measure = runner.blueprint.binding.measures[question.measure]
        chosen = runner.subset.chosen
        methods = [name for name in self._measure.methods or chosen if name in chosen]
        # Compared with itself, a reference meets no target.
        self._methods = [name for name in methods if name != self._measure.reference] or methods
        # Such a measure of one method depends on all the others.
        self._are_joint = self._measure.common or self._measure.kind is kinds.RANK
        self._number = 0
        self._places: dict[tuple[int, float], int] = {}
        self._wanted: dict[str, BoolArray] = {}
        self._so_far: Stored  # All that the rounds have computed.
        self._search = Search(
            question.axis, question.target, question.tolerance, runner.options.max_replications
        )

    def run(self) -> list[Row]:
        conditions = range(len(self._question.others))
        survey = self._search.survey()
        self._compute([Row(k, m, {}, survey) for k in conditions for m in self._methods])
        summary = self._summary(self._so_far, None)
        rows = [row for k in conditions for m in self._methods for row in self._rows(summary, k, m)]
        summaries = dict.fromkeys(self._methods, (summary, self._runner.counts))
        while True:
            for method in self._methods:
                waiting = [row for row in rows if row.method == method and row.answer is None]
                self._advance(waiting, *summaries[method])
            if not (going := [row for row in rows if row.answer is None]):
                return rows
            self._compute(going)
            for methods, sizes in self._alike_in_size(rows, {row.method for row in going}):
                found = self._summary(self._stored(sizes), None if self._are_joint else methods)
                summaries |= dict.fromkeys(methods, (found, sizes))

    def manifest(self) -> Manifest:
        """All that was tried."""
        manifest = self._runner.manifest
        methods = {}
        for name, method in manifest.methods.items():
            wanted = (manifest.replications > 0) & (name not in self._runner.subset.left_out)
            wanted &= self._wanted.get(name, True)
            cells = [cell if w else None for cell, w in zip(method.cells, wanted, strict=True)]
            methods[name] = replace(method, cells=cells)
        return replace(manifest, methods=methods)

    def remarks(self) -> list[str]:
        """What a run would say of how the measure treats each method."""
        name, stored = self._question.measure, Stored(self.manifest(), self._runner.store)
        summary = self._summary(stored, None).sel({"method": self._methods})
        return method_remarks(summary, {name: name}, {})

    def _rows(self, summary: xr.Dataset, condition: int, method: str) -> Iterable[Row]:
        """One for each element that has a value somewhere in the survey, or whose method fails."""
        places = [self._places[condition, value] for value in self._question.axis.survey()]
        column = self._runner.blueprint.design.visible.index(method)
        values = summary[self._question.measure]
        has_value = np.isfinite(values.to_numpy()[places, column]).any(axis=0)
        if not has_value.any() and summary["n_failed"].to_numpy()[places, column].any():
            has_value = ~has_value
        for index in np.argwhere(has_value):
            labels = zip(values.dims[2:], index, strict=True)
            element = {str(dim): summary[dim].to_numpy().tolist()[k] for dim, k in labels}
            row = Row(condition, method, element, Counter())
            row.search = self._search.run(partial(self._grain, row))
            row.asked = next(row.search)
            yield row

    def _grain(self, row: Row, value: float, other: float) -> float:
        """That of the measure's outputs; or if those are flags, of the method's other ones."""
        stored = self._so_far
        outputs = stored.shapes[row.method]
        own = [name for name in outputs if name in self._measure.returned.values()]
        alike = [name for name in outputs if set(stored.dims(row.method, name)) <= set(row.element)]
        for names in (own, alike):
            grains = [grain(self._read(row, n, value), self._read(row, n, other)) for n in names]
            if known := [each for each in grains if each is not None]:
                return min(known)
        return 0.0

    def _read(self, row: Row, output: str, value: float) -> FloatArray:
        """An output's replications at one of a row's values. Of pooled elements, the first."""
        stored, window = self._so_far, {}
        for dim in free_dims(stored, self._measure):
            k = list(stored.labels[dim]).index(row.element[dim])
            window[dim] = slice(k, k + 1)
        places, replications = [self._places[row.condition, value]], range(row.asked[value])
        values = stored.read(row.method, output, places, replications, window)
        return np.asarray(values.reshape(-1, values.shape[-1])[0])

    def _advance(self, rows: list[Row], summary: xr.Dataset, sizes: IntArray) -> None:
        """Tell each of a method's searches what it asked for, and hear what it wants next."""
        name, design = self._question.measure, self._runner.blueprint.design
        arrays = [summary[each].to_numpy() for each in (name, f"{name}_mcse", f"{name}_n")]
        done, failed = summary["n_done"].to_numpy(), summary["n_failed"].to_numpy()
        labels = {dim: summary[dim].to_numpy().tolist() for dim in summary[name].dims[2:]}
        for row in rows:
            values = sorted(row.asked)
            places = [self._places[row.condition, value] for value in values]
            at = places, design.visible.index(row.method)
            element = (labels[dim].index(label) for dim, label in row.element.items())
            index: Any = (*at, *element)
            value, mcse, n = (each[index] for each in arrays)
            row.asked = Counter(dict(zip(values, sizes[places].tolist(), strict=True)))
            row.points = Points.of(values, sizes[places], value, mcse, n, self._question.target)
            row.n_done, row.n_failed = done[at], failed[at]
            try:
                row.asked.update(row.search.send(row.points))
            except StopIteration as end:
                row.answer = end.value

    def _compute(self, rows: list[Row]) -> None:
        runner, question = self._runner, self._question
        asked = dict.fromkeys((row.condition, value) for row in rows for value in row.asked)
        if new := [each for each in asked if each not in self._places]:
            cases = [question.labels(k) | {question.setting: value} for k, value in new]
            self._places |= dict(zip(new, runner.add(cases), strict=True))
        design = runner.blueprint.design
        for name in design.visible:
            known = self._wanted.get(name, np.zeros(0, bool))
            self._wanted[name] = np.pad(known, (0, len(design.grid) - len(known)))
        for row in rows:
            places = [self._places[row.condition, value] for value in row.asked]
            runner.counts[places] = np.maximum(runner.counts[places], list(row.asked.values()))
            needed = {row.method, *self._measure.partners, *self._measure.given.values()}
            for method in design.visible:
                if method in needed or (self._are_joint and method in self._methods):
                    self._wanted[method][places] = True
        for rule in self._rules:
            is_excluded = apply_to_settings(rule, design.grid, {}, "An exclusion")
            runner.counts[np.array(is_excluded, dtype=bool)] = 0
        self._number += 1
        runner.compute(runner.counts, only=self._wanted, purpose=f"round {self._number}")
        self._so_far = self._stored(runner.counts)

    def _alike_in_size(
        self, rows: list[Row], methods: set[str]
    ) -> list[tuple[tuple[str, ...], IntArray]]:
        """Groups of methods, with the replications that they asked for themselves.

        A method uses no more than those, so that its answer does not depend on the other methods.
        """
        if self._are_joint:
            return [(tuple(self._methods), self._runner.counts)]
        sizes = {method: np.zeros_like(self._runner.counts) for method in sorted(methods)}
        for row in (row for row in rows if row.method in methods):
            places = [self._places[row.condition, value] for value in row.asked]
            own = sizes[row.method]
            own[places] = np.maximum(own[places], list(row.asked.values()))
        groups = defaultdict(list)
        for method, own in sizes.items():
            groups[own.tobytes()].append(method)
        return [
            (tuple(group), np.minimum(sizes[group[0]], self._runner.counts))
            for group in groups.values()
        ]

    def _stored(self, sizes: IntArray) -> Stored:
        return Stored(replace(self._runner.manifest, replications=sizes), self._runner.store)

    def _summary(self, stored: Stored, methods: tuple[str, ...] | None) -> xr.Dataset:
        measure = self._measure if methods is None else replace(self._measure, methods=methods)
        functions = self._runner.blueprint.binding.functions
        return summarise_store(
            stored, {self._question.measure: measure}, functions, counts.count(stored)
        )


def _check_redo(runner: Runner, setting: str) -> None:
    labels = runner.blueprint.design.grid.conditions.factors
    chosen = parse_choice(runner.options.redo or {}, labels)
    if named := chosen.keys() & {setting, "condition"}:
        raise InputError(
            f'--redo cannot choose by "{min(named)}", as the search decides which values of '
            f'"{setting}" there are. Name other factors or a method, or give all.'
        )
