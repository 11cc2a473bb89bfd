"""Values on their way to R and back. R itself says whether it got what was meant."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from simstudy import r
from simstudy.design.foreign import ForeignError, close_all
from tests.support import write

SCRIPT = """
same <- function(x) x
made <- function(code) eval(str2lang(code))
is_this <- function(x, code) identical(x, made(code))
"""
FRAME = pd.DataFrame(
    {
        "x": [0.5, np.nan, 2.0],
        "k": pd.array([1, None, 3], "Int64"),
        "flag": pd.array([True, None, False], "boolean"),
        "word": ["é", None, "NA"],
        "dose": pd.Categorical(["high", None, "low"], ["low", "none", "high"], ordered=True),
    }
)
FRAME_IN_R = """data.frame(
    x = c(0.5, NA, 2), k = c(1L, NA, 3L), flag = c(TRUE, NA, FALSE), word = c("\\u00e9", NA, "NA"),
    dose = factor(c("high", NA, "low"), c("low", "none", "high"), ordered = TRUE))"""
TABLE = xr.DataArray([[1.0, 2.0], [3.0, 4.0]], {"a": ["p", "q"], "b": ["y", "x"]}, ["a", "b"])


@pytest.fixture(scope="module")
def call(tmp_path_factory):
    path = write(tmp_path_factory.mktemp("values") / "values.R", SCRIPT)
    yield lambda name, **arguments: r.function(path, name)(**arguments)
    close_all()


@pytest.mark.parametrize(
    ("value", "code"),
    [
        (100_000, "1e5"),  # As an integer, its square would be NA.
        (np.float32(0.5), "0.5"),
        (True, "TRUE"),
        (None, "NULL"),
        ('"); stop("é', "'\"); stop(\"\\u00e9'"),
        ([1, 2.5, None], "c(1, 2.5, NA)"),
        (["a", None], "c('a', NA)"),
        ([1, "a"], "list(1, 'a')"),
        ({"a": 1, "b": {"c": [True]}}, "list(a = 1, b = list(c = TRUE))"),
        (np.array([1.0, np.nan, np.inf]), "c(1, NaN, Inf)"),
        (np.arange(6).reshape(2, 3), "matrix(0:5, 2, byrow = TRUE)"),
        (np.arange(8.0).reshape(2, 2, 2).T, "array(as.double(0:7), c(2, 2, 2))"),
        (np.array([2**40, 1]), "c(2^40, 1)"),
        (np.array([["a", "b"], ["c", "d"]]), "rbind(c('a', 'b'), c('c', 'd'))"),
        (np.ma.masked_equal([1, 2], 2), "c(1L, NA)"),
        (pd.Series({"b": 1.0, "a": np.nan}), "c(b = 1, a = NA)"),
        (pd.Categorical([10, 9], [10, 9]), "factor(c(10, 9), c(10, 9))"),
        (TABLE, "matrix(c(1, 3, 2, 4), 2, dimnames = list(a = c('p', 'q'), b = c('y', 'x')))"),
        (FRAME, FRAME_IN_R),
        (pd.to_datetime(["2020-02-29", None]), "as.Date(c('2020-02-29', NA))"),
        (pd.to_datetime(["2020-02-29 01:00"]), "as.POSIXct('2020-02-29 01:00', 'UTC')"),
        (FRAME[["x"]].iloc[::-1], "data.frame(x = c(2, NA, 0.5))"),
        (FRAME[["x"]].iloc[:0], "data.frame(x = numeric())"),
        (pd.DataFrame({"g": [7], "x": [1.0]}).set_index("g"), "data.frame(x = 1, row.names = '7')"),
        (pd.DataFrame({"x": [1.0]}, ["row"]), "data.frame(x = 1, row.names = 'row')"),
    ],
    ids=lambda each: each[:20] if isinstance(each, str) else "",
)
def test_r_gets_what_was_sent(call, value, code):
    assert call("is_this", x=value, code=code) is True


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("3L", 3),
        ("'\\u00e9'", "é"),
        ("iconv('\\u00e9', 'UTF-8', 'latin1')", "é"),
        ("''", ""),
        ("character()", np.array([], object)),
        ("c('\\u00e9', NA, '', 'NA', '\\u4e2d')", np.array(["é", None, "", "NA", "中"], object)),
        ("NULL", None),
        ("NA", np.nan),
        ("I(1)", np.array([1.0])),
        ("c(1L, NA)", np.array([1.0, np.nan])),
        ("matrix(1:6, 2)", np.array([[1, 3, 5], [2, 4, 6]])),
        ("Matrix::Diagonal(2)", np.eye(2)),
        ("list(a = 1, b = list('x', TRUE))", {"a": 1.0, "b": ["x", True]}),
    ],
)
def test_python_gets_what_was_made(call, code, expected):
    found = call("made", code=code)
    assert type(found) is type(expected)
    np.testing.assert_equal(found, expected)


def test_labels_come_back(call):
    pd.testing.assert_frame_equal(call("made", code=FRAME_IN_R), FRAME)
    pd.testing.assert_series_equal(
        call("made", code="c(b = 1, a = 2)"), pd.Series({"b": 1.0, "a": 2})
    )
    xr.testing.assert_identical(call("same", x=TABLE), TABLE)
    dates = pd.DataFrame({"day": pd.to_datetime(["2020-02-29", None])})
    assert call("same", x=dates)["day"].tolist() == dates["day"].tolist()


@pytest.mark.parametrize(
    "day",
    [
        "as.Date(c('1969-02-28', '9999-12-31'))",
        "as.POSIXct('2020-02-29', 'UTC')",
        "as.POSIXct('2020-01-01 21:30', 'America/New_York')",
    ],
)
def test_days_and_times_keep_their_unit_through_python(call, day):
    code = f"data.frame(when = {day})"
    assert call("is_this", x=call("made", code=code), code=code)


def test_what_python_has_nothing_like_stays_in_r(call):
    model = call("made", code="lm(dist ~ speed, cars)")
    assert call("is_this", x=call("same", x=model), code="NULL") is False
    with pytest.raises(ForeignError, match="class lm has no counterpart in Python"):
        model.fetch()


@pytest.mark.parametrize("value", [{1, 2}, 2**60 + 1, print])
def test_what_r_would_get_wrong_is_refused(call, value):
    with pytest.raises(ForeignError, match='"x" cannot be sent to R'):
        call("same", x=value)
