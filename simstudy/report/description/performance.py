"""The section on performance measures, with the replications, their precision and the failures."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from simstudy.report.description.text import (
    Part,
    counted,
    gap,
    heading,
    item,
    name,
    names,
    paragraph,
    plain,
    printed,
    quoted,
)
from simstudy.report.notes import by_method, span
from simstudy.report.numbers import percent
from simstudy.report.tables.model import Table
from simstudy.store.manifest import Manifest
from simstudy.store.provenance import RunRecord
from simstudy.summary.measure import LEFT_OUT, Measure
from simstudy.summary.tidy import measure_names
from simstudy.words import joined

_MOST_ERRORS = 5


def performance(
    manifest: Manifest,
    about: Mapping[str, Any],
    summary: xr.Dataset,
    measures: Mapping[str, Measure],
) -> Iterator[Part]:
    yield heading("Performance measures")
    shown = measure_names(summary)
    if shown:
        yield paragraph(f"We assessed the methods by {counted(len(shown), 'measure')}:")
        for each in shown:
            doc = about.get("measures", {}).get(each)
            yield item(f"{name(each)}:", _definition(measures[each]), doc and quoted(doc))
    if sentences := list(_exceptions(summary, shown)):
        yield paragraph(*sentences)
    if lacking := [k for k, v in manifest.measures.items() if k not in shown and "outputs" in v]:
        yield paragraph(gap(f"Describe {names(lacking)}, which this folder alone cannot give."))
    elif not shown:
        yield paragraph(gap("The study declares no measure. Say how performance was assessed."))

    yield heading("Replications and Monte Carlo error")
    yield paragraph(*_replications(manifest, about, summary))
    if shown:
        yield from _precision(summary, shown, about)


def _definition(measure: Measure) -> str:
    """The measure's own sentence, with the names in it set as names."""

    def named(value: Any) -> Any:
        return name(value) if isinstance(value, str) else value

    options = {k: plain(v) if isinstance(v, str) else v for k, v in measure.options.items()}
    return replace(
        measure,
        outputs={**measure.outputs, **{role: name(own) for role, own in measure.returned.items()}},
        options=options,
        truth=printed(truth) if isinstance(truth := measure.truth, float) else named(truth),
        reference=named(measure.reference),
        where=named(measure.where),
        over=tuple(map(name, measure.over)),
        methods=measure.methods and tuple(map(name, measure.methods)),
    ).describe()


def _exceptions(summary: xr.Dataset, shown: Sequence[str]) -> Iterator[str]:
    """The replications that `where` left out, and the methods that a measure treated otherwise."""
    measures = defaultdict(list)
    for measure in shown:
        attrs = summary[measure].attrs
        if "where" in attrs and measure + LEFT_OUT in summary:
            used, lost = (int(summary[measure + end].sum()) for end in ("_n", LEFT_OUT))
            yield (
                f"For {name(measure)}, requiring {name(attrs['where'])} left out {lost:,} of "
                f"{used + lost:,} values."
            )
        methods = defaultdict(list)
        for method, remark in json.loads(attrs.get("remarks", "{}")).items():
            methods[remark].append(method)
        for remark, own in methods.items():
            measures[remark, tuple(own)].append(measure)
    for (remark, alike), titles in measures.items():
        subject = "each of the methods" if alike[1:] else "the method"
        yield f"For {names(titles)}, {subject} {names(alike)} {plain(remark)}."


def _replications(
    manifest: Manifest, about: Mapping[str, Any], summary: xr.Dataset
) -> Iterator[str]:
    exact = [method for method in manifest.visible if not manifest.methods[method].random]
    if len(exact) == len(manifest.visible):
        yield "No method depended on random numbers, so each was computed once for a condition."
        return
    n_planned, n_done = (int(summary[each].sum()) for each in ("n_planned", "n_done"))
    verb = "ran" if n_done >= n_planned else "planned"
    where = " in each condition" if len(manifest) > 1 else ""
    noun = "replication" if manifest.replications.max() == 1 else "replications"
    if np.ptp(manifest.replications):
        where = f" per condition, and {manifest.replications.sum():,} in all"
    yield f"We {verb} {span(manifest.replications)} {noun}{where}."
    if precision := about.get("precision"):
        aims = joined(f"{aim:g} for {name(each)}" for each, aim in precision["targets"].items())
        yield (
            f"A condition's number was chosen to give a Monte Carlo SE of at most {aims}, within "
            f"limits of {precision['minimum']:,} and {precision['maximum']:,}. It was estimated "
            "from separate pilot replications, which are not part of the results."
        )
    else:
        yield gap("Justify the number of replications.")
    if n_done < n_planned:
        done, planned = by_method(summary, "n_done"), by_method(summary, "n_planned")
        is_random = np.array([manifest.methods[each].random for each in manifest.visible])
        so_far = span(done[(planned > 0) & is_random[:, None]])
        yield f"So far, a method has {so_far} of them in a condition."
    if exact:
        yield f"{names(exact)} did not vary between replications, and so needed only one."


