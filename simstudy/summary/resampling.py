"""A user's own measure, with a bootstrap standard error."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from simstudy.arrays import BoolArray, FloatArray, IntArray
from simstudy.errors import InputError
from simstudy.summary.formulas import Arrays, Estimate

N_RESAMPLES = 200
# Longer runs are resampled at this size, and the SE is scaled by the square-root law.
LARGEST_RESAMPLE = 20_000


@dataclass(frozen=True)
class Presentation:
    """How one method's values are handed to the function. By default, as flat arrays of numbers.

    Attributes
    ----------
    decoders
        For each role that holds labels, what turns its codes into them.
    places
        If arrays keep their shape: in that shape, the place of each element among the pooled ones.
    lacking
        For each role, the axes of that shape which it does not have.
    """

    decoders: Mapping[str, Callable[[FloatArray], Any]] = field(default_factory=dict)
    places: IntArray | None = None
    lacking: Mapping[str, tuple[int, ...]] = field(default_factory=dict)


def bootstrap(
    function: Callable[..., Any], sides: Sequence[Arrays], presentations: Sequence[Presentation]
) -> Estimate:
    """Apply `function` to each cell of arrays shaped (cell, pooled element, replication).

    With a second side, give the first's value less the second's, and resample them together.
    """
    cells = [_one_cell(*_statistic(function, own, presentations)) for own in _by_cell(sides)]
    return Estimate.no_rate(*(np.array(column) for column in zip(*cells, strict=True)))


def on_subsets(
    function: Callable[..., Any],
    sides: Sequence[Arrays],
    presentations: Sequence[Presentation],
    subsets: BoolArray,
) -> FloatArray:
    """Each cell's value on each subset of its replications; NaN where that has none to use."""
    values = []
    for own in _by_cell(sides):
        measure, is_used = _statistic(function, own, presentations)
        chosen = map(np.flatnonzero, subsets[:, is_used])
        values.append([measure(each) if len(each) else np.nan for each in chosen])
    return np.array(values)


def _by_cell(sides: Sequence[Arrays]) -> Iterator[list[Arrays]]:
    shape = np.broadcast_shapes(*(values.shape for side in sides for values in side.values()))
    for cell in range(shape[0]):
        yield [{k: np.broadcast_to(v, shape)[cell].T for k, v in side.items()} for side in sides]


def _statistic(
    function: Callable[..., Any], sides: Sequence[Arrays], presentations: Sequence[Presentation]
) -> tuple[Callable[[IntArray], float], BoolArray]:
    """One cell's measure as a function of positions among its usable replications; and those."""
    complete = ~np.any([np.isnan(values) for side in sides for values in side.values()], axis=0)
    is_used = complete.any(axis=1)
    if presentations[0].places is not None:  # An array is used whole, or not at all.
        is_used &= complete[:, complete.any(axis=0)].all(axis=1)
    if not is_used.any():
        return lambda _: np.nan, is_used
    samples = [
        _Sample({role: values[is_used] for role, values in side.items()}, complete[is_used], how)
        for side, how in zip(sides, presentations, strict=False)
    ]

    def measure(replications: IntArray) -> float:
        own, *reference = (_number(function(**each.at(replications))) for each in samples)
        return own - reference[0] if reference else own

    return measure, is_used


def _one_cell(measure: Callable[[IntArray], float], is_used: BoolArray) -> tuple[float, float, int]:
    if not (n := int(is_used.sum())):
        return np.nan, np.nan, 0
    value = measure(np.arange(n))
    if n == 1:
        return value, np.nan, n
    size = min(n, LARGEST_RESAMPLE)
    rng = np.random.default_rng(0)
    resampled = np.array([measure(rng.integers(n, size=size)) for _ in range(N_RESAMPLES)])
    defined = resampled[~np.isnan(resampled)]
    if len(defined) < 2:
        return value, np.nan, n
    return value, float((defined - defined[0]).std(ddof=1) * np.sqrt(size / (n - 1))), n


class _Sample:
    """A function's arguments in one cell, from arrays shaped (replication, pooled element)."""

    def __init__(self, arrays: Arrays, complete: BoolArray, how: Presentation) -> None:
        self._complete = complete if how.places is None else None
        self._varying: dict[str, Any] = {}
        self._constant: dict[str, Any] = {}
        for role, values in arrays.items():
            decode = how.decoders.get(role, np.asarray)
            if how.places is not None:
                # Along an axis that it lacks, a value is repeated or is NaN.
                axes = tuple(axis + 1 for axis in how.lacking.get(role, ()))
                values = np.fmax.reduce(values[:, how.places], axis=axes)
            known = values[complete] if how.places is None else values
            # A truth that never changes is passed once, so `median(estimate) - truth` is a number.
            if role == "truth" and _is_constant(known):
                self._constant[role] = decode(known[:1])
            else:
                self._varying[role] = decode(values)

    def at(self, replications: IntArray) -> dict[str, Any]:
        """Copies, which the function may change."""
        arguments = {role: values[replications] for role, values in self._varying.items()}
        if self._complete is not None:
            keep = self._complete[replications]
            arguments = {role: values[keep] for role, values in arguments.items()}
        for role, once in self._constant.items():
            arguments[role] = once.item() if once.ndim == 1 else once[0].copy()
        return arguments


def _is_constant(values: FloatArray) -> bool:
    return np.array_equal(values, np.broadcast_to(values[:1], values.shape), equal_nan=True)


def _number(result: Any) -> float:
    number = np.asarray(result)
    if number.size != 1 or number.dtype.kind not in "biuf":
        got = f"an array of shape {number.shape}" if number.ndim else repr(result)
        raise InputError(
            f"A measure's function must return one number for a cell's replications, not {got}."
        )
    return float(number.item())
