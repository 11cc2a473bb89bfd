"""A calibration in words and tables, for the terminal and for report.html."""

import shutil
import textwrap
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from simstudy.applied.calibration.results import FitResults
from simstudy.applied.calibration.tables import Populations, populations_of
from simstudy.applied.readers.parameters import EVERYONE
from simstudy.report.page import Page
from simstudy.report.tables.model import Table

_POOR_FIT = 0.08  # for RMSEA and SRMSR alike
_LEVEL = 0.01  # of C2
_FIT_LABELS = {
    "n_parameters": "Parameters",
    "log_likelihood": "Log-likelihood",
    "aic": "AIC",
    "bic": "BIC",
    "c2": "C2",
    "df": "df",
    "p": "p",
    "rmsea": "RMSEA",
    "cfi": "CFI",
    "srmsr": "SRMSR",
}
_MODEL_NAMES = {"rasch": "Rasch"}


def fit_warnings(statistics: pd.DataFrame) -> list[str]:
    """What should make a reader doubt the results. The last model is the one in use."""
    warnings = []
    if not statistics["converged"].all():
        warnings.append("The calibration did not converge for every item: see the notes.")
    last = statistics.iloc[-1]
    if poor := [f"{name.upper()} {last[name]:.3f}" for name in _poor_indices(last)]:
        warnings.append(
            f"The model fits poorly ({', '.join(poor)}; under {_POOR_FIT} is usually accepted). "
            "The items may measure more than one thing, so take the results as approximate."
        )
    return warnings


def _poor_indices(fit: pd.Series) -> list[str]:
    """Those that are high beyond chance. With 100 people a true model has an SRMSR near 0.1."""
    if fit["p"] >= _LEVEL or not fit["n_complete"]:
        return []
    # A correlation's sampling variance is about 1 / n. RMSEA has had chance taken out already.
    squares = {"rmsea": fit["rmsea"] ** 2, "srmsr": fit["srmsr"] ** 2 - 1 / fit["n_complete"]}
    return [name for name, square in squares.items() if square > _POOR_FIT**2]


def describe_items(populations: Populations) -> str:
    """As in "20 GRM items; summed scores run from 0 to 60"."""
    tests = [population.items for population in populations.values()]
    models = sorted({model for items in tests for model in items.models.tolist()})
    if all((items.n_categories == 2).all() for items in tests):
        models = sorted({"2pl" if model in ("grm", "gpcm") else model for model in models})
    named = " and ".join(_MODEL_NAMES.get(model, model.upper()) for model in models)
    ranges = {
        name: "{} to {}".format(*items.possible_scores[[0, -1]])
        for name, items in zip(populations, tests, strict=True)
    }
    if len(set(ranges.values())) == 1:
        span = next(iter(ranges.values()))
    else:
        span = " and ".join(f"{text} ({name})" for name, text in ranges.items())
    n_items = len({name for items in tests for name in items.names})
    return f"{n_items} {named} {'item' if n_items == 1 else 'items'}; summed scores run from {span}"


def p_value(p: float) -> str:
    return "< .001" if p < 0.001 else f"{p:.3f}".removeprefix("0")


def fit_table(statistics: pd.DataFrame) -> Table:
    shown = statistics.set_index("model").rename_axis("Model" if len(statistics) > 1 else None)
    return Table.from_frame(
        shown[list(_FIT_LABELS)]
        .assign(p=shown["p"].map(p_value, na_action="ignore"))
        .rename(columns=_FIT_LABELS),
        caption="Model fit",
        digits={"df": 0, "C2": 1, "AIC": 1, "BIC": 1, "Log-likelihood": 2}
        | dict.fromkeys(["RMSEA", "CFI", "SRMSR"], 3),
    )


def is_flexible(populations: Populations) -> bool:
    return not all(group.shape.is_normal for group in populations.values())


