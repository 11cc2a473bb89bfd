"""Compute measures from stored replications, a slice of the grid at a time."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from simstudy.analysis.binding import output_dims, primary_output, recorder_name
from simstudy.analysis.counts import mean_seconds
from simstudy.analysis.measure import Estimate, Measure, evaluate
from simstudy.analysis.stored import Stored, Window
from simstudy.arrays import FloatArray
from simstudy.design.steps import RECORDED
from simstudy.errors import InputError, located

Functions = Mapping[str, Sequence[Callable[..., Any]]]

# Values read at once: a slice of conditions, and the most before one condition is split too.
_SLICE_SIZE, _LARGEST_SLICE = 1 << 21, 1 << 25


def summarise_store(
    stored: Stored, measures: Mapping[str, Measure], functions: Functions, counts: Mapping[str, Any]
) -> xr.Dataset:
    variables = {}
    for name, (dims, estimate) in estimate_all(stored, measures, functions).items():
        dims = [*stored.grid_dims(), "method", *dims]
        variables[name] = dims, stored.on_grid(estimate.value, np.nan)
        variables[f"{name}_mcse"] = dims, stored.on_grid(estimate.mcse, np.nan)
        variables[f"{name}_n"] = dims, stored.on_grid(estimate.n, 0)
    for name, values in counts.items():
        variables[name] = [*stored.grid_dims(), "method"], stored.on_grid(values, 0)
    return stored.dataset(variables)


def with_timings(summary: xr.Dataset, stored: Stored) -> xr.Dataset:
    """Add `seconds`. The summary itself leaves it out, so that equal runs have equal summaries."""
    seconds = stored.on_grid(mean_seconds(stored), np.nan)
    return summary.assign(seconds=([*stored.grid_dims(), "method"], seconds))


def estimate_all(
    stored: Stored, measures: Mapping[str, Measure], functions: Functions
) -> dict[str, tuple[list[str], Estimate]]:
    """Each measure's own dimensions, and arrays shaped (condition, method, those dimensions)."""
    manifest = stored.manifest
    declared = {name: manifest.methods[name].dims for name in manifest.visible}
    results = {}
    alike: dict[tuple[tuple[str, ...], tuple[str, ...]], dict[str, Measure]] = {}
    for name, measure in measures.items():
        free = [dim for dim in output_dims(measure, declared) if dim not in measure.over]
        shape = len(manifest), len(manifest.visible), *stored.sizes(free, {})
        blank = Estimate(np.full(shape, np.nan), np.full(shape, np.nan), np.zeros(shape, np.int64))
        results[name] = free, blank
        alike.setdefault((tuple(free), measure.over), {})[name] = measure
    for (kept, over), group in alike.items():
        for part in _slices(stored, list(kept), list(over), group):
            for name, measure in group.items():
                for method in part.methods_of(measure):
                    with _blaming(name, custom=name in functions):
                        estimate = part.estimate(measure, method, functions.get(name))
                    column = manifest.visible.index(method)
                    at: Any = part.conditions, column, *part.window.values()
                    for whole, values in zip(results[name][1], estimate, strict=True):
                        whole[at] = values
    return results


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


