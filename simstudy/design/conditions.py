"""The table of a study's conditions. It can grow, and a condition keeps its place in it."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from simstudy.arrays import IntArray
from simstudy.design.levels import identity
from simstudy.design.settings import Label

Position = Sequence[int]  # For each factor, the number of a level.


@dataclass(frozen=True)
class Layout:
    """How the conditions were chosen, if they are a sample or a fraction.

    Attributes
    ----------
    scales
        For each sampled factor "linear", "log", or "listed" if its levels were.
    aliases
        Of a regular fraction: each set of effects that it cannot tell apart, as "a:b = c:d".
    descriptions
        A sentence on the "Sample" and one on the "Fraction".
    """

    scales: dict[str, str] = field(default_factory=dict)
    aliases: list[str] | None = None
    descriptions: dict[str, str] = field(default_factory=dict)

    def is_range(self, factor: str) -> bool:
        return self.scales.get(factor, "listed") != "listed"

    def attrs(self) -> dict[str, str]:
        """For a summary, as JSON."""
        given = {"sampled": self.scales or None, "aliases": self.aliases}
        return {name: json.dumps(value) for name, value in given.items() if value is not None}


@dataclass(frozen=True, eq=False)
class Conditions:
    """Each condition's level of each factor, by label.

    Attributes
    ----------
    positions
        Shape (condition, factor): the number of the level that each condition has.
    explicit
        Whether they are no full grid, and so keep one `condition` dimension in the results.
    """

    factors: dict[str, list[Label]]
    positions: IntArray
    explicit: bool
    layout: Layout = field(default_factory=Layout)

    def __len__(self) -> int:
        return len(self.positions)

    def same_as(self, other: "Conditions") -> bool:
        return self.factors == other.factors and np.array_equal(self.positions, other.positions)

    def labels(self, position: Iterable[int]) -> dict[str, Label]:
        pairs = zip(self.factors.items(), position, strict=True)
        return {name: labels[k] for (name, labels), k in pairs}

    def describe(self, position: Position) -> str:
        return ", ".join(f"{name}={label}" for name, label in self.labels(position).items())

    def without_unused_levels(self) -> "Conditions":
        """The same conditions, less the levels that none has, as after an exclusion."""
        factors, positions = {}, self.positions.copy()
        for k, (name, labels) in enumerate(self.factors.items()):
            used, positions[:, k] = np.unique(self.positions[:, k], return_inverse=True)
            factors[name] = [labels[number] for number in used]
        return replace(self, factors=factors, positions=positions)

    def union(self, other: "Conditions") -> tuple["Conditions", list[int]]:
        """These, then the new ones of a table with the same factors; and where its rows went."""
        factors, columns = {}, []
        for name, labels in self.factors.items():
            levels = {identity(label): label for label in labels}
            for label in other.factors[name]:
                levels.setdefault(identity(label), label)
            factors[name] = list(levels.values())
            numbers = {key: k for k, key in enumerate(levels)}
            renumbered = np.array([numbers[identity(label)] for label in other.factors[name]])
            columns.append(renumbered[other.positions[:, list(other.factors).index(name)]])
        rows = {tuple(row): k for k, row in enumerate(self.positions.tolist())}
        theirs = np.reshape(columns, (len(factors), len(other))).T.tolist()
        places = [rows.setdefault(tuple(row), len(rows)) for row in theirs]
        positions = np.array(list(rows), dtype=np.intp).reshape(len(rows), len(factors))
        # What is said of a sample or a fraction holds for a table with just its rows.
        whole = [each.layout for each in (self, other) if len(each) == len(rows)]
        layout = whole[0] if whole else Layout(other.layout.scales | self.layout.scales)
        return Conditions(factors, positions, self.explicit or other.explicit, layout), places
