"""The declaration of a table."""

# ruff: noqa: RUF009  (the calls in the defaults return dataclass fields)

import string
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from simstudy.design.grid import apart
from simstudy.design.keys import is_list, is_number, is_table, is_text, is_whole, key
from simstudy.errors import InputError, suggest
from simstudy.report.metamodel.formula import Formula
from simstudy.report.specs.common import Names, Spec, flag_key, texts_key

MOST_DIGITS = 15


def _is_digits(value: Any) -> bool:
    return is_whole(value, 0) and value <= MOST_DIGITS


def _is_bounds(value: Any) -> bool:
    return (
        is_table(value, is_number)
        and set() < set(value) <= {"min", "max"}
        and value.get("min", -float("inf")) <= value.get("max", float("inf"))
    )


def _is_frame(value: Any) -> bool:
    return (
        is_table(value, lambda part: isinstance(part, list))
        and set(value) == {"columns", "data"}
        and all(
            isinstance(row, list) and len(row) == len(value["columns"]) for row in value["data"]
        )
    )


@dataclass(frozen=True, kw_only=True)
class TableSpec(Spec):
    noun = "table"
    places = ("split", "by", "rows", "columns", "largest", "average")
    _NOT_FOR_FORMULAS = ("rows", "columns", "largest", "cell", "criteria", "percent", "frame")

    measures: Names = texts_key()
    formula: str = key('a formula such as "bias ~ log(n) * rho"', is_text, "")
    by: Names = texts_key()
    percent: bool | Names = key(
        "true, false or a list of measures",
        lambda value: isinstance(value, bool) or is_text(value) or is_list(value, is_text),
        (),
    )
    cell: str = key('a pattern such as "{bias} [{empirical_sd}]"', is_text, "")
    mcse: bool | None = flag_key(None)
    digits: int | Mapping[str, int] | None = key(
        f"a whole number from 0 to {MOST_DIGITS}, or one for each measure",
        lambda value: _is_digits(value) or is_table(value, _is_digits),
        None,
    )
    apa: bool = flag_key(False)
    criteria: Mapping[str, Mapping[str, float]] = key(
        "limits for each measure, as in {coverage = {min = 0.925, max = 0.975}}",
        lambda value: is_table(value, _is_bounds),
        {},
    )
    word: bool = flag_key(False)
    frame: Mapping[str, Any] = key(
        'a DataFrame, or its "columns" and "data"',
        _is_frame,
        {},
    )

    @classmethod
    def parse(cls, name: str, options: Mapping[str, Any]) -> Self:
        """In place of the measures, a formula declares a metamodel, and a DataFrame itself."""
        if is_text(options.get("measures")) and "~" in options["measures"]:
            options = {**options, "measures": None, "formula": options["measures"]}
        if is_text(options.get("formula")) and options["formula"]:
            try:
                options = {**options, "measures": Formula.parse(options["formula"]).measure}
            except InputError as error:
                raise InputError(f'Table "{name}": {error}') from None
        if hasattr(frame := options.get("measures"), "reset_index"):
            frame = frame.reset_index(drop=not any(frame.index.names))  # type: ignore[union-attr]
            data = frame.astype(object).where(frame.notna(), None).to_dict("split", index=False)
            options = {**options, "measures": None, "frame": data}
        return super().parse(name, options)

    @property
    def measure_names(self) -> Names:
        return tuple(dict.fromkeys(self.measures))

    @property
    def verdict(self) -> str:
        """The field of a cell that says whether every criterion is met."""
        return apart("met", self.measures)

    def _dimensions_used(self) -> Names:
        return self.placed + (Formula.parse(self.formula).variables if self.formula else ())

    def _check_alone(self) -> None:
        super()._check_alone()
        if not self.measures and not self.frame:
            self.refuse('name what it shows, as in measures = ["bias"].')
        for option in self._NOT_FOR_FORMULAS if self.formula else ():
            if getattr(self, option):
                self.refuse(f"{option} is not for a metamodel. Remove it.")
        if self.by and not self.formula:
            self.refuse("by is for a metamodel. Use rows or columns.")
        for option in ("digits", "criteria", "percent") if self.measures else ():
            given = getattr(self, option)
            for name in given if isinstance(given, Mapping | tuple) else ():
                if name not in self.measures:
                    hint = suggest(name, self.measures)
                    self.refuse(f'{option} names "{name}", which is not in measures. {hint}')
        if self.cell:
            self._check_cell()

    def _check_cell(self) -> None:
        if "measure" in self.placed:
            self.refuse('cell puts the measures in one cell, so "measure" cannot be placed too.')
        known = [name + end for name in self.measures for end in ("", "_mcse", "_n")]
        if self.criteria:
            known.append(self.verdict)
        try:
            parts = [
                part[1:] for part in string.Formatter().parse(self.cell) if part[1] is not None
            ]
        except ValueError:
            parts = []
        if not parts or any(style or conversion for _, style, conversion in parts):
            self.refuse(f'cell must name measures in plain braces, as in "{{{known[0]}}}".')
        for name in (str(part[0]) for part in parts):
            if name not in known:
                self.refuse(f'cell names "{name}", which it cannot show. {suggest(name, known)}')
