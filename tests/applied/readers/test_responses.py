import numpy as np
import pandas as pd
import pytest

from simstudy import InputError
from simstudy.applied.readers import responses
from simstudy.applied.readers.options import Reading
from simstudy.irt import Items


def read_responses(source, group=None, bank=None, **options):
    return responses.read_responses(source, Reading(**options), group=group, bank=bank)


def answers(codes=(0, 1, 2, 3), **others):
    drawn = np.random.default_rng(1).choice(codes, size=(60, 5))
    return pd.DataFrame(drawn, columns=[f"q{n}" for n in range(1, 6)]).assign(**others)


@pytest.mark.parametrize(
    "codes",
    [
        (0, 1),
        (1, 2, 3, 4),
        (1, 2, 4),
        (-1, 1),
        (-1, 0, 1),
        (-2, -1, 0, 1),
        (-3, -1, 1, 3),
        (0, 5, 10, 15),
        (0, 25, 50, 75, 100),
        range(11),
    ],
)
def test_any_coding_keeps_its_values(codes):
    frame = answers(codes)
    np.testing.assert_array_equal(read_responses(frame).item_scores(), frame)


@pytest.mark.parametrize(
    ("codes", "stray"),
    [(range(4), stray) for stray in (99, -9, -1, 9, 7, 33, -99, 9999)]
    + [((0, 1), 9), ((0, 1), -1), (range(1, 8), 9), (range(-3, 4), -9), (range(11), 99)],
)
@pytest.mark.parametrize("columns", [["q2"], ["q2", "q3", "q4", "q5"]])
def test_a_missing_code_is_refused_until_it_is_declared(codes, stray, columns):
    frame = answers(codes)
    frame.loc[:2, columns] = stray
    with pytest.raises(InputError, match=rf'(?s)"q2": 3 rows.* {stray}, .*--missing {stray}'):
        read_responses(frame)
    scores = read_responses(frame, missing=stray).item_scores()
    np.testing.assert_array_equal(scores, frame.where(frame != stray))


@pytest.mark.parametrize("cell", ["about 2", "#DIV/0!", 1.5, np.inf])
def test_a_cell_that_is_no_score_is_named(cell):
    frame = answers().astype(object)
    frame.loc[4, "q3"] = cell
    with pytest.raises(InputError, match='column "q3": row 5 holds'):
        read_responses(frame)


def test_other_columns_are_left_out_and_reported():
    frame = answers(
        StudentID=range(60), age=[1, 2] * 30, sex=[1, 2] * 30, remark="fine", income=range(60)
    )
    responses = read_responses(frame)
    assert responses.items == ("q1", "q2", "q3", "q4", "q5")
    assert all(name in responses.notes[0] for name in frame.columns[5:])


def test_a_column_that_may_be_an_item_is_never_guessed_at():
    frame = answers(smoker=[0, 1] * 30)
    with pytest.raises(InputError, match=r'"smoker" may or may not be an item.*--items'):
        read_responses(frame)
    assert len(read_responses(frame, items="q*").items) == 5
    frame.columns = ["sad", "sleep", "guilt", "crying", "energy", "sex"]
    with pytest.raises(InputError, match='"sex" may or may not'):
        read_responses(frame)


def test_a_total_or_an_age_named_like_the_items_is_not_one():
    frame = answers()
    assert len(read_responses(frame.assign(q5_total=frame.sum(axis=1))).items) == 5
    for values in (frame.sum(axis=1), np.arange(60), [4, 5, 6] * 20):
        with pytest.raises(InputError, match='"q6" may or may not'):
            read_responses(frame.assign(q6=values))


def test_reversing_uses_the_whole_scale_even_where_an_item_does_not():
    frame = answers(range(1, 8))
    frame["q2"] = frame["q2"].clip(lower=2)
    scores = read_responses(frame, reverse="q2").item_scores()
    np.testing.assert_array_equal(scores, frame.assign(q2=8 - frame["q2"]))


def test_reversing_a_binary_item_among_longer_ones():
    frame = answers(**{f"b{n}": [0, 1] * 30 for n in range(3)})
    scores = read_responses(frame, reverse=["b0"]).item_scores()
    np.testing.assert_array_equal(scores, frame.assign(b0=1 - frame["b0"]))


def test_groups_and_ids():
    frame = answers(who=[f"p{n}" for n in range(60)], sex=["F", "m", None] * 20)
    responses = read_responses(frame, id="WHO", group="sex")
    assert responses.group_names == ("F", "m")
    assert responses.groups.tolist() == [0, 1] * 20
    assert responses.persons[:3].tolist() == ["p0", "p1", "p3"]
    assert "20 rows" in responses.notes[0]
    frame.loc[9, "who"] = "p0"
    with pytest.raises(InputError, match='"p0" stands in rows 1, 10'):
        read_responses(frame, id="who")


def test_a_bank_names_the_items_and_their_scores():
    bank = Items("grm", b=[[0, 1, 2]] * 2, scores=[1, 2, 3, 4], names=["Q2", "Q1"])
    responses = read_responses(answers((2, 4)), bank=bank, reverse="q1")
    assert responses.items == ("Q1", "Q2")
    assert [set(column) for column in responses.categories.T] == [{0, 2}, {1, 3}]
    with pytest.raises(InputError, match=r"hold 0, but .* scores 1, 2, 3, 4"):
        read_responses(answers(), bank=bank)


def test_people_are_numbered_as_pandas_and_r_count_rows(tmp_path):
    (path := tmp_path / "data.csv").write_text("q1,q2\n\n0,1\n,\n\n\n1,0\n", encoding="utf-8")
    assert read_responses(path).persons.tolist() == [1, 3]
    assert read_responses(pd.read_csv(path)).persons.tolist() == [1, 3]


def test_more_people_than_one_block_holds():
    frame = pd.DataFrame(
        np.random.default_rng(1).choice([0, 1, 2], (70_000, 2)), columns=["q1", "q2"]
    )
    frame.loc[:2, "q1"] = [0, 1, 2]  # so that one column's codes are its categories already
    frame.loc[69_999, "q2"] = None
    np.testing.assert_array_equal(read_responses(frame).item_scores(), frame)
