"""Item parameters, from a sheet with a row for each item (and group)."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from simstudy.arrays import FloatArray
from simstudy.consistency.population import Population
from simstudy.errors import InputError
from simstudy.files.cells import key, listing
from simstudy.files.options import AS_FOUND, Reading
from simstudy.files.reader import Source, read_sheet
from simstudy.files.sheet import Sheet
from simstudy.irt.items import Items

EVERYONE = "all"
"""The name of the only group, where there are no groups."""
IGNORING_DIF = "_dif_ignored"
"""The end of the names of the columns that hold an item's parameters when DIF is ignored."""

_MODEL_SPELLINGS = {"1pl": "rasch", "pcm": "rasch", "graded": "grm"}
_COLUMN_SPELLINGS = {
    "a": ("a", "a1", "slope", "discrimination"),
    "c": ("c", "g", "guessing"),
    "b1": ("b1", "b", "difficulty"),
}


@dataclass(frozen=True)
class Bank:
    """What a file of item parameters says."""

    source: str
    groups: dict[str, Population]
    ignoring_dif: dict[str, Population]  # empty unless the file also has parameters held equal
    notes: tuple[str, ...]  # what was assumed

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
    source: Source, reading: Reading = AS_FOUND, *, scaling: float = 1.0, model: str | None = None
) -> Bank:
    """Read the columns item, model, a, c, b1, b2, ..., and any of those that `fit` adds.

    Parameters
    ----------
    scaling
        The constant D that the slopes were published with: 1.7 for the normal metric.
    model
        The model of items for which the file names none.
    """
    if not 0 < scaling < np.inf:
        raise InputError(f"--scaling is {scaling:g}. Give 1.7 for the normal metric, or omit it.")
    sheet = read_sheet(source, required=["item"], name="the parameters")
    sheet["item"].refuse(np.array(sheet["item"].labels) == "", ". Give each item a name.")
    parts = {EVERYONE: sheet}
    if "group" in sheet and not sheet["group"].blank.all():
        sheet["group"].refuse(sheet["group"].blank, ". Give each item a row for each group.")
        names, groups = sheet["group"].levels()
        parts = {name: sheet.take(groups == index) for index, name in enumerate(names)}

    def populations(suffix: str) -> dict[str, Population]:
        return {
            name: Population(_items(part, scaling, model, suffix), *_abilities(part))
            for name, part in parts.items()
        }

    accounted = populations("")
    ignored = populations(IGNORING_DIF) if f"b1{IGNORING_DIF}" in sheet else {}
    return Bank(sheet.source, accounted, ignored, _assumptions(sheet, accounted, scaling))


def _items(sheet: Sheet, scaling: float, model: str | None, suffix: str) -> Items:
    steps = _series(sheet, "b{}" + suffix, first=1)
    if not steps.size:
        raise InputError(
            f"{sheet.source} has no column b1. It needs item, model, a, c, b1, b2, ..., "
            f"and has {listing(sheet.names)}."
        )
    a, c = _numbers(sheet, "a" + suffix), _numbers(sheet, "c" + suffix)
    models = _models(sheet, model, a, c, steps)
    if (no_guessing := (models == "3pl") & np.isnan(c)).any():
        raise InputError(
            f'{sheet.source}, row {sheet.rows[no_guessing][0]}: a "3pl" item needs a value of c.'
        )
    scores = _series(sheet, "score{}" + suffix, first=0)
    repeated, rows = sheet["item"].levels()
    if len(repeated) < (rows >= 0).sum():
        twice = np.bincount(rows[rows >= 0]).argmax()
        raise InputError(
            f'{sheet.source}: item "{repeated[twice]}" stands in rows '
            f"{listing(sheet.rows[rows == twice])}. Give each item one row for each group."
        )
    try:
        return Items(
            models,
            a=scaling * np.where(np.isnan(a) & (models == "rasch"), 1.0, a),
            b=steps,
            c=c,
            scores=scores if scores.size else None,
            names=sheet["item"].texts().tolist(),
        )
    except InputError as error:
        raise InputError(f"{sheet.source}: {error}") from None


def _models(
    sheet: Sheet, default: str | None, a: FloatArray, c: FloatArray, steps: FloatArray
) -> np.ndarray:
    if "model" in sheet:
        if default is None:
            sheet["model"].refuse(sheet["model"].blank, ". Give each item's model.")
        named = [key(text or default) for text in sheet["model"].texts()]
    elif default is not None:
        named = [key(default)] * len(a)
    elif np.isfinite(steps[:, 1:]).any():
        raise InputError(
            f"{sheet.source} has items with several b, and no column model. "
            'Add one that says "grm", "gpcm" or "rasch".'
        )
    else:
        has_slopes = np.isfinite(a).any()
        named = np.where(c > 0, "3pl", "2pl" if has_slopes else "rasch").tolist()
    return np.array([_MODEL_SPELLINGS.get(name, name) for name in named])


def _spelling(sheet: Sheet, name: str) -> str | None:
    return next((each for each in _COLUMN_SPELLINGS.get(name, (name,)) if each in sheet), None)


def _numbers(sheet: Sheet, name: str) -> FloatArray:
    found = _spelling(sheet, name)
    return sheet[found].numbers() if found else np.full(len(sheet.rows), np.nan)


def _series(sheet: Sheet, pattern: str, first: int) -> FloatArray:
    """The columns numbered from `first` on, side by side."""
    numbered = (re.fullmatch(pattern.format(r"(\d{1,3})"), key(name)) for name in sheet.names)
    last = max((int(match[1]) for match in numbered if match), default=first)
    names = [pattern.format(number) for number in range(first, last + 1)]
    absent = [name for name in names if not _spelling(sheet, name)]
    if absent == names:
        return np.empty((len(sheet.rows), 0))
    if absent:
        raise InputError(f"{sheet.source} has {names[-1]} but no {absent[0]}. Add that column.")
    return np.column_stack([_numbers(sheet, name) for name in names])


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


def _assumptions(sheet: Sheet, groups: dict[str, Population], scaling: float) -> tuple[str, ...]:
    notes = [
        "Slopes are taken to be on the logistic metric; for the normal metric add --scaling 1.7."
        if scaling == 1
        else f"Slopes are multiplied by {scaling:g}, to put them on the logistic metric."
    ]
    if "model" not in sheet:
        models = {model for group in groups.values() for model in group.items.models.tolist()}
        notes.append(f"The parameters name no model, so it is {listing(sorted(models))}.")
    if "score0" not in sheet:
        notes.append("The parameters give no category scores, so each item is scored 0, 1, ...")
    unstated = [
        f"{words} {value}"
        for name, words, value in (("latent_mean", "mean", 0), ("latent_sd", "SD", 1))
        if np.isnan(_numbers(sheet, name)).all()
    ]
    if unstated:
        notes.append(f"Ability is taken to be normal with {' and '.join(unstated)}.")
    return tuple(notes)


def parameter_columns(items: Items) -> dict[str, Any]:
    """The columns item, model, a, c, b1, b2, ..., as `read_parameters` reads them."""
    return {
        "item": items.names,
        "model": items.models,
        "a": items.a,
        "c": np.where(items.models == "3pl", items.c, np.nan),
        **{f"b{step}": b for step, b in enumerate(items.b.T, start=1)},
    }


def score_columns(items: Items) -> dict[str, FloatArray]:
    """The columns score0, score1, ..."""
    return {
        f"score{category}": np.where(category < items.n_categories, scores, np.nan)
        for category, scores in enumerate(items.scores.T)
    }
