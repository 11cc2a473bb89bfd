import re
import zipfile

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from simstudy.report.defaults import default_figures, default_tables
from simstudy.report.outputs import write_outputs
from simstudy.report.specs import FigureSpec, TableSpec
from simstudy.report.tables.make import make_table
from simstudy.summary.measure import TIMINGS

pytestmark = pytest.mark.filterwarnings("error")

BY_SHAPE = TableSpec.parse("bias", {"measures": "bias", "split": "shape", "word": True})
LINES = FigureSpec.parse("lines", {"measure": "bias", "select": {"shape": "normal"}})


def contents(folder):
    return {
        p.relative_to(folder).as_posix(): p.read_bytes() for p in folder.rglob("*") if p.is_file()
    }


def test_a_run_that_declares_nothing_gets_everything(summary, make_run, tmp_path):
    assert write_outputs(tmp_path, make_run(summary)) == []
    assert {"tables/bias.tex", "tables/coverage.md", "figures/bias_and_others.pdf"} < set(
        contents(tmp_path)
    )
    xr.testing.assert_identical(
        xr.load_dataset(tmp_path / "summary.nc"), summary.drop_vars(TIMINGS)
    )
    lines = (tmp_path / "summary.csv").read_text().splitlines()
    assert lines[:2] == [
        "n,shape,method,measure,value,mcse,n_replications",
        "10,normal,old,bias,-0.1,0.002,100",
    ]
    assert len(lines) == 1 + 2 * 10
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert re.findall("<h2[^>]*>([^<]+)", page) == [
        *["Design", "Measures", "Tables", "Figures", "What matters"],
        *["Failures", "Timings", "Provenance"],
    ]
    assert set(re.findall('(?:src|href)="(.{1,5})', page)) == {"data:", "#sect"}
    assert "assert 1 &lt; 2" in page


def test_same_inputs_give_the_same_bytes_and_no_dates(summary, make_run, tmp_path):
    write_outputs(tmp_path / "a", make_run(summary, [BY_SHAPE], [LINES]))
    write_outputs(tmp_path / "b", make_run(summary, [BY_SHAPE], [LINES]))
    first, second = contents(tmp_path / "a"), contents(tmp_path / "b")
    # The oldest supported netCDF libraries do not give the same bytes twice.
    assert {name for name in first if first[name] != second[name]} <= {"summary.nc"}
    assert xr.load_dataset(tmp_path / "a/summary.nc").identical(
        xr.load_dataset(tmp_path / "b/summary.nc")
    )
    assert b"CreationDate" not in first["figures/lines.pdf"]
    with zipfile.ZipFile(tmp_path / "a/tables/bias_normal.docx") as word:
        assert {part.date_time[0] for part in word.infolist()} == {1980}


def test_only_our_own_stale_files_are_removed(summary, make_run, tmp_path):
    absent = FigureSpec.parse("absent", {"measure": "bias", "select": {"n": 99}})
    write_outputs(tmp_path, make_run(summary, [BY_SHAPE], [absent]))
    (tmp_path / "tables" / "mine.tex").write_text("kept")
    problems = write_outputs(tmp_path, make_run(summary.isel(shape=[0]), [BY_SHAPE], [absent]))
    assert {path.stem for path in (tmp_path / "tables").iterdir()} == {"bias_normal", "mine"}
    assert problems == ['Figure "absent": n has no level "99". Choose from: 10, 20, 50.']
    assert "has no level &quot;99" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_levels_that_would_share_a_file_name_do_not(make_summary, make_run, tmp_path):
    summary = make_summary(
        {"shape": ["a/b", "a:b", "A_B", "../.."]}, methods=["m"], bias=lambda s: 0
    )
    one_cell = FigureSpec.parse("absent", {"measure": "bias", "select": {"shape": "none"}})
    write_outputs(tmp_path, make_run(summary, [BY_SHAPE], [one_cell]))
    assert len({path.name.lower() for path in (tmp_path / "tables").glob("*.md")}) == 4


def test_failures_are_in_the_report(summary, make_run, tmp_path):
    summary["n_failed"][1, 1, 0] = 60
    failure = {"method": "old", "kind": "error", "error": "ValueError", "message": "<bad>"}
    failures = pd.DataFrame([failure | {"count": 60, "traceback": "line 3"}])
    write_outputs(tmp_path, make_run(summary.drop_vars(["bias", "coverage"]), failures=failures))
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    for text in ["60 (10%)", "60% failed, n = 20, shape = skewed", "60 × ValueError: &lt;bad&gt;"]:
        assert text in page


@pytest.mark.parametrize(
    "design", ["no factors", "no measures", "nothing done", "cases", "odd levels"]
)
def test_unusual_runs_are_reported(design, summary, cases, make_summary, make_run, tmp_path):
    odd = {"flag": [True, False], "k": np.array([1, "auto"], object), "cap": [1.0, np.inf]}
    summary = {
        "no factors": make_summary({}, methods=["m"], bias=lambda s: 0.1),
        "no measures": make_summary({"n": [1, 2]}),
        "nothing done": make_summary({"n": [1, 2]}, bias=lambda s: np.nan).assign(
            n_done=lambda s: 0 * s["n_done"]
        ),
        "cases": cases,
        "odd levels": make_summary(odd, bias=lambda s: s["flag"] * 0.1),
    }[design]
    assert write_outputs(tmp_path, make_run(summary)) == []
    cells = sum(int(summary[name].count()) for name in ("bias", "coverage") if name in summary)
    assert len(pd.read_csv(tmp_path / "summary.csv")) == cells


def test_defaults_stay_small_on_a_huge_grid_and_say_so(make_summary):
    summary = make_summary({"a": range(1000), "b": range(100)}, bias=lambda s: s["a"] * s["b"])
    ((part, spec),), ((drawn, _),) = default_tables(summary), default_figures(summary)
    assert max(part["bias"].size, drawn["bias"].size) <= 800
    assert "of 1,000 levels of a" in make_table(part, spec).layout.note
