import pandas as pd
import pytest

import simstudy

FRAME = pd.DataFrame(
    {
        "n": [1] * 8 + [2] * 2,
        "rule": ["aic"] * 4 + ["bic"] * 4 + ["aic", "bic"],
        "replication": [0, 1, 2, 3] * 2 + [0, 0],
        "model": ["big", "big", "small", None, "small", "big", "small", "small", "none", "none"],
        "true": "small",
    }
)
OPTIONS = {"estimate": "model", "method": "rule", "by": "n"}


@pytest.mark.parametrize("dtype", [object, "string", "category"])
@pytest.mark.parametrize("truth", ["true", "small"])
def test_a_text_column(dtype, truth):
    frame = FRAME.astype({"model": dtype})
    summary = simstudy.summarise(frame, **OPTIONS, truth=truth, reference="aic")
    assert summary["label"].to_numpy().tolist() == ["big", "none", "small"]
    assert summary["proportions"][0].to_numpy().tolist() == [[2 / 3, 0, 1 / 3], [0.25, 0, 0.75]]
    assert summary["accuracy"].to_numpy().tolist() == [[1 / 3, 0.75], [0, 0]]
    assert (summary["difference"][0, 1], summary["difference_n"][0, 1]) == (1 / 3, 3)
    assert frame["model"][0] == "big"


def test_a_column_of_sets():
    frame = pd.DataFrame({"estimate": [["a", "b"], {"b"}, [], ("b", "a")]})
    summary = simstudy.summarise(frame, truth={"a", "b"})
    assert summary["proportions"].to_numpy().tolist() == [[0.5, 0.75]]
    assert summary["accuracy"] == 0.5


def test_slips_are_not_taken_for_labels():
    with pytest.raises(simstudy.InputError, match='no column "ture"'):
        simstudy.summarise(FRAME, **OPTIONS, truth="ture")
    with pytest.raises(simstudy.InputError, match="must hold numbers"):
        simstudy.summarise(pd.DataFrame({"estimate": ["0.1", "0.2", "."]}))
