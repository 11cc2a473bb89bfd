"""What a user has declared in a study, and the checks on each further declaration."""

import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from simstudy.design.declared import DeclaredConditions
from simstudy.design.grid import Grid
from simstudy.design.steps import Step, find_defaults
from simstudy.design.variants import methods_named, with_variants
from simstudy.errors import InputError
from simstudy.report.specs import FigureSpec, TableSpec
from simstudy.summary import binding
from simstudy.summary.measure import Measure


@dataclass(frozen=True)
class Declarations:
    """The parts of a study, by name.

    Attributes
    ----------
    varied
        For each method, the levels of its tuning parameters, if it has any.
    declared_in
        For each kind and name, the execution count of the notebook cell that declared it.
    """

    conditions: DeclaredConditions
    grid: Grid
    steps: dict[str, Step] = field(default_factory=dict)
    varied: dict[str, Mapping[str, Any] | None] = field(default_factory=dict)
    measures: dict[str, Measure] = field(default_factory=dict)
    tables: dict[str, TableSpec] = field(default_factory=dict)
    figures: dict[str, FigureSpec] = field(default_factory=dict)
    declared_in: dict[tuple[str, str], int | None] = field(default_factory=dict)

    def add_step(
        self,
        function: Callable[..., Any],
        name: str | None,
        vary: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> None:
        if not callable(function):
            raise InputError(
                f'A step is a function, not {function!r}. To name one, use name="...".'
            )
        name = name or str(getattr(function, "__name__", "<lambda>"))
        if name in ("<lambda>", "rng", "batch_size"):
            raise InputError(f'{function!r} needs a name of its own. Give it one with name="...".')
        if not self._redefines("step", name) and name in self.steps:
            raise InputError(f'The study already has a step or method "{name}". Use name="...".')
        self.steps[name], self.varied[name] = Step(name, function, **options), vary

    def add_measure(self, name: str, measure: Measure) -> None:
        others = self.measures.keys() - ({name} if self._redefines("measure", name) else set())
        if _columns([name]) & _columns(others):
            raise InputError(f'The measure "{name}" clashes with an earlier one. Rename it.')
        self.measures[name] = measure

    def with_conditions(
        self, conditions: DeclaredConditions, varied: Mapping[str, Mapping[str, Any]]
    ) -> "Declarations":
        """A copy that can be added to without changing this one."""
        return replace(
            self,
            conditions=conditions,
            grid=conditions.grid(),
            steps=dict(self.steps),
            varied={**self.varied, **varied},
            measures=dict(self.measures),
            tables=dict(self.tables),
            figures=dict(self.figures),
        )

    def expanded(self) -> tuple[dict[str, Step], dict[str, Measure]]:
        """The steps and measures as they are run: with variants, and steps that record truths."""
        steps = with_variants(self.steps, self.varied)
        settings = [*self.grid.names, *find_defaults(steps)]
        measures = {}
        for name, declared in self.measures.items():
            measure = binding.with_outputs(name, declared, settings)
            if measure.methods:
                measure = replace(measure, methods=tuple(methods_named(measure.methods, steps)))
            measures[name] = measure
        return steps | binding.recorders(measures, steps), measures

    def _redefines(self, kind: str, name: str) -> bool:
        """Whether a notebook declared this name in an earlier run of a cell, and so replaces it."""
        shell = "IPython" in sys.modules and sys.modules["IPython"].get_ipython()
        cell = shell.execution_count if shell else None
        earlier = self.declared_in.get((kind, name), cell)
        self.declared_in[kind, name] = cell
        return bool(earlier != cell)


def _columns(measures: Iterable[str]) -> set[str]:
    return {name + end for name in measures for end in ("", "_mcse", "_n")}
