"""R on a real one-node Slurm, as in tests/engine/test_slurm.py."""

import pandas as pd

import simstudy
from tests.engine import test_slurm
from tests.engine.test_slurm import INSIDE, PROFILE, slurm  # noqa: F401  (A fixture.)
from tests.support import assert_same, cli, write

pytestmark = test_slurm.pytestmark

SCRIPT = """
library(SimDesign)
source("helpers.R")
Generate <- function(condition, fixed_objects) draw(condition$n)
Analyse <- function(condition, dat, fixed_objects) {
  if (nzchar(Sys.getenv("SLURM_JOB_ID"))) cat("", file = "in a job")
  c(m = mean(dat))
}
Summarise <- function(condition, results, fixed_objects) c(bias = mean(results$m - centre))
runSimulation(data.frame(n = c(3, 5)), 300, Generate, Analyse, Summarise, seed = 1:2)
"""
# The helpers are gone as soon as they are read, so workers can have them only by being sent them.
HELPERS = """
centre <- rnorm(1)
draw <- function(n) rnorm(n, centre)
unlink("helpers.R")
"""


def test_a_script_is_sent_to_the_workers(stand_in, no_figures, here):
    write(here / "design.R", SCRIPT)
    write(here / "slurm.toml", PROFILE.format(jobs=1, cores=2))
    write(here / "helpers.R", HELPERS)
    cli("run", "design.R", "--cluster", "slurm.toml", "--out", "out", prefix=INSIDE)
    assert (here / "in a job").exists()
    write(here / "helpers.R", HELPERS)
    assert_same("out", simstudy.load("design.R").run(workers=0, out="local"))
    pd.testing.assert_frame_equal(pd.read_csv("out/summary.csv"), pd.read_csv("local/summary.csv"))
