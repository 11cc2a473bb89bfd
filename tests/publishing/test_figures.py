"""A figure that comes out otherwise is a difference, unless other tools drew it."""

from pathlib import Path

import matplotlib as mpl

from tests.publishing.studies import edit, verify


def test_a_changed_figure_differs_where_the_same_tools_drew_it(project):
    for path in Path("out/figures").iterdir():
        path.write_bytes(path.read_bytes() + b"\n")
    assert verify("out", 4).differences == [
        "figures/bias.pdf is not the figure that the store gives.",
        "figures/bias.png is not the figure that the store gives.",
    ]


def test_other_libraries_or_a_readers_own_style_are_no_accusation(project):
    edit("out/store/figures-of-run.stamp", '"pillow": "', '"pillow": "0.')
    with mpl.rc_context({"axes.facecolor": "grey"}):
        found = verify("out", 4)
    assert found.verdict == "agrees"
    assert found.left_out[0].startswith("figures/bias.pdf, figures/bias.png")
    assert found.left_out[0].endswith("pillow, rcParams)")


def test_without_a_record_of_the_tools_the_report_tells_a_changed_image(project):
    Path("out/store/figures-of-run.stamp").unlink()
    with mpl.rc_context({"axes.facecolor": "grey"}):
        assert verify("out", 4).verdict == "agrees"
    for path in Path("out/figures").iterdir():
        path.write_bytes(path.read_bytes() + b"\n")
    found = verify("out", 4)
    assert found.differences == ["figures/bias.png is not the figure that the store gives."]
    assert found.left_out[0].startswith("figures/bias.pdf, which")
