"""A study with its seed settled and its declarations checked against each other."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from simstudy.arrays import IntArray
from simstudy.design.about import about
from simstudy.design.cells import Design
from simstudy.design.grid import Exclusion
from simstudy.report.specs import FigureSpec, TableSpec
from simstudy.store.manifest import Manifest
from simstudy.summary.binding import Binding, bind, measure_dims
from simstudy.summary.measure import Measure
from simstudy.summary.precision import Precision


@dataclass(frozen=True)
class Blueprint:
    """What a runner is given: the design, and what is to be made of its results.

    Attributes
    ----------
    purpose, exclusions, precision
        For the method section: the docstring of the study's file, the rules that dropped
        conditions, and what chose the replications.
    """

    name: str
    file: Path | None
    design: Design
    measures: Mapping[str, Measure]
    tables: Mapping[str, TableSpec]
    figures: Mapping[str, FigureSpec]
    _: KW_ONLY
    purpose: str | None = None
    exclusions: Sequence[Exclusion] = ()
    precision: Precision | None = None

    @cached_property
    def binding(self) -> Binding:
        return bind(self.measures, self.design)

    def check(self) -> None:
        self.design.check_all_read(self.binding.settings_read)
        dims = measure_dims(self.binding, self.design)
        settings = [*self.design.grid.names, *self.design.program.defaults]
        for spec in [*self.tables.values(), *self.figures.values()]:
            spec.check(dims, settings)
        _ = self.design.cells  # Working these out checks each method's labels and its `when`.

    def check_outputs(
        self, outputs: Mapping[str, set[str]], numeric: Mapping[str, set[str]]
    ) -> None:
        self.binding.check_outputs(self.design, outputs)
        self.binding.check_numbers(outputs, numeric)

    def manifest(self, replications: IntArray) -> Manifest:
        return Manifest.of(
            self.design,
            replications,
            name=self.name,
            file=self.file and str(self.file),
            truths=self.binding.truths,
            measures=self.binding.to_data(),
            tables={name: spec.to_data() for name, spec in self.tables.items()},
            figures={name: spec.to_data() for name, spec in self.figures.items()},
            about=self._about(),
        )

    def _about(self) -> dict[str, Any]:
        functions = {name: measure.function for name, measure in self.measures.items()}
        found = about(self.design, self.purpose, self.exclusions, functions)
        if (precision := self.precision) is not None:
            targets = {name: float(target) for name, target in precision.targets.items()}
            found["precision"] = vars(precision) | {"targets": targets}
        return found
