"""What is sent to a worker, and what comes back."""

from dataclasses import dataclass, field
from typing import NamedTuple

from simstudy.design.cells import Job
from simstudy.store.rows import Note, Rows

TASK_BYTES = 16 << 20
# A block is split between tasks only if its parts take this many times as long as its data.
WORTH_SPLITTING = 4


class Piece(NamedTuple):
    """Blocks `start` to `stop` of jobs that share their data. A block is a replication or a batch.

    Attributes
    ----------
    family
        The number of the group of jobs that these belong to.
    known_failures
        Calls that are known to crash or hang, by number, and the note to record in their place.
    """

    family: int
    jobs: tuple[Job, ...]
    start: int
    stop: int
    known_failures: tuple[tuple[int, Note], ...] = ()

    @property
    def n_blocks(self) -> int:
        return self.stop - self.start

    @property
    def n_units(self) -> int:
        """A unit of work is one block of one job."""
        return self.n_blocks * len(self.jobs)

    def between(self, start: int, stop: int) -> "Piece":
        return Piece(self.family, self.jobs, start, stop, self.known_failures)

    def split_first_block(self, n_jobs: int) -> tuple["Piece", list["Piece"]]:
        """The first block of its first few jobs, and all that is left, in order."""
        first = self.between(self.start, self.start + 1)
        rest = [first._replace(jobs=self.jobs[n_jobs:]), self.between(first.stop, self.stop)]
        return first._replace(jobs=self.jobs[:n_jobs]), [each for each in rest if each.n_units]


class Task(NamedTuple):
    """Pieces to work on for about `seconds`. What is left by then is handed back.

    Attributes
    ----------
    on_trial
        The steps to examine however slow they are, and to call twice to see if they repeat.
    as_in_format_1
        Give the global generators other seeds, and let arguments hold copies of NumPy's, to see
        what that did to the rows of the first release.
    """

    pieces: list[Piece]
    seconds: float
    on_trial: frozenset[str] = frozenset()
    as_in_format_1: bool = False


class Cost(NamedTuple):
    """How many units of a family were done, and the seconds and bytes that each took.

    Attributes
    ----------
    shared_seconds
        What a block spends on steps, and would spend again for each part if it were split.
    """

    family: int
    n_units: int
    seconds: float
    nbytes: float
    shared_seconds: float


@dataclass
class Outcome:
    """What came of a task.

    Attributes
    ----------
    left
        The parts of its pieces that it did not reach.
    unrepeatable
        The steps that gave two different values from the same arguments.
    global_steps, seeded_steps, partly_seeded_steps, copying_steps
        As the worker's `DrawChecker` has them.
    written
        The files that the study has written, by their names in the store.
    scratch
        Each of those that it has read back, with how often this `process` has written it.
    crashed
        Whether a process died on the way.
    """

    rows: list[Rows] = field(default_factory=list)
    left: list[Piece] = field(default_factory=list)
    costs: list[Cost] = field(default_factory=list)
    unrepeatable: set[str] = field(default_factory=set)
    global_steps: set[str] = field(default_factory=set)
    seeded_steps: set[str] = field(default_factory=set)
    partly_seeded_steps: set[str] = field(default_factory=set)
    copying_steps: set[str] = field(default_factory=set)
    scratch: dict[str, int] = field(default_factory=dict)
    process: str = ""
    written: set[str] = field(default_factory=set)
    seconds: float = 0.0
    crashed: bool = False
