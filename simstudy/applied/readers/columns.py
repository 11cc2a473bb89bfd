"""Which of a sheet's columns are items, and which of their numbers are no answers."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np

from simstudy.applied.readers.cells import FORMULA_ERRORS, as_typed, key, listing
from simstudy.applied.readers.sheet import SheetColumn
from simstudy.arrays import FloatArray
from simstudy.errors import InputError

USUAL_CATEGORIES = 21  # a column with more is an item only when the user says so
_USUAL_MISSING_CODES = (7, 8, 9, 66, 77, 88, 97, 98, 99)
_NEVER_AN_ITEM = re.compile(
    r"(.*[\W_])?(id|age)([\W_].*)?|.*(total|sum)|unnamed.*|(case|person|subj|subject|student|patient|p)id"
    r"|person|subject|participant|respondent|student|patient|case|row|index"
)
# What REDCap, Qualtrics and their like record about a response.
_ABOUT_THE_RESPONSE = re.compile(
    r".+[\W_]completed?|.*\d[\W_]status|(.*[\W_])?timestamp|redcap_.*|lastpage"
    r"|duration \(in seconds\)|location(latitude|longitude)|externalreference|q_recaptchascore"
)
_SELDOM_AN_ITEM = re.compile(
    r"(.*[\W_])?(sex|gender|group|race|ethnicity|site|school|class|grade|form|booklet|wave|visit"
    r"|year|education|status|consent)|weight|score|time|completed?|progress|finished"
)
_NAME_THE_ITEMS = "Name the items with --items, as in --items q1:q9."


def find_items(
    columns: Sequence[SheetColumn], known: Collection[SheetColumn] = ()
) -> tuple[list[SheetColumn], list[str]]:
    """The items among `columns`, and a note on each of the others.

    What is plainly no item is left out and reported. What may or may not be one is refused.
    The `known` columns are items whatever they look like.
    """
    reasons = {column: "" if column in known else _why_no_item(column) for column in columns}
    likely = [column for column in columns if not reasons[column]]
    numbered = _numbered(columns)
    stems = Counter(_stem(column) for column in likely if column in numbered)
    mostly_numbered = stems.total() >= max(2, 0.6 * len(likely))
    doubtful = []
    for column in (column for column in columns if column not in known):
        if _named_as(column):
            continue
        if column in numbered and stems[_stem(column)]:
            reasons[column] = ""  # named like the items, so a fault in it is for the user to see
        elif not reasons[column] and _is_background(column) and mostly_numbered:
            reasons[column] = "background"
        elif not reasons[column] and (
            _is_background(column) or (mostly_numbered and column not in numbered)
        ):
            doubtful.append(column)
    items = [column for column in columns if not reasons[column]]
    if not known:
        texts = [column for column in columns if reasons[column] == "text"]
        # Beside items that are not numbered, there is no telling them from these by their names.
        _refuse_left_out_words(texts, allowed=len(items) if mostly_numbered else min(len(items), 2))
        _refuse_several_instruments(items)
    if doubtful := doubtful or [each for each in _on_other_scales(items) if each not in known]:
        raise InputError(f"{doubtful[0].place} may or may not be an item. {_NAME_THE_ITEMS}")
    if not items:
        raise InputError(
            f"{columns[0].source if columns else 'The table'} has no columns of item scores. "
            f"It needs a row for each person, and numbers for answers. {_NAME_THE_ITEMS}"
        )
    if len(items) == 1 < len(columns) and not known:
        raise InputError(
            f"{items[0].place} is the only one with item scores. If there is a row for each "
            "answer, name the columns of items and of answers with --long, and of people with "
            "--id. If not, name the items with --items."
        )
    others = [f"{column.name} ({why})" for column, why in reasons.items() if why]
    return items, [f"Not taken as items: {listing(others, 20)}."] if others else []


def _why_no_item(column: SheetColumn) -> str:
    if kind := _named_as(column):
        return kind
    failed = np.array([label in FORMULA_ERRORS for label in column.labels])
    if failed[~column.blank].all() and failed.any():
        return ""  # there is no telling what it held
    values = column.values[~column.blank & ~failed]
    if not len(values):
        return "empty"
    if np.isnan(values).mean() > 0.5:
        return "text"
    if len(np.unique(values)) > USUAL_CATEGORIES:
        return "too many different values"
    return ""


def _on_other_scales(columns: Sequence[SheetColumn]) -> list[SheetColumn]:
    """Those with far more values than the rest, or with none in the range of the rest."""
    values = {each: np.unique(each.values[np.isfinite(each.values)]) for each in columns}
    extents = {each: (len(own), own[0], own[-1]) for each, own in values.items() if len(own) > 1}
    if not extents:
        return []
    usual_count, usual_low, usual_high = np.median(list(extents.values()), axis=0)
    return [
        column
        for column, (count, low, high) in extents.items()
        if count > 2 * usual_count + 3 or low > usual_high or high < usual_low
    ]


def spaced(name: str) -> str:
    """A column's name as patterns match it, in which "StudentID" is "student_id"."""
    return key(re.sub(r"(?<=[a-z])(?=I[Dd]$)", "_", name))


def _named_as(column: SheetColumn) -> str:
    """What a column is, if its name alone says that it is no item."""
    if _NEVER_AN_ITEM.fullmatch(spaced(column.name)):
        return "an id, age or total"
    return "a status" if _ABOUT_THE_RESPONSE.fullmatch(key(column.name)) else ""


def may_be_counts(column: SheetColumn) -> bool:
    """Whether its name allows that: it is no id or age, and is not numbered as items are."""
    return not _named_as(column) and not re.search(r"\d", column.name)


