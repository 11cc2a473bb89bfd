"""Response data, checked and reduced to the distinct patterns that calibration works on."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from simstudy.arrays import BoolArray, FloatArray, IntArray
from simstudy.errors import InputError, suggest
from simstudy.irt.categories import presumed_scales
from simstudy.irt.items import (
    LARGEST_SCORE,
    MISSING,
    MOST_CATEGORIES,
    Items,
    RaggedTable,
    as_numbers,
)
from simstudy.irt.likelihood import Patterns, blocks

MOST_GROUPS = 100


@dataclass(frozen=True, eq=False)
class Sample:
    """Distinct (group, response pattern) rows, and how many people gave each."""

    names: tuple[str, ...]
    models: NDArray[np.str_]
    codes: tuple[IntArray, ...]
    """For each item, the scores observed, in rising order. Categories index them."""
    labels: tuple[Hashable, ...]
    """The groups, the reference first."""
    patterns: Patterns
    group: IntArray
    frequency: FloatArray
    tallies: FloatArray
    """People in each (group, item, category)."""
    scales: tuple[IntArray, ...]
    """For each item, the scores that it offers, chosen or not."""
    pattern_of_row: IntArray
    """For each row of the responses, its place in `patterns`, or -1 if it holds no answer."""

    @classmethod
    def of(
        cls,
        responses: ArrayLike,
        model: str | Sequence[str],
        names: Sequence[str] | None,
        groups: Iterable[Hashable] | None,
        reference: Hashable,
        weights: ArrayLike | None = None,
        declared: RaggedTable | None = None,
    ) -> "Sample":
        given = as_numbers(responses)
        if given.ndim != 2 or not given.size:
            raise InputError(
                f"The responses have shape {given.shape}. "
                "Give a row for each person and a column for each item."
            )
        template = Items(model, b=np.zeros(given.shape[1]), names=names)
        counts = _checked_weights(weights, len(given))
        if not counts.all():  # a row that stands for nobody shows no category either
            given = np.where(counts[:, None] > 0, given, np.nan)
        codes, categories = _categorise(given, template)
        scales = presumed_scales(codes) if declared is None else _scales(declared, codes, template)
        labels, group = _number_groups(groups, reference, len(given))
        answered = categories.max(axis=1) > MISSING
        rows = np.column_stack([group, categories])[answered]
        distinct, of_row = np.unique(rows.view(f"V{rows.shape[1]}").ravel(), return_inverse=True)
        frequency = np.bincount(of_row, counts[answered]).astype(float)
        pattern_of_row = np.full(len(given), -1)
        pattern_of_row[answered] = of_row
        rows = distinct.view(np.int8).reshape(len(distinct), -1)
        group, patterns = rows[:, 0].astype(np.intp), rows[:, 1:].copy()
        tallies = np.zeros((len(labels), len(codes), max(map(len, codes))))
        for index in range(len(labels)):
            members, theirs = patterns[group == index], frequency[group == index]
            for category in range(tallies.shape[2]):
                tallies[index, :, category] = np.einsum("p,pj->j", theirs, members == category)
        sample = cls(
            template.names,
            template.models,
            codes,
            labels,
            patterns,
            group,
            frequency,
            tallies,
            scales,
            pattern_of_row,
        )
        sample._check_identified()
        return sample

    @property
    def took(self) -> BoolArray:
        """Whether anyone in a group answered an item, with shape (group, item)."""
        return np.asarray(self.tallies.any(axis=2))

    @property
    def sizes(self) -> FloatArray:
        return np.bincount(self.group, self.frequency, len(self.labels)).astype(float)

    def mask(self, names: Iterable[str]) -> BoolArray:
        """Which items are among those named."""
        wanted = [names] if isinstance(names, str) else list(names)
        for name in wanted:
            if name not in self.names:
                raise InputError(f'There is no item "{name}". {suggest(str(name), self.names)}')
        return np.isin(self.names, wanted)

    def unlinked_groups(self, equal: BoolArray) -> list[Hashable]:
        """The groups that no chain of items held equal ties to the reference group's scale."""
        took = self.took[:, equal]
        linked = np.arange(len(self.labels)) == 0
        for _ in self.labels:
            linked |= (took & took[linked].any(axis=0)).any(axis=1)
        return [label for label, tied in zip(self.labels, linked, strict=True) if not tied]

    def _check_identified(self) -> None:
        for label, size in zip(self.labels, self.sizes, strict=True):
            if not size:
                raise InputError(f'Nobody in group "{label}" answered any item. Leave it out.')
        # A slope needs three items that vary together. The one variance of Rasch items needs two.
        taken = self.patterns > MISSING
        if taken.all(axis=1).any():
            together = np.ones((len(self.names),) * 2, dtype=bool)
        else:
            together = taken.T.astype(np.float32) @ taken.astype(np.float32) > 0
        # For each item, the most items that it, or an item taken with it, was taken with.
        company = np.where(together, together.sum(axis=1), 0).max(axis=1)
        rasch = self.models == "rasch"
        lonely = np.where(rasch, company.max() < 2, company < 3)
        if lonely.any():
            raise InputError(
                f'The model is not identified: item "{self.names[lonely.argmax()]}" was answered '
                "with too few other items. Calibration needs three items that the same people "
                'took, or two with the "rasch" model.'
            )


