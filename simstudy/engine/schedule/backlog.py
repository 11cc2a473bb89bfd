"""Subtract what is stored from what is asked for, and cut the rest into tasks."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from simstudy.arrays import FloatArray, IntArray
from simstudy.design.cells import Design
from simstudy.engine.worker.evaluate import TASK_BYTES
from simstudy.engine.worker.tasks import Job, Outcome, Piece
from simstudy.errors import InputError
from simstudy.store.store import Store, gaps, read_notes

Ranges = list[tuple[int, int]]

_LARGEST_FAMILY = 64
_MOST_PIECES = 2000


class Family(NamedTuple):
    """Cells that share their data, each with the conditions that have it."""

    random: bool
    jobs: list[Job]
    conditions: list[list[int]]


@dataclass(frozen=True)
class Shard:
    """Share `number` of `count`, numbered from 1."""

    number: int
    count: int

    def __str__(self) -> str:
        return f"{self.number}/{self.count}"

    @classmethod
    def parse(cls, text: str) -> "Shard":
        match = re.fullmatch(r"\s*(\d+)\s*/\s*(\d+)\s*", str(text))
        if not match or not 1 <= int(match[1]) <= int(match[2]):
            raise InputError(f'The shard "{text}" should be like 3/16, numbered from 1.')
        return cls(int(match[1]), int(match[2]))

    def share(self, family: int, n_blocks: int) -> tuple[int, int]:
        """This shard's part of a family's blocks.

        Every family is split evenly, so unequal costs cannot unbalance the shards. The parts
        rotate, at a pace that no factor's levels keep, to spread the remainders too.
        """
        part = (self.number - 1 + family + family // self.count) % self.count
        return n_blocks * part // self.count, n_blocks * (part + 1) // self.count


def find_families(design: Design) -> list[Family]:
    """Group the design's cells by the settings that their data depend on, in the grid's order."""
    keys = {}
    for name, node in design.methods.items():
        drawn = [design.nodes[each] for each in node.lineage[:-1] if design.nodes[each].random]
        reads = sorted({setting for each in drawn or [node] for setting in each.reads})
        keys[name] = design.grid.per_condition(
            reads,
            lambda at, reads=reads: tuple(  # type: ignore[misc]
                (each, design.settings(at)[each].text) for each in reads
            ),
        )
    families: list[Family] = []
    filling: dict[tuple[bool, object], Family] = {}
    known: dict[tuple[str, ...], list[int]] = {}
    for condition, position in enumerate(map(tuple, design.grid.positions.tolist())):
        for name, cells in design.cells.items():
            if (cell := cells[condition]) is None:
                continue
            if cell[:3] not in known:
                key = design.nodes[name].random, keys[name][condition]
                if key not in filling or len(filling[key].jobs) == _LARGEST_FAMILY:
                    filling[key] = Family(key[0], [], [])
                    families.append(filling[key])
                filling[key].jobs.append(Job(cell, position))
                filling[key].conditions.append(known.setdefault(cell[:3], []))
            known[cell[:3]].append(condition)
    return families


def find_missing(
    families: Sequence[Family],
    store: Store,
    counts: IntArray,
    design: Design,
    *,
    sizing: bool = False,
    shard: Shard | None = None,
    retry_failed: bool = False,
) -> Iterator[Piece]:
    """The blocks that the store lacks.

    Parameters
    ----------
    counts
        The replications wanted in each condition.
    sizing
        Whether they are those of the pilot that sizes a run, which count down from -1.
    """
    wanted = counts.tolist()
    for number, family in enumerate(families):
        size = design.block_size(family.jobs[0].cell.method)
        groups: dict[tuple[tuple[int, int], ...], list[Job]] = {}
        for job, conditions in zip(family.jobs, family.conditions, strict=True):
            n_blocks = -(-max(wanted[k] for k in conditions) // size) if family.random else 1
            start, stop = shard.share(number, n_blocks) if shard else (0, n_blocks)
            if sizing and family.random:
                start, stop = -stop, -start
            spans = store.spans(job.cell, start * size, stop * size)
            lacking = gaps(spans, start * size, stop * size)
            if retry_failed:
                failed = [where for _, where, note in read_notes(spans) if note.error]
                lacking += [(where.start, where.stop) for where in failed]
            if lacking:
                groups.setdefault(tuple(_in_blocks(lacking, size)), []).append(job)
        for ranges, jobs in groups.items():
            yield from (Piece(number, tuple(jobs), start, stop) for start, stop in ranges)


def _in_blocks(ranges: Ranges, size: int) -> Ranges:
    """The whole blocks that cover ranges of replications, with neighbours joined."""
    joined: Ranges = []
    for start, stop in sorted((a // size, -(-b // size)) for a, b in ranges):
        if joined and start <= joined[-1][1]:
            start = joined.pop()[0]
        joined.append((start, stop))
    return joined


class Backlog:
    """The pieces still to be run, and what a block of each family has been seen to cost."""

    def __init__(self, pieces: Iterator[Piece], n_families: int) -> None:
        self.waiting: list[list[Piece]] = [[] for _ in range(n_families)]
        self.blocks = np.zeros(n_families, dtype=np.int64)  # Waiting or in flight.
        self.seconds = np.full(n_families, np.nan)
        self.nbytes = np.full(n_families, np.nan)
        self._first = 0
        for piece in pieces:
            self.waiting[piece.family].append(piece)
            self.blocks[piece.family] += piece.n_blocks
        for each in self.waiting:
            each.reverse()  # Each family's next piece is the last on its list.
        self.total = int(self.blocks.sum())

    def __bool__(self) -> bool:
        """Whether any piece is waiting."""
        while self._first < len(self.waiting) and not self.waiting[self._first]:
            self._first += 1
        return self._first < len(self.waiting)

    @property
    def done(self) -> int:
        return self.total - int(self.blocks.sum())

    def costs(self) -> tuple[FloatArray, FloatArray]:
        """The seconds and bytes of a block of each family; the mean, for those not yet seen."""
        return _filled(self.seconds), _filled(self.nbytes)

    def seconds_left(self) -> float:
        """The work that is left, for one worker; NaN before any cost is known."""
        return float((self.blocks * _filled(self.seconds)).sum())

    def take(self, seconds: float) -> list[Piece]:
        """The next pieces, in the grid's order, for about that much work."""
        if np.isnan(self.seconds).all():
            return [self.take_blocks(self._first, 1)] if self else []
        # What one block uses of a task, by time or by size.
        times, sizes = self.costs()
        shares = np.maximum(times / seconds, sizes / TASK_BYTES)
        pieces: list[Piece] = []
        room = 1.0
        while self and len(pieces) < _MOST_PIECES and (not pieces or room >= shares[self._first]):
            share = max(float(shares[self._first]), 1e-9)
            pieces.append(self.take_blocks(self._first, max(1, int(room / share))))
            room -= share * pieces[-1].n_blocks
        return pieces

    def take_blocks(self, family: int, count: int, place: int = -1) -> Piece:
        """Up to `count` blocks from the start of one of a family's pieces."""
        piece = self.waiting[family][place]
        if piece.n_blocks <= count:
            return self.waiting[family].pop(place)
        self.waiting[family][place] = piece.between(piece.start + count, piece.stop)
        return piece.between(piece.start, piece.start + count)

    def settle(self, outcome: Outcome) -> None:
        """Learn a task's costs, and take back what it left."""
        for family, n_blocks, seconds, nbytes in outcome.costs:
            self.blocks[family] -= n_blocks
            self.seconds[family], self.nbytes[family] = seconds, nbytes
        for piece in reversed(outcome.left):
            self.waiting[piece.family].append(piece)
            self._first = min(self._first, piece.family)


def _filled(costs: FloatArray) -> FloatArray:
    known = ~np.isnan(costs)
    return np.where(known, costs, costs[known].mean()) if known.any() else costs


def spread(jobs: Sequence[Job]) -> list[int]:
    """An order for jobs in which any first few are unlike each other.

    It starts with the two ends, then shows every level of every factor, then all else at random.
    """
    shuffled = np.random.default_rng(0).permutation(len(jobs)).tolist()
    seen: set[object] = set()
    novel = []
    for number in [0, len(jobs) - 1, *shuffled[:_MOST_PIECES]] if jobs else []:
        traits = {jobs[number].cell.method, *enumerate(jobs[number].position)}
        if not traits <= seen:
            seen |= traits
            novel.append(number)
    return list(dict.fromkeys(novel + shuffled))
