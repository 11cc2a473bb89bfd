"""A testing programme's responses, subscale map and answer key, checked against each other."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simstudy.applied.readers.cells import NameList, choose, key, listing, split_codes, tidy
from simstudy.applied.readers.columns import find_items
from simstudy.applied.readers.keying import refuse_a_broken_test
from simstudy.applied.readers.options import Reading
from simstudy.applied.readers.people import People, read_people
from simstudy.applied.readers.reader import TableSource
from simstudy.applied.readers.responses import Responses, in_bank, item_columns, score_answers
from simstudy.applied.readers.sheet import SheetColumn
from simstudy.applied.readers.subscale_map import (
    NO_KEY,
    AnswerKey,
    Listing,
    SubscaleMap,
    choice,
    read_answer_key,
    read_subscale_map,
)
from simstudy.arrays import BoolArray, IntArray
from simstudy.errors import InputError, suggest
from simstudy.irt.forms import Points
from simstudy.irt.items import MISSING, MOST_CATEGORIES, Items


class NormGroup(NamedTuple):
    """The people whose ability sets the standard."""

    name: str
    members: BoolArray


@dataclass(frozen=True, eq=False)
class SubscaleResponses:
    """Scored responses. An item's score is its `lowest` score plus the points."""

    source: str
    persons: NDArray[Any]
    weights: IntArray | None  # how many people each row stands for, from 1; None for one each
    items: tuple[str, ...]
    points: Points
    lowest: IntArray
    reversed_from: dict[str, int]  # for a reversed item, what its answers were subtracted from
    subscales: tuple[str, ...]
    membership: BoolArray  # (subscale, item)
    norm_group: NormGroup | None
    notes: tuple[str, ...]


def read_subscale_responses(
    responses: TableSource,
    subscales: Listing,
    reading: Reading,
    *,
    bank: Items | None = None,
    answer_key: "Listing | None" = None,
    pretest: NameList = (),
    omit: NameList | float = (),
    norm_group: str | None = None,
) -> SubscaleResponses:
    """Read a wide or a long table of responses. `analyse_subscores` explains the arguments."""
    mapped = read_subscale_map(subscales, reading)
    keyed = NO_KEY if answer_key is None else read_answer_key(answer_key, reading)
    group_column, norm_labels = _column_and_labels(norm_group)
    people = read_people(
        responses,
        reading,
        group=group_column,
        keeps_ungrouped=True,
        known_items=[*mapped.items, *keyed.items, *(bank.names if bank else ())],
        finds_id=True,
        has_choices=answer_key is not None,
    )
    sheet, notes = people.sheet, [*mapped.notes, *keyed.notes]

    if left_out := sheet.select(pretest):
        notes.append(f"Pretest items, left out: {listing(column.name for column in left_out)}.")
    unscored = {key(column.name) for column in left_out}
    needed = {name: spelt for name, spelt in mapped.items.items() if name not in unscored}
    _require(mapped.source, needed, sheet.source, sheet.names)
    if bank is not None:
        _require(mapped.source, needed, "the item parameters", bank.names)
    offered = [column for column in people.offered if key(column.name) not in unscored]
    _require(mapped.source, needed, "the chosen items", [column.name for column in offered])

    omit_codes = _omit_codes(omit, reading.missing)
    omitted = {key(c.name): _is_coded(c, omit_codes) for c in offered} if omit_codes else {}
    answered = [_blanked(column, omitted.get(key(column.name))) for column in offered]
    offered = item_columns(replace(people, offered=answered), reading)
    choices = {key(column.name): column for column in offered if key(column.name) in keyed.right}
    if keyed.right:
        offered = _scored(offered, keyed, needed, notes)
    else:
        _refuse_raw_choices([column for column in offered if key(column.name) in needed])
    if reading.items is None:
        known = [c for c in offered if key(c.name) in needed or key(c.name) in keyed.items]
        offered, others = in_bank(people, offered, bank) if bank else find_items(offered, known)
        notes += others
    scored = score_answers(people, offered, reading, notes, bank)
    notes = list(scored.notes)
    names = [key(name) for name in scored.items]
    _check_range(offered, scored, mapped, has_bank=bank is not None)
    points, lowest = _points(offered, scored, has_bank=bank is not None)
    if omit_codes:
        for position, (name, column) in enumerate(zip(names, offered, strict=True)):
            points[omitted[name][column.codes], position] = 0
        n_omitted = sum(int(omitted[key(column.name)][column.codes].sum()) for column in offered)
        notes.append(f"Omitted answers, which get the lowest score: {n_omitted:,}.")

    kept = {name: own for name, own in mapped.subscales.items() if not own <= unscored}
    if not kept:
        raise InputError(f"{mapped.source}: every item in a subscale is a pretest item.")
    if emptied := [name for name in mapped.subscales if name not in kept]:
        notes.append(f"Subscales with only pretest items, left out: {listing(emptied)}.")
    membership = np.array([[name in own for name in names] for own in kept.values()])
    if loose := [scored.items[j] for j in np.flatnonzero(~membership.any(axis=0))]:
        notes.append(f"In no subscale, so counted in the total only: {listing(loose)}.")
    refuse_a_broken_test(
        scored, points, membership, bank, keyed.source, list(map(choices.get, names))
    )
    return SubscaleResponses(
        source=sheet.source,
        persons=scored.persons,
        weights=scored.weights,
        items=scored.items,
        points=points,
        lowest=lowest,
        reversed_from=scored.reversed_from,
        subscales=tuple(kept),
        membership=membership,
        norm_group=None if group_column is None else _norm_group(people, group_column, norm_labels),
        notes=tuple(notes),
    )


