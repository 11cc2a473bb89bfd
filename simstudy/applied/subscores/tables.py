"""The tables of a subscore analysis, as DataFrames."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from simstudy.applied.readers.cells import listing
from simstudy.applied.readers.subscale_responses import SubscaleResponses
from simstudy.arrays import BoolArray, FloatArray, IntArray
from simstudy.irt import MISSING
from simstudy.irt.forms import listed, sum_over
from simstudy.report.tables.model import Table
from simstudy.subscores import FLAGS, Comparison, PersonFit, Rule, Sitting, haberman, percentages
from simstudy.subscores.flags import HIGH, LOW, count_people
from simstudy.subscores.patterns import LEVEL
from simstudy.subscores.permutation import count_flags, null_flags, null_flags_by_length

RATES = ("percent_low", "percent_ns", "percent_high")
NULL_RATES = tuple(f"null_{name}" for name in RATES)
_FEWEST_ON_A_FORM = 20  # people, for reliabilities, when there are several forms
_FEW = 100
_N_LENGTHS = 9
_NULL_STEP = 0.05  # logits of ability: too little to move a mean rate of flags


@dataclass(frozen=True)
class Null:
    """The permutation null of some `people`."""

    people: IntArray
    flags: NDArray[np.int8]  # (permutation, subscale, person)
    by_length: pd.DataFrame

    @classmethod
    def draw(
        cls,
        seed: int,
        sitting: Sitting,
        people: IntArray,
        membership: BoolArray,
        rule: Rule,
        level: float,
        n_permutations: int,
    ) -> Self:
        if not n_permutations:
            empty = pd.DataFrame(columns=["n_items", *NULL_RATES, "null_percent_ns_mcse"])
            return cls(people, np.empty((0, len(membership), len(people)), np.int8), empty)
        rng, sample = np.random.default_rng(seed), sitting.one_each(people).rounded(_NULL_STEP)
        flags = null_flags(rng, sample, membership, rule, level, n_permutations)
        longest = max(1, int(np.median(sample.forms.lengths[sample.forms.of_person])) // 2)
        lengths = np.unique(np.geomspace(min(2, longest), longest, _N_LENGTHS).round().astype(int))
        # The figure by length needs less precision than the table does.
        n_sets = -(-n_permutations // 5)
        by_length = null_flags_by_length(rng, sample, lengths.tolist(), rule, level, n_sets)
        return cls(people, flags, pd.DataFrame({"n_items": lengths, **null_rates(by_length)}))


class OddPatterns(NamedTuple):
    """How many people answered the test oddly, and how many flags rest on odd answers."""

    n_odd_people: int
    n_people: int
    n_odd_flags: int
    n_flags: int

    @classmethod
    def of(cls, fit: PersonFit, flags: NDArray[np.int8], weights: IntArray | None) -> Self:
        flagged = (flags == LOW) | (flags == HIGH)
        marked = [fit.odd_overall(), np.isfinite(fit.overall), flagged & fit.odd(), flagged]
        return cls(*(int(count_people(own, weights).sum()) for own in marked))

    @property
    def finding(self) -> str:
        if not self.n_people:
            return "The subscales are too short for any pattern of answers to be odd."
        return (
            f"Given their subscores, {self.n_odd_people / self.n_people:.1%} of people have an odd "
            f"pattern of answers; chance gives about {LEVEL:.0%}. Flags that rest on odd answers: "
            f"{self.n_odd_flags:,} of {self.n_flags:,} (odd_pattern in flags.csv)."
        )

    @property
    def are_many(self) -> bool:
        """Whether people or flags are odd clearly more than twice as often as by chance."""
        usual = 2 * LEVEL * np.array([self.n_people, self.n_flags])
        return bool(([self.n_odd_people, self.n_odd_flags] > usual + 2 * np.sqrt(usual)).any())


def null_rates(flags: NDArray[np.int8]) -> dict[str, FloatArray]:
    """Mean percentages over the permutations, and the Monte Carlo SE of percent NS."""
    rates, n = percentages(flags), len(flags)
    unknown = np.full(flags.shape[1], np.nan)
    means = rates.mean(axis=1) if n else [unknown] * len(RATES)
    mcse = rates[1].std(axis=0, ddof=1) / np.sqrt(n) if n > 1 else unknown
    return {**dict(zip(NULL_RATES, means, strict=True)), "null_percent_ns_mcse": mcse}


def flags(
    answers: SubscaleResponses,
    sitting: Sitting,
    comparison: Comparison,
    level: float,
    fit: PersonFit,
    reported: BoolArray,
) -> pd.DataFrame:
    """A row for each person and subscale. It is mostly blank where they took none of its items."""
    n_subscales, n_persons = comparison.score.shape
    forms, absent = sitting.forms, (comparison.n_items == 0).T.ravel()
    lowest = np.zeros((n_subscales, 1), dtype=np.int32)
    if answers.lowest.any():
        by_form = [sum_over(forms.items, answers.lowest * own) for own in answers.membership]
        lowest = np.array(by_form, dtype=np.int32)[:, forms.of_person]

    def column(values: FloatArray) -> FloatArray:
        flat = values.T.flatten()
        flat[absent] = np.nan
        return flat

    person = np.repeat(np.arange(n_persons), n_subscales)
    if answers.persons.dtype.kind == "O":
        names: Any = pd.Categorical.from_codes(person, answers.persons)
    else:
        names = answers.persons[person]
    score = (comparison.score + lowest).T.ravel()
    subscale = np.tile(np.arange(n_subscales), n_persons)
    columns = {
        "person": names,
        "ability": sitting.abilities[person],
        "subscale": pd.Categorical.from_codes(subscale, answers.subscales),
        "n_items": comparison.n_items.T.ravel(),
        "score": pd.arrays.IntegerArray(score, absent) if absent.any() else score,
        "expected": column(comparison.expected + lowest),
        "p_low": column(comparison.p_low),
        "p_high": column(comparison.p_high),
        "flag": pd.Categorical.from_codes(comparison.flags(level).T.ravel(), FLAGS),
        "low_possible": (comparison.least_p_low < level).T.ravel(),
        "high_possible": (comparison.least_p_high < level).T.ravel(),
        "reported": np.tile(reported, n_persons),
        "subscale_fit": (fit.by_subscale.round(2) + 0).T.ravel(),  # adding 0 turns -0 into 0
        "person_fit": np.repeat(fit.overall.round(2) + 0, n_subscales),
        "odd_pattern": fit.odd().T.ravel() & ~absent,
    }
    return pd.DataFrame(columns, copy=False)


def subscales(
    answers: SubscaleResponses,
    comparison: Comparison,
    level: float,
    pooled: haberman.ValueAdded,
    null: Null,
) -> pd.DataFrame:
    """A row for each subscale, over all forms. n_items is the mean among those who took any."""
    weights = answers.weights
    n_persons = count_people(comparison.n_items > 0, weights).astype(np.int64)
    taken = comparison.n_items if weights is None else comparison.n_items * weights
    with np.errstate(invalid="ignore"):
        n_items = taken.sum(axis=1) / n_persons
        possible = {
            f"percent_{side}_possible": 100 * (count_people(least < level, weights) / n_persons)
            for side, least in (("low", comparison.least_p_low), ("high", comparison.least_p_high))
        }
    return pd.DataFrame(
        {
            "subscale": answers.subscales,
            "n_items": n_items if (n_items % 1).any() else n_items.astype(int),
            **pooled._asdict(),
            **dict(zip(RATES, percentages(comparison.flags(level), weights), strict=True)),
            **null_rates(null.flags),
            **possible,
            "n_persons": n_persons,
            "added_value": _verdicts(pooled.value_added_ratio),
        }
    )


def value_added(
    answers: SubscaleResponses, sitting: Sitting, flags: NDArray[np.int8], notes: list[str]
) -> tuple[pd.DataFrame, haberman.ValueAdded]:
    """Haberman's analysis with a row for each form and subscale, and pooled over the forms."""
    rows, moments, sizes, contrary = [], [], [], {}
    for form, (people, taken) in _usable_forms(sitting, notes).items():
        whole = len(people) == len(sitting) and len(taken) == len(sitting.items)
        points = sitting.points if whole else sitting.points[people][:, taken]
        weights = None if sitting.weights is None else sitting.weights[people]
        covariance = haberman.item_covariance(points, weights)
        membership, size = answers.membership[:, taken], int(sitting.counts[people].sum())
        moments.append(haberman.moments(covariance, membership))
        sizes.append(size)
        contrary.update(dict.fromkeys(taken[_against_the_rest(covariance, size)]))
        found = haberman.value_added(moments[-1])
        own = {"form": form + 1, "n_persons": size, "subscale": answers.subscales}
        own |= {"n_items": membership.sum(axis=1), **found._asdict()}
        own |= dict(zip(RATES, percentages(flags[:, people], weights), strict=True))
        rows.append(pd.DataFrame({**own, "added_value": _verdicts(found.value_added_ratio)}))
    if contrary:
        notes.append(
            "People who do well on the rest of the test do worse on "
            f"{listing(answers.items[item] for item in contrary)}. Check the key, or --reverse."
        )
    if not rows:
        unknown = np.full((len(haberman.ValueAdded._fields), len(answers.subscales)), np.nan)
        names = ["form", "n_persons", "subscale", "n_items", *haberman.ValueAdded._fields, *RATES]
        return pd.DataFrame(columns=[*names, "added_value"]), haberman.ValueAdded(*unknown)
    if sum(sizes) < _FEW:
        notes.append(f"With {sum(sizes)} people, the reliabilities and added value are rough.")
    frame = pd.concat(rows).query("n_items > 0").reset_index(drop=True)
    return frame, haberman.value_added(haberman.pool(moments, sizes))


