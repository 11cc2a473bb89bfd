"""Run only some of a study's methods. The folder goes on showing all of them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from simstudy.arrays import IntArray
from simstudy.blueprint import Blueprint
from simstudy.design.cells import Cell
from simstudy.design.choices import parse_methods
from simstudy.errors import InputError
from simstudy.store.store import Store
from simstudy.summary.binding import recorder_name
from simstudy.summary.formulas import Estimate
from simstudy.summary.measure import Measure
from simstudy.words import first_few


@dataclass(frozen=True)
class Subset:
    """The methods that a run computes.

    Attributes
    ----------
    left_out
        The others, with the hidden ones that record steps for them alone.
    """

    blueprint: Blueprint
    chosen: list[str]
    left_out: frozenset[str]

    @classmethod
    def of(cls, blueprint: Blueprint, given: str | Sequence[str] | None) -> "Subset":
        nodes, visible = blueprint.design.nodes, blueprint.design.visible
        chosen = visible if given is None else parse_methods(given, visible)
        # A method may be the input of a chosen one. It is then called, but not stored.
        uncalled = set(visible) - {step for name in chosen for step in nodes[name].lineage}
        recorders = {
            recorder_name(measure, str(path))
            for measure in blueprint.binding.measures.values()
            if set(measure.methods or chosen) & set(chosen)
            for path in (*measure.given.values(), measure.where)
        }
        needed = {
            each for each in recorders & nodes.keys() if not uncalled & {*nodes[each].lineage}
        }
        left_out = () if given is None else blueprint.design.methods.keys() - {*chosen, *needed}
        return cls(blueprint, chosen, frozenset(left_out))

    @property
    def others(self) -> list[str]:
        """The user's own methods that are left out."""
        return [name for name in self.blueprint.design.visible if name in self.left_out]

    def cells_to_redo(self, cells: set[Cell]) -> set[Cell]:
        """Only what this run computes again may be discarded."""
        own = {cell for cell in cells if cell.method not in self.left_out}
        if cells and not own:
            raise InputError(
                "--redo chooses only methods that --methods leaves out. Name them too."
            )
        return own

    def check_targets(self, names: Iterable[str], purpose: str) -> None:
        """Refuse to size a run by a measure that it cannot compute."""
        for name in names:
            measure = self.blueprint.binding.measures[name]
            lacking = self._awaited_by(measure)
            if measure.methods and self.left_out >= set(measure.methods):
                lacking = list(measure.methods)
            if lacking:
                raise InputError(
                    f'{purpose}: the measure "{name}" needs {_quoted(lacking)}, which --methods '
                    "leaves out. Add that."
                )

    def own_part(self, estimates: Mapping[str, Estimate]) -> dict[str, Estimate]:
        """Without the other methods, whatever the store holds of them."""
        own = [name in self.chosen for name in self.blueprint.design.visible]
        return {name: Estimate._make(a[:, own] for a in each) for name, each in estimates.items()}

    def stored_counts(self, store: Store) -> IntArray:
        """The replications that the other methods have in each condition."""
        design = self.blueprint.design
        counts = np.zeros(len(design.grid), np.int64)
        for name in self.others:
            spans = [store.spans(cell) if cell else [] for cell in design.cells[name]]
            counts = np.maximum(counts, [max((s.stop for s in own), default=0) for own in spans])
        return counts

    def remarks(self, unfinished: set[str]) -> Iterator[str]:
        """What remains to be done, given the methods that lack replications."""
        if not (waiting := [name for name in self.others if name in unfinished]):
            return
        yield f"Not run, as asked: {_quoted(waiting)}. A run without --methods adds them."
        for name, measure in self.blueprint.binding.measures.items():
            if lacking := [each for each in self._awaited_by(measure) if each in waiting]:
                yield f'The measure "{name}" rests on {_quoted(lacking)}, so it is not final.'

    def _awaited_by(self, measure: Measure) -> list[str]:
        """The other methods that a measure needs for its values of the chosen ones."""
        design = self.blueprint.design
        if not set(measure.methods or self.chosen) & set(self.chosen):
            return []
        needed = {measure.reference, *measure.given.values()}
        if measure.common:
            needed.update(measure.methods or design.visible)
        for path in (*measure.given.values(), measure.where):
            if (recorder := recorder_name(measure, str(path))) in self.left_out:
                needed.update(design.nodes[recorder].lineage)
        return [name for name in self.others if name in needed]


def _quoted(names: Sequence[str]) -> str:
    return first_few([f'"{name}"' for name in names])
