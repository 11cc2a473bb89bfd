"""Run one replication again in this process."""

import pdb
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from simstudy.design.cells import Design
from simstudy.design.grid import parse_selection
from simstudy.engine.evaluate import Evaluator
from simstudy.engine.tasks import Job
from simstudy.errors import InputError, suggest


def find_condition(design: Design, selection: str | Mapping[str, Any]) -> int:
    matches = np.flatnonzero(design.grid.matching(parse_selection(selection), "The condition"))
    if len(matches) == 0:
        raise InputError("The design has no such condition; it may be excluded.")
    if len(matches) > 1:
        example = design.grid.describe(design.grid.positions[matches[0]].tolist())
        raise InputError(f'{len(matches):,} conditions match. Name one, such as "{example}".')
    return int(matches[0])


def replay(
    design: Design, condition: int, replication: int, method: str | None, *, debug: bool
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
    jobs = tuple(Job(cell, position) for name, cell in cells.items() if method in (None, name))
    block = replication // (design.batch_size or 1)
    values = Evaluator(design).values(jobs, block)
    if debug and jobs:
        if errors := [value for value in values.values() if isinstance(value, BaseException)]:
            pdb.post_mortem(errors[0].__traceback__)
        else:
            Evaluator(_stopping_in(design, jobs[0].cell.method)).values(jobs[:1], block)
    return values


def _stopping_in(design: Design, name: str) -> Design:
    node = design.nodes[name]
    step = replace(node.step, function=partial(pdb.runcall, node.step.function))
    return replace(design, nodes={**design.nodes, name: replace(node, step=step)})
