import shutil
import subprocess
from pathlib import Path

import pytest

import simstudy
from tests.publishing.studies import edit, run, verify
from tests.support import write

pytestmark = pytest.mark.usefixtures("bare_r", "no_figures")

SCRIPT = """
library(SimDesign)
Design <- data.frame(n = c(5, 9))
Generate <- function(condition, fixed_objects) rnorm(condition$n)
Analyse <- function(condition, dat, fixed_objects) c(m = mean(dat))
Summarise <- function(condition, results, fixed_objects) c(bias = mean(results$m - 0))
runSimulation(Design, 20, Generate, Analyse, Summarise, seed = 1:2)
"""


def test_r_functions_travel_with_what_they_source(here, monkeypatch):
    write(here / "first/R/tools.R", "centre <- function(x) mean(x)\n")
    write(
        here / "first/model.R", 'source("R/tools.R")\nfit <- function(n) c(m = centre(rnorm(n)))\n'
    )
    monkeypatch.chdir(here / "first")
    text = """
        import simstudy
        from simstudy import r
        study = simstudy.Study("in R", grid={"n": [3]}, replications=10)
        study.method(r.function("model.R", "fit"))
        """
    run(text)
    assert "Rscript" not in str(simstudy.archive("out", here / "a.zip"))
    shutil.unpack_archive(here / "a.zip", here / "second")
    monkeypatch.chdir(here / "second/study")
    shutil.rmtree(here / "first")
    assert (verify().verdict, "Rscript" in Path("../README.md").read_text()) == ("agrees", True)
    edit("R/tools.R", "mean", "median")
    assert verify().verdict == "differs"


def test_a_simdesign_script(here, stand_in, rscript):
    simstudy.load(write(here / "design.R", SCRIPT)).run(out="out", workers=0)
    simstudy.archive("out", "a.zip")
    shutil.unpack_archive("a.zip", "there")
    Path("design.R").unlink()
    assert '"SimDesign" = ' in Path("there/install-packages.R").read_text()
    subprocess.run([rscript, "there/install-packages.R"], check=True)  # It has nothing to install.
    assert verify("there/study/out").verdict == "agrees"
    edit("there/study/design.R", "results$m - 0", "results$m - 1")
    assert "summary.csv" in verify("there/study/out").differences[0]
