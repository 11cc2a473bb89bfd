import copy
import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import simstudy
from simstudy import InputError, report
from simstudy.report.defaults import default_figures
from simstudy.report.figures.make import make_figure

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(scope="module")
def frame():
    """Method b lacks every fifth replication, and the rows are shuffled."""
    rng = np.random.default_rng(1)
    index = pd.MultiIndex.from_product([[10, 20], range(40), ["a", "b"]])
    frame = index.to_frame(index=False, name=["n", "rep", "method"])
    frame["estimate"] = rng.normal(size=80).repeat(2) + 0.1 * rng.normal(size=160)
    frame = frame.assign(se=0.7)[(frame["method"] == "a") | (frame["rep"] % 5 > 0)]
    return frame.sample(frac=1, random_state=1).sort_values("method", kind="stable")


def summarised(frame, replication="rep"):
    options = {"se": "se", "truth": 0, "method": "method", "by": "n"}
    return simstudy.summarise(frame, replication=replication, **options)


def pairs(frame, n):
    return frame[frame["n"] == n].pivot(index="rep", columns="method", values="estimate")


def points(axes):
    return np.concatenate([c.get_offsets() for c in axes.collections if hasattr(c, "get_sizes")])


def test_replications_are_paired_by_their_number(frame):
    both = pairs(frame, 20).dropna()
    axes = report.figure(summarised(frame), "paired", "bias").axes[1]
    np.testing.assert_array_equal(points(axes), both[["a", "b"]])
    assert axes.get_xlim() == axes.get_ylim()
    options = {"reference": "b", "select": {"n": 20, "method": "a"}}
    (axes,) = report.figure(summarised(frame), "bland_altman", "bias", **options).axes
    gaps = both["a"] - both["b"]
    np.testing.assert_allclose(points(axes), np.column_stack([both.mean(axis=1), gaps]))
    limits = gaps.mean() + np.array([0, -1.959964, 1.959964]) * gaps.std()
    np.testing.assert_allclose([line.get_ydata()[0] for line in axes.lines[:3]], limits, 1e-6)


def test_unnumbered_replications_are_not_paired(frame):
    summary = summarised(frame, replication=None)
    with pytest.raises(InputError, match="replication="):
        report.figure(summary, "paired", "bias")
    figure = report.figure(summary, "lines", "bias", reference="a")
    assert not figure.axes[0].collections
    assert "Intervals need the paired replications" in figure.caption


def test_differences_have_paired_intervals(frame):
    (axes,) = report.figure(summarised(frame), "lines", "bias", reference="a").axes
    values = pairs(frame, 10)
    errors = ((values - values.mean()) / np.sqrt(values.count() * (values.count() - 1))).fillna(0)
    gap, se = values["b"].mean() - values["a"].mean(), np.linalg.norm(errors["b"] - errors["a"])
    bar = axes.collections[0].get_segments()[0]
    np.testing.assert_allclose(bar[:, 1], [gap - 1.959964 * se, gap + 1.959964 * se], 1e-6)
    assert axes.get_ylabel() == "bias less a's"


def test_a_selection_of_what_summarise_gave_still_has_its_replications(frame, tmp_path):
    summary = summarised(frame)
    summary.to_netcdf(tmp_path / "summary.nc", engine="h5netcdf")
    values = pairs(frame, 20)["b"].dropna()
    for whole in (copy.deepcopy(summary), pickle.loads(pickle.dumps(summary))):
        part = whole.sel({"n": 20, "method": ["b"]})
        (intervals,) = report.figure(part, "zipper", "coverage").axes[0].collections
        centres = [ends[:, 0].mean() for ends in intervals.get_segments()]
        np.testing.assert_allclose(sorted(centres), sorted(values))
    (axes,) = report.figure(part, "distribution", "bias").axes
    assert axes.lines[0].get_ydata()[0] == pytest.approx(values.median())


def test_a_changed_summary_is_not_drawn_with_the_old_replications(frame):
    summary, other = summarised(frame), summarised(frame.assign(n=frame["n"] + 1))
    for changed in (summary.assign_coords(n=[20, 10]), xr.concat([summary, other], "n")):
        with pytest.raises(InputError, match="other values or labels"):
            report.figure(changed, "distribution", "bias")


