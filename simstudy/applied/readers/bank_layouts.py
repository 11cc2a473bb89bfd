"""Item parameters as other programs write them, rewritten as model, a, c, b1, b2, ...

A column is taken only where its meaning is certain. Any other stays in the sheet under its own
name, for `read_parameters` to refuse.
"""

import re
from dataclasses import replace

import numpy as np

from simstudy.applied.readers.cells import key, listing
from simstudy.applied.readers.sheet import Sheet, SheetColumn
from simstudy.arrays import BoolArray, FloatArray
from simstudy.errors import InputError
from simstudy.irt.items import MODELS

_SLOPE = ("a", "a1", "slope", "discrimination", "alpha")
_GUESSING = ("c", "g", "guessing", "guess")
_LOCATION = ("b", "difficulty", "location")
_TAU = r"tau(?:[._]?cat)?"
_SUMMARIES = ("total", "sum", "mean", "average", "m", "median", "sd", "min", "max")
_MODEL_SPELLINGS = {"1pl": "rasch", "pcm": "rasch", "graded": "grm"}


class _Unread:
    """The columns of a sheet that have not been understood so far, and how the others were."""

    def __init__(self, sheet: Sheet) -> None:
        self.sheet = sheet
        self.columns = {key(column.name): column for column in sheet.columns}
        self.notes: list[str] = []

    def take(self, *spellings: str) -> SheetColumn | None:
        """The first of these that is there and not empty."""
        for name in spellings:
            if name in self.columns and not self.columns[name].blank.all():
                return self.columns.pop(name)
        return None

    def numbers(self, column: SheetColumn | None) -> FloatArray:
        return np.full(len(self.sheet.rows), np.nan) if column is None else column.numbers()

    def take_series(self, stem: str, first: int = 1) -> FloatArray:
        """The columns whose names are `stem` and a number, side by side. There may be none."""
        found = numbered(self.sheet, rf"{stem}[._ ]?(\d{{1,3}})", first)
        for column in found:
            del self.columns[key(column.name)]
        return side_by_side(self.sheet, found)

    def refuse(self, wrong: BoolArray | np.bool_, cause: str) -> None:
        if wrong.any():
            row = wrong.argmax()
            raise InputError(
                f"{self.sheet.source}, row {self.sheet.rows[row]}: item "
                f'"{self.sheet["item"].texts()[row]}" {cause}'
            )


def numbered(sheet: Sheet, pattern: str, first: int) -> list[SheetColumn]:
    """The columns that match a pattern with one number in it, from `first` on and with no gap."""
    found: dict[int, SheetColumn] = {}
    for column in sheet.columns:
        if (match := re.fullmatch(pattern, key(column.name))) and int(match[1]) >= first:
            found.setdefault(int(match[1]), column)
    numbers = range(first, max(found, default=first - 1) + 1)
    if absent := [number for number in numbers if number not in found]:
        last = found[numbers[-1]].name
        lacking = re.sub(r"\d+", str(absent[0]), last, count=1)
        raise InputError(f"{sheet.source} has {last} but no {lacking}. Add that column.")
    return [found[number] for number in numbers]


def side_by_side(sheet: Sheet, columns: list[SheetColumn]) -> FloatArray:
    """The numbers (row, column)."""
    return np.array([column.numbers() for column in columns]).reshape(-1, len(sheet.rows)).T


def in_own_layout(sheet: Sheet, model: str | None) -> Sheet:
    """The sheet with the columns model, a, c, b1, ... and scaling, and notes on the reading.

    `model` is for items that name none: one, or two for binary items and the rest.
    """
    _refuse_summary_rows(sheet["item"])
    unread = _Unread(sheet)
    slope, guessing = unread.take(*_SLOPE), unread.take(*_GUESSING)
    for column, usual, meaning in ((slope, "a", "slope"), (guessing, "c", "guessing")):
        if column is not None and key(column.name) != usual:
            unread.notes.append(f'The column "{column.name}" is read as the {meaning}.')
    a, c = unread.numbers(slope), unread.numbers(guessing)
    if (ceiling := unread.take("u")) is not None:
        ceiling.refuse(
            ~ceiling.blank & (ceiling.values != 1),
            ", but no model here has an upper asymptote under 1. Calibrate the items without "
            'one. If "u" is no parameter, add --ignore u.',
        )

    scaling = None
    if (steps := _difficulties(unread)).size:
        models = _models(unread, model, a, c, np.isfinite(steps).sum(axis=1) > 1)
        scaling = _scaling_constant(unread)
    elif slope is not None and key(slope.name) == "a1":
        models, steps = _from_intercepts(unread, model, a, c)
    else:
        raise _no_difficulties(sheet)

    own = {"model": models, "a": a, "c": c, "scaling": unread.numbers(scaling)}
    own |= {f"b{step}": b for step, b in enumerate(steps.T, start=1)}
    columns = [sheet.new_column(name, values) for name, values in own.items()]
    columns += [column for column in unread.columns.values() if not column.blank.all()]
    return replace(sheet, columns=tuple(columns), notes=(*sheet.notes, *unread.notes))


