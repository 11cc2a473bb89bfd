import re
from importlib.resources import files

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from scipy import stats

import simstudy
from simstudy import InputError
from simstudy.irt import Items, simulate_responses

EXAMPLES = files("simstudy.applied") / "examples"
WIDE, MAP, BANK, CHOICES, KEY, LONG = (
    pd.read_csv(EXAMPLES / f"programme{end}.csv")
    for end in ("", "_map", "_bank", "_choices", "_key", "_long")
)
ITEMS = MAP["item"].tolist()


def analyse(responses=WIDE, subscales=MAP, permutations=0, **options):
    return simstudy.analyse_subscores(responses, subscales, permutations=permutations, **options)


def changed(frame, row, column, value):
    frame = frame.astype({column: object})
    frame.loc[row, column] = value
    return frame


def alpha_of(scores):
    return (
        scores.shape[1]
        / (scores.shape[1] - 1)
        * (1 - scores.var().sum() / scores.sum(axis=1).var())
    )


@pytest.fixture(scope="module")
def plain():
    return analyse()


def test_the_distinct_subscale_stands_out_from_its_null():
    table = analyse(permutations=40).subscales.set_index("subscale")
    assert table["added_value"].tolist() == ["none", "none", "clear", "none"]
    assert table.loc["Geometry", "percent_ns"] < 92 < 98 < table["null_percent_ns"].min()


def test_the_null_follows_its_seed():
    first, again, other = (analyse(permutations=5, seed=seed).subscales for seed in (1, 1, 2))
    assert first.equals(again)
    assert not first.equals(other)


def test_quintiles_count_each_persons_flags(plain):
    people = plain.flags.assign(flagged=plain.flags["flag"] != "NS").groupby(
        "person", observed=True
    )
    table = plain.by_ability
    counts = (table["percent"] * table["n_persons"] / 100).groupby(table["n_flags"]).sum()
    assert counts.tolist() == pytest.approx(np.bincount(people["flagged"].sum()))
    lowest = people["ability"].first().nsmallest(table["n_persons"][0]).index
    assert table["percent"][0] == pytest.approx(100 * (people["flagged"].sum()[lowest] == 0).mean())


def test_choices_with_a_key_omits_and_pretest_items_equal_the_scores(plain):
    found = analyse(CHOICES, key=KEY, omit="X", pretest="new*")
    assert_frame_equal(found.flags, plain.flags)


def test_a_key_may_be_numbers_have_two_answers_or_leave_an_item_scored(plain):
    digits = {"A": 1, "B": 2, "C": 3, "D": 4, "X": 9}
    choices = CHOICES[["person", *ITEMS]].replace(digits).assign(q2=WIDE["q2"])
    key = dict(zip(KEY["item"], KEY["key"].map(digits), strict=True)) | {"q2": None}
    choices.loc[(WIDE["q1"] == 1) & (WIDE.index % 2 == 0), "q1"] = 5
    found = analyse(choices, key=key | {"q1": [key["q1"], "5.0"]})
    assert_frame_equal(found.flags, plain.flags)
    assert any(re.search(r"Counted as wrong.* 9 \(", note) for note in found.notes)


def test_an_omit_is_wrong_and_a_missing_code_is_not_taken():
    coded = changed(changed(WIDE, 0, "q1", 8), 0, "q2", -9)
    expected = changed(changed(WIDE, 0, "q1", 0), 0, "q2", None)
    found = analyse(coded, omit=8, missing=-9).flags
    assert_frame_equal(found, analyse(expected).flags)
    assert found["n_items"][0] == 19


def test_a_named_index_names_the_people(plain):
    assert_frame_equal(analyse(WIDE.set_index("person").rename_axis("pupil")).flags, plain.flags)


def test_a_pretest_item_in_the_map_is_left_out():
    without = analyse(WIDE.drop(columns="q1"), MAP[1:])
    assert_frame_equal(analyse(pretest="q1").flags, without.flags)


@pytest.mark.parametrize("rule", ["point", "exact"])
def test_long_and_wide_agree_and_each_person_is_judged_on_their_own_items(rule):
    wide = LONG.pivot(index="person", columns="item", values="score")[ITEMS]
    found = analyse(LONG, parameters=BANK, rule=rule).flags
    assert_frame_equal(found, analyse(wide, parameters=BANK, rule=rule).flags)
    one = wide[1:2].dropna(axis=1)
    alone = analyse(one, MAP[MAP["item"].isin(one.columns)], parameters=BANK, rule=rule).flags
    assert alone["p_low"].tolist() == pytest.approx(found["p_low"][4:8].tolist())