def _column_and_labels(norm_group: str | None) -> tuple[str | None, str]:
    if norm_group is None:
        return None, ""
    column, _, labels = map(tidy, str(norm_group).partition("="))
    if not column or not labels:
        raise InputError(
            f'--norm-group is "{norm_group}". Give a column and the value that marks the group, '
            'as in "year=2024".'
        )
    return column, labels


def _norm_group(people: People, column: str, labels: str) -> NormGroup:
    lacking = f"{people.sheet[column].place}: nobody has the value"
    chosen = choose(people.group_names, labels, lacking)
    members = np.isin(people.groups, [people.group_names.index(name) for name in chosen])
    return NormGroup(f"{people.sheet[column].name} = {listing(chosen)}", members)


def _require(source: str, needed: Mapping[str, str], place: str, names: Sequence[str]) -> None:
    present = set(map(key, names))
    if absent := [spelt for name, spelt in needed.items() if name not in present]:
        more = f" (nor are {listing(absent[1:])})" if absent[1:] else ""
        unused = [name for name in names if key(name) not in needed]
        hint = suggest(absent[0], unused) if unused else ""
        raise InputError(
            f'{source}: item "{absent[0]}" is not in {place}{more}. Correct its name, or take it '
            f"out of the map. {hint if hint.startswith('Did') else ''}".rstrip()
        )


def _omit_codes(omit: NameList | float, missing: NameList | float) -> set[str | float]:
    omits, blanks = ({choice(tidy(c)) for c in split_codes(codes)} for codes in (omit, missing))
    if both := omits & blanks:
        raise InputError(
            f"{listing(both)} is given to both --omit and --missing. An omitted answer counts as "
            "wrong and a missing one as not taken, so choose one."
        )
    if "" in omits:
        raise InputError("--omit needs a code. A blank always means that an item was not taken.")
    return omits


def _is_coded(column: SheetColumn, codes: Collection[str | float]) -> BoolArray:
    return np.array([choice(label) in codes for label in column.labels])


def _blanked(column: SheetColumn, which: BoolArray | None) -> SheetColumn:
    if which is None or not which.any():
        return column
    return column.relabel("" if hit else own for own, hit in zip(column.labels, which, strict=True))


