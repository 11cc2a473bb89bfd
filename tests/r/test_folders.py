"""The folders of a SimDesign script, as another process or another kind of CPU left them."""

from pathlib import Path

import pandas as pd
import pytest

import simstudy
from simstudy import InputError, cpu
from simstudy.cli import main
from simstudy.r import consent, scripts
from tests.support import assert_same, write

pytestmark = pytest.mark.usefixtures("stand_in", "no_figures")

SCRIPT = """
centre <- exp(0.3) * (1 + as.numeric(Sys.getenv("ROUNDING", "0")))
Analyse <- function(condition, dat, fixed_objects) c(x = rnorm(1, centre))
Summarise <- function(condition, results, fixed_objects) c(rows = nrow(results))
SimDesign::runSimulation(data.frame(n = 1:2), 6, analyse = Analyse, summarise = Summarise, seed = 1)
"""


def test_shards_from_two_cpus_merge_and_the_script_is_announced(here, monkeypatch, capsys):
    def move_to(machine, rounding):
        monkeypatch.setenv("ROUNDING", rounding)
        monkeypatch.setattr(cpu, "kind_of_cpu", lambda *_: machine)
        monkeypatch.setattr(consent, "loaded", {})
        monkeypatch.setattr(scripts, "_read", {})

    write(here / "design.R", SCRIPT)
    for shard, machine in enumerate([("old", "0"), ("new", "3e-16")], 1):
        move_to(*machine)
        options = ["--workers", "0", "--shard", f"{shard}/2", "--out", f"part{shard}"]
        assert main(["run", "design.R", *options]) == 0
    move_to("newer", "6e-16")
    assert main(["merge", "part1", "part2", "--out", "whole"]) == 0
    printed = capsys.readouterr()
    assert "design.R, which the folder names" in printed.err
    assert "mixed platforms (new; old)" in printed.out
    assert pd.read_csv("whole/summary.csv")["value"].tolist() == [6, 6]


def test_the_summary_follows_a_file_that_summarise_reads(here):
    reads = 'scan("truth.txt", quiet = TRUE)'
    study = simstudy.load(write(here / "design.R", SCRIPT.replace("nrow(results)", reads)))
    for truth in (1, 2):
        write(here / "truth.txt", str(truth))
        study.run(workers=0, out="out")
        assert pd.read_csv("out/summary.csv")["value"].tolist() == [truth] * 2


def test_reading_a_folder_never_runs_its_script(here, monkeypatch, capsys):
    study = simstudy.load(write(here / "design.R", 'file.create("ran")' + SCRIPT))
    study.run(workers=0, out="out")
    Path("ran").unlink()
    monkeypatch.setattr(consent, "loaded", {})  # As in a new process.
    monkeypatch.setattr(scripts, "_read", {})
    assert main(["table", "out", "rows"]) == 0
    Path("out/summary.nc").unlink()
    assert main(["status", "out"]) == 0
    assert main(["table", "out", "rows"]) != 0
    assert "If you trust that script" in capsys.readouterr().err
    with pytest.raises(InputError, match="If you trust that script"):
        simstudy.open("out").table()
    assert not Path("ran").exists()

    with consent.running_the_folders_script():
        assert "rows" in simstudy.open("out").summary
    assert "design.R, which the folder names" in capsys.readouterr().err
    assert Path("ran").exists()


def test_shards_merge_and_report_with_no_study_named(here):
    write(here / "design.R", SCRIPT)
    common = ["run", "design.R", "--workers", "0"]
    for shard in (1, 2):
        assert main([*common, "--shard", f"{shard}/2", "--out", f"part{shard}"]) == 0
    assert main(["merge", "part1", "part2", "--out", "merged"]) == 0
    assert main(["status", "merged"]) == 0
    table = pd.read_csv("merged/summary.csv")
    assert table["measure"].unique().tolist() == ["rows"]
    assert "a value of the script" in (here / "merged/report.html").read_text().lower()
    (here / "design.R").rename("moved.R")
    assert main(["report", "merged"]) == 0
    write(here / "moved.R", SCRIPT.replace("rows =", "count ="))
    assert main(["report", "merged", "--study", "moved.R"]) == 0
    assert "count" in pd.read_csv("merged/summary.csv")["measure"].tolist()
    write(here / "design.R", SCRIPT)
    assert_same("merged", simstudy.load("design.R").run(workers=0, out="whole"))