def by_ability(sitting: Sitting, flags: NDArray[np.int8], null: Null) -> pd.DataFrame:
    """The percentage of each ability quintile with 0, 1, 2, ... flags. Ties stay together."""
    counts = sitting.counts * ~np.isnan(sitting.abilities)
    tie = np.unique_inverse(sitting.abilities).inverse_indices
    tied = np.bincount(tie, counts)
    below = (np.cumsum(tied) - tied / 2)[tie]
    quintile = np.where(counts > 0, np.floor(5 * below / max(1, counts.sum())) + 1, np.nan)
    real, permuted = count_flags(flags), count_flags(null.flags)
    size = max(real.max(), permuted.max(initial=0)) + 1

    def shares(n_flags: IntArray, weights: IntArray | None = None) -> FloatArray:
        people = np.bincount(n_flags.ravel(), weights, minlength=size)
        return np.asarray(100 * people / (people.sum() or np.nan))

    return pd.concat(
        [
            pd.DataFrame(
                {
                    "quintile": number,
                    "n_persons": counts[quintile == number].sum(),
                    "n_flags": np.arange(size),
                    "percent": shares(real[quintile == number], counts[quintile == number]),
                    "null_percent": shares(permuted[:, quintile[null.people] == number]),
                }
            )
            for number in range(1, 6)
        ],
        ignore_index=True,
    )


