"""Repeat a search for a setting on the stored replications, and compare its files."""

from dataclasses import replace
from typing import Any

import numpy as np

from simstudy.arrays import IntArray
from simstudy.blueprint import Blueprint
from simstudy.design.cells import Cell
from simstudy.engine.reuse.changes import Changes
from simstudy.errors import InputError
from simstudy.options import Options
from simstudy.publishing.outputs import as_known_to, compare_outputs
from simstudy.publishing.subject import Subject, posed
from simstudy.publishing.verification import Verification
from simstudy.runner import Runner
from simstudy.scratch import scratch_folder
from simstudy.solving.asked import Asked
from simstudy.solving.rounds import Rounds
from simstudy.solving.solve import provenance
from simstudy.solving.solved import PAGE, Solved
from simstudy.store.store import Store
from simstudy.study import Study
from simstudy.summary.counts import tally_notes
from simstudy.summary.stored import Stored


class _Reader(Runner):
    """A runner that computes nothing, and takes the latest stored rows for today's cells.

    Attributes
    ----------
    stand_ins
        The stored cell for each of today's that has no rows of its own.
    """

    def __init__(self, blueprint: Blueprint, store: Store, options: Options) -> None:
        super().__init__(blueprint, np.zeros(len(blueprint.design.grid), np.int64), store, options)
        self.stand_ins: dict[Cell, Cell] = {}

    def reconcile(self) -> None:
        changes = Changes(self.blueprint.design, self.store)
        for cell in (job.cell for job in self._jobs):
            if not self.store.spans(cell) and (older := changes.older(cell)):
                self.stand_ins[cell] = cell._replace(fingerprint=older[0])
                self.ledger.record.kept.append([*cell[:3], older[0]])
        self.store.apply(self.ledger.record)

    def compute(self, counts: IntArray, *, only: Any = None, **_: Any) -> None:
        if self.backlog(counts, only=only):
            raise InputError("It asks for replications that the store does not hold.")


def check_solution(
    store: Store, study: Study, asked: Asked, found: Verification
) -> tuple[Subject | None, set[str]]:
    """Returns all that the search has tried, and the names of the files that were dealt with."""
    try:
        question, blueprint = posed(study, asked, store)
        options = Options(max_replications=asked.max_replications, methods=asked.methods, workers=0)
        reader = _Reader(blueprint, store, options)
        reader.reconcile()
        rounds = Rounds(reader, question, study._declared.conditions.exclude)
        rows = rounds.run()
        tried, remarks = rounds.manifest(), rounds.remarks()
        failures = tally_notes(Stored(tried, store))
    except InputError as error:
        found.differences.append(f"the search behind solution.csv does not repeat. {error}")
        return None, set()
    finally:
        store.scan()  # That forgets the stand-ins.

    measure = reader.blueprint.binding.measures[question.measure]
    with scratch_folder() as scratch:
        solved = Solved(blueprint.name, asked.seed, scratch, question, measure, rows, remarks)
        solved.save(failures, provenance(question, tried, as_known_to(PAGE, store)))
        settled = compare_outputs(store.folder.parent, scratch, "solve", found)
    methods = {
        name: replace(method, cells=[c and reader.stand_ins.get(c, c) for c in method.cells])
        for name, method in tried.methods.items()
    }
    manifest = replace(tried, methods=methods)
    return Subject(store, manifest, reader.blueprint, is_aligned=True), settled