def test_reliability_is_by_form_and_pooled_within_forms():
    wide = LONG.pivot(index="person", columns="item", values="score")
    numbers = [wide[start::2][ITEMS[:20]].dropna(axis=1) for start in (0, 1)]
    found = analyse(LONG)
    by_form = found.forms.query("subscale == 'Number'")["reliability"]
    assert by_form.tolist() == pytest.approx([alpha_of(own) for own in numbers])
    variances = [own.sum(axis=1).var() for own in numbers]
    assert found.subscales["reliability"][0] == pytest.approx(
        np.average(by_form, weights=variances)
    )


def test_scattered_blanks_still_give_reliabilities(plain):
    blanks = np.random.default_rng(1).random((400, 60)) < 0.05
    found = analyse(WIDE[ITEMS].mask(blanks)).subscales["reliability"]
    assert found.tolist() == pytest.approx(plain.subscales["reliability"].tolist(), abs=0.03)


def test_items_may_be_in_two_subscales_or_none(plain):
    found = analyse(subscales={"Number": ITEMS[:20], "Overlap": ITEMS[10:30]})
    number = found.flags.query("subscale == 'Number'")["p_low"]
    assert number.tolist() == pytest.approx(plain.flags["p_low"][::4].tolist())
    assert found.flags["score"][1::2].tolist() == WIDE[ITEMS[10:30]].sum(axis=1).tolist()


def test_a_subscale_not_taken_has_no_flag_and_counts_in_no_rate():
    responses = WIDE.astype(dict.fromkeys(ITEMS, float))
    responses.loc[:199, ITEMS[54:]] = responses.loc[0, ITEMS] = np.nan
    found = analyse(responses, permutations=2)
    data = found.flags.query("subscale == 'Data'")
    assert data[["score", "p_low", "flag"]].isna().sum().tolist() == [200] * 3
    assert found.subscales["percent_ns"][3] == pytest.approx((data["flag"] == "NS").sum() / 2)
    assert "No answers" in str(found.profile("S001"))


def test_polytomous_scores_are_reported_on_the_users_coding():
    rng = np.random.default_rng(2)
    items = Items("rasch", b=rng.normal(size=(12, 1)) + np.array([-1, 0, 1]))
    frame = pd.DataFrame(simulate_responses(rng, items, rng.normal(size=300)), columns=items.names)
    subscales = {"a": items.names[:5], "b": items.names[5:]}
    from_0, from_1 = analyse(frame, subscales), analyse(frame + 1, subscales)
    shifted = from_0.flags[["score", "expected"]].add(from_0.flags["n_items"], axis=0)
    assert_frame_equal(from_1.flags, from_0.flags.assign(**shifted))
    again = analyse(frame + 1, subscales, parameters=from_1.items).flags
    assert_frame_equal(again, from_1.flags, atol=1e-5)


def test_a_3pl_bank_on_the_normal_metric_gives_ml_abilities():
    bank = BANK.assign(model="3pl", a=np.linspace(0.4, 1.2, 60), c=0.1)
    row = analyse(WIDE[:1], parameters=bank, scaling=1.7).flags.iloc[0]
    theta = np.linspace(-4, 4, 8001)[:, None]
    p = 0.1 + 0.9 * stats.logistic.cdf(1.7 * bank["a"].to_numpy() * (theta - bank["b1"].to_numpy()))
    best = stats.bernoulli.logpmf(WIDE[ITEMS][:1].to_numpy(), p).sum(axis=1).argmax()
    assert row["ability"] == pytest.approx(theta[best, 0], abs=1e-3)
    assert row["expected"] == pytest.approx(p[best, :20].sum(), abs=0.01)


