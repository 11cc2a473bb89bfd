"""Text where a measure expects numbers."""

import numpy as np
import pandas as pd
import pytest

from simstudy import InputError, Study, measures, summarise

pytestmark = pytest.mark.usefixtures("quick")


def study_with(text, usual=float):
    """In two conditions, `odd` gives the text in every fourth replication."""
    study = Study("slips", {"n": [1, 2]})
    study.step(lambda rng, n: rng.normal(), name="x")
    study.method(lambda x: {"estimate": x}, name="sound")
    study.method(
        lambda x, replication: {"estimate": text if replication % 4 == 3 else usual(x)}, name="odd"
    )
    return study


def run(study, folder, replications=20):
    return study.run(replications, seed=1, out=folder, workers=0)


@pytest.mark.parametrize(
    ("text", "shown"), [("NA", "NA"), ("Error 3:\nno fit", "Error 3: no fit"), ([], "{}")]
)
def test_a_word_among_numbers_is_counted_as_no_value(text, shown, tmp_path):
    study = study_with(text)
    study.measure("mean", measures.mean())
    study.measure("blank", measures.failure_rate("estimate"))
    study.measure("gap", measures.bias(truth="odd"), methods="sound")
    results = run(study, tmp_path)
    np.testing.assert_array_equal(results.summary["blank"], [[0, 0.25]] * 2)
    np.testing.assert_array_equal(results.summary["mean_n"], [[20, 15]] * 2)
    counted = f'gives text, such as "{shown}", for 10 of its 40 values of estimate'
    assert results.remarks == [
        f'In mean: the method "odd" {counted}, which are left out.',
        f'In blank: the method "odd" {counted}, which count as failures.',
        f'In gap: the method "sound" relies on "odd", and that {counted}, which are left out.',
    ]


def test_text_beyond_the_replications_that_are_shown_needs_no_remark(tmp_path):
    study = study_with("NA")
    study.measure("mean", measures.mean())
    run(study, tmp_path)
    assert not run(study, tmp_path, 3).remarks


def test_an_output_of_labels_alone_has_no_failures(tmp_path):
    study = Study("choice")
    study.method(lambda rng: {"model": rng.choice(["NA", "1"])}, name="choose")
    study.measure("blank", measures.failure_rate("model"))
    study.measure("own", lambda model: np.mean(model == "1"))
    results = run(study, tmp_path)
    assert results.summary["blank"].item() == 0
    assert not results.remarks


@pytest.mark.parametrize("text", ["1.5", "<0.001", "< .001", "-2,5", "1e-8", "5%", "-Inf", "TRUE"])
def test_a_value_that_is_written_as_text_is_refused(text, tmp_path):
    study = study_with(text)
    study.measure("power", measures.rejection_rate("estimate"))
    with pytest.raises(InputError, match=f'"odd" returns the text "{text}" as "estimate"'):
        run(study, tmp_path)


def test_the_pilot_stops_one_method_that_gives_only_text(tmp_path):
    study = study_with("none", usual=lambda x: "none")
    study.measure("mean", measures.mean())
    with pytest.raises(InputError, match='"odd" returns labels as "estimate"'):
        run(study, tmp_path)


def test_a_custom_measure_is_told_of_text_among_numbers(tmp_path):
    study = study_with("NA")
    study.measure("nonzero", lambda estimate: np.mean(estimate != 0))
    assert "10 of its 40 values of estimate, which the function" in run(study, tmp_path).remarks[0]
    study.measure("own", lambda estimate: np.mean(estimate))
    with pytest.raises(InputError, match=r'"own" fails.*"odd" gives text, such as "NA"'):
        run(study, tmp_path)


def test_text_from_a_step_that_serves_as_a_flag_is_counted(tmp_path):
    study = study_with(0.0)
    study.step(lambda replication: "NA" if replication % 2 else True, name="fits")
    study.measure("mean", measures.mean(), where="fits", methods="sound")
    (remark,) = run(study, tmp_path).remarks
    assert 'relies on "fits", and that gives text, such as "NA", for 20 of its 40 values,' in remark


@pytest.mark.parametrize("column", [[".", ".", ".", "1.5", "2"], ["1,5", "-2,5", "3"]])
def test_summarise_does_not_take_unread_numbers_for_labels(column):
    frame = pd.DataFrame({"estimate": column})
    with pytest.raises(InputError, match="must hold numbers"):
        summarise(frame, truth=0)
    assert summarise(frame.astype("category"))["proportions"].sum() == pytest.approx(1)
