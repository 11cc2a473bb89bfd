"""Write a step's data sets as files for other software.

A worker makes them, as in a run, for a method of ours that puts each value on the disk. So they
are what the study's own methods are given, and none of those is run.
"""

import inspect
import itertools
import os
import pickle
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from simstudy import batches, datasets
from simstudy.arrays import IntArray
from simstudy.atomic import PARTIAL_PREFIX
from simstudy.blueprint import Blueprint
from simstudy.design.cells import Cell, Design
from simstudy.design.choices import MOST_CHOSEN, parse_choice, parse_replications
from simstudy.design.grid import apart
from simstudy.design.spellings import History
from simstudy.design.steps import Step
from simstudy.engine.reuse.same_data import check_same_data, check_same_files
from simstudy.engine.schedule.backlog import Backlog
from simstudy.engine.schedule.missing import Need
from simstudy.engine.schedule.progress import say
from simstudy.engine.worker.tasks import Piece
from simstudy.errors import InputError, suggest
from simstudy.options import Folder, Options
from simstudy.report.csvfile import write_csv
from simstudy.report.folder import OutputFolder
from simstudy.runner import Runner
from simstudy.store.store import Store

INDEX = "index.csv"
_SAVER = "(export)"
_PROBES = (range(1), range(1, 9))  # The blocks to try; a step may fail in some.
_Block = tuple[Cell, int]


class _Wanted(NamedTuple):
    """A condition to export, with its number in the results. Others may have the same `cell`."""

    number: int
    position: tuple[int, ...]
    cell: Cell
    replications: Sequence[int]


class Source(NamedTuple):
    """Which draws to export.

    Attributes
    ----------
    counts
        Each condition's replications, unless others are chosen or a `store` has its own.
    store
        That of a run whose very data are wanted.
    """

    seed: int
    history: History
    counts: IntArray
    store: Store | None


def find_source(
    results: Folder | None,
    seed: int | None,
    usual_out: Path,
    usual_seed: int | None,
    counts: IntArray,
) -> Source:
    """The run in `results`; or else the study as it is now, which follows any run with its seed."""
    store = Store(Path(usual_out if results is None else results))
    stored = store.read_manifest() if results is not None or store.manifest_path.exists() else None
    seeds = [seed, usual_seed if results is None else None, None if stored is None else stored.seed]
    if (seed := next((each for each in seeds if each is not None), None)) is None:
        raise InputError(
            "The study has no seed, and has not been run. Give --seed, and the same to its run."
        )
    if stored is not None and stored.seed == seed:
        is_alike = len(stored) == len(counts)
        counts = (
            stored.replications if is_alike else np.full(len(counts), stored.replications.max())
        )
    elif stored is not None and results is not None:
        raise InputError(f"The run in {results} had the seed {stored.seed}. Leave out --seed.")
    return Source(seed, store.scan().history(seed), counts, None if results is None else store)


