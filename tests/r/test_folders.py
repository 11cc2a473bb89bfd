"""Shards of a SimDesign script, as another process or another kind of CPU left them."""

import pandas as pd

from simstudy import cpu
from simstudy.cli import main
from simstudy.r import consent, scripts
from tests.support import write

SCRIPT = """
centre <- exp(0.3) * (1 + as.numeric(Sys.getenv("ROUNDING")))
Analyse <- function(condition, dat, fixed_objects) c(x = rnorm(1, centre))
Summarise <- function(condition, results, fixed_objects) c(rows = nrow(results))
SimDesign::runSimulation(data.frame(n = 1:2), 6, analyse = Analyse, summarise = Summarise, seed = 1)
"""


def test_shards_from_two_cpus_merge_and_the_script_is_announced(
    here, simdesign, monkeypatch, capsys
):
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
