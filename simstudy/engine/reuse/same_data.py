"""Whether a step would give today the values that a folder's run had from it."""

import json
from typing import NoReturn

from simstudy.design.cells import Cell, Design, Job
from simstudy.engine.reuse.changes import Changes
from simstudy.errors import InputError
from simstudy.store.manifest import Manifest
from simstudy.store.store import Store
from simstudy.words import first_few


def check_same_data(design: Design, store: Store, stored: Manifest, step: str) -> list[int]:
    """Refuse a step that has changed, though its methods may have.

    Returns the number that each of the design's conditions has in the folder, or one past those.
    """
    if set(design.grid.factors) != set(stored.factors):
        _refuse(step, "the factors have changed")
    if design.program.batch_size != stored.batch_size:
        _refuse(step, "the batch size has changed")
    numbers = stored.conditions.union(design.grid.conditions)[1]
    if min(numbers) >= len(stored):
        _refuse(step, "all the conditions have changed")
    judge = _Judge(design, store, step)
    users = [m for m in design.methods if m in stored.methods and step in design.nodes[m].lineage]
    for k, number in enumerate(numbers):
        position = tuple(design.grid.positions[k].tolist())
        changes = [
            judge.change(design.job(cell, position), old)
            for name in (users if number < len(stored) else ())
            if (cell := design.cells[name][k]) and (old := stored.methods[name].cells[number])
        ]
        if changes and all(changes):  # One method that vouches for the step is enough.
            _refuse(step, str(changes[0]))
    return numbers


def check_same_files(design: Design, store: Store, step: str, inputs: set[str]) -> None:
    """Refuse a step that has read a file which is no longer as the run found it."""
    if changed := inputs & Changes(design, store).files().keys():
        _refuse(step, f"{first_few(sorted(changed))} changed")


class _Judge:
    def __init__(self, design: Design, store: Store, step: str) -> None:
        self._store, self._changes = store, Changes(design, store)
        self._reads = design.nodes[step].reads
        self._parts = design.program.exact.code_parts(step)

    def change(self, job: Job, old: Cell) -> str | None:
        """What may have changed in the step, going by a method's cell now and in the run."""
        now, then = json.loads(job.cell.settings), json.loads(old.settings)
        if names := [name for name in self._reads if now.get(name) != then.get(name)]:
            return f"{first_few(names)} changed"
        if old.fingerprint in self._store.fingerprints(job.cell):
            return None
        old_content = old.fingerprint.rpartition("-")[2]
        old_parts = self._changes.parts_of(old.method, old.fingerprint)
        if self._parts.items() <= old_parts.items() and job.cell.fingerprint.endswith(old_content):
            return None
        if self._changes.may_be_harmless(job, old.fingerprint):
            return None
        return self._changes.explain(old.method, old.fingerprint)


def _refuse(step: str, why: str) -> NoReturn:
    raise InputError(
        f'"{step}" may no longer give the data of that run: {why} since. Undo that, or run the '
        "study again; or export from the study's file, for the data that it gives now."
    )
