import io

import matplotlib as mpl
import numpy as np
import pytest

from simstudy import InputError, report

pytestmark = pytest.mark.filterwarnings("error")


def test_lines_show_values_intervals_and_gaps(summary):
    figure = report.figure(summary, "lines", "bias", x="n", columns="shape")
    assert [axes.get_title() for axes in figure.axes] == ["normal", "skewed"]
    assert [text.get_text() for text in figure.legends[0].get_texts()] == ["old", "new"]
    skewed = figure.axes[1]
    np.testing.assert_equal(skewed.lines[0].get_data(), [[10, 20, 50], [np.nan, -0.05, -0.02]])
    bar = skewed.collections[0].get_segments()[-1]
    np.testing.assert_allclose(bar[:, 1], [-0.02 - 1.96 * 0.002, -0.02 + 1.96 * 0.002], rtol=1e-4)
    assert "95% Monte Carlo intervals" in figure.caption


def test_a_band_is_a_multiple_of_another_measure_where_that_exists(make_summary):
    summary = make_summary(
        {"z": np.linspace(-2, 2, 41)},
        mean=lambda s: s["z"],
        sd=lambda s: 0.25 * (s["method"] == "new").where(s["method"] == "new"),
    )
    (axes,) = report.figure(summary, "lines", "mean", band="sd").axes
    (band,) = axes.collections
    x, y = band.get_paths()[0].vertices.T
    np.testing.assert_allclose(np.abs(y - x), 0.5)
    assert len(axes.lines) == 2


def test_nested_loop_runs_through_the_conditions_that_exist(summary, cases):
    for design in (summary, cases.sortby("n")):
        values, key = report.figure(design, "nested_loop", "bias", x=["n", "shape"]).axes
        assert values.lines[0].get_ydata()[::2].tolist() == [-0.1, -0.05, -0.05, -0.02, -0.02]
        assert [text.get_text() for text in key.texts] == ["n: 10, 20, 50", "shape: normal, skewed"]


def test_heatmap_puts_each_value_in_its_place(summary):
    figure = report.figure(summary, "heatmap", "bias", x="n", y="shape", target=0)
    image = figure.axes[0].images[0]
    expected = summary["bias"].sel({"method": "old"}).T
    np.testing.assert_equal(image.get_array().filled(np.nan), expected.values)
    assert image.get_clim() == (-0.1, 0.1)


def test_measures_get_panels_with_scales_of_their_own(summary):
    figure = report.figure(summary, "lines", ["bias", "coverage"], select={"shape": "normal"})
    bias, coverage = figure.axes
    assert (bias.get_ylabel(), coverage.get_ylabel()) == ("bias", "coverage")
    assert bias.get_ylim()[1] < 0.1 < 0.8 < coverage.get_ylim()[0]


def test_a_pdf_embeds_its_font_once_though_it_has_minus_signs(summary):
    report.figure(summary, "lines", "bias").savefig(pdf := io.BytesIO(), format="pdf")
    assert pdf.getvalue().count(b"/FontFile2") == 1


def test_labels_stay_text_and_the_users_settings_are_untouched(make_summary):
    before = dict(mpl.rcParams)
    names = ["_first", r"$\nosuch$ & 5%"]
    summary = make_summary({"$k^{$": names}, methods=names, bias=lambda s: 0)
    figure = report.figure(summary, "lines", "bias")
    figure.savefig(pdf := io.BytesIO(), format="pdf")
    assert [text.get_text() for text in figure.legends[0].get_texts()] == names
    assert b"/Type3" not in pdf.getvalue()
    assert figure._repr_png_().startswith(b"\x89PNG")
    assert dict(mpl.rcParams) == before


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("lines", {"columns": "k"}, "200 panels"),
        ("lines", {"by": "k"}, "200 lines"),
        ("lines", {"log": "x"}, "has the level 0"),
        ("lines", {"log": "y"}, "no value is above 0"),
        ("zipper", {}, "needs the replications"),
    ],
)
def test_what_cannot_be_drawn_is_refused(make_summary, kind, options, message):
    with pytest.raises(InputError, match=message):
        report.figure(make_summary({"k": range(200)}, bias=lambda s: 0), kind, "bias", **options)
