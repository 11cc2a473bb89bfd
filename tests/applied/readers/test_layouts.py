"""The same people, as forms, databases and other programs export them."""

import json
from importlib.resources import files

import numpy as np
import pandas as pd
import pytest

import simstudy
from simstudy import InputError
from simstudy.applied.readers.options import Reading
from simstudy.applied.readers.responses import read_responses
from simstudy.applied.readers.retest import read_retest
from simstudy.applied.readers.subscale_responses import read_subscale_responses

WIDE = pd.read_csv(files("simstudy.applied") / "examples" / "screener.csv").head(200)
ITEMS = [f"q{number}" for number in range(1, 13)]
SCORES = WIDE[ITEMS]
WORDS = ["Not at all", "Several days", "Often, most days", "Nearly every day"]
LONG = WIDE.melt(["id", "sex"], ITEMS, "item", "resp")


def read(source, group=None, **options):
    return read_responses(source, Reading.of(options), group=group)


def assert_read_as(expected, source, **options):
    """By the reader of `fit` and `consistency`, and by that of `subscores`."""
    responses = read(source, **options)
    np.testing.assert_array_equal(responses.item_scores(), expected)
    answers = read_subscale_responses(source, {"all": responses.items}, Reading.of(options))
    np.testing.assert_array_equal(answers.points, expected)
    return responses


@pytest.mark.parametrize(
    "names",
    [
        ("id", "item", "resp"),
        ("person", "item", "score"),
        ("record_id", "variable", "value"),
        ("Participant", "name", "value"),
        ("StudentID", "item_id", "response"),
    ],
)
def test_a_long_table_is_found_by_its_names(names):
    assert_read_as(
        SCORES, LONG.rename(columns=dict(zip(("id", "item", "resp"), names, strict=True)))
    )


def test_a_long_table_with_other_names_points_to_long():
    table = LONG.rename(columns={"item": "symptom", "resp": "rating"})
    with pytest.raises(InputError, match="--long"):
        read(table)
    assert_read_as(SCORES, table, long=["symptom", "rating"])
    with pytest.raises(InputError, match=r"--long.*--id"):
        read(table.rename(columns={"id": "who"}))


@pytest.mark.usefixtures("no_intervals")
def test_a_long_table_gives_the_same_analysis_in_any_order():
    options = {"cut": 6, "group": "sex", "items": "q2:q6"}
    long = simstudy.analyse_consistency(LONG.sample(frac=1, random_state=0), **options)
    wide = simstudy.analyse_consistency(WIDE, **options)
    pd.testing.assert_frame_equal(long.items, wide.items, atol=1e-4)
    assert set(long.scores["person"]) == set(WIDE["id"])


def test_a_person_has_one_group_in_a_long_table():
    first_only = LONG.assign(sex=LONG["sex"].where(LONG["item"] == "q1"))
    assert read(first_only, "sex").groups.tolist() == read(WIDE, "sex").groups.tolist()
    first_only.loc[200, "sex"] = "other"
    with pytest.raises(InputError, match='"sim001" has "female" in row 1 and "other" in row 201'):
        read(first_only, "sex")


def test_a_long_retest_is_matched_by_id():
    later = read_retest(LONG[::-1], read(LONG), Reading())
    np.testing.assert_array_equal(later.item_scores, SCORES)
    with pytest.raises(InputError, match="--id"):
        read_retest(LONG, read(WIDE), Reading())


def test_ids_that_differ_in_letter_case_are_different_people():
    wide = WIDE.assign(id=[f"{letter}{n}" for n in range(100) for letter in "aA"])
    for table in (wide, wide.melt("id", ITEMS, "item", "resp")):
        assert assert_read_as(SCORES, table, id="id").persons.tolist() == wide["id"].tolist()


@pytest.mark.parametrize("name", ["id", "record_id", "ResponseId", "Participant", "worker_id"])
def test_repeated_ids_stop_until_they_are_ignored(name):
    visits = pd.concat([WIDE, WIDE[5:6]]).rename(columns={"id": name})
    for options in ({}, {"items": "q*"}):
        with pytest.raises(InputError, match=f'"sim006" stands in rows 6, 201.*--ignore {name}'):
            read(visits, **options)
    assert_read_as(visits[ITEMS], visits, ignore=name)


