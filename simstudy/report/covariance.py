"""How the Monte Carlo errors of a measure's cells go together.

Methods share data, an output's elements share a call, and conditions share a step's draws. All of
that happens within one replication, so it is seen in what each replication adds to each cell.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import xarray as xr

from simstudy.arrays import FloatArray, IntArray
from simstudy.report.sources import Source, StoredSource
from simstudy.summary.averages import centre
from simstudy.summary.evaluation import scores, sides_of
from simstudy.summary.kinds import CUSTOM, PROPORTIONS
from simstudy.summary.labels import Shares
from simstudy.summary.resampling import on_subsets

_MOST_VALUES = 20_000_000
_FEWEST_PARTS, _MOST_PARTS = 64, 5000
_N_HALVES = 100

# Some of the cells that were asked for, and numbers whose spread is in step with their errors.
_Scores = Iterator[tuple[IntArray, FloatArray]]


def error_parts(
    source: Source, values: xr.DataArray, cells: IntArray, mcse: FloatArray
) -> FloatArray:
    """Each cell's error in independent parts, so that `parts @ parts.T` is their covariance.

    A part is a replication, or several where there are very many. A cell's parts are scaled to its
    `mcse`, and are 0 where that is unknown, or where its replications do not differ.

    Parameters
    ----------
    values, cells
        A selection from the measure's variable, and flat positions in it.
    """
    parts = np.zeros((len(cells), 1))
    with np.errstate(all="ignore"):
        for places, own in _scores(source, values, cells):
            deviations = _folded(centre(own).deviations, most_parts(len(cells)))
            if (more := deviations.shape[1] - parts.shape[1]) > 0:
                parts = np.pad(parts, [(0, 0), (0, more)])
            parts[places, : deviations.shape[1]] = deviations
        parts *= (mcse / np.linalg.norm(parts, axis=1))[:, None]
    return np.nan_to_num(parts, copy=False, posinf=0, neginf=0)


def most_parts(n_cells: int) -> int:
    return int(np.clip(_MOST_VALUES // n_cells, _FEWEST_PARTS, _MOST_PARTS))


def _scores(source: Source, values: xr.DataArray, cells: IntArray) -> _Scores:
    measure, numbers = source.measure, source.numbers(values)[cells]
    if isinstance(source, StoredSource) and measure.kind is CUSTOM:
        yield from _on_halves(source, numbers)
    elif isinstance(source, StoredSource) and measure.kind is PROPORTIONS:
        labels = values[measure.label_dim].broadcast_like(values).to_numpy().ravel()[cells]
        yield from _of_labels(source, numbers, labels)
    else:
        for block in source.blocks(numbers):
            own = scores(measure, block.arrays)
            assert own is not None
            yield block.places, own


def _on_halves(source: StoredSource, numbers: IntArray) -> _Scores:
    """A custom measure has no scores, so it is computed on random halves that all cells share."""
    assert source.functions is not None
    conditions = source.conditions(numbers)
    for block in source.blocks(numbers):
        # The same seed puts a replication in the same halves, however many follow it.
        draws = np.random.default_rng(0).random((block.used.shape[-1], _N_HALVES), np.float32)
        for k, place in enumerate(block.places):
            sides = sides_of(source.measure, {role: a[[k]] for role, a in block.arrays.items()})
            function, shown = source.functions[conditions[place]], source.shown(numbers[place])
            yield block.places[[k]], on_subsets(function, sides, shown, draws.T < 0.5)


def _of_labels(source: StoredSource, numbers: IntArray, labels: np.ndarray) -> _Scores:
    """A replication's score is the label's share of that replication alone."""
    distinct, which = np.unique(numbers, return_inverse=True)
    for block in source.blocks(distinct):
        rows = np.full(len(distinct), -1)
        rows[block.places] = np.arange(len(block.places))
        held = np.flatnonzero(rows[which] >= 0)
        for label in np.unique(labels[held]).tolist():
            places = held[labels[held] == label]
            only = replace(source.measure, options={**source.measure.options, "labels": [label]})
            arrays = {k: a[rows[which[places]]].mT[..., None] for k, a in block.arrays.items()}
            yield places, Shares(only, source.vocabulary, ()).evaluate(arrays).value[..., 0]


def _folded(deviations: FloatArray, width: int) -> FloatArray:
    """Replications that are `width` apart, added up."""
    if deviations.shape[1] <= width:
        return deviations
    padded = np.pad(deviations, [(0, 0), (0, -deviations.shape[1] % width)])
    return np.asarray(padded.reshape(len(padded), -1, width).sum(axis=1))
