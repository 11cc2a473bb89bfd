"""Sentences that tell a reader which replications are missing from the values shown."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from simstudy.arrays import IntArray
from simstudy.report.numbers import percent
from simstudy.summary.measure import LEFT_OUT
from simstudy.summary.remarks import method_remarks
from simstudy.summary.tidy import factor_names


def progress_notes(
    counts: xr.Dataset, method_texts: Mapping[str, str], *, counted: bool = False
) -> list[str]:
    """Sentences on failed and missing replications; none if there are none.

    `counted` says that a measure counts the failures, and so does not leave them out.
    """
    notes, rates = [], []
    methods = np.atleast_1d(counts["method"].to_numpy())
    for method, failed, done in zip(
        methods, by_method(counts, "n_failed"), by_method(counts, "n_done"), strict=True
    ):
        if failed.any():
            rate, worst = failed.sum() / done.sum(), (failed / np.maximum(done, 1)).max()
            text = f"{method_texts.get(method, method)} {percent(rate)}"
            if percent(worst) != percent(rate):
                text += f" ({percent(worst)} in its worst condition)"
            rates.append(text)
    if rates:
        fate = "" if counted else ", which are left out"
        notes.append(f"Failed replications{fate}: {'; '.join(rates)}.")
    planned = counts["n_planned"].to_numpy()
    if (done := np.minimum(counts["n_done"].to_numpy(), planned).sum()) < planned.sum():
        share = percent(done / planned.sum())
        notes.append(f"The run is unfinished: {share} of the planned replications are done.")
    return notes


def selection_notes(
    summary: xr.Dataset, titles: Mapping[str, str], method_texts: Mapping[str, str]
) -> list[str]:
    """Sentences on the replications and methods that the measures with titles left out."""
    measures = defaultdict(list)
    for name, title in titles.items():
        attrs = summary[name].attrs
        if "where" in attrs and name + LEFT_OUT in summary and "method" in summary.coords:
            counts = _left_out(summary, name, method_texts)
            text = f"only values where {attrs['where']} is true are used, which leaves out {counts}"
            measures[text].append(title)
        if "common" in attrs:
            measures["only the replications that are usable in every method are used"].append(title)
    notes = [f"In {', '.join(names)}: {text}." for text, names in measures.items()]
    notes += method_remarks(summary, titles, method_texts)
    if len(titles) == 1:  # The one measure need not be named.
        notes = [note.removeprefix(f"In {next(iter(titles.values()))}: ") for note in notes]
    return [note[0].upper() + note[1:] for note in notes]


def _left_out(summary: xr.Dataset, measure: str, method_texts: Mapping[str, str]) -> str:
    """For each method, how many replications `where` cost."""
    # The elements of an array share their replications, so these must not be added up.
    has_elements = set(summary[measure].dims) - {*factor_names(summary), "condition", "method"}
    methods = defaultdict(list)
    for method, lost, used in zip(
        np.atleast_1d(summary["method"].to_numpy()),
        by_method(summary, measure + LEFT_OUT),
        by_method(summary, f"{measure}_n"),
        strict=True,
    ):
        if not lost.any():
            continue
        lost = lost[lost + used > 0]
        count, each = f"{lost.sum():,} of {lost.sum() + used.sum():,}", ""
        if len(lost) > 1 and has_elements:
            count, each = span(lost), " for each value"
        elif len(lost) > 1:
            each = f" ({span(lost)} for each value)"
        methods[count, each].append(str(method_texts.get(method, method)))
    parts = [
        f"{count} replications of {' and of '.join(names)}{each}"
        for (count, each), names in methods.items()
    ]
    return "; ".join(parts) or "no whole replication"


def span(counts: Any) -> str:
    return " to ".join(dict.fromkeys(f"{count:,}" for count in (counts.min(), counts.max())))


def by_method(counts: xr.Dataset, name: str) -> IntArray:
    """A count as an array shaped (method, condition)."""
    values = counts.variables[name].transpose("method", ..., missing_dims="ignore")
    return values.to_numpy().reshape(counts["method"].size, -1)
