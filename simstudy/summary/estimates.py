"""Compute measures from stored replications, a slice of the grid at a time."""

import itertools
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from simstudy.errors import InputError, located
from simstudy.summary.binding import output_dims
from simstudy.summary.counts import mean_seconds
from simstudy.summary.formulas import Arrays
from simstudy.summary.kinds import CUSTOM
from simstudy.summary.measure import LEFT_OUT, TIMINGS, Estimate, Measure, evaluate
from simstudy.summary.remarks import Remarks
from simstudy.summary.slices import Slice, lacking_outputs, methods_of
from simstudy.summary.stored import Stored

Functions = Mapping[str, Sequence[Callable[..., Any]]]

# Values read at once: a slice of conditions, and the most before one condition is split too.
_SLICE_SIZE, _LARGEST_SLICE = 1 << 21, 1 << 25


class _Measured:
    """One measure's arrays, shaped (condition, method, its own `dims`), filled slice by slice."""

    def __init__(self, stored: Stored, measure: Measure) -> None:
        self.dims = free_dims(stored, measure)
        shape = len(stored.manifest), len(stored.manifest.visible), *stored.sizes(self.dims, {})
        self.estimate = Estimate.blank(shape)
        self.left_out = np.zeros(shape, np.int64)
        self.remarks = Remarks(measure)
        covered = methods_of(stored, measure)
        for method in stored.manifest.visible if measure.methods is None else ():
            # A method with none of the outputs is about something else, and needs no remark.
            if method not in covered and stored.shapes[method].keys() & measure.outputs.values():
                self.remarks.lacks(method, lacking_outputs(stored, measure, method))


def summarise_store(
    stored: Stored, measures: Mapping[str, Measure], functions: Functions, counts: Mapping[str, Any]
) -> xr.Dataset:
    """The summary. A custom measure that has no function is left blank."""
    variables: dict[str, Any] = {}
    for name, each in _measure_all(stored, measures, functions).items():
        dims, measure = [*stored.grid_dims(), "method", *each.dims], measures[name]
        # Failures have a note of their own, and the truth is not there to be measured.
        failed = [method for method, shapes in stored.shapes.items() if not shapes]
        attrs = each.remarks.attrs(exempt=[*failed, measure.truth])
        variables[name] = dims, stored.on_grid(each.estimate.value, np.nan), attrs
        variables[f"{name}_mcse"] = dims, stored.on_grid(each.estimate.mcse, np.nan)
        variables[f"{name}_n"] = dims, stored.on_grid(each.estimate.n, 0)
        if measure.where is not None:
            variables[name + LEFT_OUT] = dims, stored.on_grid(each.left_out, 0)
    for name, values in counts.items():
        variables[name] = [*stored.grid_dims(), "method"], stored.on_grid(values, 0)
    return stored.dataset(variables)


def with_timings(summary: xr.Dataset, stored: Stored) -> xr.Dataset:
    """Add `seconds`. The summary itself leaves it out, so that equal runs have equal summaries."""
    seconds = stored.on_grid(mean_seconds(stored), np.nan)
    return summary.assign({TIMINGS: ([*stored.grid_dims(), "method"], seconds)})


def estimate_all(
    stored: Stored, measures: Mapping[str, Measure], functions: Functions
) -> dict[str, tuple[list[str], Estimate]]:
    """For sizing a run: each measure's own dimensions, and arrays over (condition, method, those).

    The SE is infinite where `where` has left too few replications to give one.
    """
    results = {}
    for name, each in _measure_all(stored, measures, functions).items():
        each.estimate.mcse[(each.estimate.n < 2) & (each.left_out > 0)] = np.inf
        results[name] = each.dims, each.estimate
    return results


def free_dims(stored: Stored, measure: Measure) -> list[str]:
    """The dimensions of a measure's outputs that it does not pool."""
    declared = {name: stored.manifest.methods[name].dims for name in stored.manifest.visible}
    return [dim for dim in output_dims(measure, declared) if dim not in measure.over]