def test_versus_has_a_point_for_each_condition(summary, cases):
    for design in (summary, cases):
        (axes,) = report.figure(design, "versus", "bias", by="shape").axes
        expected = [(-1 / n, 0.5 / n) for n in (10, 20, 20, 50, 50)]
        np.testing.assert_allclose(sorted(map(tuple, points(axes))), expected)
        assert (axes.get_xlabel(), axes.get_ylabel()) == ("bias: old", "bias: new")


@pytest.mark.parametrize("kind", ["versus", "lines", "heatmap"])
def test_a_comparison_needs_its_methods(summary, kind):
    with pytest.raises(InputError, match='Did you mean "old"'):
        report.figure(summary, kind, "bias", reference="olde")
    with pytest.raises(InputError, match="at least two"):
        report.figure(summary.sel({"method": ["old"]}), kind, "bias", reference="old")


def test_scatter_has_a_panel_for_each_factor(cases):
    by_n, by_shape = report.figure(cases, "scatter", "bias", select={"method": "new"}).axes
    assert (by_n.get_xlabel(), by_shape.get_xlabel()) == ("n", "shape")
    expected = [(n, 0.5 / n) for n in (10, 20, 20, 50, 50)]
    np.testing.assert_allclose(sorted(map(tuple, points(by_n))), expected)
    assert sorted(points(by_shape)[:, 0].round()) == [0, 0, 1, 1, 1]


def test_a_default_figure_logs_only_a_measure_whose_methods_lie_far_apart(make_summary):
    summary = make_summary(
        {"n": [1, 2]}, time=lambda s: xr.where(s["method"] == "old", 1, 1e-3), sd=lambda s: s["n"]
    )
    ((part, spec),) = default_figures(summary)
    assert [axes.get_yscale() for axes in make_figure(part, spec).axes] == ["log", "linear"]


def test_a_line_passes_over_levels_that_are_not_its_own_but_not_over_failures(make_summary):
    summary = make_summary({"n": [1, 2, 3, 4, 5]}, bias=lambda s: s["n"])
    summary["bias"][[1, 3], 0] = summary["bias"][[1, 2, 3], 1] = np.nan
    summary["bias_n"] = 100 * summary["bias"].notnull()
    summary["n_done"][[1, 3], 0] = summary["n_done"][2, 1] = 0  # These were never run.
    summary["n_failed"][1, 1] = 100  # At n = 4, it returned NaN every time.
    old, new = report.figure(summary, "lines", "bias").axes[0].lines
    np.testing.assert_equal(old.get_data(), [[1, 3, 5], [1, 3, 5]])
    np.testing.assert_equal(new.get_data(), [[1, 2, 4, 5], [1, np.nan, np.nan, 5]])


def test_a_line_of_differences_passes_over_levels_that_the_reference_lacks(quick):
    study = simstudy.Study("tuned", {"penalty": [1, 2, 3]})
    study.method(lambda rng: {"estimate": 5.0}, name="plain")
    study.method(
        lambda penalty: {"estimate": penalty}, name="ridge", when=lambda penalty: penalty != 2
    )
    study.measure("mean", simstudy.measures.mean())
    results = study.run(4, seed=1, out=quick, workers=0)
    figure = results.figure("lines", "mean", x="penalty", reference="ridge")
    np.testing.assert_array_equal(figure.axes[0].lines[0].get_data(), [[1, 3], [4, 2]])
    assert "unfinished" not in figure.caption


def test_ticks_of_a_narrow_logarithmic_axis_do_not_touch(make_summary):
    summary = make_summary({"n": [5, 30, 200], "k": [1, 2, 3, 4]}, bias=lambda s: s["n"])
    figure = report.figure(summary, "scatter", "bias", x="n", columns="k", log="x", size=(6, 2))
    figure.draw_without_rendering()
    boxes = [label.get_window_extent() for label in figure.axes[0].get_xticklabels()]
    assert min(right.x0 - left.x1 for left, right in itertools.pairwise(boxes)) > 4
