"""Compute measures from stored replications, a slice of the grid at a time."""

import itertools
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from simstudy.arrays import FloatArray
from simstudy.errors import InputError, located
from simstudy.summary.batches import by_batch
from simstudy.summary.binding import output_dims
from simstudy.summary.coordinates import labelled_dataset
from simstudy.summary.counts import mean_seconds
from simstudy.summary.evaluation import evaluate
from simstudy.summary.formulas import Arrays, Estimate
from simstudy.summary.kinds import CUSTOM, MEAN, PROPORTIONS
from simstudy.summary.labels import MOST_LABELS, OTHER, Shares
from simstudy.summary.measure import BUILT_IN_OUTPUTS, LEFT_OUT, SECONDS, TIMINGS, Measure
from simstudy.summary.remarks import Remarks
from simstudy.summary.resampling import Presentation
from simstudy.summary.slices import Slice, lacking_outputs, methods_of
from simstudy.summary.stored import Stored
from simstudy.summary.stray_text import text_remarks

Functions = Mapping[str, Sequence[Callable[..., Any]]]

# Values read at once: a slice of conditions, and the most before one condition is split too.
_SLICE_SIZE, _LARGEST_SLICE = 1 << 21, 1 << 25
_LUMPED = f"has its rarer labels counted as {OTHER}, since there are over {MOST_LABELS:,} in all"


class _Measured:
    """One measure's arrays, shaped (condition, method, its own `dims`), filled slice by slice.

    With `shares`, they have a last axis for its labels.
    """

    def __init__(self, stored: Stored, name: str, measure: Measure) -> None:
        self.dims = free_dims(stored, measure)
        shape = len(stored.manifest), len(stored.manifest.visible), *stored.sizes(self.dims, {})
        self.shares = None
        if measure.kind is PROPORTIONS:
            self.shares = Shares(measure, stored.vocabulary, _used_codes(stored, measure))
            shape = *shape, len(self.shares.labels)
        self.estimate = Estimate.blank(shape)
        self.left_out = np.zeros(shape, np.int64)
        self.remarks = Remarks(measure)
        covered = methods_of(stored, measure)
        for method in stored.manifest.visible if measure.methods is None else ():
            # A method with none of the outputs is about something else, and needs no remark.
            if method not in covered and stored.shapes[method].keys() & measure.outputs.values():
                self.remarks.lacks(method, lacking_outputs(stored, measure, method))
        for method in covered:
            if self.shares is not None and self.shares.lumps:
                self.remarks.add(method, _LUMPED)
        for method, remark in text_remarks(stored, name, measure):
            self.remarks.add(method, remark)


def _used_codes(stored: Stored, measure: Measure) -> Iterator[FloatArray]:
    for part in slices(stored, [measure], stored.disk_order):
        for _, selection in part.select(measure):
            yield selection.arrays["estimate"]
            if measure.is_difference:
                yield selection.arrays["reference"]


def summarise_store(
    stored: Stored, measures: Mapping[str, Measure], functions: Functions, counts: Mapping[str, Any]
) -> xr.Dataset:
    """The summary. A custom measure that has no function is left blank."""
    variables: dict[str, Any] = {}
    measured = _measure_all(stored, measures, functions)
    # Measures that put their labels along one dimension share it.
    labels: dict[str, dict[str, int]] = {}
    for name, each in measured.items():
        for label in each.shares.labels if each.shares else ():
            places = labels.setdefault(str(measures[name].label_dim), {})
            places.setdefault(label, len(places))
    for name, each in measured.items():
        dims, measure = [*stored.grid_dims(), "method", *each.dims], measures[name]
        # Failures have a note of their own, and the truth is not there to be measured.
        failed = [method for method, shapes in stored.shapes.items() if not shapes]
        attrs = each.remarks.attrs(exempt=[*failed, measure.truth])
        if _is_share(measure, each.estimate):
            attrs["rate"] = 1
        value, mcse, n, _ = each.estimate
        columns: list[Any] = [("", value, np.nan), ("_mcse", mcse, np.nan), ("_n", n, 0)]
        if measure.where is not None:
            columns.append((LEFT_OUT, each.left_out, 0))
        if measure.label_dim is not None:
            dims.append(measure.label_dim)
        for end, values, blank in columns:
            if each.shares is not None:
                values = _spread(values, each.shares.labels, labels[dims[-1]], blank)
            variables[name + end] = dims, stored.on_grid(values, blank), {} if end else attrs
    for name, values in counts.items():
        variables[name] = [*stored.grid_dims(), "method"], stored.on_grid(values, 0)
    variables |= {dim: ([dim], np.array(list(places))) for dim, places in labels.items()}
    return labelled_dataset(stored, variables)