def _refuse_summary_rows(items: SheetColumn) -> None:
    """A published table often ends in a row of means, which would pass for one more item."""
    summary = np.array([key(label) in _SUMMARIES for label in items.labels])
    has_number = np.array([bool(re.search(r"\d", label)) for label in items.labels])
    if has_number.any() and (summary | has_number).all():
        items.refuse(summary, ", which seems to be no item. If it is one, rename it.")


def _no_difficulties(sheet: Sheet) -> InputError:
    hint = ""
    if "d" in sheet or "d1" in sheet:
        hint = " If d is an intercept, name the slope a1, as mirt does. If not, rename it b."
    return InputError(
        f"{sheet.source} has no column b1. Name the items' difficulties or thresholds b1, b2, ... "
        f"Its columns are {listing(sheet.names)}.{hint}"
    )


def _difficulties(unread: _Unread) -> FloatArray:
    """Each item's thresholds or steps: as listed, or from a location and deviations."""
    listed = unread.take_series("b")
    if not listed.size and (listed := unread.take_series("cb")).size:  # as in PROMIS's banks
        unread.notes.append("The category boundaries cb1, cb2, ... are read as b1, b2, ...")
    taus = unread.take_series(_TAU) if not listed.size else listed[:, :0]
    location = unread.take(*_LOCATION, "beta") if taus.size else unread.take(*_LOCATION)
    if location is None:
        return listed
    name, b = location.name, location.numbers()
    if listed.size:
        return _merged(unread, name, b, "b1", listed)
    if taus.size:
        unread.notes.append(f"The steps are read as {name} + tau1, {name} + tau2, ...")
        return _around(unread, b, taus)
    if not (deviations := unread.take_series("d")).size:
        return b[:, None]
    if "a1" in unread.sheet:
        raise InputError(
            f"{unread.sheet.source}: d1, d2, ... are intercepts beside a1, but deviations beside "
            f"{name}. For intercepts add --ignore {name}. For deviations, rename a1 to a."
        )
    _take_zero(unread, "d0")
    unread.notes.append(f"The steps are read as {name} - d1, {name} - d2, ...")
    return _around(unread, b, -deviations)


def _around(unread: _Unread, location: FloatArray, deviations: FloatArray) -> FloatArray:
    """Steps from a location. An item with no deviations is binary."""
    count = np.isfinite(deviations).sum(axis=1)
    unread.refuse(
        (count == 1) & (np.nansum(deviations, axis=1) != 0),
        "has one deviation from its location. If the last was left out, as minus the sum of the "
        "others, add it.",
    )
    if (count > 1).any() and (deviations[count > 1, 0] == 0).all():
        unread.refuse(
            count > 1,
            "has a first deviation of 0, like all the others. If that column stands for the "
            "lowest category, delete it, and number the rest from 1.",
        )
    deviations[count == 0, 0] = 0
    return np.asarray(location[:, None] + deviations)


def _merged(
    unread: _Unread, name: str, single: FloatArray, first: str, series: FloatArray
) -> FloatArray:
    """In a mixed test, binary items have their value in one column and the rest in a series."""
    binary, n_listed = ~np.isnan(single), (~np.isnan(series)).sum(axis=1)
    repeated = (n_listed == 1) & (series[:, 0] == single)
    unread.refuse(
        binary & (n_listed > 0) & ~repeated,
        f"has both {name} and {first}. If {name} only sums up the others, leave it blank in such "
        f"rows, or add --ignore {name}. If they are deviations to add to it, name them tau1, ...",
    )
    series[binary, 0] = single[binary]
    return series


