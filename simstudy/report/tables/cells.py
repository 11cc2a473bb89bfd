"""The text of a table's cells, and the notes that explain it."""

import math
import re
from collections.abc import Mapping
from functools import lru_cache, partial
from typing import NamedTuple

from simstudy.report.designs import is_rate
from simstudy.report.numbers import NumberFormat, label_text
from simstudy.report.specs import TableSpec
from simstudy.report.tables.layout import GAP
from simstudy.report.view import View, is_exact
from simstudy.words import joined

_MARKS = "†‡§¶"
_FIELD = re.compile(r"\{([^{}]+)\}")
_BRACKETED_FIELD = re.compile(r"\s*[(\[]\{([^{}]+)\}[)\]]")


class Entry(NamedTuple):
    """One measure's result in a cell of the table."""

    value: float
    mcse: float
    n: int
    exact: bool

    def times(self, factor: float) -> "Entry":
        return self if factor == 1 else Entry(self.value * factor, self.mcse * factor, *self[2:])


Entries = dict[str, Entry]  # all in one cell, by measure


class CellWriter:
    """The text and marks of a cell, and the notes that explain them."""

    def __init__(self, view: View, spec: TableSpec, pattern: str) -> None:
        self._view, self._spec, self._pattern = view, spec, pattern
        self._formats, self._mcse_formats, self._largest_mcse = {}, {}, {}
        self.factors = _factors(view, spec)
        for measure, unscaled in view.cells.groupby("measure", observed=True):
            factor = self.factors[measure]
            cells = unscaled.assign(
                value=unscaled["value"] * factor, mcse=unscaled["mcse"] * factor
            )
            apa = spec.apa and factor == 1  # A percentage can exceed 1, so it keeps its zero.
            digits = spec.digits.get(measure) if isinstance(spec.digits, Mapping) else spec.digits
            fit = partial(NumberFormat.fitting, cells["value"], cells["mcse"], apa=apa)
            self._formats[measure] = number = fit(decimals=digits)
            # The digits given for the values may be too few for the SEs to be more than zeros.
            vanish = cells["mcse"].max() < 0.5 * 10.0**-number.decimals
            self._mcse_formats[measure] = fit() if vanish and digits is not None else number
            if (largest := cells["mcse"][~is_exact(cells)].max()) >= 0:
                self._largest_mcse[measure] = largest
        self._symbols = {
            measure: _MARKS[i % len(_MARKS)] * (i // len(_MARKS) + 1)
            for i, measure in enumerate(spec.criteria)
        }

    def text(self, cell: Entries) -> str:
        fields = {}
        for measure, entry in cell.items():
            result = entry.times(self.factors[measure])
            fields[f"{measure}_n"] = str(result.n)
            number, error = self._formats[measure], self._mcse_formats[measure]
            if self._spec.digits is None:  # Times, for one, may differ by orders of magnitude.
                number = error = number.showing(result.value, result.mcse)
            if not math.isnan(result.value):
                fields[measure] = number(result.value)
            if not math.isnan(result.mcse) and not result.exact:
                fields[f"{measure}_mcse"] = error(result.mcse)
        if not fields.keys() & cell.keys():
            return GAP
        if (met := verdict(self._spec, cell)) is not None:
            fields[self._spec.verdict] = "yes" if met else "no"
        pattern = _without_empty_brackets(self._pattern_for(next(iter(cell))), tuple(fields))
        return _FIELD.sub(lambda found: fields.get(found[1], GAP), pattern).strip()

    def marks(self, cell: Entries) -> str:
        return "".join(self._symbols[measure] for measure in _broken(self._spec, cell))

    def title(self, measure: str) -> str:
        title = self._view.title(measure)
        return f"{title} (%)" if self.factors[measure] != 1 and "%" not in title else title

    def legend(self) -> str:
        """What a cell holds: "bias [empirical_sd]"."""
        words = {self._spec.verdict: "criteria met"}
        for measure in self._spec.measures:
            words |= {f"{measure}_mcse": "Monte Carlo SE", f"{measure}_n": "replications"}
        words |= {measure: self.title(measure) for measure in self._spec.measures}
        pattern = self._pattern or f"{{{next(iter(self._formats))}}}"
        return _FIELD.sub(lambda found: words[found[1]], pattern)

    def notes(self, *, any_marks: bool) -> list[str]:
        notes = [f"Each cell: {self.legend()}."] if self._pattern else []
        if percents := [self._view.title(m) for m in self._formats if self.factors[m] != 1]:
            which = f" of {joined(percents)}" if len(self._formats) > 1 else ""
            notes.append(f"Values and SEs{which} are in percent.")
        hidden = []
        for measure, mcse in self._largest_mcse.items():
            if f"{{{measure}_mcse}}" not in self._pattern_for(measure):
                bound, title = self._formats[measure].upper_bound(mcse), self._view.title(measure)
                hidden.append(f"{bound} ({title})" if len(self._formats) > 1 else bound)
        if hidden:
            notes.append(f"Monte Carlo SEs are at most {joined(hidden)}.")
        elif self._largest_mcse and not self._pattern:
            notes.append("Monte Carlo SEs are in parentheses.")
        for measure, limits in self._spec.criteria.items():
            sides = {"min": "below", "max": "above"}
            factor = self.factors[measure]
            unit = "" if factor == 1 else "%"
            broken = [
                f"{side} {label_text(limits[end] * factor)}{unit}"
                for end, side in sides.items()
                if end in limits
            ]
            text = " or ".join(broken)
            if not self._formats.get(measure, NumberFormat(0)).leading_zero:
                text = re.sub(r"\b0\.", ".", text)
            title = self._view.title(measure)
            notes.append(
                f"{self._symbols[measure]}\N{NO-BREAK SPACE}{title} {text}."
                if any_marks
                else f"{title}: no cell is {text}."
            )
        return notes

    def _pattern_for(self, measure: str) -> str:
        return self._pattern or own_pattern(measure, with_mcse=self._spec.mcse is not False)


def _factors(view: View, spec: TableSpec) -> dict[str, int]:
    """What each measure is multiplied by: 100 if it is shown as a percentage."""
    rates = [name for name in spec.measures if is_rate(view.selected, name)]
    if spec.percent is True and not rates:
        spec.refuse(
            "it has no rate to show in percent. For another measure, name it, as in percent = "
            f'["{spec.measures[0]}"].'
        )
    percents = rates if spec.percent is True else list(spec.percent or ())
    for name in rates:
        for limit in spec.criteria.get(name, {}).values():
            if name in percents and abs(limit) > 1:
                spec.refuse(f"criteria are shares, also with percent. Write {limit / 100:g}.")
    return {name: 100 if name in percents else 1 for name in spec.measures}


@lru_cache
def _without_empty_brackets(pattern: str, fields: tuple[str, ...]) -> str:
    return _BRACKETED_FIELD.sub(lambda found: found[0] if found[1] in fields else "", pattern)


def _broken(spec: TableSpec, cell: Entries) -> list[str]:
    return [
        measure
        for measure, limits in spec.criteria.items()
        if measure in cell
        and (
            cell[measure].value < limits.get("min", -math.inf)
            or cell[measure].value > limits.get("max", math.inf)
        )
    ]


def verdict(spec: TableSpec, cell: Entries) -> bool | None:
    """Whether every criterion is met; None if a missing value leaves that open."""
    if _broken(spec, cell):
        return False
    known = all(name in cell and not math.isnan(cell[name].value) for name in spec.criteria)
    return True if known and spec.criteria else None


def own_pattern(measure: str, *, with_mcse: bool) -> str:
    return f"{{{measure}}} ({{{measure}_mcse}})" if with_mcse else f"{{{measure}}}"
