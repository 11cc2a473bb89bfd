"""Item parameters, from a sheet with a row for each item (and group)."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from simstudy.applied.readers.bank_layouts import in_own_layout, numbered, side_by_side
from simstudy.applied.readers.cells import as_typed, key, listing
from simstudy.applied.readers.mirt import with_item_rows
from simstudy.applied.readers.options import AS_FOUND, Reading
from simstudy.applied.readers.reader import TableSource, read_sheet
from simstudy.applied.readers.sheet import Sheet, SheetColumn
from simstudy.arrays import FloatArray, IntArray
from simstudy.consistency.population import Population
from simstudy.errors import InputError
from simstudy.irt.categories import by_place_on_scale, steps_on_scale
from simstudy.irt.items import Items
from simstudy.irt.shape import Shape

if TYPE_CHECKING:
    import pandas as pd

EVERYONE = "all"
"""The name of the only group, where there are no groups."""
IGNORING_DIF = "_dif_ignored"
"""The end of the names of the columns that hold an item's parameters when DIF is ignored."""

# Any other column of numbers stops the command. Standard errors are known, and not needed.
_UNDERSTOOD = re.compile(
    rf"item|model|group|scaling|reversed_from|latent_(mean|sd|shape[1-9]\d*)"
    rf"|(a|c|b[1-9]\d*|score\d+)({IGNORING_DIF})?|se([._ ].+)?|.+[._ ]se"
)
_NORMAL_METRIC = re.compile(r"normal( ogive| metric)?|probit")


@dataclass(frozen=True)
class Bank:
    """What a file of item parameters says."""

    source: str
    groups: dict[str, Population]
    ignoring_dif: dict[str, Population]  # empty unless the file also has parameters held equal
    reversed_from: dict[str, int]  # as in `Responses`, for the answers that were calibrated
    notes: tuple[str, ...]  # what was assumed

    def check_reversals(self, items: Sequence[str], reversed_from: Mapping[str, int]) -> None:
        """Refuse answers to `items` that are not reversed as those of the calibration were."""
        expected = {name: total for name, total in self.reversed_from.items() if name in items}
        if forgotten := [name for name in expected if name not in reversed_from]:
            wanted = as_typed([",".join([*reversed_from, *forgotten])])
            raise InputError(
                f"{self.source} was calibrated with {listing(forgotten)} reversed. Give --reverse "
                f"{wanted}, or if these answers are reversed already, --ignore reversed_from"
            )
        for name, total in expected.items():
            if reversed_from[name] != total:
                raise InputError(
                    f"{self.source} scored {name} as {total} minus the answer, and its scores "
                    f"suggest {reversed_from[name]}. Give the calibration's --categories. Or "
                    "reverse the answers in the file, and give --ignore reversed_from"
                )

    @property
    def only_group(self) -> Population:
        """The items and abilities of a file that has one set of them."""
        if len(self.groups) > 1:
            raise InputError(
                f"{self.source} has parameters for {len(self.groups)} groups "
                f"({listing(self.groups)}). Keep the rows of one."
            )
        return next(iter(self.groups.values()))


def read_parameters(
    source: TableSource,
    reading: Reading = AS_FOUND,
    *,
    scaling: float = 1.0,
    model: str | None = None,
) -> Bank:
    """Read the columns item, model, a, c, b1, b2, ..., and any of those that `fit` adds.

    `bank_layouts` has the other programs' layouts that are read too.

    Parameters
    ----------
    scaling
        The constant D that the slopes were published with: 1.7 for the normal metric.
    model
        The model of items for which the file names none.
    """
    if not 0 < scaling < np.inf:
        raise InputError(f"--scaling is {scaling:g}. Give 1.7 for the normal metric, or omit it.")
    sheet = _read(source, reading, model)
    left_out = _other_columns(sheet, scaling)
    parts = {EVERYONE: sheet}
    if "group" in sheet and not sheet["group"].blank.all():
        sheet["group"].refuse(sheet["group"].blank, ". Give each item a row for each group.")
        names, groups = sheet["group"].levels()
        parts = {name: sheet.take(groups == index) for index, name in enumerate(names)}

    def populations(suffix: str) -> dict[str, Population]:
        return {
            name: Population(_items(part, scaling, suffix), *_abilities(part), _shape(part))
            for name, part in parts.items()
        }

    has_both = not np.isnan(_series(sheet, "b{}" + IGNORING_DIF, first=1)).all()
    accounted = populations("")
    ignored = populations(IGNORING_DIF) if has_both else {}
    notes = (*sheet.notes, *left_out, *_assumptions(sheet, scaling))
    totals = zip(sheet["item"].texts().tolist(), _numbers(sheet, "reversed_from"), strict=True)
    reversed_from = {name: int(total) for name, total in totals if np.isfinite(total)}
    return Bank(sheet.source, accounted, ignored, reversed_from, notes)