def _scored(
    columns: Sequence[SheetColumn], keyed: AnswerKey, needed: Collection[str], notes: list[str]
) -> list[SheetColumn]:
    """The columns with each keyed item's choices replaced by 0 and 1."""
    keys = set().union(*keyed.right.values())
    others: Counter[str] = Counter()
    scored, any_right = [], False
    for column in columns:
        if key(column.name) not in keyed.right:
            _refuse_unkeyed(column, keyed, needed, keys)
            scored.append(column)
            continue
        right = keyed.is_right(column)
        any_right |= any(right)
        if (odd := ~column.blank & ~_is_coded(column, keys)).any():
            counts = np.bincount(column.codes)
            others.update({column.labels[i]: int(counts[i]) for i in np.flatnonzero(odd)})
        marks = zip(right, column.blank, strict=True)
        scored.append(column.relabel("" if blank else str(int(mark)) for mark, blank in marks))
    if not any_right:
        raise InputError(
            f"No answer in {columns[0].source} matches {keyed.source}. Name the items and code the "
            "choices alike in both, or leave out --key if the answers are scored already."
        )
    if others:
        found = listing(f"{label} ({count:,})" for label, count in others.most_common())
        notes.append(
            f"Counted as wrong, though no item has them as its key: {found}. "
            "If one means that the item was not taken, give it to --missing."
        )
    return scored


def _refuse_raw_choices(columns: Sequence[SheetColumn]) -> None:
    for column in columns:
        if not column.blank.all() and np.isnan(column.values).all():
            column.refuse_formula_errors()
            column.refuse(
                ~column.blank,
                ", which is no score. To score choices, add --key FILE. To score words, add "
                '--labels, as in --labels "{}=1".',
            )


def _refuse_unkeyed(
    column: SheetColumn, keyed: AnswerKey, needed: Collection[str], keys: Collection[str | float]
) -> None:
    """Refuse raw choices that the key forgot, which must not pass for scores or drop out."""
    name, given = key(column.name), ~column.blank
    as_choices = given.sum() > 2 and _is_coded(column, keys)[given].mean() > 0.6
    if name not in keyed.items and (name in needed or as_choices):
        raise InputError(
            f"{column.place} has no row in {keyed.source}. Add one with its key, or with a blank "
            "key if it is scored already. Or leave it out, with --pretest or --items."
        )


def _check_range(
    columns: Sequence[SheetColumn], scored: Responses, mapped: SubscaleMap, has_bank: bool
) -> None:
    tops = np.array([own.max(initial=0) for own in scored.scores])
    for position, column in enumerate(columns):
        if (limit := mapped.max_scores.get(key(column.name))) is not None:
            column.refuse(
                column.values > limit,
                f", but {mapped.source} gives the item a max_score of {limit:g}. Correct it, or "
                "give the code to --omit or --missing.",
            )
        elif not has_bank and tops[position] > 1 and (tops > 1).sum() < len(tops) / 4:
            # In a test that is mostly right or wrong, a lone or distant score is likely a slip.
            own = scored.scores[position]
            count = np.count_nonzero(scored.categories[:, position] == len(own) - 1)
            rare = count <= max(1, len(column.codes) / 500)
            if len(own) > 1 and own[-2] <= 1 and (rare or own[-1] > 2):
                column.refuse(
                    column.values == own[-1],
                    ", but its other scores are 0 or 1. Correct it, or give the code to --omit or "
                    "--missing. If it is a real score, give the item a max_score in the map.",
                )


def _points(
    columns: Sequence[SheetColumn], scored: Responses, has_bank: bool
) -> tuple[Points, IntArray]:
    """Without a bank, every item starts at the test's lowest score, even if nobody got it."""
    least = min((int(own.min()) for own in scored.scores if len(own)), default=None)
    if least is None:
        raise InputError(f"{scored.source} holds no answers. Check that it was saved whole.")
    lowest = np.array([own.min() if has_bank else least for own in scored.scores])
    points = scored.categories
    for position, (own, low) in enumerate(zip(scored.scores, lowest, strict=True)):
        if own.max(initial=low) - low >= MOST_CATEGORIES:
            raise InputError(
                f"{columns[position].place}: its scores run from {low} to {own.max()}, and may "
                f"span {MOST_CATEGORIES - 1} points at most. Score it in smaller numbers."
            )
        if not np.array_equal(own - low, np.arange(len(own))):
            points[:, position] = np.append(own - low, MISSING)[points[:, position]]
    return points, lowest