def _slices(
    stored: Stored, free: list[str], over: list[str], measures: Mapping[str, Measure]
) -> Iterator["_Slice"]:
    """Conditions with equal numbers of replications, or parts of one that is too large."""
    outputs = {output for measure in measures.values() for output in measure.outputs.values()}
    n_arrays = sum(len(outputs & shapes.keys()) for shapes in stored.shapes.values()) or 1
    replications = stored.manifest.replications
    for n in np.unique(replications).tolist():
        conditions = np.flatnonzero(replications == n).tolist()
        size = max(1, n * math.prod(stored.sizes(free + over, {})))
        cuts, spare = [], -(-size * n_arrays // _LARGEST_SLICE)
        for length in stored.sizes(free, {}):
            width = max(1, length // spare)
            cuts.append([slice(k, k + width) for k in range(0, length, width)])
            spare = -(-spare // max(1, len(cuts[-1])))
        step = max(1, min(_SLICE_SIZE, _LARGEST_SLICE // n_arrays) // size)
        for first in range(0, len(conditions), step):
            for window in itertools.product(*cuts):
                chosen = conditions[first : first + step]
                yield _Slice(stored, chosen, n, dict(zip(free, window, strict=True)), over)


class _Slice:
    """Some conditions' arrays, shaped (condition, free dimensions, pooled element, replication)."""

    def __init__(
        self, stored: Stored, conditions: list[int], n: int, window: Window, over: list[str]
    ) -> None:
        self.conditions, self.window = conditions, window
        self._stored, self._n, self._over = stored, n, over
        self._methods = stored.manifest.methods
        self._read: dict[tuple[object, ...], FloatArray] = {}

    def methods_of(self, measure: Measure) -> list[str]:
        """The methods that have the measure's outputs."""
        return [
            method
            for method in measure.methods or self._stored.manifest.visible
            if self._stored.shapes[method].keys() >= set(measure.outputs.values())
        ]

    def estimate(
        self, measure: Measure, method: str, functions: Sequence[Callable[..., Any]] | None
    ) -> Estimate:
        arrays = self._roles(measure, method)
        if measure.truth is not None:
            arrays["truth"] = self._truth(measure.truth, measure, method)
        if measure.reference is not None:
            for role, values in self._roles(measure, measure.reference).items():
                arrays["reference" if role == "estimate" else f"reference_{role}"] = values
        exact = not self._methods[method].random and all(a.shape[-1] == 1 for a in arrays.values())
        if exact:  # Two equal replications give what does not vary a spread of 0.
            arrays = {role: np.repeat(values, 2, axis=-1) for role, values in arrays.items()}
        if functions is None:
            result = evaluate(measure, arrays)
        else:
            parts = [
                evaluate(
                    replace(measure, function=functions[condition]),
                    {role: values[[min(k, len(values) - 1)]] for role, values in arrays.items()},
                )
                for k, condition in enumerate(self.conditions)
            ]
            result = Estimate(*map(np.concatenate, zip(*parts, strict=True)))
        if exact:
            return Estimate(result.value, np.where(result.n > 0, 0.0, np.nan), result.n // 2)
        return result

    def _roles(self, measure: Measure, method: str) -> dict[str, FloatArray]:
        """A method's outputs, with NaN in what the measure leaves out."""
        arrays = {role: self._output(method, output) for role, output in measure.outputs.items()}
        masks = []
        if measure.where is not None:
            own = measure.where in self._stored.shapes[method]
            if own or (step := recorder_name(measure, measure.where)) not in self._methods:
                flag = self._output(method, measure.where)
            else:
                flag = self._output(step, RECORDED)
            masks.append(np.abs(flag) > 0)
        for other in self.methods_of(measure) if measure.common else ():
            absent = [self._methods[other].cells[k] is None for k in self.conditions]
            for output in measure.outputs.values():
                values = self._output(other, output)
                masks.append(~np.isnan(values) | np.reshape(absent, (-1, *[1] * (values.ndim - 1))))
        for mask in masks:
            arrays = {role: np.where(mask, values, np.nan) for role, values in arrays.items()}
        return arrays

    def _truth(self, truth: float | str, measure: Measure, method: str) -> FloatArray:
        output = primary_output(measure)
        stored, dims = self._stored, self._stored.dims(method, output)
        if not isinstance(truth, str):
            return self._arranged(np.full((1, 1), float(truth)), ())
        if recorder_name(measure, truth) in self._methods:
            return self._output(recorder_name(measure, truth), RECORDED)
        if truth in self._methods:
            return self._output(truth, output)
        given = [stored.manifest.truths[truth][k] for k in self.conditions]
        if not any(isinstance(each, list) for each in given):
            return self._arranged(np.array(given)[:, None], ())
        values = np.full((len(given), *stored.sizes(dims, self.window), 1), np.nan)
        for target, each, condition in zip(values, given, self.conditions, strict=True):
            if cell := self._methods[method].cells[condition]:
                stored.place(np.array([each]), target, dims, cell.labels, self.window)
        return self._arranged(values, dims)

    def _output(self, method: str, output: str) -> FloatArray:
        if (key := (method, output)) not in self._read:
            stored = self._stored
            values = stored.read(method, output, self.conditions, range(self._n), self.window)
            self._read[key] = self._arranged(values, stored.dims(method, output))
        return self._read[key]

    def _arranged(self, values: FloatArray, dims: Sequence[str]) -> FloatArray:
        """From (condition, dims, replication) to the slice's axes; any it lacks have length 1."""
        order = [*self.window, *self._over]
        present = [dims.index(dim) + 1 for dim in order if dim in dims]
        lacking = tuple(k + 1 for k, dim in enumerate(order) if dim not in dims)
        values = np.expand_dims(values.transpose(0, *present, values.ndim - 1), lacking)
        lead = values.shape[: len(self.window) + 1]
        if set(self._over) & set(dims):
            pooled = self._stored.sizes(self._over, {})
            values = np.broadcast_to(values, (*lead, *pooled, values.shape[-1]))
        return values.reshape(*lead, math.prod(values.shape[len(lead) : -1]), values.shape[-1])
