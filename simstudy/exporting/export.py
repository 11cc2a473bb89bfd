"""Choose a step's data sets, and write them as files with an index."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from simstudy import interrupts
from simstudy.blueprint import Blueprint
from simstudy.console import say
from simstudy.design.cells import Cell, Design
from simstudy.design.choices import MOST_CHOSEN, parse_choice, parse_replications
from simstudy.design.digest import file_digest
from simstudy.design.grid import apart
from simstudy.engine.reuse.same_data import check_same_data, check_same_files
from simstudy.errors import InputError, suggest
from simstudy.exporting import datasets
from simstudy.exporting.edits import expecting, refuse_if_edited
from simstudy.exporting.saved import SAVER, Saved, Wanted, saver
from simstudy.exporting.source import Source
from simstudy.exporting.staging import INDEX, staging, swap
from simstudy.report.csvfile import write_csv
from simstudy.report.folder import OutputFolder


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
        refuse_if_edited(self.out, folder.earlier)
        with interrupts.handled(), staging(self.out) as scratch:
            design = blueprint.design.with_method(saver(self.step, scratch, blueprint.design))
            wanted = self._wanted(design, source)
            saved = Saved(replace(blueprint, design=design), self.step, scratch)
            saved.compute(wanted)
            if source.store is not None:
                check_same_files(design, source.store, self.step, saved.inputs)
            index = self._write(design, wanted, saved, scratch)
            write_csv(index, scratch / INDEX)
            self._put_in_place(scratch, folder)
        return index

    def _put_in_place(self, scratch: Path, folder: OutputFolder) -> None:
        """A stop leaves the earlier export whole, or waits until the new one is."""
        files = [path.name for path in scratch.iterdir() if path.suffix != ".pickle"]
        digests = {name: file_digest(scratch / name) for name in files}
        refuse_if_edited(self.out, folder.earlier)  # Again, as hours may have passed.
        with interrupts.deferred():
            folder.claim(files)
            with expecting(digests, self.out):
                swap(scratch, files, self.out, folder.earlier)
            folder.remove_stale()
            say(f'Wrote {len(files) - 1:,} file(s) of "{self.step}". See {self.out / INDEX}')

    def _check(self, design: Design) -> None:
        steps = [name for name, node in design.nodes.items() if not node.step.recorded]
        if self.step not in steps:
            what = "is a method, not a step" if self.step in design.methods else "is no step"
            raise InputError(f'"{self.step}" {what} of the study. {suggest(self.step, steps)}')
        if self.format not in datasets.FORMATS:
            raise InputError(f'The format is "{self.format}". Choose from: csv, parquet, stata.')

    def _wanted(self, design: Design, source: Source) -> list[Wanted]:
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
            if counts[k] and is_used and (cell := design.cells[SAVER][k]):
                own = (given or range(counts[k])) if design.nodes[self.step].random else [0]
                wanted.append(Wanted(numbers[k], tuple(grid.positions[k].tolist()), cell, own))
        if not wanted:
            raise InputError(f'No chosen condition has a method that uses "{self.step}".')
        if (total := sum(len(each.replications) for each in wanted)) > MOST_CHOSEN:
            raise InputError(
                f"That would be {total:,} data sets; the limit is {MOST_CHOSEN:,}. Choose fewer "
                "conditions or replications."
            )
        return sorted(wanted)

    def _write(
        self, design: Design, wanted: list[Wanted], saved: Saved, scratch: Path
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

    def _arrange(self, wanted: list[Wanted], saved: Saved) -> dict[str, list[str]]:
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
