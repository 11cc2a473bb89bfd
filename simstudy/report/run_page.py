"""A run's report.html."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import xarray as xr

from simstudy.report.notes import by_method, progress_notes
from simstudy.report.numbers import aligned_texts, percent
from simstudy.report.page import Page
from simstudy.report.tables.make import variation_table
from simstudy.report.tables.model import Table
from simstudy.summary.measure import TIMINGS, Measure
from simstudy.summary.remarks import method_remarks
from simstudy.summary.tidy import factor_names, measure_names

_MOST_FAILURES = 20
_VARIATION_CELLS = 1_500_000  # over all the measures, to bound the report's time
_INTERACTION_EFFORT = 5_000_000  # cells times terms squared


def run_page(
    name: str,
    summary: xr.Dataset,
    measures: Mapping[str, Measure],
    design: Mapping[str, str],
    problems: Sequence[str],
    tables: Sequence[Table],
    figures: Sequence[tuple[bytes, str]],
) -> Page:
    """The report, as far as its figures."""
    page = Page(f"Simulation study: {name}")
    remarks = method_remarks(summary, {name: name for name in measure_names(summary)}, {})
    for warning in (*progress_notes(summary, {}), *remarks, *problems):
        page.warning(warning)
    page.heading("Design")
    page.facts(design)
    page.heading("Measures")
    page.facts({n: _describe(summary, n, measures[n]) for n in measures if n in summary})
    page.paragraph(
        "summary.csv holds every value with its Monte Carlo SE and the replications used."
        if measures
        else "The study has no measures. Add one with study.measure(); no replication is redone."
    )
    if tables:
        page.heading("Tables")
    for table in tables:
        page.table(table)
    if figures:
        page.heading("Figures")
    for image, caption in figures:
        page.figure(image, caption)
    return page


def closing_sections(
    summary: xr.Dataset, failures: pd.DataFrame, provenance: Mapping[str, str]
) -> Page:
    """The rest of the report, which need not wait for the figures."""
    page = Page("")
    if shares := _what_matters(summary):
        page.heading("What matters")
        page.table(shares)
    page.heading("Failures")
    _add_failures(page, summary, failures)
    page.heading("Timings")
    page.table(_timings(summary))
    page.heading("Provenance")
    page.facts({key: value for key, value in provenance.items() if key != "source"})
    if source := provenance.get("source"):
        page.code("The study's code", source)
    return page


def _describe(summary: xr.Dataset, name: str, measure: Measure) -> str:
    """What a measure is, and which of its methods it has no value for."""
    used = by_method(summary, f"{name}_n").any(axis=1)
    methods = summary["method"].to_numpy()[~used].tolist()
    blank = [method for method in methods if method in (measure.methods or methods)]
    if not blank:
        return measure.describe()
    return f"{measure.describe()} It has no value for {', '.join(blank)}."


def _what_matters(summary: xr.Dataset) -> Table | None:
    """The shares of variation, for as many measures and interactions as a bounded time allows."""
    chosen, n_cells, effort = [], 0, 0
    for name in measure_names(summary):
        size, n_dimensions = summary[name].size, sum(n > 1 for n in summary[name].shape)
        if "condition" in summary.dims:
            n_dimensions += len(factor_names(summary)) - 1
        if n_dimensions > 1 and n_cells + size <= _VARIATION_CELLS and summary[name].count() > 1:
            chosen.append(name)
            n_cells += size
            effort += size * math.comb(n_dimensions + 1, 2) ** 2
    if not chosen:
        return None
    table = variation_table(summary, chosen, order=2 if effort < _INTERACTION_EFFORT else 1)
    return table if table.layout.rows else None


def _add_failures(page: Page, summary: xr.Dataset, failures: pd.DataFrame) -> None:
    if failures.empty and not summary["n_failed"].any() and not summary["n_warned"].any():
        page.paragraph("No replication failed, and none gave a warning.")
        return
    rows = []
    for method in summary["method"].to_numpy():
        own = summary.sel({"method": method})
        done, failed, warned = (
            int(own[f"n_{what}"].sum()) for what in ("done", "failed", "warned")
        )
        rates = own["n_failed"] / np.maximum(own["n_done"], 1)
        at = np.unravel_index(rates.to_numpy().argmax(), rates.shape)
        worst = rates[dict(zip(rates.dims, at, strict=True))]
        place = [
            f"{name} = {aligned_texts([worst[name].item()])[0]}" for name in factor_names(summary)
        ]
        rows.append(
            {
                "method": method,
                "replications": f"{done:,}",
                "failed": f"{failed:,} ({percent(failed / max(done, 1))})",
                "warned": f"{warned:,} ({percent(warned / max(done, 1))})",
                "worst condition": ", ".join([f"{percent(float(worst))} failed", *place])
                if failed
                else "",
            }
        )
    page.table(Table.from_frame(pd.DataFrame(rows), caption="Failures and warnings by method"))
    ranked = failures.sort_values(["kind", "count"], ascending=[True, False], kind="stable")
    for row in ranked.head(_MOST_FAILURES).to_dict("records"):
        title = f"{row['method']}, {row['count']:,} × {row['error']}: {row['message'][:200]}"
        page.code(
            title,
            row["traceback"]
            if isinstance(row["traceback"], str) and row["traceback"]
            else row["message"],
        )
    if len(ranked) > _MOST_FAILURES:
        page.paragraph(f"There are {len(ranked) - _MOST_FAILURES:,} rarer messages besides.")


def _timings(summary: xr.Dataset) -> Table:
    rows = []
    for method in summary["method"].to_numpy():
        own = summary.sel({"method": method})
        seconds, done = np.nan_to_num(own[TIMINGS].to_numpy()), own["n_done"].to_numpy()
        total = (seconds * done).sum()
        rows.append([method, *map(_duration, (total / max(done.sum(), 1), seconds.max(), total))])
    columns = ["method", "a replication", "in the slowest condition", "in all"]
    return Table.from_frame(
        pd.DataFrame(rows, columns=columns), caption="Time spent in each method"
    )


def _duration(seconds: float) -> str:
    units = {"h": 3600, "min": 60, "s": 1, "ms": 1e-3, "µs": 1e-6}
    unit = next((unit for unit, size in units.items() if seconds >= size), "µs")
    amount = seconds / units[unit]
    return f"{amount:,.{0 if amount >= 100 else 1 if amount >= 10 else 2}f} {unit}"
