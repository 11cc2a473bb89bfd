"""The table of a study's conditions. It can grow, and a condition keeps its place in it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from simstudy.arrays import IntArray
from simstudy.design.levels import identity
from simstudy.design.settings import Label

Position = Sequence[int]  # For each factor, the number of a level.


@dataclass(frozen=True, eq=False)
class Conditions:
    """Each condition's level of each factor, by label.

    Attributes
    ----------
    positions
        Shape (condition, factor): the number of the level that each condition has.
    explicit
        Whether they were listed as cases, and so keep one `condition` dimension in the results.
    """

    factors: dict[str, list[Label]]
    positions: IntArray
    explicit: bool

    def __len__(self) -> int:
        return len(self.positions)

    def same_as(self, other: "Conditions") -> bool:
        return self.factors == other.factors and np.array_equal(self.positions, other.positions)

    def describe(self, position: Position) -> str:
        pairs = zip(self.factors.items(), position, strict=True)
        return ", ".join(f"{name}={labels[k]}" for (name, labels), k in pairs)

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
        return Conditions(factors, positions, self.explicit or other.explicit), places
