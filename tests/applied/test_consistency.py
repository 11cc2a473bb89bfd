from importlib.resources import files

import numpy as np
import pandas as pd
import pytest

import simstudy
from simstudy import InputError
from simstudy.applied.calibration.tables import populations_of, where
from simstudy.applied.consistency.uncertainty import _delta_se, _Remembered, smooth_indices
from simstudy.cli import main
from simstudy.consistency import Population
from simstudy.irt import Items, simulate_responses
from simstudy.irt.calibration import calibrate

EXAMPLES = files("simstudy.applied") / "examples"
BANK = pd.read_csv(EXAMPLES / "screener_items.csv").head(5)
ITEMS = list(BANK["item"])


@pytest.fixture
def data():
    return pd.read_csv(EXAMPLES / "screener.csv")[["id", "sex", *ITEMS]]


def headline(analysis):
    return where(analysis.marginal, estimator="analytic", weighting="population")


def assert_same_estimates(ours, theirs):
    of_the_model = (a.marginal.query("weighting != 'sample'") for a in (ours, theirs))
    pd.testing.assert_frame_equal(*(rows.loc[:, :"positive_rate"] for rows in of_the_model))


def test_groups_with_users_text_are_saved_and_read_back(data, tmp_path, monkeypatch, drawn):
    data["sex"] = data["sex"].replace({"male": "<b>=1+1</b>", "female": "=$f_1$"})
    data.loc[data["sex"] == "=$f_1$", "q3"] = data["q3"].clip(lower=1)
    analysis = simstudy.analyse_consistency(data, cut=6, group="sex", anchors="q1,q2")
    assert analysis.dif.set_index("item")["flagged"].to_dict() == {
        "q3": True,
        "q4": False,
        "q5": False,
    }
    assert 'answered 0 to item "q3"' in " ".join(analysis.notes)
    analysis.save(tmp_path)
    assert "<b>=1" not in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "\n'=$f_1$," in (tmp_path / "marginal.csv").read_text(encoding="utf-8")

    items = tmp_path / "items.csv"
    assert_same_estimates(simstudy.analyse_consistency(parameters=items, cut=6), analysis)
    scored = simstudy.analyse_consistency(data, parameters=items, cut=6, group="sex")
    pd.testing.assert_frame_equal(scored.scores, analysis.scores)

    gaps = where(analysis.differences, dif="accounted", weighting="density", index="consistency")
    exact, drawn = (row for _, row in gaps.iterrows())
    assert drawn["difference"] == pytest.approx(exact["difference"], abs=4 * drawn["se"] / 10)

    with pytest.raises(InputError, match="would replace"):
        scored.save(tmp_path)
    monkeypatch.setattr("simstudy.report.figures.style.save_figure", lambda *_: bytes(24))
    simstudy.analyse_consistency(parameters=BANK, cut=6).save(tmp_path)
    assert not (tmp_path / "dif.csv").exists()


def test_standard_errors_match_the_spread_over_samples():
    items = Items("2pl", a=[1, 1.5, 2, 1.2, 1.7], b=[-1, -0.3, 0, 0.5, 1])
    rng, cuts = np.random.default_rng(4), np.array([3.0])
    fits = [
        calibrate(simulate_responses(rng, items, rng.normal(size=800)), "2pl") for _ in range(150)
    ]
    estimates = [smooth_indices(populations_of(fit.groups), cuts) for fit in fits]
    typical = np.mean([_delta_se(fit, _Remembered(cuts)) for fit in fits[:8]], axis=0)
    np.testing.assert_allclose(typical, np.std(estimates, axis=0), rtol=0.2)
    truth = smooth_indices({"all": Population(items)}, cuts)
    np.testing.assert_array_less(np.abs(np.mean(estimates, axis=0) - truth), typical / 2)


def test_cuts_are_on_the_users_coding(data, drawn):
    from_zero = simstudy.analyse_consistency(data, cut=6)
    from_one = simstudy.analyse_consistency(data[ITEMS] + 1, cut=11)
    assert_same_estimates(from_one, from_zero)
    assert "run from 5 to 20" in str(from_one)
    assert "b4" not in from_one.items
    row = headline(from_one).iloc[0]
    assert row["consistency_low"] < row["consistency"] < row["consistency_high"]
    assert from_one.conditional["consistency_low"].min() >= 0.5


def test_an_item_with_an_unused_code_keeps_its_values(data):
    data["q1"] = data["q1"].replace(2, 1)
    analysis = simstudy.analyse_consistency(data, cut=6)
    assert analysis.items.filter(like="score").iloc[0].dropna().tolist() == [0, 1, 3]
    assert analysis.scores["summed_score"].tolist() == data[ITEMS].sum(axis=1).tolist()
    assert "q1 (0, 1, 3)" in " ".join(analysis.notes)


def test_an_item_that_one_group_never_took(data):
    data["q5"] = data["q5"].where(data["sex"] == "male")
    analysis = simstudy.analyse_consistency(data, cut=6, group="sex")
    assert "q5" not in analysis.dif["item"].tolist()
    assert where(analysis.items, item="q5")["group"].tolist() == ["male"]
    assert "0 to 12 (female) and 0 to 15 (male)" in " ".join(str(analysis).split())