def _precision(
    summary: xr.Dataset, shown: Sequence[str], about: Mapping[str, Any]
) -> Iterator[Part]:
    rows, sentences = [], []
    for measure in shown:
        used = summary[f"{measure}_n"].to_numpy()
        errors = summary[f"{measure}_mcse"].to_numpy()
        is_simulated = (used > 0) & ~((used == 1) & (errors == 0))  # The others are exact.
        if is_simulated.any():
            used = np.where(is_simulated, used, 0)
        errors = errors[(used > 0) & ~np.isnan(errors)]
        sizes = [_rounded(f(errors)) if errors.size else "none" for f in (np.median, np.max)]
        rows.append([measure, span(used[used > 0]) if used.any() else "0", *sizes])
        target = about.get("precision", {}).get("targets", {}).get(measure, np.inf)
        if n_missed := int((errors > target).sum()):
            sentences.append(
                f"The target for {name(measure)} was missed by {n_missed:,} of its "
                f"{errors.size:,} values."
            )
    yield paragraph(
        "The table gives the Monte Carlo standard errors (SEs) that were reached, over all the "
        "simulated values of each measure.",
        *sentences,
    )
    columns = ["Measure", "Replications used", "Median SE", "Largest SE"]
    yield Table.from_frame(pd.DataFrame(rows, columns=columns), caption="Monte Carlo error")


def _rounded(error: float) -> str:
    if 0 < error < 1e-6 or error >= 1e9:
        return f"{error:.1e}"
    decimals = max(0, 1 - int(np.floor(np.log10(float(f"{error:.2g}"))))) if error else 0
    return f"{error:,.{decimals}f}"


def failures(
    summary: xr.Dataset, tally: pd.DataFrame, records: Sequence[RunRecord]
) -> Iterator[Part]:
    yield heading("Failures")
    done, failed, warned = (
        by_method(summary, f"n_{what}") for what in ("done", "failed", "warned")
    )
    sentences = list(_failed(summary, tally)) if failed.any() else ["No replication failed."]
    if limits := {each.options["timeout"] for each in records if "timeout" in each.options}:
        units = (f"{each} s" if each[-1].isdigit() and ":" not in each else each for each in limits)
        limit = joined(sorted(map(plain, units)), "or")
        sentences.append(f"A call that ran for longer than {limit} was to count as a failure.")
    if any("retry_failed" in each.options for each in records):
        sentences.append(
            "Replications that had failed were run again with the same random numbers, and the "
            "counts are those after that."
        )
    if warned.any():
        sentences.append(
            f"Analyses that gave a warning ({warned.sum():,} of {done.sum():,}) were kept."
        )
    if _lacks_values(summary):
        sentences.append(
            "A measure left out any replication that lacked a value that it needed; the table of "
            "Monte Carlo error gives the numbers used."
        )
    if failed.any():
        sentences.append(gap("Discuss whether the failures could bias the results."))
    yield paragraph(*sentences)
    if failed.any() or warned.any():
        worst = (failed / np.maximum(done, 1)).max(axis=1)
        columns = {
            "Method": summary["method"].to_numpy(),
            "Analyses": [f"{each:,}" for each in done.sum(axis=1)],
            "Failed": [f"{each:,}" for each in failed.sum(axis=1)],
            "Worst condition": list(map(percent, worst)),
            "Warned": [f"{each:,}" for each in warned.sum(axis=1)],
        }
        note = "Worst condition is the largest share of failures in any one condition."
        caption = "Failures and warnings by method"
        yield Table.from_frame(pd.DataFrame(columns), caption=caption, notes=note)


def _failed(summary: xr.Dataset, tally: pd.DataFrame) -> Iterator[str]:
    n_done, n_failed = (int(summary[each].sum()) for each in ("n_done", "n_failed"))
    yield (
        f"Of {n_done:,} analyses (one method in one replication), {n_failed:,} "
        f"({percent(n_failed / n_done)}) failed, in the method or in a step that it needed."
    )
    errors: Counter[str] = Counter()
    own = tally[(tally["kind"] == "error") & tally["method"].isin(summary["method"].to_numpy())]
    for error, count in zip(own["error"], own["count"], strict=True):
        errors[error] += count
    commonest = [f"{name(error)} ({n:,})" for error, n in errors.most_common(_MOST_ERRORS)]
    if len(errors) == 1:
        yield f"In each case, the error was {names(errors)}."
    else:
        which = "commonest errors" if len(errors) > _MOST_ERRORS else "errors"
        yield f"The {which} were {joined(commonest)}."
    shown = measure_names(summary)
    counting = [each for each in shown if "counts_failures" in summary[each].attrs]
    yield "A failed replication was recorded, and was not replaced by a new draw."
    if len(counting) < len(shown):
        but = f", except for {names(counting)}, in which failures count" if counting else ""
        yield f"It was left out of that method's measures{but}."


def _lacks_values(summary: xr.Dataset) -> bool:
    """Whether some value rests on fewer replications than its method completed."""
    completed = (summary["n_done"] - summary["n_failed"]).variable
    used = (summary[f"{each}_n"].variable for each in measure_names(summary))
    return any(bool(((n > 0) & (n < completed)).any()) for n in used)