def slices(
    stored: Stored, measures: Collection[Measure], conditions: Sequence[int]
) -> Iterator[Slice]:
    """Conditions with equal numbers of replications, or parts of one that is too large.

    The measures have the same free and pooled dimensions.
    """
    first = next(iter(measures))
    free, over = free_dims(stored, first), list(first.over)
    outputs = {output for measure in measures for output in measure.outputs.values()}
    n_arrays = sum(len(outputs & shapes.keys()) for shapes in stored.shapes.values()) or 1
    replications = stored.manifest.replications[conditions]
    for n in np.unique(replications).tolist():
        alike = np.asarray(conditions)[replications == n].tolist()
        size = max(1, n * math.prod(stored.sizes(free + over, {})))
        cuts, spare = [], -(-size * n_arrays // _LARGEST_SLICE)
        for length in stored.sizes(free, {}):
            width = max(1, length // spare)
            cuts.append([slice(k, k + width) for k in range(0, length, width)])
            spare = -(-spare // max(1, len(cuts[-1])))
        step = max(1, min(_SLICE_SIZE, _LARGEST_SLICE // n_arrays) // size)
        for start in range(0, len(alike), step):
            for window in itertools.product(*cuts):
                chosen = alike[start : start + step]
                yield Slice(stored, chosen, n, dict(zip(free, window, strict=True)), over)


def _measure_all(
    stored: Stored, measures: Mapping[str, Measure], functions: Functions
) -> dict[str, _Measured]:
    results = {name: _Measured(stored, measure) for name, measure in measures.items()}
    alike: dict[tuple[tuple[str, ...], tuple[str, ...]], dict[str, Measure]] = {}
    for name, measure in measures.items():
        alike.setdefault((tuple(results[name].dims), measure.over), {})[name] = measure
    for group in alike.values():
        parts = slices(stored, group.values(), stored.disk_order)
        for part in _reading_ahead(parts, group.values()):
            for name, measure in group.items():
                _measure_slice(stored, part, name, measure, functions, results[name])
    return results


def _reading_ahead(parts: Iterable[Slice], measures: Collection[Measure]) -> Iterator[Slice]:
    """The slices in turn. While one is measured, a thread decodes the next on another core."""

    def read(part: Slice) -> Slice:
        for measure in measures:
            part.read(measure)
        return part

    with ThreadPoolExecutor(1) as reader:
        ahead = None
        for part in parts:
            current, ahead = ahead, reader.submit(read, part)
            if current is not None:
                yield current.result()
        if ahead is not None:
            yield ahead.result()


def _measure_slice(
    stored: Stored, part: Slice, name: str, measure: Measure, functions: Functions, into: _Measured
) -> None:
    own = [functions[name][k] for k in part.conditions] if name in functions else None
    for method, selection in part.select(measure):
        at: Any = part.conditions, stored.manifest.visible.index(method), *part.window.values()
        into.left_out[at] = selection.left_out
        into.remarks.saw(method, part.outputs(measure, method), normal=selection.normal)
        if measure.kind is CUSTOM and own is None:
            continue
        exact = not stored.manifest.methods[method].random and selection.used.shape[-1] == 1
        with _blaming(name, custom=own is not None):
            estimate = (_estimate_exact if exact else _estimate)(measure, selection.arrays, own)
        for whole, values in zip(into.estimate, estimate, strict=True):
            whole[at] = values


def _estimate(
    measure: Measure, arrays: Arrays, functions: Sequence[Callable[..., Any]] | None
) -> Estimate:
    if functions is None:
        return evaluate(measure, arrays)
    parts = [
        evaluate(
            replace(measure, function=function),
            {role: values[[min(k, len(values) - 1)]] for role, values in arrays.items()},
        )
        for k, function in enumerate(functions)
    ]
    return Estimate(*map(np.concatenate, zip(*parts, strict=True)))


def _estimate_exact(
    measure: Measure, arrays: Arrays, functions: Sequence[Callable[..., Any]] | None
) -> Estimate:
    """For a method that draws nothing. Two equal replications give it a spread of 0."""
    twice = {role: np.repeat(values[..., :1], 2, axis=-1) for role, values in arrays.items()}
    result = _estimate(measure, twice, functions)
    return result._replace(mcse=np.where(result.n > 0, 0.0, np.nan), n=result.n // 2)


@contextmanager
def _blaming(name: str, *, custom: bool) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not custom:
            raise
        raise InputError(
            f'The measure "{name}" fails: {located(error)}. The replications are stored; mend it '
            "and run again."
        ) from error