def _read(source: TableSource, reading: Reading, model: str | None) -> Sheet:
    sheet = read_sheet(
        source, expected=["item"], name="the parameters", row_names=True, encoding=reading.encoding
    )
    sheet = with_item_rows(sheet)
    sheet["item"].refuse(np.array(sheet["item"].labels) == "", ". Give each item a name.")
    ignored = [column for column in sheet.matching(reading.ignore) if column is not sheet["item"]]
    if ignored:
        note = f"Ignored in the parameters: {listing(column.name for column in ignored)}."
        kept = tuple(column for column in sheet.columns if column not in ignored)
        sheet = replace(sheet, columns=kept, notes=(*sheet.notes, note))
    own = in_own_layout(sheet, model)
    # A category that every item has lost leaves empty columns, which still hold its place.
    empty = [c for c in sheet.matching(["score*", f"b*{IGNORING_DIF}"]) if c.blank.all()]
    return replace(own, columns=(*own.columns, *empty))


def _other_columns(sheet: Sheet, scaling: float) -> list[str]:
    """Refuse the columns that might change an item's curves, and note the rest, which are text."""
    others = [
        column
        for column in sheet.columns
        if not _UNDERSTOOD.fullmatch(key(column.name)) and not _is_row_numbers(column)
    ]
    if unknown := [column.name for column in others if _holds_numbers(column)]:
        raise InputError(
            f"{sheet.source}: the numbers under {listing(unknown, 30)} are not understood, and "
            "may be part of the model. Name each parameter once, as a, c, b1, b2, ... "
            f"(docs/files.md). If they are no parameters, add --ignore {as_typed(unknown)}"
        )
    if scaling == 1 and sheet["scaling"].blank.all():
        for column in others:
            column.refuse(
                np.array([bool(_NORMAL_METRIC.fullmatch(key(text))) for text in column.labels]),
                ". If the slopes are on the normal metric, add --scaling 1.7. Otherwise add "
                f"--ignore {as_typed([column.name])}",
            )
    names = listing(column.name for column in others)
    return [f"Columns of text in the parameters, not used: {names}."] if others else []


def _is_row_numbers(column: SheetColumn) -> bool:
    values = column.values
    return column.is_unnamed and len(values) == len(column.codes) and (values % 1 == 0).all().item()


def _holds_numbers(column: SheetColumn) -> bool:
    """Also when they are dressed up, as in 20% or 1.2 (0.1)."""
    dressed = any(re.fullmatch(r"\W*\d[\d\W]*", label) for label in column.labels)
    return dressed or not np.isnan(column.values).all()


def _items(sheet: Sheet, scaling: float, suffix: str) -> Items:
    steps = _series(sheet, "b{}" + suffix, first=1)
    a, c = _numbers(sheet, "a" + suffix), _numbers(sheet, "c" + suffix)
    models = sheet["model"].texts().astype(str)
    if (no_guessing := (models == "3pl") & np.isnan(c)).any():
        raise InputError(
            f'{sheet.source}, row {sheet.rows[no_guessing][0]}: a "3pl" item needs a value of c.'
        )
    scores = _series(sheet, "score{}" + suffix, first=0)
    steps, scores = _without_lost_categories(steps, scores)
    repeated, rows = sheet["item"].levels()
    if len(repeated) < (rows >= 0).sum():
        twice = np.bincount(rows[rows >= 0]).argmax()
        raise InputError(
            f'{sheet.source}: item "{repeated[twice]}" stands in rows '
            f"{listing(sheet.rows[rows == twice])}. Give each item one row for each group."
        )
    constants = _scaling(sheet, scaling)
    try:
        return Items(
            models,
            a=constants * np.where(np.isnan(a) & (models == "rasch"), 1.0, a),
            b=steps,
            c=c,
            scores=None if np.isnan(scores).all() else scores,
            names=sheet["item"].texts().tolist(),
        )
    except InputError as error:
        raise InputError(f"{sheet.source}: {error}") from None


