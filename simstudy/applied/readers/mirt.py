"""The shapes in which R saves mirt's `coef()`, turned into a table with a row for each item."""

from dataclasses import replace

import numpy as np

from simstudy.applied.readers.sheet import Sheet, SheetColumn
from simstudy.errors import InputError

_ITEMS = "items."  # starts the names of the parameters, when the whole list was saved
_GROUP = "GroupPars"


def with_item_rows(sheet: Sheet) -> Sheet:
    """Any other table comes back as it is, but for row names, which become the column item."""
    unnamed = [column for column in sheet.columns if column.is_unnamed]
    if "item" in sheet or not unnamed:
        return sheet
    names = unnamed[0]
    others = [column for column in sheet.columns if column is not names]
    if "par" in sheet:  # coef(m, as.data.frame = TRUE)
        return _from_list(sheet, names.texts().tolist(), sheet["par"].numbers().tolist())
    if names.texts()[0] == "par":  # coef(m)
        estimates = sheet.take(names.texts() == "par").columns[1:]
        return _from_list(sheet, sheet.names[1:], [column.numbers()[0] for column in estimates])
    columns = [replace(names, name="item"), *others]
    if "means" in sheet and others[0].name.startswith(_ITEMS):  # coef(m, simplify = TRUE)
        columns = [replace(column, name=column.name.removeprefix(_ITEMS)) for column in columns]
        *columns, mean, variance = columns
        if mean.name != "means":
            raise InputError(f"{sheet.source} has several factors. Fit a model with one.")
        columns += _abilities(sheet, mean.numbers(), variance.numbers())
    return replace(sheet, columns=tuple(columns))


def _from_list(sheet: Sheet, names: list[str], values: list[float]) -> Sheet:
    """From estimates with names such as q1.a1."""
    estimates: dict[str, dict[str, float]] = {}
    for name, value in zip(names, values, strict=True):
        item, _, parameter = name.rpartition(".")
        estimates.setdefault(item, {})[parameter] = value
    group = estimates.pop(_GROUP, {})
    if set(group) != {"MEAN_1", "COV_11"} or not estimates:
        raise InputError(
            f"{sheet.source} is not mirt's coef() for one group and one factor. "
            "Give a row for each item, with the columns item, model, a, c, b1, b2, ..."
        )
    rows = np.arange(len(estimates))
    table = Sheet(
        sheet.source, (SheetColumn(sheet.source, "item", tuple(estimates), rows, rows + 1),)
    )
    parameters = dict.fromkeys(name for own in estimates.values() for name in own)
    columns = [
        table.new_column(name, [own.get(name, np.nan) for own in estimates.values()])
        for name in parameters
    ]
    columns += _abilities(table, group["MEAN_1"], group["COV_11"])
    return replace(table, columns=(*table.columns, *columns), notes=sheet.notes)


def _abilities(
    sheet: Sheet, mean: np.ndarray | float, variance: np.ndarray | float
) -> list[SheetColumn]:
    sd = np.sqrt(np.maximum(variance, 0))
    return [sheet.new_column("latent_mean", mean), sheet.new_column("latent_sd", sd)]
