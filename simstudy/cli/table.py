"""`simstudy table`: a table from a run's folder."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from simstudy.errors import InputError

Words = Annotated[tuple[str, ...], Parameter(consume_multiple=True)]


def table(
    folder: Path,
    /,
    *measures: str,
    rows: Words = (),
    columns: Words = (),
    select: Words = (),
    largest: Words = (),
    average: Words = (),
    cell: str | None = None,
    criterion: Words = (),
    digits: int | None = None,
    percent: bool = False,
    apa: bool = False,
    no_mcse: bool = False,
    label: Words = (),
    caption: str | None = None,
    note: tuple[str, ...] = (),
    variation: bool = False,
    out: Annotated[tuple[Path, ...], Parameter(consume_multiple=True)] = (),
) -> None:
    """Make a table from a run's results, with no new replications.

    Parameters
    ----------
    folder
        The run's folder.
    measures
        The measures to show, the name of a declared table, or a metamodel's formula in quotes, such
        as "bias ~ log(n) * rho". With none, every measure.
    rows
        The factors down the side, outermost first. "method" and "measure" count as factors.
    columns
        The factors across the top, outermost first.
    select
        The levels to keep, as in n=10,50 method=welch.
    largest
        Show the value farthest from zero over these factors.
    average
        Average over these factors.
    cell
        Several measures in a cell, as in "{bias} [{empirical_sd}]".
    criterion
        Mark cells that break a limit, as in "coverage>=0.925" "coverage<=0.975".
    digits
        Decimals. By default the Monte Carlo SE decides.
    percent
        Show rates, such as coverage and power, as percentages. Criteria stay shares.
    apa
        Drop the zero before the decimal point.
    no_mcse
        Give only the largest Monte Carlo SE, in the note.
    label
        A heading for a factor or a measure, as in "n=Sample size".
    caption
        The table's title.
    note
        A sentence to put beneath it.
    variation
        Show the share of each measure's variation that is due to each factor and interaction.
    out
        Files to write, in place of printing: .tex, .docx, .html, .md, .csv or .txt.
    """
    import simstudy

    given: dict[str, Any] = {
        "rows": _names(rows),
        "columns": _names(columns),
        "select": " ".join(select),
        "largest": _names(largest),
        "average": _names(average),
        "cell": cell,
        "criteria": _criteria(criterion),
        "labels": _labels(label),
        "caption": caption,
        "notes": note,
        "percent": percent,
        "apa": apa,
    }
    options = {key: value for key, value in given.items() if value}
    if digits is not None:
        options["digits"] = digits
    if no_mcse:
        options["mcse"] = False

    results = simstudy.open(folder)
    make = results.variation if variation else results.table
    words = " ".join(measures)
    made = make(words if "~" in words else _names(measures) or None, **options)
    results.save_table(made, *out)
    for path in out:
        print(f"Wrote {path}")
    if not out:
        print(made)


def _names(words: Iterable[str]) -> list[str]:
    return [name.strip() for word in words for name in word.split(",") if name.strip()]


def _labels(words: Iterable[str]) -> dict[str, str]:
    labels: dict[str, str] = {}
    for word in words:
        name, equals, text = (part.strip() for part in word.partition("="))
        if not equals:
            raise InputError(f'--label {word}: write a name, "=" and a text, as in "n=Size".')
        if labels.setdefault(name, text) != text:
            raise InputError(f"--label names {name} twice. Give it once.")
    return labels


def _criteria(words: Iterable[str]) -> dict[str, dict[str, float]]:
    criteria: dict[str, dict[str, float]] = {}
    for word in words:
        try:
            measure, sign, limit = re.split(r"\s*([<>])=?\s*", word)
            criteria.setdefault(measure, {})["max" if sign == "<" else "min"] = float(limit)
        except ValueError:
            raise InputError(
                f"--criterion {word}: write a measure, <= or >=, and a number, in quotes, as in "
                '"coverage>=0.925".'
            ) from None
    return criteria