@pytest.mark.parametrize("standard", [{"standard": np.log(2)}, {"standard_score": 40}])
def test_a_standard_and_the_adjustment_give_binomial_flags(standard):
    found = analyse(parameters=BANK.assign(b1=0), adjust=True, **standard)
    flags, level = found.flags, 0.05 / 2 / 4
    binomial = stats.binom(flags["n_items"], 2 / 3)
    low, high = binomial.cdf(flags["score"]) < level, binomial.sf(flags["score"] - 1) < level
    assert flags["flag"].tolist() == np.select([low, high], ["L", "H"], "NS").tolist()
    assert flags["high_possible"].tolist() == ((2 / 3) ** flags["n_items"] < level).tolist()
    assert flags["low_possible"].tolist() == ((1 / 3) ** flags["n_items"] < level).tolist()
    assert "0.00625" in repr(found)


def test_a_narrow_stated_prior_acts_as_a_standard():
    narrow = analyse(parameters=BANK, rule="posterior", prior=(0.5, 1e-4)).flags
    fixed = analyse(parameters=BANK, standard=0.5).flags
    assert narrow["p_low"].tolist() == pytest.approx(fixed["p_low"].tolist(), abs=1e-5)


def test_a_constant_item_and_a_miskeyed_one_are_named():
    notes = " ".join(analyse(WIDE.assign(q3=1, q5=1 - WIDE["q5"])).notes)
    assert re.search("no variation.*q3", notes)
    assert "do worse on q5. Check the key" in notes


def test_a_rare_score_is_accepted_once_the_map_allows_it():
    found = analyse(changed(WIDE, 3, "q7", 2), MAP.assign(max_score=2))
    assert found.items.n_categories[6] == 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"responses": WIDE.drop(columns="q7")}, 'item "q7" is not in the data'),
        ({"parameters": BANK[1:]}, 'item "q1" is not in the item parameters'),
        ({"items": "q2:q60"}, 'item "q1" is not in the chosen items'),
        ({"responses": changed(WIDE, 5, "person", "S002")}, '"S002" stands in rows 2, 6'),
        (
            {"responses": pd.concat([LONG, LONG[3:4]])},
            'person "S001" has item "q6" in rows 4, 2401',
        ),
        ({"responses": LONG.rename(columns={"person": "who"})}, "--id"),
        ({"responses": changed(LONG, 50, "score", 99)}, "row 51 holds 99"),
        ({"responses": changed(WIDE, 3, "q7", 2), "parameters": BANK}, '"q7": row 4 holds 2'),
        ({"responses": changed(WIDE, 3, "q7", 2)}, '"q7": row 4 holds 2, but its other scores'),
        ({"responses": changed(WIDE, 3, "q7", 2), "subscales": MAP.assign(max_score=1)}, "of 1"),
        ({"responses": CHOICES}, "--key"),
        ({"responses": CHOICES, "key": KEY}, '"new1" has no row in the key'),
        ({"responses": CHOICES, "key": KEY[1:]}, '"q1" has no row in the key'),
        ({"responses": LONG.drop(columns="score")}, 'no column "score"'),
        ({"responses": CHOICES, "key": KEY.assign(key=None)}, 'column "key" is empty'),
        ({"key": KEY}, "No answer .* matches the key"),
        ({"responses": WIDE[:1]}, "too few to calibrate"),
        ({"omit": 9, "missing": "9"}, "both --omit and --missing"),
        ({"rule": "exat"}, 'Did you mean "exact"'),
        ({"rule": "exact", "parameters": BANK.assign(model="3pl", a=1, c=0.2)}, "needs Rasch"),
        ({"rule": "exact", "standard": 0}, "Use --rule point"),
        ({"standard_score": 60}, "above 0 and under 60"),
        ({"responses": LONG, "standard_score": 20}, "on each form"),
        ({"prior": (0, 1)}, "Only the posterior rule"),
        ({"rule": "posterior", "prior": (0, 0)}, "The SD in --prior"),
        ({"alpha": 5}, "--alpha must be"),
        ({"standard": 42}, "--standard must be .* below 1"),
        ({"permutations": 10**9}, "0 to 5,000"),
    ],
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises(InputError, match=message):
        analyse(**arguments)


def test_a_profile_says_what_the_flags_say(plain):
    assert plain.flags.query("person == 'S007'")["flag"].tolist() == ["NS", "H", "L", "NS"]
    profile = plain.profile("S007")
    assert "In Algebra, you did better" in str(profile)
    assert "In Geometry, you did less well" in profile.to_html()
    assert profile.areas[1].share == WIDE.loc[6, ITEMS[20:38]].mean()
    with pytest.raises(InputError, match='no person "S0007"'):
        plain.profile("S0007")
