"""The search path, options and variables that an R call finds, and may change."""

import subprocess

import numpy as np
import pytest

from tests.r.support import study_of, values

pytestmark = pytest.mark.usefixtures("bare_r")

SHIFTS = {
    "attach(list(own = 1), warn.conflicts = FALSE)": 'exists("own")',
    "attach(list(own = 1), pos = length(search()))": 'exists("own")',
    "library(tools)": 'exists("file_ext")',
    'sapply("splines", require, character.only = TRUE)': 'exists("bs")',
    'detach("package:stats")': '!exists("rnorm")',
    'Sys.setenv(OWN = "1")': 'Sys.getenv("OWN") == "1"',
    'Sys.unsetenv("KEPT")': 'Sys.getenv("KEPT") != "yes"',
    'Sys.setlocale("LC_COLLATE", "C.UTF-8")': 'Sys.getlocale("LC_COLLATE") != "C"',
    "options(own = 1)": '!is.null(getOption("own"))',
}


def test_a_call_changes_its_surroundings_for_no_other_call(rerun):
    script = """Sys.setenv(KEPT = "yes"); Sys.setlocale("LC_COLLATE", "C")
        coin <- function() runif(1) < 0.5
        reference <- function(coin) c(x = coin)"""
    for k, (change, sign) in enumerate(SHIFTS.items()):
        script += f"\nm{k} <- function(coin) {{ if (coin) {change}; c(x = {sign}) }}"
    methods = [f"m{k}" for k in range(len(SHIFTS))]
    results = rerun(study_of(script, ["coin"], ["reference", *methods]), 12)[0]
    coins = values(results, "x", "reference")
    assert 0 < coins.mean() < 1
    for method, change in zip(methods, SHIFTS, strict=True):
        np.testing.assert_array_equal(values(results, "x", method), coins, change)


def test_the_readers_of_a_value_share_its_surroundings(rerun):
    script = """
    set_up <- function() { library(tools); options(own = 2); Sys.setenv(OWN = "3"); runif(1) }
    passed_on <- function(set_up) set_up
    found <- function() exists("file_ext") + getOption("own", 0) + nchar(Sys.getenv("OWN"))
    reader <- function(passed_on) c(x = found())
    stranger <- function() c(x = found() + 0 * runif(1))
    """
    results = rerun(study_of(script, ["set_up", "passed_on"], ["reader", "stranger"]), 4)[0]
    assert values(results, "x", "reader").tolist() == [4] * 4
    assert values(results, "x", "stranger").tolist() == [0] * 4


@pytest.mark.parametrize("random", [True, False])
def test_a_call_finds_r_as_all_the_steps_behind_it_left_it(rerun, random):
    script = """
    mu <- 0
    set_up <- function() { mu <<- 5; options(own = 2); library(tools); 1 }
    undone <- function(set_up) { mu <<- 0; options(own = NULL); 1 }
    found <- function() c(x = mu + getOption("own", 0) + exists("file_ext"))
    through_python <- function(copied) found()
    after_both <- function(undone, set_up) found()
    """
    study = study_of(script, ["set_up", "undone"], ["through_python", "after_both"], random=random)
    study.step(lambda rng, set_up: set_up + rng.random(), name="copied")
    results = rerun(study, 3)[0]
    assert values(results, "x", "through_python").tolist() == [8] * 3
    assert values(results, "x", "after_both").tolist() == [1] * 3


def test_the_search_path_is_as_r_has_it(rscript, simdesign, rerun):
    script = """
    library(dplyr, exclude = "lag")
    library(tools, include.only = "file_ext")
    attach(list(mu = 5), name = "top")
    low <- function() { library(splines, pos = "package:base"); runif(1) }
    excluded <- function() c(x = lag(1:5, 1)[[3]] + exists("toTitleCase") + exists("file_ext"))
    inner <- function() { attach(list(mu = 9), warn.conflicts = FALSE); c(x = mu) }
    outer <- function() c(x = mu)
    detached <- function() { detach("top"); c(x = exists("mu") + 0) }
    placed <- function(low) c(x = length(search()) - match("package:splines", search()))
    """
    calls = {name: f"{name}()" for name in ("excluded", "inner", "outer", "detached")}
    calls["placed"] = "{ low(); placed() }"
    results = rerun(study_of(script, ["low"], calls), 3)[0]
    for name, call in calls.items():
        code = f"source('model.R'); cat({call})"
        expected = float(subprocess.check_output([rscript, "-e", code]))
        assert values(results, "x", name).tolist() == [expected] * 3, name


def test_a_package_masks_names_only_where_it_is_attached(simdesign, rerun):
    script = """
    shifts <- function() c(x = lag(1:3, 1)[[2]] == 1 + 0 * runif(1))
    plain <- function() shifts()
    """
    assert not values(rerun(study_of(script, (), ["plain"]), 4)[0], "x", "plain").any()
    script += "tidy <- function() { library(dplyr); shifts() }"
    results, computed, _ = rerun(study_of(script, (), ["plain", "tidy"]), 6)
    assert computed == 2 + 6
    assert not values(results, "x", "plain").any()
    assert values(results, "x", "tidy").all()
