import json

import pytest

from simstudy import InputError
from simstudy.report.folder import RECORD, OutputFolder
from simstudy.report.outputs import write_outputs
from simstudy.report.page import Page
from simstudy.report.specs import FigureSpec


def save(path, names, command="fit", text="new", **options):
    folder = OutputFolder(path, command, **options)
    folder.claim(names)
    for name in names:
        (path / name).write_text(text)
    folder.remove_stale()


def contents(path):
    return {each.name: each.read_text() for each in path.glob("*.csv")}


def test_a_command_removes_only_its_own_stale_files(tmp_path):
    (tmp_path / "mine.csv").write_text("mine")
    save(tmp_path, ["a.csv", "b.csv", "c.csv"], text="old")
    save(tmp_path, ["c.csv", "d.csv"], "subscores", text="other")
    save(tmp_path, ["a.csv"])
    assert contents(tmp_path) == {
        "mine.csv": "mine", "a.csv": "new", "c.csv": "other", "d.csv": "other",
    }  # fmt: skip


def test_a_users_file_stops_the_whole_save(tmp_path):
    save(tmp_path, ["a.csv", "b.csv"], text="old")
    save(tmp_path, ["a.csv"], text="old")
    (tmp_path / "b.csv").write_text("mine")
    with pytest.raises(InputError, match=r"b\.csv, which simstudy has no record"):
        save(tmp_path, ["a.csv", "b.csv"])
    assert contents(tmp_path) == {"a.csv": "old", "b.csv": "mine"}


def test_an_earlier_output_that_is_now_an_input_stays(tmp_path):
    save(tmp_path, ["a.csv"], text="old")
    (link := tmp_path / "link").hardlink_to(tmp_path / "a.csv")
    with pytest.raises(InputError, match="which they were made from"):
        save(tmp_path, ["a.csv"], inputs=[link])
    save(tmp_path, ["b.csv"], inputs=[link])
    assert contents(tmp_path) == {"a.csv": "old", "b.csv": "new"}


def test_a_folder_with_no_record_is_ours_only_if_its_report_is(tmp_path):
    for name in ("a.csv", "b.csv", "mine.csv", "report.html"):
        (tmp_path / name).write_text("old")
    with pytest.raises(InputError, match="no record"):
        save(tmp_path, ["a.csv"])
    Page("Ours").save(tmp_path / "report.html")
    save(tmp_path, ["a.csv"], unrecorded=["b.csv"])
    assert contents(tmp_path) == {"a.csv": "new", "mine.csv": "old"}


def test_a_record_cannot_reach_outside_its_folder(tmp_path):
    (tmp_path / "mine.csv").write_text("mine")
    (out := tmp_path / "out").mkdir()
    (out / RECORD).write_text(json.dumps({"../mine.csv": "fit", f"{tmp_path}/mine.csv": "fit"}))
    save(out, ["a.csv"])
    assert contents(tmp_path) == {"mine.csv": "mine"}


def test_a_run_leaves_out_a_table_that_would_replace_a_users(summary, make_run, tmp_path):
    (tmp_path / "tables").mkdir()
    (tmp_path / "tables/bias.tex").write_text("mine")
    figure = FigureSpec.parse("lines", {"measure": "bias", "select": {"shape": "normal"}})
    (problem,) = write_outputs(tmp_path, make_run(summary, [], [figure]))
    assert "bias.tex, which simstudy has no record" in problem
    assert (tmp_path / "tables/bias.tex").read_text() == "mine"
    assert (tmp_path / "tables/coverage.tex").exists()