def summary_table(frame: pd.DataFrame, caption: str) -> Table:
    """Rows of `subscales` or `value_added`, labelled by their index, as the paper's Table 2."""
    headings = {
        "n_items": ("", "Items"),
        "reliability": ("Reliability", "Subscore"),
        "total_reliability": ("Reliability", "Total"),
        "true_correlation": ("", "True r"),
        "value_added_ratio": ("", "VAR"),
    }
    lengths_vary = bool((frame["n_items"] % 1 > 0).any())
    digits = dict.fromkeys(headings.values(), 2) | {("", "Items"): 1 if lengths_vary else 0}
    for names, source in ((RATES, "Flags (%)"), (NULL_RATES, "Null (%)")):
        if names[0] in frame and frame[names[0]].notna().any():
            headings |= {name: (source, flag) for name, flag in zip(names, FLAGS, strict=True)}
    shown = frame[list(headings)].set_axis(pd.MultiIndex.from_tuples(headings.values()), axis=1)
    symbols = {"slight": "†", "clear": "‡"}
    verdicts = enumerate(frame["added_value"])
    notes = [
        "True r is the correlation of the true subscore with the true total. VAR is the "
        "value-added ratio: † above 1, ‡ 1.1 or more. L and H are lower and higher than expected, "
        "and NS is neither."
    ]
    if lengths_vary:
        notes.append("Items is the mean number that people answered.")
    if NULL_RATES[0] in headings:
        notes.append("The null is random sets of as many items.")
    return Table.from_frame(
        shown.rename_axis([str(name).capitalize() for name in frame.index.names]),
        caption=caption,
        notes=notes,
        digits={heading: digits.get(heading, 1) for heading in headings.values()},
        marks={(row, ("", "VAR")): symbols[found] for row, found in verdicts if found in symbols},
    )


