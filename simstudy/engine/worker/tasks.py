"""What is sent to a worker, and what comes back."""

from dataclasses import dataclass, field
from typing import NamedTuple

from simstudy.design.cells import Cell
from simstudy.store.rows import Note, Rows


class Job(NamedTuple):
    """A cell, and the position in the grid of a condition that has it."""

    cell: Cell
    position: tuple[int, ...]


class Piece(NamedTuple):
    """Blocks `start` to `stop` of cells that share their data. A block is a replication or a batch.

    Attributes
    ----------
    family
        The number of the group of cells that these belong to.
    doomed
        Calls that are known to crash or hang, by number, and the note to record in their place.
    """

    family: int
    jobs: tuple[Job, ...]
    start: int
    stop: int
    doomed: tuple[tuple[int, Note], ...] = ()

    @property
    def n_blocks(self) -> int:
        return self.stop - self.start

    def between(self, start: int, stop: int) -> "Piece":
        return Piece(self.family, self.jobs, start, stop, self.doomed)


class Task(NamedTuple):
    """Pieces to work on for about `seconds`. What is left by then is handed back.

    Attributes
    ----------
    twice
        Run each function twice, to see whether it repeats itself.
    salt
        Gives the global generators other seeds, to see what depends on them.
    """

    pieces: list[Piece]
    seconds: float
    twice: bool = False
    salt: bytes = b""


class Cost(NamedTuple):
    """How many blocks of a family were done, and what each took."""

    family: int
    n_blocks: int
    seconds: float
    nbytes: float


@dataclass
class Outcome:
    """
    Attributes
    ----------
    unrepeatable
        The steps that gave two different values from the same arguments.
    global_steps, seeded_steps
        As the worker's `DrawChecker` has them.
    written
        The files that the study has written, by their names in the store.
    crashed
        Whether a process died on the way.
    """

    rows: list[Rows] = field(default_factory=list)
    left: list[Piece] = field(default_factory=list)
    costs: list[Cost] = field(default_factory=list)
    unrepeatable: set[str] = field(default_factory=set)
    global_steps: set[str] = field(default_factory=set)
    seeded_steps: set[str] = field(default_factory=set)
    written: set[str] = field(default_factory=set)
    seconds: float = 0.0
    crashed: bool = False
