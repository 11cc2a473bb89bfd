import numpy as np
import pytest
from matplotlib.colors import to_hex

import simstudy
from simstudy import InputError, measures


@pytest.fixture(scope="module", params=["grid", "cases"])
def results(request, tmp_path_factory):
    design = {
        "grid": {"grid": {"scale": [1.0, 2.0]}},
        "cases": {"cases": [{"scale": 2.0}, {"scale": 1.0}]},
    }[request.param]
    study = simstudy.Study("plots", constants={"mu": 3.0, "offsets": [1.0, 5.0]}, **design)
    dims = {"dims": {"estimate": ("item",), "se": ("item",)}, "coords": {"item": ["p", "q"]}}

    @study.step
    def effects(rng, mu):
        return mu + 10 * rng.normal(size=2)

    @study.step
    def data(rng, effects, scale):
        return effects + scale * rng.normal(size=2)

    study.step(lambda effects: effects > 0, name="positive")

    @study.method(**dims)
    def honest(data, scale):
        return {"estimate": data, "se": np.full(2, scale), "kept": True}

    @study.method(**dims)
    def hasty(rng, data, scale):
        if rng.random() < 0.2:
            raise ValueError
        return {"estimate": data + 1, "se": np.full(2, scale / 2), "kept": rng.random() < 0.7}

    @study.method(**dims)
    def nominal(mu):
        return {"estimate": np.full(2, mu)}

    both = ["honest", "hasty"]
    study.measure("each", measures.coverage(truth="effects"), where="kept", methods=both)
    study.measure("pooled", measures.coverage(truth="mu"), over="item", common=True, methods=both)
    study.measure("against", measures.coverage(truth="nominal"), methods=["hasty"])
    study.measure("all_kept", measures.coverage(truth="effects"), where="kept", common=True)
    study.measure("by_step", measures.coverage(truth="offsets"), where="positive")
    study.measure("some", measures.coverage(truth="effects"), where="positive", over="item")
    study.measure("gap", measures.difference(reference="hasty"), where="kept")
    study.measure("error", measures.bias(truth="effects"), methods=both)
    study.measure("width", measures.interval_width(), methods=["honest"])
    out = tmp_path_factory.mktemp("plots")
    study.run(replications=60, seed=1, out=out, workers=0, shard="1/1")  # A shard has no report.
    return simstudy.open(out)


@pytest.mark.parametrize(
    ("measure", "n_pooled"),
    [("each", 1), ("pooled", 2), ("against", 1), ("all_kept", 1), ("by_step", 1)],
)
def test_a_zipper_shows_just_the_intervals_that_the_measure_counted(results, measure, n_pooled):
    select = {"scale": 2} | ({"item": "q"} if n_pooled == 1 else {})
    figure = results.figure("zipper", measure, select=select)
    row = results.table(measure, select=select, rows="method").frame
    assert len(figure.axes) == len(row)
    for axes, value, n in zip(figure.axes, row[measure], row[f"{measure}_n"], strict=True):
        (intervals,) = axes.collections
        covers = np.array([low <= 0 <= high for (low, _), (high, _) in intervals.get_segments()])
        assert (len(covers), covers.mean()) == (n * n_pooled, pytest.approx(value))
        assert (np.diff(covers * 1) <= 0).all()
        assert [to_hex(colour) == "#d55e00" for colour in intervals.get_colors()] == list(~covers)


def test_a_zipper_turns_at_the_coverage_where_replications_pool_unequal_numbers(results):
    select = {"scale": 2, "method": "hasty"}
    (intervals,) = results.figure("zipper", "some", select=select).axes[0].collections
    heights = {True: [], False: []}
    for (low, height), (high, _) in intervals.get_segments():
        heights[low <= 0 <= high].append(height)
    coverage = results.table("some", select=select).frame["some"].item()
    assert max(heights[True]) < 100 * coverage < min(heights[False])


def test_the_distribution_behind_a_difference_shows_the_pairs(results):
    select = {"item": "p", "method": "honest"}
    figure = results.figure("distribution", "gap", x="scale", select=select)
    stored = results.replications.sel(item="p").sortby("scale").compute()
    paired = stored["estimate"].where(stored["kept"].sel({"method": "hasty"}, drop=True) == 1)
    dots = [line.get_xydata()[0] for line in figure.axes[0].lines if line.get_marker() == "o"]
    expected = paired.sel({"method": "honest"}).median("replication")
    np.testing.assert_allclose([y for _, y in sorted(map(tuple, dots))], expected)


def test_a_distribution_marks_the_median_error(results):
    figure = results.figure("distribution", "error", x="scale", select={"item": "p"})
    stored = results.replications.sel(item="p").sortby("scale")
    errors = (stored["estimate"] - stored["effects"]).sel({"method": ["honest", "hasty"]})
    expected = errors.compute().median("replication").transpose(..., "method").values.ravel()
    dots = [line.get_xydata()[0] for line in figure.axes[0].lines if line.get_marker() == "o"]
    np.testing.assert_allclose([y for _, y in sorted(map(tuple, dots))], expected)


def test_the_distribution_of_widths(results):
    figure = results.figure("distribution", "width", x="scale", select={"item": "p"})
    dots = [line.get_ydata()[0] for line in figure.axes[0].lines if line.get_marker() == "o"]
    np.testing.assert_allclose(sorted(dots), [2 * 1.959964, 4 * 1.959964], rtol=1e-6)


def test_a_zipper_needs_a_coverage(results):
    with pytest.raises(InputError, match='"error" is not one'):
        results.figure("zipper", "error")
