"""`simstudy table`: a table from a run's folder."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from simstudy.errors import InputError, suggest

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
        The measures to show, or the name of a declared table. With none, every measure.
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
    from simstudy.report.specs import TableSpec
    from simstudy.report.tables.make import make_table, variation_table
    from simstudy.report.view import fitted
    from simstudy.results import open as open_results
    from simstudy.store.store import Store
    from simstudy.summary.tidy import measure_names

    given: dict[str, Any] = {
        "rows": _names(rows),
        "columns": _names(columns),
        "select": {name: _levels(text) for name, text in _pairs("--select", select).items()},
        "largest": _names(largest),
        "average": _names(average),
        "cell": cell,
        "criteria": _criteria(criterion),
        "labels": _pairs("--label", label),
        "caption": caption,
        "notes": note,
        "apa": apa,
    }
    options = {key: value for key, value in given.items() if value}
    options |= {"digits": digits} if digits is not None else {}
    options |= {"mcse": False} if no_mcse else {}
    for path in out:
        if path.resolve() in [(folder / own).resolve() for own in ("summary.csv", "report.html")]:
            raise InputError(f"--out {path} would replace one of the run's own files. Rename it.")

    summary, declared = open_results(folder).summary, Store(folder).read_manifest().tables
    known = measure_names(summary)
    names = _names(measures) or known
    for name in names:
        if name not in known and (name not in declared or len(names) > 1):
            hint = suggest(name, [*known, *declared] if len(names) == 1 else known)
            raise InputError(f'{folder} has no measure "{name}". {hint}')
    if not names:
        raise InputError(f"{folder} has no measures. Add one to the study, and run it again.")
    if names[0] in known:
        spec = TableSpec.parse("table", {"measures": names, **options})
    else:
        spec = fitted(summary, TableSpec.parse(names[0], declared[names[0]])).changed(options)
    made = variation_table(summary, **spec.to_data()) if variation else make_table(summary, spec)
    for path in out:
        made.save(path)
        print(f"Wrote {path}")
    if not out:
        print(made)


def _names(words: Iterable[str]) -> list[str]:
    return [name.strip() for word in words for name in word.split(",") if name.strip()]


def _levels(text: str) -> str | list[str]:
    """Levels between commas; or the whole text, as one level may hold a comma."""
    return [text, *_names([text])] if "," in text else text


def _pairs(flag: str, words: Iterable[str]) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for word in words:
        name, equals, text = word.partition("=")
        if not equals:
            raise InputError(f'{flag} {word}: write a name, "=" and a value, as in {flag} n=10.')
        if pairs.setdefault(name.strip(), text.strip()) != text.strip():
            raise InputError(
                f"{flag} names {name} twice. Give it once, with commas between levels."
            )
    return pairs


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