def _from_intercepts(
    unread: _Unread, default: str | None, a: FloatArray, c: FloatArray
) -> tuple[np.ndarray, FloatArray]:
    """The models and difficulties of mirt's form, in which a logit is a1 * theta + d."""
    single, series = unread.take("d"), unread.take_series("d")
    if single is None and not series.size:
        raise _no_difficulties(unread.sheet)
    intercepts = unread.numbers(single)[:, None]
    if series.size:
        intercepts = _merged(unread, "d", intercepts[:, 0], "d1", series)
    multipliers = unread.take_series("ak", first=0)
    unread.refuse(
        (np.abs(multipliers - np.arange(multipliers.shape[1])) > 0).any(axis=1),
        "follows the nominal model, since its ak0, ak1, ... are not 0, 1, ... Use the GPCM or GRM.",
    )
    adjacent = _take_zero(unread, "d0") | np.isfinite(multipliers).any(axis=1)
    several = np.isfinite(intercepts).sum(axis=1) > 1
    models = _models(unread, default, a, c, several, implied=np.where(adjacent, "gpcm", "grm"))
    unread.refuse(
        several & adjacent & (models == "grm"),
        'has d0 or ak0, as a "gpcm" item does, but its model is given as "grm". Correct that.',
    )
    # A partial credit item's intercepts are running totals over its steps.
    by_step = np.where((models == "grm")[:, None], intercepts, np.diff(intercepts, prepend=0))
    reading = "d is read as an intercept, as mirt writes it: b = -d / a1"
    if (several & (models != "grm")).any():
        reading += ", and a partial credit step is -(its d - the d before) / a1"
    unread.notes.append(f"Beside a1, {reading}.")
    return models, -by_step / np.where(a == 0, np.nan, a)[:, None]


def _take_zero(unread: _Unread, name: str) -> BoolArray:
    """Which items have this placeholder for their lowest category."""
    values = unread.numbers(unread.take(name))
    unread.refuse(np.abs(values) > 0, f"has a {name} other than 0. Number its steps from 1.")
    return np.asarray(values == 0)


def _scaling_constant(unread: _Unread) -> SheetColumn | None:
    """D, where its values leave no doubt: a column d may also be an upper asymptote."""
    if (column := unread.columns.get("d")) is not None:
        values = column.values[~column.blank]
        if ((values == 1) | (np.abs(values - 1.7) < 0.05)).all():
            return unread.take("d")
    return unread.take("scaling")


def _models(
    unread: _Unread,
    default: str | None,
    a: FloatArray,
    c: FloatArray,
    several: BoolArray,
    implied: np.ndarray | str = "",
) -> np.ndarray:
    """Each item's model: as the file names it, or `default`, or else what its parameters imply."""
    if default is None:
        binary = np.where(c > 0, "3pl", "2pl" if np.isfinite(a).any() else "rasch")
        models = np.where(several, implied, binary)
    else:
        given = [_model_name(name) for name in default.split(",")]
        models = np.where(several, given[-1], given[0])
        models = np.where(~several & (c > 0) & np.isin(models, ("grm", "gpcm")), "3pl", models)
    column = unread.take("model", *filter(None, map(_naming_models, unread.columns.values())))
    if column is not None:
        if default is None:
            column.refuse(column.blank, ". Give each item's model.")
        named = np.array([_model_name(text) for text in column.texts()])
        return np.where(column.blank[column.codes], models, named)
    if (models == "").any():
        raise InputError(
            f"{unread.sheet.source} has items with several b, and no column model. "
            'Add one that says "grm", "gpcm" or "rasch", or give --model.'
        )
    unread.notes.append(f"The parameters name no model, so it is {listing(np.unique(models))}.")
    return models


def _naming_models(column: SheetColumn) -> str | None:
    """The name of a column, such as itemtype, that holds nothing but models."""
    names = {_model_name(label) for label in column.labels} - {""}
    return key(column.name) if names <= set(MODELS) else None


def _model_name(text: str) -> str:
    name = re.sub(r"[\s-]", "", key(text))
    return _MODEL_SPELLINGS.get(name, name)
