"""Subtract what is stored from what is asked for."""

from collections.abc import Container, Iterator, Mapping, Sequence
from typing import NamedTuple

from simstudy.arrays import BoolArray, IntArray
from simstudy.design.cells import Design, Job
from simstudy.design.program import Program
from simstudy.engine.worker.tasks import Piece
from simstudy.options import Shard
from simstudy.store.columns import read_notes
from simstudy.store.ranges import gaps
from simstudy.store.store import Store

Ranges = list[tuple[int, int]]

_LARGEST_FAMILY = 64


class Family(NamedTuple):
    """Jobs that share their data, each with the conditions that have its cell."""

    random: bool
    jobs: list[Job]
    conditions: list[list[int]]


class Need(NamedTuple):
    """What a family lacks, and how many units of work it is to have in all."""

    pieces: list[Piece]
    n_units: int


def find_families(design: Design) -> list[Family]:
    """Group the design's cells by the settings that their data depend on, in the grid's order."""
    data_keys = {name: _data_keys(design, name) for name in design.methods}
    families: list[Family] = []
    filling: dict[tuple[bool, object], Family] = {}
    conditions_of: dict[tuple[str, ...], list[int]] = {}
    for condition, position in enumerate(map(tuple, design.grid.positions.tolist())):
        for name, cells in design.cells.items():
            if (cell := cells[condition]) is None:
                continue
            if cell[:3] not in conditions_of:
                is_random = design.nodes[name].random
                key = is_random, data_keys[name][condition]
                if key not in filling or len(filling[key].jobs) == _LARGEST_FAMILY:
                    filling[key] = Family(is_random, [], [])
                    families.append(filling[key])
                filling[key].jobs.append(design.job(cell, position))
                filling[key].conditions.append(conditions_of.setdefault(cell[:3], []))
            conditions_of[cell[:3]].append(condition)
    return families


def find_needs(
    families: Sequence[Family],
    store: Store,
    counts: IntArray,
    program: Program,
    *,
    sizing: bool = False,
    shard: Shard | None = None,
    retry_failed: bool = False,
    left_out: Container[str] = (),
    only: Mapping[str, BoolArray] | None = None,
) -> Iterator[Need]:
    """For each family, the blocks that the store lacks.

    Parameters
    ----------
    counts
        The replications wanted in each condition; none where it is 0.
    sizing
        Whether they are those that size a run, which count down from -1.
    left_out
        Methods that need nothing. The families keep their numbers, and so their shards.
    only
        For some methods, the conditions in which they are wanted.
    """
    everywhere = counts.tolist()
    in_some = {method: (counts * where).tolist() for method, where in (only or {}).items()}
    for number, family in enumerate(families):
        size = program.block_size(family.jobs[0].cell.method)
        jobs_lacking: dict[tuple[tuple[int, int], ...], list[Job]] = {}
        n_units = 0
        for job, conditions in zip(family.jobs, family.conditions, strict=True):
            wanted = in_some.get(job.cell.method, everywhere)
            if job.cell.method in left_out or not (count := max(wanted[k] for k in conditions)):
                continue
            n_blocks = -(-count // size) if family.random else 1
            start, stop = shard.share(number, n_blocks) if shard else (0, n_blocks)
            if sizing and family.random:
                start, stop = -stop, -start
            n_units += stop - start
            spans = store.spans(job.cell, start * size, stop * size)
            lacking = gaps(spans, start * size, stop * size)
            if retry_failed:
                failed = [where for _, where, note in read_notes(spans) if note.error]
                lacking += [(where.start, where.stop) for where in failed]
            if lacking:
                jobs_lacking.setdefault(tuple(_in_blocks(lacking, size)), []).append(job)
        pieces = [
            Piece(number, tuple(jobs), start, stop)
            for ranges, jobs in jobs_lacking.items()
            for start, stop in ranges
        ]
        yield Need(pieces, n_units)


def _data_keys(design: Design, method: str) -> list[object]:
    """For each condition, the settings that a method's random steps read; or with none, its own."""
    node = design.nodes[method]
    drawn = [design.nodes[each] for each in node.lineage[:-1] if design.nodes[each].random]
    reads = sorted({setting for each in drawn or [node] for setting in each.reads})

    def key(position: Sequence[int]) -> object:
        settings = design.settings(position)
        return tuple((name, settings[name].text) for name in reads)

    return design.grid.per_condition(reads, key)


def _in_blocks(ranges: Ranges, size: int) -> Ranges:
    """The whole blocks that cover ranges of replications, with neighbours joined."""
    joined: Ranges = []
    for start, stop in sorted((a // size, -(-b // size)) for a, b in ranges):
        if joined and start <= joined[-1][1]:
            start = joined.pop()[0]
        joined.append((start, stop))
    return joined
