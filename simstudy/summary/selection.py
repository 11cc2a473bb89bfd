"""Which values a measure uses. Summaries, figures, notes and `summarise` all ask `select`.

Arrays are shaped (cells..., pooled element, replication), or broadcast to that.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from simstudy.arrays import BoolArray, FloatArray, IntArray
from simstudy.summary.formulas import Arrays
from simstudy.summary.kinds import RANK
from simstudy.summary.measure import Measure
from simstudy.summary.ranks import rank_methods


@dataclass(frozen=True)
class Recorded:
    """All that one method has for a measure.

    Attributes
    ----------
    outputs
        By role, with NaN where the method failed or gave no value.
    given
        What they are compared with, by role: "truth" or "alpha".
    flags
        The values of the measure's `where`.
    applies
        Where the method is meant to have values at all.
    done
        Where it has been run, with or without success. Only ranks need it.
    """

    outputs: Arrays
    given: Arrays = field(default_factory=dict)
    flags: Sequence[FloatArray] = ()
    applies: BoolArray | bool = True
    done: BoolArray | bool = True


class Selection(NamedTuple):
    """What a measure uses of one method.

    Attributes
    ----------
    arrays
        By role, as `evaluate` takes them. Every output is NaN where a value is not used.
    left_out
        In each cell, the replications that would have been used but for `where`.
    normal
        Whether some cell has no degrees of freedom, and so has normal intervals.
    """

    arrays: dict[str, FloatArray]
    used: BoolArray
    left_out: IntArray
    normal: bool


def select(
    measure: Measure, methods: Sequence[Any], recorded: Mapping[Any, Recorded], *, pair: bool = True
) -> Iterator[tuple[Any, Selection]]:
    """What the measure uses of each of its methods. `recorded` holds its partners too.

    A value is used if it is complete and its flags are true, in the method itself and in all that
    it is paired with: its partners, and with `common` every other method that applies.
    Ranks take the place of the values that they are made from.

    Parameters
    ----------
    pair
        If false, a method and its reference each keep the values that the other lacks.
    """
    outputs = {name: _with_df(measure, each.outputs) for name, each in recorded.items()}
    complete = {name: _complete(measure, outputs[name], recorded[name].given) for name in recorded}
    kept = {
        name: _all([complete[name], *(np.abs(flag) > 0 for flag in each.flags)])
        for name, each in recorded.items()
    }
    if measure.kind is RANK:
        entered = _entered(measure, recorded, kept)
        outputs = _ranked(measure, recorded, kept, entered)
        complete, kept = _entered(measure, recorded, complete), entered

    def demanded_of_all(masks: Mapping[Any, BoolArray]) -> list[BoolArray]:
        demands = [masks[partner] for partner in measure.partners if pair]
        if measure.common:
            demands.append(_all(masks[m] | np.logical_not(recorded[m].applies) for m in methods))
        return demands

    complete_in_others, kept_in_others = demanded_of_all(complete), demanded_of_all(kept)
    for name in methods:
        used = _all([kept[name], *kept_in_others])
        arrays = _masked(outputs[name], used) | dict(recorded[name].given)
        if measure.reference is not None:
            theirs = used if pair else _all([kept[measure.reference], *kept_in_others])
            for role, values in _masked(outputs[measure.reference], theirs).items():
                arrays[measure.reference_role(role)] = values
        if (baseline := measure.options.get("baseline")) is not None:
            arrays["baseline"] = _masked(outputs[baseline], used)["estimate"]
        left_out = np.zeros(used.shape[:-2], np.int64)
        if measure.where is not None:
            usable = _all([complete[name], *complete_in_others])
            left_out = np.count_nonzero(usable.any(axis=-2) & ~used.any(axis=-2), axis=-1)
        normal = "df" in measure.optional and (_no_df(recorded[name].outputs) & used).any()
        yield name, Selection(arrays, used, left_out, bool(normal))


def _entered(
    measure: Measure, recorded: Mapping[Any, Recorded], usable: Mapping[Any, BoolArray]
) -> dict[Any, BoolArray]:
    """Where each method is ranked: all have been run, and one (with `common`, each) has a value."""
    demanded = usable if measure.common else {k: np.asarray(v.done) for k, v in recorded.items()}
    ready = _all(demanded[name] | np.logical_not(each.applies) for name, each in recorded.items())
    contested = ready & reduce(np.logical_or, usable.values())
    return {name: contested & each.applies for name, each in recorded.items()}


def _ranked(
    measure: Measure,
    recorded: Mapping[Any, Recorded],
    usable: Mapping[Any, BoolArray],
    entered: Mapping[Any, BoolArray],
) -> dict[Any, Arrays]:
    values = {name: each.outputs["estimate"] for name, each in recorded.items()}
    truths = {
        name: each.given["truth"]
        for name, each in recorded.items()
        if measure.uses_truth and "truth" in each.given
    }
    highest_first = measure.options["first"] == "highest"
    ranks = rank_methods(values, truths, usable, entered, highest_first=highest_first)
    return {name: {"estimate": each} for name, each in ranks.items()}


def _no_df(outputs: Arrays) -> BoolArray:
    return np.asarray(np.isnan(outputs["df"]).all(axis=-1, keepdims=True))


def _with_df(measure: Measure, outputs: Arrays) -> Arrays:
    """A cell that never has degrees of freedom has infinitely many: its intervals are normal."""
    if "df" not in measure.optional:
        return outputs
    return {**outputs, "df": np.where(_no_df(outputs), np.inf, outputs["df"])}


def _complete(measure: Measure, outputs: Arrays, given: Arrays) -> BoolArray:
    """Where the formula has all that it needs."""
    needed = [values for role, values in given.items() if role != "truth" or measure.uses_truth]
    known = [~np.isnan(values) for values in (*outputs.values(), *needed)]
    if "df" in measure.optional:
        known.append(outputs["df"] > 0)
    if measure.kind.divides_by_truth:
        known.append(given["truth"] != 0)
    return _all(known)


def _all(masks: Iterable[BoolArray]) -> BoolArray:
    return reduce(_both, masks)


def _both(first: BoolArray, second: BoolArray) -> BoolArray:
    # Broadcasting a small mask, such as a fixed truth's, is slow and most often changes nothing.
    if np.broadcast_shapes(first.shape, second.shape) == first.shape and second.all():
        return first
    return first & second


def _masked(outputs: Arrays, used: BoolArray) -> dict[str, FloatArray]:
    if used.all():  # The usual case, which needs no copy.
        return {role: np.broadcast_arrays(values, used)[0] for role, values in outputs.items()}
    return {role: np.where(used, values, np.nan) for role, values in outputs.items()}
