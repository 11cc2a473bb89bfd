"""Have a worker make a step's values, and put them on the disk.

It makes them as in a run, for a method of ours that only saves what it is given. So they are what
the study's own methods are given, and none of those is run.
"""

import inspect
import itertools
import os
import pickle
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from simstudy.blueprint import Blueprint
from simstudy.design.cells import Cell, Design
from simstudy.design.steps import Step
from simstudy.engine.schedule.backlog import Backlog
from simstudy.engine.schedule.missing import Need
from simstudy.engine.worker.tasks import Piece
from simstudy.exporting import batches, datasets
from simstudy.options import Options
from simstudy.runner import Runner
from simstudy.store.store import Store

SAVER = "(export)"
_PROBES = (range(1), range(1, 9))  # The blocks to try; a step may fail in some.
_Block = tuple[Cell, int]


class Wanted(NamedTuple):
    """A condition to export, with its number in the results. Others may have the same `cell`."""

    number: int
    position: tuple[int, ...]
    cell: Cell
    replications: Sequence[int]


class Saved:
    """The values that a worker has put in a folder, one file for each block.

    Attributes
    ----------
    inputs
        The names of the files that the steps read.
    """

    def __init__(self, blueprint: Blueprint, step: str, folder: Path) -> None:
        self.inputs: set[str] = set()
        self._blueprint, self._step, self._folder = blueprint, step, folder
        self._size = blueprint.design.program.block_size(SAVER)
        self._tokens: dict[_Block, int] = {}
        self._errors: dict[_Block, str] = {}
        self._axes: dict[_Block, batches.Axes] = {}
        self._load = lru_cache(maxsize=2)(self._read)

    def compute(self, wanted: list[Wanted]) -> None:
        design = self._blueprint.design
        positions = {each.cell: each.position for each in wanted}
        blocks = {(each.cell, k // self._size) for each in wanted for k in each.replications}
        self._tokens, self._errors = self._run(design, positions, blocks)
        if design.program.batch_size and design.nodes[self._step].random:
            self._find_axes(design, positions)

    def error(self, cell: Cell, replication: int) -> str | None:
        return self._errors.get((cell, replication // self._size))

    def members(self, cell: Cell, replication: int) -> datasets.Members:
        block, place = divmod(replication, self._size)
        if (token := self._tokens.get((cell, block))) is None:
            return {}
        value = self._load(token)
        if axes := self._axes.get((cell, block)):
            value = batches.share(value, axes, place)
        return datasets.members(self._step, value)

    def _find_axes(self, design: Design, positions: Mapping[Cell, tuple[int, ...]]) -> None:
        program = replace(design.program, batch_size=batches.probe_size(self._size))
        probing = Design(program, design.grid, design.speller)
        probes: dict[Cell, int] = {}
        for numbers in _PROBES:
            lacking = {cell for cell, _ in self._tokens} - probes.keys()
            if blocks := set(itertools.product(lacking, numbers)):
                tokens, _ = self._run(probing, positions, blocks)
                probes |= {cell: tokens[cell, k] for cell, k in tokens}
        for block, token in list(self._tokens.items()):
            probe = self._load(probes[block[0]]) if block[0] in probes else None
            try:
                self._axes[block] = batches.find_axes(self._load(token), probe, self._size)
            except batches.UncuttableError as error:
                self._errors[block] = str(error)
                del self._tokens[block]

    def _run(
        self, design: Design, positions: Mapping[Cell, tuple[int, ...]], blocks: set[_Block]
    ) -> tuple[dict[_Block, int], dict[_Block, str]]:
        """The number of each block's file, or its error."""
        size, tokens, errors = design.program.block_size(SAVER), {}, {}
        numbers: dict[Cell, set[int]] = {cell: set() for cell in positions}
        for cell, number in blocks:
            numbers[cell].add(number)
        jobs = [(design.job(cell, positions[cell]), own) for cell, own in numbers.items() if own]
        backlog = Backlog(
            Need([Piece(family, (job,), *ends) for ends in _stretches(own)], len(own))
            for family, (job, own) in enumerate(jobs)
        )
        blueprint, counts = replace(self._blueprint, design=design), np.zeros(len(design.grid), int)
        with Runner(blueprint, counts, Store(self._folder), Options().in_one_sandbox()) as runner:
            for _, outcome in runner.dispatcher.work_through(backlog, purpose="export"):
                for rows in outcome.rows:
                    self.inputs.update(name for name, _ in rows.origin.inputs)
                    for where, note in rows.notes:
                        for k in where[::size] if note.error else ():
                            errors[rows.cell, k // size] = f"{note.error}: {note.message}"
                    found = rows.outputs.get("token", np.empty(0))[::size].tolist()
                    for number, token in enumerate(found, start=rows.start // size):
                        if not np.isnan(token):
                            tokens[rows.cell, number] = int(token)
        return tokens, errors

    def _read(self, token: int) -> Any:
        return pickle.loads((self._folder / f"{token}.pickle").read_bytes())


def saver(step: str, folder: Path, design: Design) -> Step:
    """A method that saves a step's value, and whose output is the number of the file."""
    is_batched = design.program.batch_size and design.nodes[step].random
    place = os.fspath(folder)

    def save(**given: Any) -> dict[str, Any]:
        token = int.from_bytes(os.urandom(6))  # A float holds it.
        Path(place, f"{token}.pickle").write_bytes(pickle.dumps(datasets.plain(given[step])))
        return {"token": np.full(given["batch_size"], token) if is_batched else token}

    names = [step, "batch_size"] if is_batched else [step]
    parameters = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in names]
    save.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return Step(SAVER, save, recorded=True, hidden=True)


def _stretches(numbers: set[int]) -> Iterator[tuple[int, int]]:
    starts = sorted(k for k in numbers if k - 1 not in numbers)
    return zip(starts, sorted(k + 1 for k in numbers if k + 1 not in numbers), strict=True)
