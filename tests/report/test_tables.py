import numpy as np
import pandas as pd
import pytest
import xarray as xr

from simstudy import InputError, report
from simstudy.report.specs import TableSpec
from simstudy.report.tables.make import make_table, variation_table
from simstudy.report.view import pieces

pytestmark = pytest.mark.filterwarnings("error")


def body(table):
    return [list(row) for row in table.layout.rows]


def test_nested_headings_two_measures_in_a_cell_and_gaps(summary):
    table = report.table(
        summary, ["bias", "coverage"], rows="n", columns=["shape", "method"], apa=True,
        labels={"n": "N"}, levels={"method": {"old": "OLS"}},
    )  # fmt: skip
    assert table.to_text(80) == (
        """\
bias and coverage
────────────────────────────────────────────────────────
              normal                     skewed
    ─────────────────────────  ─────────────────────────
 N           OLS          new           OLS          new
────────────────────────────────────────────────────────
10  -.100 [.850]  .050 [.950]             —            —
20  -.050 [.900]  .025 [.950]  -.050 [.900]  .025 [.950]
50  -.020 [.930]  .010 [.950]  -.020 [.930]  .010 [.950]
────────────────────────────────────────────────────────
Note. Each cell: bias [coverage]. Monte Carlo SEs are at
most .002 (bias) and .002 (coverage). Replications: 100 for
each value. — marks a cell that is excluded, does not apply
or has no result."""
    )


@pytest.mark.parametrize(
    ("mcse", "digits", "cell"),
    [
        (0.02, None, "-0.05 (0.02)"),
        (0.014, None, "-0.050 (0.014)"),
        (0.00043, None, "-0.0500 (0.0004)"),
        (0.00043, 2, "-0.05 (0.0004)"),
        (0.3, None, "-0.1 (0.3)"),
        (3.0, None, "0 (3)"),
    ],
)
def test_digits_follow_the_monte_carlo_se_unless_given(summary, mcse, digits, cell):
    summary["bias_mcse"][:] = mcse
    one = {"n": 20, "shape": "normal", "method": "old"}
    assert body(report.table(summary, "bias", select=one, digits=digits)) == [[cell]]


def test_very_small_and_large_values_stay_readable(make_summary):
    summary = make_summary({}, x=lambda s: xr.DataArray([2.5e-12, 7e-13], dims="method"))
    summary["x_mcse"][:] = 1e-14
    assert body(report.table(summary, "x", mcse=False)) == [["2.50e-12", "7.00e-13"]]
    summary["x"][:], summary["x_mcse"][:] = [3e20, np.inf], 1e18
    assert body(report.table(summary, "x", mcse=False)) == [["3.00e+20", "∞"]]


def test_an_exact_value_has_no_se(summary):
    summary["bias_n"][:, :, 0] //= 100
    summary["bias_mcse"][:, :, 0] = 0
    table = report.table(summary, "bias", select={"n": 20, "shape": "normal"})
    assert body(table) == [["-0.050", "0.025 (0.002)"]]
    assert "Replications: 100 for" in table.layout.note


@pytest.mark.parametrize(
    "options",
    [{}, {"rows": "n"}, {"columns": "n"}, {"rows": "method", "columns": "n"}, {"split": "shape"}],
)
def test_every_value_is_shown_once_wherever_it_is_put(summary, cases, options):
    expected = np.sort(summary["bias"].values, axis=None)[:10]
    for design in (summary, cases):
        frame = report.table(design, "bias", **options).frame
        shown = frame.filter(regex="bias$").to_numpy(float)
        np.testing.assert_array_equal(np.sort(shown[~np.isnan(shown)]), expected)


def test_criteria_mark_cells_and_give_a_verdict(summary):
    options = {
        "criteria": {"bias": {"min": -0.03, "max": 0.03}, "coverage": {"min": 0.925}},
        "rows": "n",
        "columns": "method",
        "largest": "shape",
    }
    table = report.table(summary, ["bias", "coverage"], cell="{met}", **options)
    assert body(table) == [["10", "no", "no"], ["20", "no", "yes"], ["50", "yes", "yes"]]
    assert table.layout.marks == {(0, 1): "†‡", (0, 2): "†", (1, 1): "†‡"}
    assert "bias below -0.03 or above 0.03." in table.layout.note
    assert table.frame["method=new, met"].tolist() == [False, True, True]


def test_dimensions_are_combined_only_on_request_and_it_is_said(summary):
    options = {"select": {"shape": "normal", "method": "old"}, "mcse": False}
    largest = report.table(summary, "bias", largest="n", **options)
    average = report.table(summary, "bias", average="n", **options)
    assert (body(largest), body(average)) == ([["-0.100"]], [["-0.057"]])
    assert "farthest from zero over n" in largest.layout.note
    assert "averaged over n" in average.layout.note


def test_failures_and_an_unfinished_run_are_noted(summary):
    summary["n_failed"][2, 0] = [30, 0]
    summary["n_done"][1] = 70
    note = report.table(summary, "bias").layout.note
    assert "left out: old 5.6% (30% in its worst condition)." in note
    assert "unfinished: 90% of" in note
    assert "Failed" not in report.table(summary, "bias", select={"method": "new"}).layout.note


