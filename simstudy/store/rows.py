"""Results on their way from a task into the store."""

import sys
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simstudy.arrays import FloatArray
from simstudy.design.cells import Cell
from simstudy.store.labels import numbers_in


class Note(NamedTuple):
    """What went wrong in a replication. With no `error` it succeeded, but with a warning."""

    error: str | None = None
    message: str | None = None
    traceback: str | None = None
    warning: str | None = None


class Origin(NamedTuple):
    """How some rows came about. Rows of store format 1 have only the defaults.

    Attributes
    ----------
    cpu
        The kind of machine, as far as it can change a result.
    inputs
        The name and digest of each file that their method and its steps were seen to read.
    cost
        The seconds that it takes to compute one of their blocks again, steps included.
    values
        The name of each step that is computed once, and a digest of the data in its value.
    """

    cpu: str = ""
    inputs: tuple[tuple[str, str], ...] = ()
    cost: float = 0.0
    values: tuple[tuple[str, str], ...] = ()


class Rows(NamedTuple):
    """Consecutive replications of one cell, from `start`.

    Attributes
    ----------
    seconds
        The method's own run time in each replication.
    outputs
        Shape (replication, ...), with NaN where the method failed. See `labels` for those that
        are no numbers.
    notes
        Each with the replications that it is about.
    """

    cell: Cell
    start: int
    seconds: FloatArray
    outputs: dict[str, NDArray[Any]]
    notes: list[tuple[range, Note]]
    origin: Origin = Origin()

    @property
    def nbytes(self) -> int:
        return 4 * self.seconds.nbytes + sum(map(_nbytes, self.outputs.values()))

    @property
    def numeric(self) -> set[str]:
        """The outputs that are not just labels."""
        return {
            name
            for name, values in self.outputs.items()
            if values.dtype != object or not np.isnan(numbers_in(values)).all()
        }

    @property
    def n_failed(self) -> int:
        return sum(len(where) for where, note in self.notes if note.error)


def _nbytes(values: NDArray[Any]) -> int:
    labels = set(values.flat) if values.dtype == object else ()
    return values.nbytes + sum(map(sys.getsizeof, labels))
