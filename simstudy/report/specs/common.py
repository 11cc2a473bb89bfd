<<<<<<< Updated upstream
"""Declarations of tables and figures: plain data, checked before a run."""
=======
"""What the declarations of tables and figures share."""
>>>>>>> Stashed changes

# ruff: noqa: RUF009  (the calls in the defaults return dataclass fields)

import json
import re
<<<<<<< Updated upstream
import string
import unicodedata
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, fields
from typing import Any, ClassVar, NoReturn, Self

from simstudy.design.grid import apart
from simstudy.design.keys import check_keys, is_list, is_number, is_table, is_text, is_whole, key
from simstudy.design.settings import Label
from simstudy.errors import InputError, suggest
from simstudy.report.metamodel.formula import Formula
=======
import unicodedata
from collections.abc import Collection, Mapping
from dataclasses import dataclass, fields
from typing import Any, ClassVar, NoReturn, Self, TypeVar

from simstudy.design.keys import check_keys, is_list, is_table, is_text, key
from simstudy.design.settings import Label
from simstudy.errors import InputError, suggest
>>>>>>> Stashed changes
from simstudy.summary.measure import names_of

Names = tuple[str, ...]

<<<<<<< Updated upstream
_OF_THE_SUMMARY = ("lines", "scatter", "nested_loop", "heatmap", "versus")
_OF_REPLICATIONS = ("zipper", "distribution", "paired", "bland_altman")
FIGURE_KINDS = (*_OF_THE_SUMMARY, *_OF_REPLICATIONS)
MOST_DIGITS = 15


def _is_label(value: Any) -> bool:
    return isinstance(value, Label)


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


def _texts(expected: str = "a name or a list of names") -> Any:
    return key(expected, lambda value: is_text(value) or is_list(value, is_text), ())


def _flag(default: bool | None) -> Any:
    return key("true or false", lambda value: isinstance(value, bool), default)


def _pair(example: str, accepts: Callable[..., bool]) -> Any:
    return key(
        example, lambda pair: is_list(pair, is_number) and len(pair) == 2 and accepts(*pair), ()
    )


=======

def is_label(value: Any) -> bool:
    return isinstance(value, Label)


def texts_key(expected: str = "a name or a list of names") -> Any:
    return key(expected, lambda value: is_text(value) or is_list(value, is_text), ())


def flag_key(default: bool | None) -> Any:
    return key("true or false", lambda value: isinstance(value, bool), default)


>>>>>>> Stashed changes
@dataclass(frozen=True, kw_only=True)
class Spec:
    """What tables and figures have in common. docs/tables-and-figures.md explains each option."""

    noun: ClassVar[str]
    # The options that name dimensions. A dimension may be named by only one of them.
    places: ClassVar[Names]

    name: str