def _checked_weights(weights: ArrayLike | None, n_rows: int) -> FloatArray:
    counts = np.ones(n_rows) if weights is None else np.asarray(weights, dtype=float)
    if counts.shape != (n_rows,):
        raise InputError(f"There are {counts.size} weights for {n_rows} rows. Give one each.")
    if (wrong := ~(np.isfinite(counts) & (counts >= 0))).any():
        raise InputError(
            f"The weight of row {wrong.argmax() + 1} is {counts[wrong][0]:g}. "
            "Give the number of people that each row stands for: 0 or more."
        )
    return counts


def _categorise(
    given: NDArray[np.number], template: Items
) -> tuple[tuple[IntArray, ...], Patterns]:
    """The codes that each item shows, and the responses as positions among them."""
    # Every item has a cell for each possible score and one for a blank. Marking the cells that
    # occur finds all items' codes in one pass, and looking them up gives the categories.
    n_items, blank = len(template), LARGEST_SCORE + 1
    seen = np.zeros((n_items, 2 * blank), dtype=bool)
    zeros = np.arange(n_items, dtype=np.int32) * seen.shape[1] + LARGEST_SCORE
    cells = np.empty(given.shape, dtype=np.int32)
    for block in blocks(*given.shape):
        values = given[block].astype(float)
        missing = np.isnan(values)
        wrong = ((values != np.rint(values)) | (np.abs(values) > LARGEST_SCORE)) & ~missing
        if wrong.any():
            person, item = np.argwhere(wrong)[0]
            raise InputError(
                f'Item "{template.names[item]}": row {block.start + person + 1} holds '
                f"{values[person, item]:g}. Responses must be whole numbers within "
                f"±{LARGEST_SCORE}; recode it, or mark it as missing."
            )
        values[missing] = blank
        cells[block] = values + zeros
        seen.ravel()[cells[block]] = True
    codes = tuple(np.flatnonzero(row) - LARGEST_SCORE for row in seen[:, :-1])
    category = np.full(seen.shape, MISSING, dtype=np.int8)
    for item, scores in enumerate(codes):
        _check_codes(template.names[item], template.models[item], scores)
        category[item, scores + LARGEST_SCORE] = np.arange(len(scores))
    return codes, category.ravel()[cells]


def _scales(declared: Any, codes: tuple[IntArray, ...], template: Items) -> tuple[IntArray, ...]:
    """The declared categories of each item, once it is sure that they hold all its answers."""
    rows = list(declared) if any(map(np.ndim, declared)) else [declared] * len(codes)
    if len(rows) != len(codes):
        raise InputError("categories: give one list for all items, or one list for each.")
    for name, row, chosen in zip(template.names, rows, codes, strict=True):
        if len(outside := np.setdiff1d(chosen, row)):
            raise InputError(
                f'Item "{name}" has the answer {outside[0]}, which is not among its categories. '
                "Add it to them, or mark it as missing."
            )
    return tuple(np.unique(row).astype(int) for row in rows)


def _check_codes(name: str, model: str, codes: IntArray) -> None:
    if len(codes) < 2:
        cause = f"everyone answered {codes[0]}" if len(codes) else "nobody answered it"
        raise InputError(f'Item "{name}": {cause}, so it cannot be calibrated. Leave it out.')
    if len(codes) > MOST_CATEGORIES:
        raise InputError(
            f'Item "{name}" has {len(codes)} different answers, and {MOST_CATEGORIES} is the '
            "limit. Merge some, or leave it out."
        )
    if len(codes) > 2 and model in ("2pl", "3pl"):
        raise InputError(
            f'Item "{name}" has {len(codes)} different answers, from {codes[0]} to {codes[-1]}, '
            f'but the {model.upper()} is for two. Use the model "grm" or "gpcm".'
        )


def _number_groups(
    groups: Iterable[Hashable] | None, reference: Hashable, n_people: int
) -> tuple[tuple[Hashable, ...], NDArray[np.int8]]:
    if groups is None:
        if reference is not None:
            raise InputError(f'The reference group is "{reference}", but no groups are given.')
        return (None,), np.zeros(n_people, dtype=np.int8)
    each = groups.tolist() if isinstance(groups, np.ndarray) else list(groups)
    if len(each) != n_people:
        raise InputError(
            f"There are {len(each)} group labels for {n_people} people. Give one each."
        )
    labels = sorted(set(each), key=str)
    if any(str(label) in ("nan", "<NA>") or label is None for label in labels):
        raise InputError("Some people have no group. Give them one, or leave them out.")
    if len(labels) > MOST_GROUPS:
        raise InputError(f"There are {len(labels)} groups, and {MOST_GROUPS} is the limit.")
    if reference is not None:
        if reference not in labels:
            advice = suggest(str(reference), map(str, labels))
            raise InputError(f'There is no group "{reference}". {advice}')
        labels.sort(key=lambda label: label != reference)
    number = {label: index for index, label in enumerate(labels)}
    return tuple(labels), np.array([number[label] for label in each], dtype=np.int8)
