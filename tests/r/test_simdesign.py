"""Scripts written for SimDesign."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

import simstudy
from simstudy import InputError
from tests.support import write

SCRIPT = """
library(SimDesign)
Design <- createDesign(sample.size = c(4, 16), method = c("plain", "shifted"),
                       subset = !(sample.size == 4 & method == "shifted"))
prepare <- function(condition, fixed_objects) c(fixed_objects, centre = runif(1))
Generate <- function(condition, fixed_objects) {
  Attach(condition, fixed_objects)
  rnorm(sample.size, centre + shift * (method == "shifted"))
}
Analyse <- function(condition, dat, fixed_objects) c(m = mean(dat), sd = sd(dat))
Summarise <- function(condition, results, fixed_objects) {
  centre <- fixed_objects$centre
  c(bias = bias(results$m, centre), centre = centre, rows = nrow(results))
}
res <- runSimulation(Design, c(200, 100, 50), Generate, Analyse, Summarise, prepare = prepare,
                     fixed_objects = list(shift = 10), seed = 11:13, parallel = TRUE, beep = TRUE)
stop("never reached", token = "123456789:AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA")
"""


def run(rerun, text, replications=None, **options):
    study = simstudy.load(write(Path("design.R"), text))
    return rerun(study, replications, **{"seed": None} | options)


def test_a_script_runs_unchanged(simdesign, rerun, quick, capsys):
    study = simstudy.load(write(quick / "design.R", SCRIPT))
    said = capsys.readouterr().err
    assert "not used: parallel (--workers and --cluster say where it runs); beep." in said
    assert "sample.size as sample_size, method as method_" in said
    results = rerun(study, None, seed=None)[0]
    assert results.seed == 11
    assert 'token = "..."' in results.provenance[0]["source"]["design.R"]
    summary = results.summary.squeeze("method")
    np.testing.assert_array_equal(summary["rows"], [[200, np.nan], [100, 50]])
    np.testing.assert_array_equal(summary["rows_mcse"], [[0, np.nan], [0, 0]])
    means = results.replications["m"].squeeze("method").load()
    np.testing.assert_allclose(summary["bias"], means.mean("replication") - summary["centre"])
    exact_se = means.std("replication", ddof=1) / np.sqrt(summary["rows"])
    np.testing.assert_allclose(summary["bias_mcse"], exact_se, rtol=0.2)  # 4 of its own SEs.
    # Summarise gets the very object that `prepare` gave the replications.
    assert abs(summary["bias"] - [0, 10]).max() < 0.15


PLAIN = """
Generate <- function(condition, fixed_objects) rnorm(condition$n)
Analyse <- function(condition, dat, fixed_objects) c(m = mean(dat))
Summarise <- function(condition, results, fixed_objects) c(rows = nrow(results))
SimDesign::runSimulation(data.frame(n = c(2, 4)), c(6, 3), Generate, Analyse, Summarise, seed = 1)
"""


def test_new_rows_and_a_new_summarise_recompute_nothing(stand_in, rerun):
    run(rerun, PLAIN)
    wider = PLAIN.replace("c(2, 4)", "c(2, 3, 4)").replace("c(6, 3)", "c(6, 5, 3)")
    results, computed, _ = run(rerun, wider.replace("rows =", "count ="))
    assert computed == 5
    assert results.summary["count"].squeeze().to_series().to_dict() == {2: 6, 3: 5, 4: 3}


def test_no_search_aims_at_a_value_of_summarise(stand_in, here):
    study = simstudy.load(write(here / "design.R", PLAIN))
    with pytest.raises(InputError, match="cannot aim at a value of Summarise"):
        study.run(mcse={"rows": 0.1})
    with pytest.raises(InputError, match="cannot search a SimDesign script"):
        study.solve("n", between=(2, 9), measure="rows", target=3)


def test_a_generate_that_hangs_in_the_pilot_is_stopped(stand_in, rerun):
    hangs = 'if (file.exists("hung")) 1 else { file.create("hung"); Sys.sleep(600) }'
    results = run(rerun, PLAIN.replace("rnorm(condition$n)", hangs), timeout=1.5)[0]
    assert results.failures["error"].tolist() == ["Timeout"]


@pytest.mark.parametrize(
    ("ending", "goes_on", "calls_again"),
    [
        ("res <- SimDesign::CALL", False, False),
        ("res <- CALL; print(res)", True, False),
        ("system.time({res <- CALL; print(res)})", True, False),
        ("pilot <- CALL; res <- CALL", True, True),
        ("for (k in 1:2) res <- CALL", True, True),
        ("one <- function(k) CALL; both <- function() lapply(1:2, one); both()", True, True),
    ],
)
def test_what_is_not_run_is_said(stand_in, here, capsys, ending, goes_on, calls_again):
    call = "runSimulation(replications = 2, analyse = mean)"
    simstudy.load(write(here / "design.R", "library(SimDesign)\n" + ending.replace("CALL", call)))
    said = capsys.readouterr().err
    assert ("from line 2, and no further" in said) == goes_on
    assert ("Only that call is this study" in said) == calls_again


# Summarise is the judge: it compares what it gets with what SimDesign's own stacking would give.
SHAPES = """
library(SimDesign)
made <- function(kind, k) switch(kind,
  number = k / 2,
  flags = c(a = k > 2, b = TRUE),
  gaps = c(a = NA, b = NaN, c = k),
  matrix = matrix(k * 1:4, 2, dimnames = list(NULL, c("p", "q"))),
  row = data.frame(k = k, word = letters[k], size = factor("big", c("small", "big"))),
  frame = data.frame(x = k + 0:1, word = c("\\u00e9", letters[k])),
  list = list(a = k, b = list(layout = diag(k), none = NULL), when = as.Date("2020-01-01")),
  long = list(k * seq_len(1500))
)
runSimulation(
  createDesign(kind = c("number", "flags", "gaps", "matrix", "row", "frame", "list", "long")), 4,
  analyse = function(condition, dat, fixed_objects) made(condition$kind, condition$REPLICATION),
  summarise = function(condition, results, fixed_objects) {
    expected <- SimDesign:::stackResults(lapply(1:4, made, kind = condition$kind))
    table <- rbind(a = c(x = 1, y = 2), b = 3:4)
    list(same = identical(results, expected), table = table, note = "a")
  },
  control = list(include_replication_index = TRUE, allow_na = TRUE, allow_nan = TRUE)
)
"""


def test_summarise_gets_whatever_analyse_returned(simdesign, rerun):
    results, _, said = run(rerun, SHAPES)
    summary = results.summary
    assert summary["same"].squeeze().to_series().to_dict() == dict.fromkeys(
        summary["kind"].values, 1
    )
    assert (summary["table.b.x"] == 3).all()
    assert "no numbers: note" in said


LISTS = """
library(SimDesign)
set.seed(5)
Design <- createDesign(shape = c("low", "high"), sizes = list(c(1, 2), c(3, 4)))
low <- function(condition, fixed_objects) { GenerateIf(shape == "low", condition); runif(1) }
high <- function(condition, fixed_objects) { GenerateIf(shape == "high", condition); 5 + runif(1) }
always <- function(condition, dat, fixed_objects) {
  if (dat %% 1 < 0.2) stop("too small")
  c(x = if (dat %% 1 > 0.8) NA else dat, total = sum(condition$sizes[[1]]))
}
sometimes <- function(condition, dat, fixed_objects) {
  AnalyseIf(shape == "high", condition)
  set.seed(1)
  c(x = dat - 5)
}
SimDesign::runSimulation(expandDesign(Design, 2), 15, list(low, high),
                         list(a = always, b = sometimes), packages = "splines")