def _is_share(measure: Measure, estimate: Estimate) -> bool:
    """Whether a measure is a share, or a difference of shares, and so may be shown in percent."""
    if measure.kind is MEAN and not measure.is_difference:
        return bool(estimate.n.any() and estimate.is_rate[estimate.n > 0].all())
    return measure.kind.is_rate


def _spread(values: Any, own: list[str], places: Mapping[str, int], blank: float) -> Any:
    """From a measure's own labels, along the last axis, to those of all the measures."""
    spread = np.full((*values.shape[:-1], len(places)), blank, values.dtype)
    spread[..., [places[label] for label in own]] = values
    return spread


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
        label_dim = measures[name].label_dim
        results[name] = each.dims + ([label_dim] if label_dim else []), each.estimate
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
    n_arrays = (
        sum(len(outputs & {*shapes, *BUILT_IN_OUTPUTS}) for shapes in stored.shapes.values()) or 1
    )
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
    results = {name: _Measured(stored, name, measure) for name, measure in measures.items()}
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
        into.left_out[at] = selection.left_out[..., None] if into.shares else selection.left_out
        into.remarks.saw(method, part.outputs(measure, method), normal=selection.normal)
        compute: Callable[[Arrays], Estimate] = partial(evaluate, measure)
        if into.shares is not None:
            compute = into.shares.evaluate
        elif measure.kind is CUSTOM:
            if own is None:
                continue
            sides = [part.presentations(measure, each) for each in (method, *measure.partners)]
            compute = partial(_estimate_custom, measure, own, sides)
        n = selection.used.shape[-1]
        is_timed = SECONDS in measure.outputs.values()
        exact = not stored.manifest.methods[method].random and n == 1 and not is_timed
        with nullcontext() if own is None else _blaming(name, into.remarks.on(method)):
            estimate = _exactly(compute, selection.arrays) if exact else compute(selection.arrays)
        batches = stored.batches(n)
        if batches is not None and (shared := part.shared_in_batches(measure, method)).any():
            estimate = by_batch(measure, selection.arrays, estimate, batches, shared)
        for whole, values in zip(into.estimate, estimate, strict=True):
            whole[at] = values


def _estimate_custom(
    measure: Measure,
    functions: Sequence[Callable[..., Any]],
    sides: Sequence[Sequence[Presentation]],
    arrays: Arrays,
) -> Estimate:
    """A condition at a time, since each has its own function and presentations."""
    parts = [
        evaluate(
            replace(measure, function=function),
            {role: values[[min(k, len(values) - 1)]] for role, values in arrays.items()},
            [side[k] for side in sides],
        )
        for k, function in enumerate(functions)
    ]
    return Estimate(*map(np.concatenate, zip(*parts, strict=True)))


def _exactly(compute: Callable[[Arrays], Estimate], arrays: Arrays) -> Estimate:
    """For a method that draws nothing. Two equal replications give it a spread of 0."""
    twice = {role: np.repeat(values[..., :1], 2, axis=-1) for role, values in arrays.items()}
    result = compute(twice)
    return result._replace(mcse=np.where(result.n > 0, 0.0, np.nan), n=result.n // 2)


@contextmanager
def _blaming(name: str, remarks: list[str]) -> Iterator[None]:
    """Name the custom measure that fails, with any remark that may explain it."""
    try:
        yield
    except Exception as error:
        failure = f'The measure "{name}" fails: {located(error)}.'
        remedy = "The replications are stored; mend it and run again."
        raise InputError(" ".join([failure, *remarks, remedy])) from error
