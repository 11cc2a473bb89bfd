"""R functions as steps and methods."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest

from simstudy import InputError, Study, r
from simstudy.design.foreign import close_all
from tests.r.support import study_of, values
from tests.support import alive, assert_same, cli, started, wait_for, write

pytestmark = pytest.mark.usefixtures("bare_r")

MIXED = """
offset <- rnorm(1)  # With no seed.
cat("loaded\\n", file = "loads.log", append = TRUE)
pairs <- function(n, lambda = 2, error.sd = sqrt(lambda)) {
  x <- rnorm(n)
  data.frame(x = x, y = offset + lambda * x + rnorm(n, sd = error.sd))
}
model <- function(pairs) lm(y ~ x, pairs)
slope <- function(model) {
  cat("noise", readLines("stdin"))
  closeAllConnections()
  list(estimate = coef(model)[2], both = unname(coef(model)))
}
boot <- function(pairs) c(estimate = mean(sample(pairs$y, replace = TRUE)))
"""


def r_children():
    return [each for each in alive(psutil.Process().children(True)) if each.name() == "R"]


def test_r_and_python_share_data_at_any_number_of_workers(rerun, quick):
    study = study_of(MIXED, ["pairs", "model"], ["boot"], {"n": [5, 8]})
    study.method(r.function("model.R", "slope"), dims={"both": "term"})
    study.method(lambda pairs: {"estimate": np.polyfit(pairs.x, pairs.y, 1)[0]}, name="numpy")
    here, _, said = rerun(study)
    assert "Warning" not in said
    assert not r_children()
    np.testing.assert_allclose(values(here, "estimate", "slope"), values(here, "estimate", "numpy"))
    assert len(np.unique(values(here, "estimate", "boot"))) == 40
    assert here.provenance[0]["versions"]["R"][0].isdigit()
    assert_same(here, rerun(study, out="two", workers=None)[0])
    assert (quick / "loads.log").read_text() == "loaded\n"
    assert not r_children()


def test_arguments_are_filled_by_name_and_defaults_are_defaults(rerun):
    script = """
    echo <- function(n.obs, lambda = 2L, spread = 10 * n.obs, shift = -n.obs,
                     kind = c("a", "b"), ...) {
      c(n = n.obs, whole = is.integer(lambda), spread = spread, shift = shift,
        first = match.arg(kind) == "a")
    }"""
    results = rerun(study_of(script, [], ["echo"], {"n_obs": [3], "shift": [7]}), 1)[0]
    found = {name: each.item() for name, each in results.replications.load().items()}
    assert found == {"n": 3, "whole": 1, "spread": 30, "shift_output": 7, "first": 1}


def test_the_users_functions_are_compiled_as_usual(here):
    script = "top <- compiler::enableJIT(-1); levels <- function() c(top, compiler::enableJIT(-1))"
    assert r.function(write(here / "model.R", script), "levels")().tolist() == [3, 3]
    close_all()


def test_a_crash_prints_the_users_calls_and_little_of_ours(here, capfd):
    script = write(here / "model.R", "crash <- function() tools::pskill(Sys.getpid(), 11L)")
    code = f"import simstudy; simstudy.r.function({script.name!r}, 'crash')()"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode
    printed = capfd.readouterr().err
    assert "crash()" in printed
    assert "as_json" not in printed


def test_an_outline_leaves_out_rounding_but_not_an_edit(here):
    def digests(nodes, tolerance="0.001"):
        write(here / "nodes.txt", nodes)
        script = f"""
        nodes <- scan("nodes.txt", quiet = TRUE)
        tolerance <- {tolerance}
        f <- function() sum(nodes) + tolerance
        """
        function = r.function(write(here / "model.R", script), "f")
        return function.parts, function.outlines

    exact, outline = digests("0.3 1 123456789012")
    rounded_exact, rounded_outline = digests("0.30000000000000004 0.9999999999999999 123456789012")
    assert rounded_exact != exact
    assert rounded_outline == outline
    assert digests("0.3000001 1 123456789012")[1] != outline
    assert digests("0.3 1 123456789013")[1] != outline
    assert digests("0.3 1 123456789012", "0.00100000000001")[1] != outline


def test_errors_warnings_and_crashes_are_data(rerun):
    script = """
    draw <- function() structure(runif(1), made = function() 1)
    inner <- function(x) log(-x) + "a"
    fails <- function(draw, replication) {
      if (replication == 1) inner(draw)
      if (replication == 2) warning("one is ", "odd")
      if (replication == 3) tools::pskill(Sys.getpid(), tools::SIGKILL)
      if (replication == 4) quit(status = 7)
      if (replication == 5) Sys.sleep(600)
      if (replication == 6) return(1)
      c(x = draw[[1]])
    }
    sound <- function(draw) c(x = draw[[1]])
    """
    results = rerun(study_of(script, ["draw"], ["fails", "sound"]), 9, timeout=2)[0]
    failures = results.failures.set_index("replication")
    assert set(failures["method"]) == {"fails"}
    kinds = {1: "RError", 3: "Crash", 4: "Crash", 5: "Timeout", 6: "OutputError"}
    assert failures["error"].to_dict() == kinds
    assert "inner(draw)  at model.R, line 5" in failures["traceback"][1]
    assert "exit status 7" in failures["message"][4]
    assert results.warnings["warning"].tolist()[-1] == "RWarning: one is odd"
    ours, sound = values(results, "x", "fails"), values(results, "x", "sound")
    assert np.isfinite(sound).all()
    assert (ours[[0, 2, 7, 8]] == sound[[0, 2, 7, 8]]).all()


def test_no_call_sees_what_another_has_changed(rerun):
    script = """
    options(warn = 2)
    RNGkind("L'Ecuyer-CMRG")
    truth <- 0
    cache <- new.env()
    boxed <- function() {
      box <- new.env()
      truth <<- box$x <- runif(1)
      box
    }
    vandal <- function(boxed) {
      boxed$x <- cache$y <- truth <<- 99
      options(contrasts = c("contr.sum", "contr.poly"), own = TRUE)
      RNGkind("Wichmann-Hill")
      c(x = 1)
    }
    witness <- function(boxed) {
      c(x = boxed$x, truth = truth, clean = is.null(cache$y) && is.null(getOption("own")) &&
        getOption("contrasts")[[1]] == "contr.treatment" && RNGkind()[1] == "L'Ecuyer-CMRG" &&
        inherits(try(as.numeric("a"), silent = TRUE), "try-error"))
    }"""
    results = rerun(study_of(script, ["boxed"], ["vandal", "witness"]), 6)[0]
    drawn = values(results, "x", "witness")
    assert len(set(drawn)) == 6
    assert (drawn < 1).all()
    assert (values(results, "truth", "witness") == drawn).all()
    assert values(results, "clean", "witness").all()


DRAWS = """
count <- 0
constant <- function() { set.seed(1); rnorm(1) }
clock <- function() { set.seed(NULL); rnorm(1) }
counted <- function() { count <<- count + 1; set.seed(count); rnorm(1) }
plain <- function() rnorm(1)
saved <- .Random.seed
restored <- function() { .Random.seed <<- saved; rnorm(1) }
partly <- function() { x <- rnorm(1); set.seed(1); x + rnorm(1) }
own_seed <- function() sample.int(1e6, 1)
passed <- function(own_seed) { set.seed(own_seed); rnorm(1) }
estimator <- function(data) { set.seed(1); c(x = data + rnorm(1)) }
"""


def drawing(name, **options):
    study = study_of(DRAWS, ["own_seed"], ["estimator"])
    study.step(r.function("model.R", name, **options), name="data")
    return study


@pytest.mark.parametrize(
    ("name", "random", "message"),
    [
        ("constant", True, "seeds itself, so it draws the same numbers"),
        ("restored", True, "seeds itself, so it draws the same numbers"),
        ("clock", True, "seeds itself anew in each call"),
        ("counted", True, "changes count for its next call"),
        ("plain", False, "draws random numbers, but has random=False"),
    ],
)
def test_draws_that_would_repeat_are_refused(rerun, name, random, message):
    with pytest.raises(InputError, match=message):
        rerun(drawing(name, random=random))


@pytest.mark.parametrize(("name", "warns"), [("partly", True), ("passed", False)])
def test_harmless_seeds_are_allowed(rerun, name, warns):
    results, _, said = rerun(drawing(name), 5)
    assert len(set(values(results, "x", "estimator"))) == 5
    assert ("draws from a seed of its own" in said) == warns


def test_an_edit_recomputes_just_the_methods_that_it_affects(rerun, quick):
    script = """
    source("helpers.R")
    a <- function() c(x = scaled(rnorm(1)))
    b <- function() { a <- rnorm(1); c(x = a + scan("shift.txt", quiet = TRUE)) }
    """
    write(quick / "helpers.R", "scaled <- function(x) 2 * x")
    write(quick / "shift.txt", "1")
    study = study_of(script, [], ["a", "b"])
    first = values(rerun(study, 4)[0], "x", "a")
    write(quick / "helpers.R", "# Twice.\nscaled <- function(x)\n  2*x  # So.")
    assert rerun(study, 4)[1] == 0
    write(quick / "helpers.R", "scaled <- function(x) 4 * x")
    results, computed, said = rerun(study, 4)
    assert computed == 4
    assert 'Recomputing "a": scaled changed' in said
    assert (values(results, "x", "a") == 2 * first).all()
    write(quick / "shift.txt", "100")
    results, computed, said = rerun(study, 4)
    assert computed == 4
    assert (values(results, "x", "b") > 90).all()


def test_a_fingerprint_follows_names_however_they_are_reached(here):
    script = """
    K <- 1
    target <- function(x) x
    size <- function(x) UseMethod("size")
    size.default <- function(x) K
    made <- local({ inner <- 2; function() target(inner) })
    by_text <- function() do.call("target", list(1))
    by_formula <- function(d) lm(as.formula("y ~ target(x)"), d)
    by_computed <- function(kind) match.fun(paste0("tar", kind))(1)
    by_get <- function(name) get(name)
    by_dispatch <- function() size(1)
    by_default <- function(k = K) k
    shadowed <- function(K, d) { target <- d$made; do.call(rbind, list(K, target)) }
    """
    write(here / "model.R", script)

    def reached(name):
        return r.function("model.R", name).parts.keys() & {"K", "target", "size.default", "made"}

    for name in ("by_text", "by_formula"):
        assert reached(name) == {"target"}
    assert reached("made") == {"made", "target"}
    assert reached("by_computed") >= {"target"}
    assert reached("by_get") >= {"K"}
    assert reached("by_dispatch") == {"size.default", "K"}
    assert reached("by_default") == {"K"}
    assert reached("shadowed") == set()
    assert r.function("model.R", "shadowed").named_in(["y ~ target(x)"])


def test_two_scripts_share_one_r_but_not_their_names(rerun, quick):
    write(quick / "one.R", "K <- 1; options(own = 1); first <- function() function() Sys.getpid()")
    write(
        quick / "two.R",
        """K <- 2
        second <- function(first)
          c(K = K, same = first() == Sys.getpid(), own = getOption("own", 0))
        """,
    )
    study = Study("two")
    study.step(r.function("one.R", "first"))
    study.method(r.function("two.R", "second"))
    found = rerun(study, 3)[0].replications.load().mean()
    assert {name: each.item() for name, each in found.items()} == {"K": 2, "same": 1, "own": 0}


def test_replay_gives_a_console_the_call(rerun, rscript, capsys):
    study = study_of(MIXED, ["pairs"], ["boot"], {"n": [5]})
    stored = values(rerun(study, 4)[0], "estimate", "boot")[0, 3]
    replayed = study.replay(replication=3, debug=True)
    assert replayed["boot"] == {"estimate": stored}
    exported = study.export("pairs", "sets")["file"].iloc[3]
    assert pd.read_csv(Path("sets", exported))["x"][0] == pytest.approx(replayed["pairs"].x[0])
    assert "replay.RData" in capsys.readouterr().err
    code = 'load("out/replay.RData"); cat(sprintf("%.17g", c(again(), pairs$x[1])))'
    printed = subprocess.check_output([rscript, "-e", code], text=True)
    assert list(map(float, printed.split())) == [stored, replayed["pairs"].x[0]]


def test_a_worker_with_another_version_is_refused(rerun, quick, monkeypatch):
    study = study_of("m <- function() c(x = runif(1))", [], ["m"])
    write(quick / "profile.R", "getRversion <- NULL; unlockBinding('getRversion', baseenv())\n"
          "assign('getRversion', function() '3.1.0', baseenv())\n")  # fmt: skip
    monkeypatch.setenv("R_PROFILE_USER", str(quick / "profile.R"))
    with pytest.raises(InputError, match=r"has R 3\.1\.0, but this run uses R"):
        rerun(study)


def test_no_r_outlives_a_run_that_is_killed(here):
    write(here / "model.R", 'm <- function() { cat(Sys.getpid(), file = "pid"); repeat {} }')
    write(
        here / "s.py",
        """
        from simstudy import Study, r
        study = Study("s")
        study.method(r.function("model.R", "m"))
        """,
    )
    with started("run", "s.py") as client:
        pid = wait_for(lambda: (here / "pid").exists() and (here / "pid").read_text())
        busy = psutil.Process(int(pid))
        try:
            client.kill()
            wait_for(lambda: not alive([busy]), 30)
        finally:
            for each in alive([busy]):
                each.kill()


def test_mistakes_are_named(here, monkeypatch):
    write(here / "model.R", "fit <- function() 1")
    write(here / "broken.R", "x <- 1\nlibrary(absent)")
    with pytest.raises(InputError, match=r'defines no function "fitt". Did you mean "fit"'):
        r.function("model.R", "fitt")
    with pytest.raises(InputError, match=r'no R script "modle.R". Did you mean "model.R"'):
        r.function("modle.R", "fit")
    with pytest.raises(InputError, match=r"(?s)broken.R, in line 2.*no package called .absent"):
        r.function("broken.R", "fit")
    monkeypatch.delenv("SIMSTUDY_RSCRIPT", raising=False)
    assert "Install R" in cli("run", "broken.R", status=2, PATH="")
