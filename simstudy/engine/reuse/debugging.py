"""Run one replication again in this process."""

import pdb
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from simstudy.console import say
from simstudy.design.cells import Design, Job
from simstudy.design.choices import parse_choice
from simstudy.design.foreign import ForeignFunction
from simstudy.design.program import Program
from simstudy.engine.pools.nested import sharing_the_study
from simstudy.engine.pools.shipping import pack
from simstudy.engine.reuse.changes import Changes
from simstudy.engine.reuse.comparing import differences, read_values
from simstudy.engine.worker.evaluate import Evaluator
from simstudy.engine.worker.fresh import as_a_new_process
from simstudy.engine.worker.recorder import Recorder
from simstudy.errors import InputError, suggest
from simstudy.store.columns import read_notes
from simstudy.store.rows import Origin
from simstudy.store.store import Store
from simstudy.words import first_few


def find_condition(design: Design, selection: str | Mapping[str, Any]) -> int:
    wanted = parse_choice(selection, design.grid.conditions.factors)
    matches = np.flatnonzero(design.grid.matching(wanted, "The condition"))
    if len(matches) == 0:
        raise InputError("The design has no such condition; it may be excluded.")
    if len(matches) > 1:
        example = design.grid.describe(design.grid.positions[matches[0]].tolist())
        raise InputError(f'{len(matches):,} conditions match. Name one, such as "{example}".')
    return int(matches[0])


def replay(
    design: Design,
    store: Store,
    condition: int,
    replication: int,
    method: str | None,
    *,
    debug: bool,
) -> dict[str, Any]:
    """Each step's value; for a step that raises, its exception, and None for those that need it."""
    cells = {
        name: cell
        for name, each in design.cells.items()
        if (cell := each[condition]) and not design.nodes[name].step.hidden
    }
    if method is not None and method not in cells:
        raise InputError(f'This condition has no method "{method}". {suggest(method, cells)}')
    position = tuple(design.grid.positions[condition].tolist())
    jobs = tuple(
        design.job(cell, position) for name, cell in cells.items() if method in (None, name)
    )
    block = replication // (design.program.batch_size or 1)
    with as_a_new_process(design.program), sharing_the_study(lambda: pack(design.program)):
        values = Evaluator(design.program).values(jobs, block)
    for job in jobs:
        if remark := _remark(design, store, job, block, values[job.cell.method]):
            say(remark)
    if debug and jobs:
        _debug(design.program, jobs, block, values, store.folder.parent)
    return values


def _debug(
    program: Program, jobs: tuple[Job, ...], block: int, values: Mapping[str, Any], folder: Path
) -> None:
    """At the first step that raised; if none did, at the start of the first method."""
    failing = [name for name, value in values.items() if isinstance(value, BaseException)]
    name = failing[0] if failing else jobs[0].cell.method
    if isinstance(program.nodes[name].step.function, ForeignFunction):
        job = next(each for each in jobs if name in program.nodes[each.cell.method].lineage)
        stem = str((folder if folder.is_dir() else Path()) / "replay")
        with as_a_new_process(program):
            say(Evaluator(program).save_call(job, block, name, stem))
    elif failing:
        pdb.post_mortem(values[name].__traceback__)
    else:
        with as_a_new_process(program):
            Evaluator(_stopping_in(program, name)).values(jobs[:1], block)


def _remark(design: Design, store: Store, job: Job, block: int, value: Any) -> str | None:
    """What to tell the user if a method's value is not the one that is stored."""
    cell, node = job.cell, design.nodes[job.cell.method]
    size, first = design.program.block_size(cell.method), block if node.random else 0
    changes = Changes(design, store)
    if files := store.files_read(cell) & changes.files().keys():
        names = first_few(sorted(files))
        return f'{names} changed since "{cell.method}" was run; this replays it anew.'
    if not (spans := store.spans(cell, first * size, (first + 1) * size)):
        if store.writers_of(cell) or not (older := changes.older(cell)):
            return None
        if not changes.may_be_harmless(job, older[0]):
            return (
                f'The code of "{cell.method}" has changed since the run; this replays the new code.'
            )
        spans = store.spans(cell._replace(fingerprint=older[0]), first * size, (first + 1) * size)
    if not spans:
        return None
    recorder = Recorder(cell, node.step, first, design.program.batch_size if node.random else None)
    recorder.add(value, None, 0.0)
    rows = recorder.rows(Origin())
    failed = any(note.error for _, _, note in read_notes(spans))
    if failed == bool(rows.n_failed) and not differences(read_values(spans)[0], rows.outputs):
        return None
    return (
        f'This replay of "{cell.method}" does not give the stored numbers. The order of a set '
        "differs between processes (use sorted); or something that it reads has changed, it ran on "
        "another kind of CPU, or it does not repeat itself."
    )


def _stopping_in(program: Program, name: str) -> Program:
    node = program.nodes[name]
    step = replace(node.step, function=partial(pdb.runcall, node.step.function))
    return replace(program, nodes={**program.nodes, name: replace(node, step=step)})