@dataclass(frozen=True)
class Export:
    """What `Study.export` was asked for."""

    step: str
    out: Path
    format: str
    conditions: str | Mapping[str, Any] | None
    replications: int | str | Iterable[int] | None

    def run(self, blueprint: Blueprint, source: Source) -> pd.DataFrame:
        """Write the files, and return their index."""
        self._check(blueprint.design)
        folder = OutputFolder(self.out, f"export of {self.step}")
        if (self.out / INDEX).exists() and INDEX not in folder.earlier:
            raise InputError(
                f'{self.out / INDEX} is not from an export of "{self.step}". Choose another folder.'
            )
        # On the same disk, so that the files can be moved; and a mistake leaves no folder behind.
        nearest = next(path for path in (self.out, *self.out.absolute().parents) if path.exists())
        with tempfile.TemporaryDirectory(prefix=PARTIAL_PREFIX, dir=nearest) as name:
            scratch = Path(name).absolute()
            design = blueprint.design.with_method(_saver(self.step, scratch, blueprint.design))
            wanted = self._wanted(design, source)
            saved = _Saved(replace(blueprint, design=design), self.step, scratch)
            saved.compute(wanted)
            if source.store is not None:
                check_same_files(design, source.store, self.step, saved.inputs)
            index = self._write(design, wanted, saved, scratch)
            write_csv(index, scratch / INDEX)
            files = [path.name for path in scratch.iterdir() if path.suffix != ".pickle"]
            folder.claim(files)
            for file in files:
                (scratch / file).replace(self.out / file)
        folder.remove_stale()
        say(f'Wrote {len(files) - 1:,} file(s) of "{self.step}". See {self.out / INDEX}')
        return index

    def _check(self, design: Design) -> None:
        steps = [name for name, node in design.nodes.items() if not node.step.recorded]
        if self.step not in steps:
            what = "is a method, not a step" if self.step in design.methods else "is no step"
            raise InputError(f'"{self.step}" {what} of the study. {suggest(self.step, steps)}')
        if self.format not in datasets.FORMATS:
            raise InputError(f'The format is "{self.format}". Choose from: csv, parquet, stata.')

    def _wanted(self, design: Design, source: Source) -> list[_Wanted]:
        grid, store = design.grid, source.store
        numbers, counts = list(range(len(grid))), source.counts.tolist()
        if store is not None:
            stored = store.read_manifest()
            numbers = check_same_data(design, store, stored, self.step)
            counts = [int(stored.replications[k]) if k < len(stored) else 0 for k in numbers]
            if n_lost := len(stored) - np.count_nonzero(counts):
                say(f"Left out: {n_lost:,} of the folder's conditions, which the study now lacks.")
        choice = parse_choice(self.conditions or {}, grid.conditions.factors)
        chosen = grid.matching(choice, "The conditions", numbers)
        given = None if self.replications is None else parse_replications(self.replications)
        users = [m for m in design.visible if self.step in design.nodes[m].lineage]
        wanted = []
        for k in np.flatnonzero(chosen).tolist():
            is_used = not users or any(design.cells[method][k] for method in users)
            if counts[k] and is_used and (cell := design.cells[_SAVER][k]):
                own = (given or range(counts[k])) if design.nodes[self.step].random else [0]
                wanted.append(_Wanted(numbers[k], tuple(grid.positions[k].tolist()), cell, own))
        if not wanted:
            raise InputError(f'No chosen condition has a method that uses "{self.step}".')
        if (total := sum(len(each.replications) for each in wanted)) > MOST_CHOSEN:
            raise InputError(
                f"That would be {total:,} data sets; the limit is {MOST_CHOSEN:,}. Choose fewer "
                "conditions or replications."
            )
        return sorted(wanted)

    def _write(
        self, design: Design, wanted: list[_Wanted], saved: "_Saved", scratch: Path
    ) -> pd.DataFrame:
        """Write each data set's tables once, and list them under every condition that has them."""
        tables = self._arrange(wanted, saved)
        form, is_random = datasets.FORMATS[self.format], design.nodes[self.step].random
        widths = [len(str(n)) for n in (wanted[-1].number, max(w.replications[-1] for w in wanted))]
        written: dict[tuple[Cell, int], dict[str, str]] = {}
        rows: list[tuple[Any, ...]] = []
        for each in wanted:
            for k in each.replications:
                stem = f"{self.step}_c{each.number:0{widths[0]}}"
                stem += f"_r{k:0{widths[1]}}" if is_random else ""
                if (each.cell, k) not in written:
                    found = saved.members(each.cell, k)
                    written[each.cell, k] = _write_tables(found, tables, form, scratch, stem)
                error = saved.error(each.cell, k)
                files: list[tuple[str | None, str | None]] = list(written[each.cell, k].items())
                for part, file in files or [(None, None)]:
                    rows.append((each, k if is_random else None, part, file, error))
        return _index(design, rows, with_parts=len(tables) > 1)

    def _arrange(self, wanted: list[_Wanted], saved: "_Saved") -> dict[str, list[str]]:
        shapes = {}
        unfit: set[str] = set()
        errors: list[str] = []
        for cell, k in dict.fromkeys((w.cell, k) for w in wanted for k in w.replications):
            found = saved.members(cell, k)
            shapes[datasets.shapes(found)] = True
            unfit |= {name for name, member in found.items() if member is None}
            errors += filter(None, [saved.error(cell, k)])
        if not (tables := datasets.arrange(shapes)):
            cause = f"fails: {errors[0]}" if errors else "gives no arrays, data frames or numbers."
            raise InputError(f'There is nothing to export. The step "{self.step}" {cause}')
        if unfit:
            say(f"Left out, as no table can hold it: {', '.join(sorted(unfit))}.")
        if errors:
            say(f"{len(errors):,} data set(s) failed, and have no file. The first: {errors[0]}")
        return tables


class _Saved:
    """The values that a worker has put in a folder, one file for each block.

    Attributes
    ----------
    inputs
        The names of the files that the steps read.
    """

    def __init__(self, blueprint: Blueprint, step: str, folder: Path) -> None:
        self.inputs: set[str] = set()
        self._blueprint, self._step, self._folder = blueprint, step, folder
        self._size = blueprint.design.program.block_size(_SAVER)
        self._tokens: dict[_Block, int] = {}
        self._errors: dict[_Block, str] = {}
        self._axes: dict[_Block, batches.Axes] = {}
        self._load = lru_cache(maxsize=2)(self._read)

    def compute(self, wanted: list[_Wanted]) -> None:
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
        size, tokens, errors = design.program.block_size(_SAVER), {}, {}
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


def _saver(step: str, folder: Path, design: Design) -> Step:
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
    return Step(_SAVER, save, recorded=True, hidden=True)


def _stretches(numbers: set[int]) -> Iterator[tuple[int, int]]:
    starts = sorted(k for k in numbers if k - 1 not in numbers)
    return zip(starts, sorted(k + 1 for k in numbers if k + 1 not in numbers), strict=True)


def _write_tables(
    found: datasets.Members,
    tables: Mapping[str, list[str]],
    form: datasets.Format,
    folder: Path,
    stem: str,
) -> dict[str, str]:
    """One data set's files, by the names of its tables."""
    files: dict[str, str] = {}
    for part, names in tables.items():
        if any(found.get(name) is not None for name in names):
            name = stem if len(tables) == 1 else f"{stem}_{part[:60]}"
            taken = {Path(file).stem.casefold() for file in files.values()}
            name = re.sub(r"\W", "_", name)
            while name.casefold() in taken:
                name += "_"
            files[part] = name + form.suffix
            form.write(datasets.table(found, names), folder / files[part])
    return files


def _index(design: Design, rows: list[tuple[Any, ...]], *, with_parts: bool) -> pd.DataFrame:
    wanted, replications, parts, files, errors = zip(*rows, strict=True)
    factors = design.grid.conditions.factors
    columns: dict[str, Any] = {"condition": [each.number for each in wanted]}
    for k, (name, labels) in enumerate(factors.items()):
        columns[name] = [labels[each.position[k]] for each in wanted]
    columns["replication"] = pd.array(replications, dtype="Int64")
    own = ({"part": parts} if with_parts else {}) | {"file": files, "error": errors}
    return pd.DataFrame(columns | {apart(name, factors): each for name, each in own.items()})