class Shares:
    """Points earned as a share of the points available, for a traditional profile."""

    def __init__(self, answers: SubscaleResponses, sitting: Sitting) -> None:
        forms, tops = sitting.forms, sitting.items.scores.max(axis=1)
        lists = [listed(forms.items, forms.holds(own)) for own in answers.membership]
        self._form, self._totals = forms.of_person, sitting.totals
        self._lowest = np.array([sum_over(chosen, answers.lowest) for chosen in lists])
        self._available = np.array([sum_over(chosen, tops) for chosen in lists])
        self._total_available = sum_over(forms.items, tops)

    def of(self, person: int, scores: FloatArray) -> tuple[FloatArray, float]:
        """The shares that these subscores are, and the share over the whole test."""
        form = self._form[person]
        with np.errstate(invalid="ignore"):
            shares = (scores - self._lowest[:, form]) / self._available[:, form]
            return shares, float(self._totals[person] / self._total_available[form])


def _usable_forms(sitting: Sitting, notes: list[str]) -> dict[int, tuple[IntArray, IntArray]]:
    """The people and the items of each form that enough people took."""
    forms, n_people = sitting.forms, sitting.n_people
    sizes, lengths = sitting.form_sizes, forms.lengths
    usable = (sizes >= (3 if len(forms) == 1 else _FEWEST_ON_A_FORM)) & (lengths > 1)
    covered = int(sizes[usable].sum())
    if len(forms) > 1 and covered < 0.9 * n_people and n_people >= _FEWEST_ON_A_FORM:
        takers = count_people(sitting.points.T != MISSING, sitting.weights)
        if usable.sum() < len(forms) / 2 and takers[takers > 0].min() > 0.6 * n_people:
            notes.append(
                "The blanks are scattered, so the reliabilities are for the whole test, from the "
                "people who took each pair of items."
            )
            return {0: (np.arange(len(sitting)), np.flatnonzero(takers))}
    if not covered:
        notes.append("Too few people took the same items to give reliabilities or added value.")
    elif covered < n_people:
        notes.append(
            f"The reliabilities leave out {n_people - covered:,} people whose set of items "
            f"fewer than {_FEWEST_ON_A_FORM} people took."
        )
    n_rows = np.bincount(forms.of_person)
    order, ends = np.argsort(forms.of_person, kind="stable"), np.cumsum(n_rows)
    return {
        form: (order[ends[form] - n_rows[form] : ends[form]], forms.items[form, : lengths[form]])
        for form in np.flatnonzero(usable).tolist()
    }


def _against_the_rest(covariance: FloatArray, n_persons: int) -> BoolArray:
    """The items whose correlation with the rest of the test is negative beyond doubt."""
    with_total, variance = covariance.sum(axis=1), covariance.diagonal()
    rest_variance = covariance.sum() - 2 * with_total + variance
    limit = 3 * np.sqrt(np.maximum(variance * rest_variance, 1e-9) / n_persons)
    return np.asarray(with_total - variance < -limit)


def _verdicts(ratios: FloatArray) -> list[str | None]:
    """Against Haberman's 1, and the 1.1 that Feinberg and Jurich (2017) ask of a reported score."""
    return [
        None if np.isnan(ratio) else "clear" if ratio >= 1.1 else "slight" if ratio > 1 else "none"
        for ratio in ratios
    ]