def test_what_people_belong_to_may_repeat():
    assert_read_as(SCORES, SCORES.assign(school_id=np.arange(200) // 4, case=[0, 1] * 100))
    assert_read_as(SCORES, WIDE.assign(ward_id=np.arange(200) // 4))


def test_ignore_names_a_column_that_exists():
    with pytest.raises(InputError, match='no column "agee"'):
        read(WIDE, ignore="agee")


@pytest.mark.parametrize("n_headers", [1, 2])
@pytest.mark.parametrize("form", ["csv", "xlsx", "frame"])
def test_qualtrics_headers_are_skipped(tmp_path, n_headers, form):
    about = {"StartDate": "2025-03-01 10:00", "Status": 0, "Progress": 100, "Finished": 1}
    data = pd.DataFrame({**about, "ResponseId": WIDE["id"], **SCORES})
    texts = ["Start Date", "Response Type", "Progress", "Finished", "Response ID"]
    texts += [f'Lately, how often\nwere you "{item}"?' for item in ITEMS]
    headers = [texts, [json.dumps({"ImportId": name}) for name in data]][:n_headers]
    source = pd.concat([pd.DataFrame(headers, columns=data.columns), data])
    if form != "frame":
        write = source.to_csv if form == "csv" else source.to_excel
        write(source := tmp_path / f"export.{form}", index=False)
    responses = assert_read_as(SCORES, source)
    assert responses.persons[0] == 1
    assert "Qualtrics" in responses.notes[0]


@pytest.mark.parametrize("prefix", ["phq9_", "phq"])
def test_a_form_status_is_no_item_and_a_derived_column_is_not_guessed_at(prefix):
    table = SCORES.rename(columns=lambda name: prefix + name[1:])
    assert_read_as(SCORES, table.assign(phq9_complete=[2, 2, 2, 0] * 50))
    for name in ("phq9_difficulty", f"{prefix}4_rev", f"{prefix}4r"):
        with pytest.raises(InputError, match=f'"{name}" may or may not be an item'):
            read(table.assign(**{name: 3 - SCORES["q4"]}))


@pytest.mark.parametrize("forms", [("phq9_", "gad7_"), ("PHQ", "GAD")])
def test_two_questionnaires_are_not_summed(forms):
    names = [f"{form}{number}" for form in forms for number in range(1, 7)]
    with pytest.raises(InputError, match=r"phq\*, gad\*"):
        read(SCORES.set_axis(names, axis=1))


def test_words_are_listed_until_they_are_scored():
    table = SCORES.map(WORDS.__getitem__).rename(columns=lambda n: f"Lately? [{'x' * int(n[1:])}]")
    for source, items in (
        (table, None),
        (table, "Lately*"),
        (table.assign(mood=SCORES["q1"]), None),
    ):
        with pytest.raises(InputError, match="--labels") as refusal:
            read(source, items=items)
        assert all(f'"{word}=?"' in str(refusal.value) for word in WORDS)
    assert_read_as(SCORES, table, labels={word.upper(): n for n, word in enumerate(WORDS)})
    typed = [f"{word}={score}" for score, word in enumerate(WORDS)]
    assert_read_as(SCORES, table, labels=typed)
    with pytest.raises(InputError, match=r'"Nearly every day".*--labels'):
        read(table, labels=typed[:3])
    some = read(table, labels=typed[:2] + typed[3:], missing=WORDS[2])
    np.testing.assert_array_equal(some.item_scores(), SCORES.where(SCORES != 2))


def test_labels_give_the_scale_that_an_item_is_reversed_on():
    low = SCORES.clip(upper=2)
    labels = {word: score for score, word in enumerate(WORDS)}
    found = read(low.map(WORDS.__getitem__), labels=labels, reverse="q1")
    np.testing.assert_array_equal(found.item_scores(), low.assign(q1=3 - low["q1"]))


@pytest.mark.parametrize("labels", [["Not", "at", "all=0"], ["Yes=0.5"], ["Yes=1", "yes=0"]])
def test_labels_that_say_nothing_certain_are_refused(labels):
    with pytest.raises(InputError, match="--labels"):
        read(WIDE, labels=labels)


@pytest.mark.parametrize("name", ["Freq", "n", "weight", "Anzahl"])
@pytest.mark.parametrize("options", [{}, {"items": "q*"}])
def test_counts_are_pointed_out_and_then_carried(name, options):
    table = (SCORES[ITEMS[:6]] > 0).astype(int).value_counts().reset_index(name=name)
    table.loc[3, name] = 0
    with pytest.raises(InputError, match=f"looks like counts.*--weights {name}"):
        read(table, **options)
    rows = table.drop(index=3)
    responses = assert_read_as(rows[ITEMS[:6]], table, weights=name, **options)
    assert responses.weights.tolist() == rows[name].tolist()
    assert f"{len(rows)} rows stand for {rows[name].sum()} people." in responses.notes
    assert "Left out for having a weight of 0: 1 rows." in responses.notes
    answers = read_subscale_responses(table, {"all": ITEMS[:6]}, Reading(weights=name))
    assert answers.weights.tolist() == rows[name].tolist()
    assert read(table, ignore=name).weights is None
    again = read_retest(table, responses, Reading(weights=name))
    np.testing.assert_array_equal(again.item_scores, rows[ITEMS[:6]])


def test_a_body_weight_and_an_item_called_frequency_are_no_counts():
    assert_read_as(SCORES, SCORES.assign(weight=np.arange(200) % 50 + 50))
    names = ["frequency", "quantity", "binge"]
    assert_read_as(SCORES[ITEMS[:3]], SCORES[ITEMS[:3]].set_axis(names, axis=1))


@pytest.mark.parametrize("weight", [1.5, -1, None, "many", 1e30])
def test_weights_are_numbers_of_people(weight):
    with pytest.raises(InputError, match=r"row 200 holds.*whole numbers from 0"):
        read(SCORES.assign(n=[1] * 199 + [weight]), weights="n")


@pytest.mark.parametrize("layout", ["{:05} {}", "{:05}{}", "{},{}"])
def test_answers_with_no_separator_are_called_fixed_width(tmp_path, layout):
    lines = [layout.format(n, "".join(map(str, row))) for n, row in enumerate(SCORES.to_numpy())]
    (path := tmp_path / "data.dat").write_text("\n".join(lines), encoding="utf-8")
    with pytest.raises(InputError, match="fixed-width"):
        read(path)


@pytest.mark.parametrize("rows", [slice(0, 0), slice(None)])
def test_an_item_whose_formulas_failed_is_not_left_out(rows):
    table = SCORES[ITEMS[:3]].set_axis(["sad", "tired", "tense"], axis=1).astype(object)
    table.loc[rows, "tired"] = "#REF!"
    with pytest.raises(InputError, match=r'"tired".*formula'):
        read(table)


@pytest.mark.parametrize("thousand", ["1,000", "1.000"])
def test_a_thousand_people_are_not_taken_for_one(thousand):
    with pytest.raises(InputError, match="as if in thousands"):
        read(SCORES.assign(n=["2"] * 199 + [thousand]), weights="n")
    assert read(SCORES.assign(n=thousand), weights="n").weights.sum() == 200