def _is_background(column: SheetColumn) -> bool:
    return bool(_SELDOM_AN_ITEM.fullmatch(key(column.name)))


def _numbered(columns: Sequence[SheetColumn]) -> set[SheetColumn]:
    """Those with a number of their own: unlike phq9_effort beside phq9_1, or q4_rev beside q4."""
    sizes = Counter(filter(None, map(_instrument, columns)))
    instruments = [name for name, size in sizes.items() if size > 1]

    names = {key(column.name) for column in columns}

    def is_numbered(name: str) -> bool:
        derived = re.fullmatch(r"(.*\d)([\W_]?r|[\W_]?[a-z]{3}\D*)", name)
        own = next((name[len(each) :] for each in instruments if name.startswith(each)), name)
        return bool(re.search(r"\d", own)) and not (derived and derived[1] in names)

    return {column for column in columns if is_numbered(key(column.name))}


def _instrument(column: SheetColumn) -> str:
    """As "phq9_" in phq9_1, or nothing."""
    match = re.match(r"(\D+\d+[_.])[a-z]?\d", key(column.name))
    return match[1] if match else ""


def _refuse_several_instruments(items: Sequence[SheetColumn]) -> None:
    """An export often holds several questionnaires, whose sum means nothing."""
    stems = Counter(_stem(column) for column in items if re.search(r"\d", column.name))
    patterns = [f"{stem}*" for stem, n in stems.items() if n > 2 and re.match(r"[^\W_]{3}", stem)]
    if len(patterns) > 1:
        raise InputError(
            f"{items[0].source} seems to hold several questionnaires: {listing(patterns)}. Name "
            f'the items, as in --items "{patterns[0]}", or if they are one test, --items '
            f"{as_typed(patterns)}"
        )


def _refuse_left_out_words(texts: Sequence[SheetColumn], allowed: int) -> None:
    """Columns that share a few words are items, if there are more than `allowed` of them."""
    worded = [column for column in texts if 1 < len(column.labels) <= USUAL_CATEGORIES]
    shared = Counter(word for column in worded for word in set(map(key, _words(column))))
    alike = [each for each in worded if any(shared[key(word)] > 1 for word in _words(each))]
    if len(alike) > allowed:
        refuse_words(alike)


def _words(column: SheetColumn) -> list[str]:
    unscored = np.flatnonzero(np.isnan(column.values) & ~column.blank)
    return [column.labels[at] for at in unscored if column.labels[at] not in FORMULA_ERRORS]


def refuse_words(items: Sequence[SheetColumn]) -> None:
    """Refuse items that are answered in words, listing the words."""
    worded = [
        column
        for column in items
        if np.isfinite(column.values).sum() < len(_words(column)) <= USUAL_CATEGORIES
    ]
    if worded:
        words = {key(word): word for column in worded for word in _words(column)}
        template = as_typed(f"{word}=?" for word in list(words.values())[:USUAL_CATEGORIES])
        raise InputError(
            f"{worded[0].source}: the answers in {listing((c.name for c in worded), 2)} are words. "
            f"Give each its score, in place of the question marks:\n  --labels {template}\n"
            'Give any that means "no answer" to --missing instead. If those columns are no items, '
            "name the items with --items."
        )


def _stem(column: SheetColumn) -> str:
    return re.split(r"\d", key(column.name))[0]


def observed_scores(column: SheetColumn) -> FloatArray:
    """An item's distinct scores, in order. A cell that holds no whole number is refused."""
    values = column.values
    column.refuse_formula_errors()
    column.refuse(
        np.isnan(values) & ~column.blank,
        ', which is not a number. Correct it, or score it with --labels, or if it means "no '
        'answer", add --missing "{}".',
    )
    column.refuse(
        ~column.blank & (np.isinf(values) | (values != np.round(values))),
        ", but an item's scores are whole numbers. Correct it, or choose the items with --items.",
    )
    return np.unique(values[~column.blank])


def refuse_stray_codes(columns: Sequence[SheetColumn], scores: Sequence[FloatArray]) -> None:
    """Refuse a number that lies apart from the answer scale, as 99 or -9 does."""
    values, n_items = np.unique(np.concatenate(scores), return_counts=True)
    shared = values[n_items > 1]
    often_negative = bool((values < 0).any()) and _share_below_zero(columns) > 0.15
    for column, own in zip(columns, scores, strict=True):
        low, high = _answer_range(np.union1d(own, shared).tolist(), often_negative)
        column.refuse(
            (column.values < low) | (column.values > high),
            f", but the other answers run from {low:g} to {high:g}.\n"
            'If {} means "no answer", add --missing {}.',
        )


def _share_below_zero(columns: Sequence[SheetColumn]) -> float:
    return float(np.mean([(column.values < 0)[column.codes].mean() for column in columns]))


def _answer_range(values: list[float], often_negative: bool) -> tuple[float, float]:
    """The ends of the sorted `values`, less those that stand apart from the rest."""
    # A negative number is an answer on a scale with two poles, such as -3 to 3, or when it is
    # common and follows on from the others.
    low = min((value for value in values if value >= 0), default=max(values, default=0))
    if often_negative:
        while low - 1 in values:
            low -= 1
    scale = [value for value in values if value >= low]
    high = scale[1] if len(scale) > 1 else low
    step = high - low
    for value in scale[2:]:
        gap = value - high
        if gap > max(4 * step, high - low) or (gap > step and value in _USUAL_MISSING_CODES):
            break
        high = value
    return (min(low, -high) if -high in values and (high > 1 or often_negative) else low), high