def _without_lost_categories(
    steps: FloatArray, scores: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Close the gaps where a category has neither a score nor a step that leads to it."""
    if scores.shape[1] != steps.shape[1] + 1:
        return steps, scores
    scored = ~np.isnan(scores)
    has_step = scored[:, 1:] & (scored.cumsum(axis=1)[:, :-1] > 0)
    matching = (has_step != np.isnan(steps)).all(axis=1, keepdims=True)

    def closed(values: FloatArray) -> FloatArray:
        order = np.isnan(values).argsort(axis=1, kind="stable")
        return np.where(matching, np.take_along_axis(values, order, axis=1), values)

    return closed(steps), closed(scores)


def _scaling(sheet: Sheet, scaling: float) -> FloatArray:
    """Each item's constant D: the file's, or else the option's."""
    stated = _numbers(sheet, "scaling")
    if scaling != 1 and (differs := np.abs(stated - scaling) > 0.01).any():
        raise InputError(
            f"{sheet.source} gives the scaling constant as {stated[differs][0]:g}, and --scaling "
            f"as {scaling:g}. Omit --scaling."
        )
    return np.where(np.isnan(stated), scaling, stated)


def _numbers(sheet: Sheet, name: str) -> FloatArray:
    return sheet[name].numbers() if name in sheet else np.full(len(sheet.rows), np.nan)


def _series(sheet: Sheet, pattern: str, first: int) -> FloatArray:
    """The columns numbered from `first` on, side by side."""
    return side_by_side(sheet, numbered(sheet, pattern.format(r"(\d{1,3})"), first))


def _abilities(sheet: Sheet) -> tuple[float, float]:
    moments = []
    for name, default, floor in (("latent_mean", 0.0, -np.inf), ("latent_sd", 1.0, 0.0)):
        values = _numbers(sheet, name)
        value, *others = np.unique(values[~np.isnan(values)]).tolist() or [default]
        if others or not floor < value < np.inf:
            raise InputError(
                f"{sheet[name].place} holds {listing([value, *others])}. "
                "Give each group one finite mean, and one SD above 0."
            )
        moments.append(value)
    return moments[0], moments[1]


def _shape(sheet: Sheet) -> Shape:
    heights = _series(sheet, "latent_shape{}", first=1)
    filled = heights[~np.isnan(heights).all(axis=1)]
    if not len(filled):
        return Shape()
    try:
        if (filled != filled[0]).any():
            raise InputError("Some are blank, or differ between the rows of one group.")
        return Shape(tuple(filled[0].tolist()))
    except InputError as error:
        raise InputError(
            f"{sheet.source}, the columns latent_shape1, ...: {error} Keep them as fitted."
        ) from None


def _assumptions(sheet: Sheet, scaling: float) -> tuple[str, ...]:
    constants = np.unique(_scaling(sheet, scaling)).tolist()
    notes = [
        "Slopes are taken to be on the logistic metric; for the normal metric add --scaling 1.7."
        if constants == [1]
        else f"Slopes are multiplied by D = {listing(constants)}, for the logistic metric."
    ]
    if np.isnan(_series(sheet, "score{}", first=0)).all():
        notes.append("The parameters give no category scores, so each item is scored 0, 1, ...")
    unstated = [
        f"{words} {value}"
        for name, words, value in (("latent_mean", "mean", 0), ("latent_sd", "SD", 1))
        if np.isnan(_numbers(sheet, name)).all()
    ]
    if unstated:
        verb = "have" if "latent_shape1" in sheet else "be normal with"
        notes.append(f"Ability is taken to {verb} {' and '.join(unstated)}.")
    if (
        np.isnan(_numbers(sheet, "latent_sd")).all()
        and not (np.abs(_numbers(sheet, "a") - 1) > 0).any()
    ):
        notes.append(
            "Ability seldom has an SD of 1 when every slope is 1. Give the calibration's SD in a "
            "column latent_sd."
        )
    return tuple(notes)


def parameter_columns(items: Items, scales: Sequence[IntArray] | None = None) -> dict[str, Any]:
    """The columns item, model, a, c, b1, b2, ..., as `read_parameters` reads them.

    With `scales`, a category that an item has lost leaves a blank, here and in `score_columns`.
    """
    steps = items.b if scales is None else steps_on_scale(items.b, items, scales)
    return {
        "item": items.names,
        "model": items.models,
        "a": items.a,
        "c": np.where(items.models == "3pl", items.c, np.nan),
        **{f"b{step}": b for step, b in enumerate(steps.T, start=1)},
    }


def score_columns(items: Items, scales: Sequence[IntArray] | None = None) -> dict[str, FloatArray]:
    """The columns score0, score1, ..."""
    is_category = np.arange(items.scores.shape[1]) < items.n_categories[:, None]
    scores = np.where(is_category, items.scores, np.nan)
    if scales is not None:
        scores = by_place_on_scale(scores, items, scales)
    return {f"score{category}": column for category, column in enumerate(scores.T)}


def with_reversals(items: "pd.DataFrame", reversed_from: Mapping[str, int]) -> "pd.DataFrame":
    """A table of parameters, with the column reversed_from if any item was reversed."""
    return items.assign(reversed_from=items["item"].map(reversed_from)) if reversed_from else items


def shape_columns(shape: Shape) -> dict[str, float]:
    """The columns latent_shape1, latent_shape2, ... A normal distribution has none."""
    return {f"latent_shape{n}": height for n, height in enumerate(shape.heights, start=1)}