def test_a_reverse_keyed_item_is_named_until_it_is_reversed(data):
    turned = data.assign(q2=3 - data["q2"])
    with pytest.raises(InputError, match="Use --reverse q2"):
        simstudy.analyse_consistency(turned, cut=6)
    assert "--reverse q2" in simstudy.fit(turned).warnings[0]
    with pytest.raises(InputError, match="Omit --reverse"):
        simstudy.analyse_consistency(data, cut=6, reverse="q2")
    with pytest.raises(InputError, match="q1 fall as the trait rises"):
        simstudy.analyse_consistency(
            parameters=pd.DataFrame({"item": ["q1"], "a": -1, "b": 0}), cut=1
        )
    again = simstudy.analyse_consistency(turned, cut=6, reverse="q2", retest=turned)
    assert_same_estimates(again, simstudy.analyse_consistency(data, cut=6))
    assert again.retest.loc[0, ["consistency", "correlation"]].tolist() == pytest.approx([1, 1])


@pytest.mark.parametrize(("answer", "ability", "result"), [(0, -np.inf, 0), (3, np.inf, 1)])
def test_one_person_at_either_end_is_scored(answer, ability, result):
    person = pd.DataFrame([dict.fromkeys(ITEMS, answer)])
    analysis = simstudy.analyse_consistency(person, parameters=BANK, cut=6)
    assert analysis.scores.loc[0, ["ml", "class"]].tolist() == [ability, result]
    assert str(analysis).startswith("1 person")


def test_a_retest_is_matched_by_id_and_never_by_a_shuffled_row(data):
    later = pd.read_csv(EXAMPLES / "screener_retest.csv")
    same = (data[ITEMS].head(200).sum(axis=1) >= 6) == (later[ITEMS].sum(axis=1) >= 6)
    options = {"cut": 6, "parameters": BANK, "retest": later[::-1]}
    retest = simstudy.analyse_consistency(data, id="id", **options).retest
    assert retest.loc[0, ["n", "consistency"]].tolist() == [200, same.mean()]
    for first in (data, data.head(200)):
        with pytest.raises(InputError, match="--id"):
            simstudy.analyse_consistency(first, **options)


def test_scaling_an_ability_cut_and_a_short_form():
    bank = pd.DataFrame({"item": list("wxyz"), "a": 1.0, "b": [-1, 1, 0, 5]})
    converted = simstudy.analyse_consistency(parameters=bank, scaling=1.7, cut_theta=0, items="w:y")
    assert converted.cuts == pytest.approx([1.5])
    assert_same_estimates(
        converted, simstudy.analyse_consistency(parameters=bank[:3].assign(a=1.7), cut=1.5)
    )


def test_a_rule_that_sums_agrees_with_the_cut():
    analysis = simstudy.analyse_consistency(
        parameters=BANK, cut=6, rule=lambda answers: answers[ITEMS].sum(axis=1) >= 6
    )
    found = where(analysis.marginal, weighting="population").set_index("estimator")["consistency"]
    assert found[["rule", "simulation"]].tolist() == pytest.approx(
        [found["analytic"]] * 2, abs=0.005
    )


def test_fit_takes_mixed_models_and_frees_items(data):
    data["q1"] = (data["q1"] > 0).astype(int)
    fitted = simstudy.fit(data, "2pl,gpcm", group="sex", reference="MALE", free="q3")
    assert fitted.items["model"].tolist()[:2] == ["2pl", "gpcm"]
    slopes = fitted.items.pivot(index="item", columns="group", values="a")
    assert slopes.index[slopes["male"] != slopes["female"]].tolist() == ["q3"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "Give either --cut"),
        ("--cut high", "takes numbers"),
        ("--cut 37", "run from 0 to 36"),
        ("--cut nan", "run from 0 to 36"),
        ("--cut 9 --level 90", "above 0 and below 1"),
        ("--cut 9 --model graded", 'no model "graded"'),
        ("--cut 9 --model 2pl", "q1"),
        ("--cut 9 --model 2pl,gpcm,grm", "one name, or two"),
        ("--cut 9 --items q1,q2", "not identified"),
        ("--cut 9 --group gender", 'no column "gender"'),
        ("--cut 9 --group id", "too few people"),
        ("--cut 9 --group sex --reference mal", 'Did you mean "male"'),
        ("--cut 9 --reference male", "Add --group"),
        ("--cut 9 --scaling 1.7", "Add --parameters"),
        ("--cut 2 --missing 1 2 3", "q1"),
    ],
)
def test_mistakes_get_one_message_and_no_output(options, message, tmp_path, capsys):
    command = ["consistency", str(EXAMPLES / "screener.csv"), "--out", str(tmp_path / "out")]
    assert main([*command, *options.split()]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_the_example_is_copied_but_replaces_nothing(tmp_path):
    assert main(["example", str(tmp_path)]) == main(["example", str(tmp_path)]) == 0
    (tmp_path / "screener.csv").write_text("mine", encoding="utf-8")
    assert main(["example", str(tmp_path)]) == 2
    assert (tmp_path / "screener.csv").read_text(encoding="utf-8") == "mine"