def groups_table(populations: Populations) -> Table:
    moments = {name: (group.mean, group.sd) for name, group in populations.items()}
    frame = pd.DataFrame.from_dict(moments, orient="index", columns=["Mean", "SD"], dtype=float)
    notes = [f"{frame.index[0]} is the reference group."] if len(frame) > 1 else []
    if is_flexible(populations):
        frame["Skewness"] = [group.shape.skewness for group in populations.values()]
        notes.append("The distribution is flexible: its shape is fitted to the data.")
    return Table.from_frame(
        frame.rename_axis("Group"), caption="The trait (θ)", notes=notes, digits=3
    )


def items_table(items: pd.DataFrame) -> Table:
    """Estimates with their standard errors. An item that is the same for all stands once."""
    names = [name for name in items.filter(regex=r"^(a|c|b\d+)$") if items[name].notna().any()]
    cells = pd.DataFrame({"Item": items["item"]})
    for name in names:
        errors = items.get(f"se_{name}", items[name] * float("nan"))
        cells[name] = [
            None if pd.isna(value) else f"{value:z.2f}" + ("" if pd.isna(se) else f" ({se:.2f})")
            for value, se in zip(items[name], errors, strict=True)
        ]
    stub = ["Item"]
    if "group" in items:
        copies = cells.groupby(list(cells), dropna=False)["Item"].transform("size")
        cells["Group"] = items["group"].mask(copies == items["group"].nunique(), EVERYONE)
        order = pd.factorize(cells["Item"])[0].argsort(kind="stable")
        cells, stub = cells.iloc[order].drop_duplicates(), ["Item", "Group"]
    return Table.from_frame(
        cells.set_index(stub),
        caption="Item parameters",
        notes="a is the slope, on the logistic metric; each b is a location on the trait."
        + (" Standard errors are in brackets." if "se_a" in items else ""),
    )


def wrapped(text: str, indent: str = "") -> str:
    width = min(shutil.get_terminal_size((100, 24)).columns, 100)
    return textwrap.fill(
        text, width, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )


def remarks(kind: str, texts: Iterable[str]) -> str:
    return "\n".join(wrapped(f"{kind}: {text}", "  ") for text in texts)


def _introduction(fitted: FitResults) -> str:
    items = describe_items(populations_of(fitted.calibration.groups))
    return f"{fitted.calibration.n_persons:,} people, {items}."


def summary(fitted: FitResults) -> str:
    tables = [
        items_table(fitted.items) if len(fitted.items) <= 60 else "",
        groups_table(populations_of(fitted.calibration.groups)),
        fit_table(fitted.fit),
    ]
    parts = [
        remarks("Warning", fitted.warnings),
        wrapped(_introduction(fitted)),
        *tables,
        remarks("Note", [*fitted.checks.remarks, *fitted.notes]),
    ]
    return "\n\n".join(str(part) for part in parts if part)


def page(fitted: FitResults) -> Page:
    report = Page(f"Item calibration of {Path(fitted.source).name}")
    report.paragraph(_introduction(fitted))
    for warning in fitted.warnings:
        report.warning(warning)
    report.heading("Items")
    report.table(items_table(fitted.items))
    report.table(groups_table(groups := populations_of(fitted.calibration.groups)))
    if is_flexible(groups):
        from simstudy.applied.calibration.figures import distribution

        report.figure(distribution(groups), "The fitted distribution of the trait.")
    report.heading("Fit")
    report.table(fit_table(fitted.fit))
    fitted.checks.add_to(report)
    report.heading("From summed score to trait")
    by_score = fitted.summed_scores.rename(columns={"score": "Score", "eap": "θ", "eap_se": "SE"})
    wide = by_score.set_index(["Score", "group"]).unstack(sort=False).swaplevel(axis=1)
    wide = wide[by_score["group"].unique()].sort_index()
    report.table(Table.from_frame(wide, caption="EAP estimate for each summed score", digits=2))
    if fitted.notes:
        report.heading("Notes")
        report.bullets(fitted.notes)
    return report