"""


def test_lists_of_functions_and_failures_that_are_not_redrawn(simdesign, rerun, rscript):
    results, computed, said = run(rerun, LISTS)
    assert (computed, results.seed) == (120, 5)
    assert "recorded and not redrawn" in said
    assert "Warning" not in said
    messages = {each.split(".")[0] for each in results.failures["message"]}
    assert messages == {"too small", "Analyse returned NA or NaN for a"}
    found = results.replications.squeeze("method").load()
    assert found["b.x"].sel(shape="low").isnull().all()
    high = found.sel(shape="high", sizes="c(3, 4)")
    np.testing.assert_allclose(high["b.x"], high["a.x"] - 5)
    assert high["a.total"].max() == 7

    k = int(high["a.x"].argmax("replication"))
    study = simstudy.load("design.R")
    replayed = study.replay(replication=k, shape="high", sizes="c(3, 4)", out="out", debug=True)
    assert replayed["Generate"] == high["a.x"][k]
    code = 'load("out/replay.RData"); cat(sprintf("%.17g", c(dat, again()[["a.x"]])))'
    printed = subprocess.check_output([rscript, "-e", code], text=True)
    assert list(map(float, printed.split())) == [replayed["Generate"]] * 2


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("rnorm(condition$n)", "{ set.seed(1); rnorm(2) }", '"Generate" seeds itself'),
        ("nrow(results)", "nrow(result)", r"(?s)Summarise fails at.*'result' not found"),
        ("SimDesign::runSimulation", "quit(); list", "remove any quit"),
    ],
)
def test_mistakes_are_named(stand_in, rerun, old, new, message):
    with pytest.raises(InputError, match=message):
        run(rerun, PLAIN.replace(old, new), 3)[0].summary  # noqa: B018