<<<<<<< Updated upstream
    rows: Names = _texts()
    columns: Names = _texts()
    split: Names = _texts()
    largest: Names = _texts()
    average: Names = _texts()
    select: Mapping[str, Label | list[Label]] = key(
        'a level or a list of levels for each name, as in {n = [10, 50], method = "welch"}',
        lambda value: is_table(value, lambda v: _is_label(v) or (v and is_list(v, _is_label))),
=======
    rows: Names = texts_key()
    columns: Names = texts_key()
    split: Names = texts_key()
    largest: Names = texts_key()
    average: Names = texts_key()
    select: Mapping[str, Label | list[Label]] = key(
        'a level or a list of levels for each name, as in {n = [10, 50], method = "welch"}',
        lambda value: is_table(value, lambda v: is_label(v) or (v and is_list(v, is_label))),
>>>>>>> Stashed changes
        {},
    )
    labels: Mapping[str, str] = key(
        'a text for each name, as in {n = "Sample size"}', lambda v: is_table(v, is_text), {}
    )
    levels: Mapping[str, Mapping[str, str]] = key(
        'a text for each level, as in {method = {welch = "Welch"}}',
        lambda value: is_table(value, lambda texts: is_table(texts, is_text)),
        {},
    )
    caption: str = key("a text", is_text, "")
<<<<<<< Updated upstream
    notes: Names = _texts("a text or a list of texts")
=======
    notes: Names = texts_key("a text or a list of texts")
>>>>>>> Stashed changes

    @classmethod
    def parse(cls, name: str, options: Mapping[str, Any]) -> Self:
        place = f'{cls.noun.capitalize()} "{name}"'
        if isinstance(name, str):  # macOS may store an accent apart from its letter.
            name = unicodedata.normalize("NFC", name)
        if not isinstance(name, str) or not re.fullmatch(r"\w[\w .-]{0,99}", name):
            raise InputError(
                f"{place}: the name becomes a file's, so use up to 100 letters, digits, _ and -."
            )
        try:
            values = check_keys(cls, options, "option", convert=_plain)
        except InputError as error:
            raise InputError(f"{place}: {error}") from None
        for each in fields(cls):
            if each.default == () and isinstance(value := values.get(each.name), str | list):
                values[each.name] = (value,) if is_text(value) else tuple(value)
        spec = cls(name=name, **values)
        spec._check_alone()
        return spec

    def to_data(self) -> dict[str, Any]:
        """The options that `parse` takes, as plain JSON."""
        blank = type(self)(name=self.name)
        names = [each.name for each in fields(self)]
        changed = {n: getattr(self, n) for n in names if getattr(self, n) != getattr(blank, n)}
        return dict(_plain(changed))

    def changed(self, options: Mapping[str, Any]) -> Self:
        """With some options replaced. A dimension that is given a new place leaves its old one."""
        old = self.to_data()
        moved = {name for place in self.places for name in names_of(options.get(place) or ())}
        old |= {place: [n for n in getattr(self, place) if n not in moved] for place in self.places}
        merged = {
            name: old.get(name, {}) | dict(options[name])
            for name in ("select", "labels")
            if isinstance(options.get(name), Mapping)
        }
        return self.parse(self.name, old | dict(options) | merged)

    @property
    def measure_names(self) -> Names:
        """Every measure that is read."""
        raise NotImplementedError

    @property
    def placed(self) -> Names:
        return tuple(name for place in self.places for name in getattr(self, place))

    def check(
        self, measures: Mapping[str, Collection[str]], settings: Collection[str] | None = None
    ) -> None:
        """Refuse names that do not exist, given each measure's dimensions.

        A name among `settings` is accepted too, since a factor may be made a constant. Without
        `settings`, any name in `select` is taken for such a constant.
        """
        for name in self.measure_names:
            if name not in measures:
                self.refuse(f'there is no measure "{name}". {suggest(name, measures)}')
        dimensions = [dim for name in self.measure_names for dim in measures[name]]
        known = dict.fromkeys([*dimensions, "method", "measure", *(settings or ())])
        for name in (*self._dimensions_used(), *(self.select if settings is not None else ())):
            if name not in known:
                self.refuse(
                    f'"{name}" is no factor, nor a dimension of '
                    f"{' or '.join(self.measure_names)}. {suggest(name, known)}"
                )

    def refuse(self, problem: str) -> NoReturn:
        raise InputError(f'{self.noun.capitalize()} "{self.name}": {problem}')

    def _dimensions_used(self) -> Names:
        return self.placed

    def _check_alone(self) -> None:
        for name in self.placed:
            if self.placed.count(name) > 1:
                places = [place for place in self.places if name in getattr(self, place)]
                self.refuse(f'"{name}" is placed twice, in {" and ".join(places)}. Keep one.')
        if "measure" in (*self.largest, *self.average):
            self.refuse("different measures cannot be combined by largest or average.")


<<<<<<< Updated upstream
@dataclass(frozen=True, kw_only=True)
class TableSpec(Spec):
    noun = "table"
    places = ("split", "by", "rows", "columns", "largest", "average")
    _NOT_FOR_FORMULAS = ("rows", "columns", "largest", "cell", "criteria", "percent", "frame")

    measures: Names = _texts()
    formula: str = key('a formula such as "bias ~ log(n) * rho"', is_text, "")
    by: Names = _texts()
    percent: bool | Names = key(
        "true, false or a list of measures",
        lambda value: isinstance(value, bool) or is_text(value) or is_list(value, is_text),
        (),
    )
    cell: str = key('a pattern such as "{bias} [{empirical_sd}]"', is_text, "")
    mcse: bool | None = _flag(None)
    digits: int | Mapping[str, int] | None = key(
        f"a whole number from 0 to {MOST_DIGITS}, or one for each measure",
        lambda value: _is_digits(value) or is_table(value, _is_digits),
        None,
    )
    apa: bool = _flag(False)
    criteria: Mapping[str, Mapping[str, float]] = key(
        "limits for each measure, as in {coverage = {min = 0.925, max = 0.975}}",
        lambda value: is_table(value, _is_bounds),
        {},
    )
    word: bool = _flag(False)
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


@dataclass(frozen=True, kw_only=True)
class FigureSpec(Spec):
    noun = "figure"
    places = ("split", "x", "y", "by", "rows", "columns", "largest", "average")
    # The kinds that read each option, where not all do.
    _KINDS: ClassVar[Mapping[str, Names]] = {
        "x": ("lines", "scatter", "nested_loop", "heatmap", "distribution"),
        "y": ("heatmap",),
        "by": ("lines", "scatter", "nested_loop", "versus", "distribution"),
        "columns": ("lines", "scatter", "heatmap", "versus", *_OF_REPLICATIONS),
        "band": ("lines",),
        "log": ("lines", "scatter", "nested_loop", "versus", "distribution"),
        "largest": _OF_THE_SUMMARY,
        "average": _OF_THE_SUMMARY,
        "reference": (*_OF_THE_SUMMARY, "paired", "bland_altman"),
    }

    kind: str = key(f"one of {', '.join(FIGURE_KINDS)}", FIGURE_KINDS.__contains__, "lines")
    measure: Names = _texts()
    x: Names = _texts()
    y: Names = _texts()
    by: Names = _texts()
    reference: Label = key("the name of a method", _is_label, "")
    band: str = key("the name of a measure", is_text, "")
    band_width: float = key("a positive number", lambda v: is_number(v) and v > 0, 2)
    intervals: bool = _flag(True)
    target: float | None = key("a number", is_number, None)
    limits: tuple[float, ...] = _pair("[lowest, highest]", lambda low, high: low < high)
    log: Names = _texts('"x", "y", a measure, or a list of these')
    share_y: bool = _flag(True)
    size: tuple[float, ...] = _pair(
        "[width, height] in inches, from 1 to 50", lambda *size: 1 <= min(size) <= max(size) <= 50
    )

    @property
    def measure_names(self) -> Names:
        return tuple(dict.fromkeys([*self.measure, *([self.band] if self.band else [])]))

    def is_logged(self, measure: str) -> bool:
        """Whether a measure's values are on a log scale."""
        return "y" in self.log or (measure in self.log and measure != "x")

    def _check_alone(self) -> None:
        super()._check_alone()
        for name in set(self.log) - {"x", "y", *self.measure}:
            self.refuse(f'"log" names "{name}", but must be "x", "y" or one of its measures.')
        if not self.measure:
            self.refuse('name what it shows, as in measure = "bias".')
        for option, kinds in self._KINDS.items():
            if getattr(self, option) and self.kind not in kinds:
                self.refuse(f"{option} is for {', '.join(kinds)} figures, not {self.kind}.")
        if self.band and self.reference != "":
            self.refuse("a difference from a reference has no band. Remove one of the two.")
        one_measure = self.band or self.kind in ("heatmap", *_OF_REPLICATIONS)
        if one_measure and len(self.measure) > 1:
            self.refuse("it can show only one measure. Declare a figure for each.")
=======
AnySpec = TypeVar("AnySpec", bound=Spec)
>>>>>>> Stashed changes


def _plain(value: Any) -> Any:
    """A value as JSON would give it back, or None if JSON cannot hold it."""

    def simplify(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {simplify(name): simplify(item) for name, item in value.items()}
        if isinstance(value, list | tuple | range):
            return [simplify(item) for item in value]
        return value.tolist() if hasattr(value, "tolist") else value

    try:
        return json.loads(json.dumps(simplify(value), allow_nan=False))
    except (TypeError, ValueError):
        return None