def test_a_condition_that_always_failed_is_a_gap_not_an_absence(summary):
    summary["n_failed"][2], summary["bias_n"][2], summary["bias"][2] = 100, 0, np.nan
    table = report.table(summary, "bias", rows="n", select={"shape": "normal"})
    assert body(table)[2] == ["50", "—", "—"]


def test_a_method_that_failed_in_all_the_chosen_cells_is_still_noted(summary):
    summary["n_failed"][2, :, 0], summary["bias_n"][2, :, 0] = 100, 0
    assert "left out: old 100%." in report.table(summary, "bias", select={"n": 50}).layout.note


def test_levels_match_despite_rounding_and_as_typed(make_summary):
    z = np.arange(-0.3, 0.31, 0.1)
    summary = make_summary({"z": z, "flag": [True, False]}, methods=["m"], x=lambda s: s["z"])
    table = report.table(summary, "x", select={"z": [0.3, 0, "-0.10", 9], "flag": "true"})
    assert [row[0] for row in body(table)] == ["0.3", "0.0", "-0.1"]


def test_a_declaration_follows_a_changed_design(summary):
    spec = TableSpec.parse(
        "t",
        {
            "measures": "bias",
            "rows": ["n", "now_constant"],
            "split": "shape",
            "select": {"n": [7, 11], "another_constant": 3},
            "caption": "Bias for {shape} data",
        },
    )
    tables = {piece.name: make_table(summary, piece) for piece in pieces(summary, spec)}
    assert {name: (t.layout.caption, len(t.layout.rows)) for name, t in tables.items()} == {
        "t_normal": ("Bias for normal data", 3),
        "t_skewed": ("Bias for skewed data", 2),
    }


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rows": "shap"}, 'Did you mean "shape"'),
        ({"select": {"shap": "normal"}}, 'Did you mean "shape"'),
        ({"select": {"shape": "skewd"}}, 'Did you mean "skewed"'),
        ({"select": {"shape": "skewed", "n": 10}}, "no results"),
    ],
)
def test_mistakes_are_named(summary, options, message):
    with pytest.raises(InputError, match=message):
        report.table(summary, "bias", **options)


def test_a_ready_made_table_is_plain_data(summary):
    frame = pd.DataFrame({0: [0.25, "L"], 1: [np.nan, "H"]}, pd.Index([1, "flag"], name="step"))
    spec = TableSpec.parse("worked", {"measures": frame, "digits": 3})
    table = make_table(summary, TableSpec.parse("worked", spec.to_data()))
    assert body(table) == [["1", "0.250", ""], ["flag", "L", "H"]]


def test_variation_table_lumps_what_is_negligible(summary):
    table = variation_table(summary, "coverage")
    assert [row[0] for row in body(table)] == ["method", "n", "n × method", "4 smaller sources"]


def test_rates_in_percent(summary):
    summary["coverage"].attrs["rate"] = 1
    options = {"select": {"shape": "normal", "method": "old"}, "percent": True, "apa": True}
    criteria = {"coverage": {"min": 0.925}}
    table = report.table(summary, ["bias", "coverage"], criteria=criteria, **options)
    assert table.layout.headings[1:] == [("bias",), ("coverage (%)",)]
    assert table.layout.rows[0] == ("10", "-.100 (.002)", "85.0 (0.2)")
    assert set(table.layout.marks) == {(0, 2), (1, 2)}
    assert "coverage below 92.5%" in table.layout.note
    assert r"coverage (\%)" in table.to_latex()
    first = table.frame.loc[0, ["bias", "coverage", "coverage_mcse", "coverage_n"]]
    assert first.tolist() == pytest.approx([-0.1, 85, 0.2, 100])
    bare = report.table(summary, "coverage", mcse=False, **options).layout.note
    assert "Values and SEs are in percent. Monte Carlo SEs are at most 0.2." in bare
    assert report.table(summary, "bias", percent="bias").layout.rows[0][1] == "-10.0 (0.2)"
    with pytest.raises(InputError, match="no rate"):
        report.table(summary, "bias", percent=True)
    with pytest.raises(InputError, match=r"Write 0\.925"):
        report.table(summary, "coverage", criteria={"coverage": {"min": 92.5}}, percent=True)


def test_drawn_levels_get_few_digits(make_summary):
    levels = [0.000123456789, 0.54321987, 0.5432345, 123456.789]
    table = report.table(make_summary({"x": levels}, bias=lambda s: 0), "bias")
    assert [row[0] for row in table.layout.rows] == ["0.00012346", "0.54322", "0.54323", "123457"]


def test_a_precise_value_far_below_the_others_keeps_its_digits(make_summary):
    summary = make_summary({}, time=lambda s: xr.where(s["method"] == "old", 2.5, 0.0000314))
    summary["time_mcse"] = summary["time"] / 50
    assert report.table(summary, "time").layout.rows == [("2.50 (0.05)", "0.0000314 (0.0000006)")]
