"""Choose which stored replications to replay."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice, zip_longest
from typing import NamedTuple

import numpy as np

from simstudy.design.cells import Job
from simstudy.engine.schedule.backlog import spread
from simstudy.store.columns import read_notes
from simstudy.store.rows import Note
from simstudy.store.segments import Span

# Replaying these would take a process down, or as long as the limit, and prove nothing.
NEVER_REPLAYED = ("Crash", "Timeout")
_MOST_NOTES = 2000


class Claim(NamedTuple):
    """A job of today's design, and stored rows that it might be expected to repeat."""

    job: Job
    spans: list[Span]

    @property
    def n_rows(self) -> int:
        return sum(span.stop - span.start for span in self.spans)

    def seconds(self, block_size: int) -> float:
        """What one of its blocks takes; the least, as a first call may compile."""
        return min(span.origin.cost or span.seconds * block_size for span in self.spans)


class StoredBlock(NamedTuple):
    """One stored block of a claim, and whether it failed."""

    claim: Claim
    span: Span
    failed: bool


class Sampler:
    """The stored blocks of some claims, all of one method, in an order that shows the most soonest.

    The order is the same in every run, so that a difference which stops one run stops the next.
    """

    def __init__(self, claims: Sequence[Claim], block_size: int, most_claims: int | None) -> None:
        order = spread([claim.job for claim in claims])[:most_claims]
        self.claims = [claims[k] for k in order]
        self._size = block_size
        self._notes: list[list[tuple[range, Note]]] = [[] for _ in order]
        owners = [k for k, claim in enumerate(self.claims) for _ in claim.spans]
        spans = [span for claim in self.claims for span in claim.spans]
        for number, where, note in read_notes(spans):
            self._notes[owners[number]].append((where, note))

    def successes(self) -> list[Iterator[StoredBlock]]:
        """For each claim, its blocks that did not fail."""
        return [self._successes(*pair) for pair in zip(self.claims, self._notes, strict=True)]

    def troubled(self, *, failures: bool) -> list[Iterator[StoredBlock]]:
        """For each claim, its blocks that warned or failed, with one of each kind first."""
        return [
            self._troubled(claim, notes[:_MOST_NOTES], failures)
            for claim, notes in zip(self.claims, self._notes, strict=True)
        ]

    def failures(self) -> list[Iterator[StoredBlock]]:
        """For each claim, its blocks that failed, with one of each kind first."""
        return [
            self._troubled(claim, [each for each in notes if each[1].error], failures=True)
            for claim, notes in zip(self.claims, self._notes, strict=True)
        ]

    def _successes(self, claim: Claim, notes: list[tuple[range, Note]]) -> Iterator[StoredBlock]:
        starts = np.concatenate([np.arange(s.start, s.stop, self._size) for s in claim.spans])
        if failed := [np.asarray(where) for where, note in notes if note.error]:
            starts = starts[~np.isin(starts, np.concatenate(failed))]
        # The first and the last are likely to come from different runs. The rest are spread.
        for place in _halving(len(starts)):
            yield self._sample(claim, int(starts[place]), failed=False)

    def _troubled(
        self, claim: Claim, notes: list[tuple[range, Note]], failures: bool
    ) -> Iterator[StoredBlock]:
        by_kind: dict[tuple[str | None, str | None], list[range]] = {}
        for where, note in notes:
            if note.error not in NEVER_REPLAYED and (failures or not note.error):
                kind = note.error, note.warning and note.warning[:30]
                by_kind.setdefault(kind, []).append(where[:: self._size])
        yield from in_turn(
            [
                self._samples(claim, ranges, error is not None)
                for (error, _), ranges in by_kind.items()
            ]
        )

    def _samples(self, claim: Claim, ranges: list[range], failed: bool) -> Iterator[StoredBlock]:
        return (self._sample(claim, start, failed=failed) for start in chain(*ranges))

    def _sample(self, claim: Claim, start: int, *, failed: bool) -> StoredBlock:
        span = next(each for each in claim.spans if each.start <= start < each.stop)
        return StoredBlock(claim, span.within(start, start + self._size), failed)


def first_of_each(sources: Sequence[Iterator[StoredBlock]]) -> list[StoredBlock]:
    return [sample for source in sources for sample in islice(source, 1)]


def in_turn(sources: Sequence[Iterator[StoredBlock]]) -> Iterator[StoredBlock]:
    """One from each, and again, until all have run out."""
    return (sample for turn in zip_longest(*sources) for sample in turn if sample is not None)


def _halving(count: int) -> Iterator[int]:
    """The numbers below a count: the two ends, then the middle, then the quarters, and so on."""
    yield from dict.fromkeys([0, count - 1] if count else [])
    gaps = [(0, count - 1)]
    for low, high in gaps:
        if high - low > 1:
            yield (middle := (low + high) // 2)
            gaps += [(low, middle), (middle, high)]
