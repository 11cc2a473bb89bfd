"""What the Summarise of a SimDesign script finds: results, packages and variables."""

from pathlib import Path

import pytest

import simstudy
from simstudy import InputError
from tests.support import write

pytestmark = pytest.mark.usefixtures("stand_in")

SCRIPT = """
{top}
Analyse <- function(condition, dat, fixed_objects) {{ k <- condition$REPLICATION; {analyse} }}
Summarise <- function(condition, results, fixed_objects) {{ {summarise} }}
SimDesign::runSimulation(data.frame(n = 1:2), 4, analyse = Analyse, summarise = Summarise, seed = 1,
  control = list(include_replication_index = TRUE){more})
"""


@pytest.fixture
def summarised(rerun):
    def run(top="", analyse="c(k = k)", summarise="c(x = 1)", more=""):
        text = SCRIPT.format(top=top, analyse=analyse, summarise=summarise, more=more)
        results, _, run.said = rerun(simstudy.load(write(Path("design.R"), text)), None)
        return results.summary["x"].to_numpy().ravel().tolist()

    return run


def test_it_has_the_packages_and_options_that_the_replications_left(summarised):
    found = summarised(
        top='unused <- function() library(grid); wanted <- c("tools", "splines")',
        analyse="""if (FALSE) library(grid); before <- exists("bs") + exists("detectCores")
            lapply(wanted, require, character.only = TRUE); options(own = condition$n)
            c(before = before)""",
        summarise="""is_right <- identical(search()[2:3], c("package:splines", "package:tools"))
            library(parallel); n_wrong <- sum(results$before) + exists("gpar")
            c(x = 100 * n_wrong + 10 * is_right + getOption("own"))""",
    )
    assert found == [11, 12]


@pytest.mark.parametrize(
    ("top", "analyse", "summarise"),
    [
        ("own <- 0", "own <<- condition$n", "c(x = own)"),
        ("own <- 0L", "if (k == 2) { own <<- own + 1; stop() }", "x <- own; own <<- 0; c(x = x)"),
        ("own <- new.env(); own$n <- 0", "if (k == 2) own$n <- own$n + 1", "c(x = own$n)"),
        ("own <- 0", 'assign("own", 7, globalenv())', "c(x = own)"),
        ("own <- 1", "NULL", "if (condition$n == 1) own <<- 5; c(x = own)"),
        ("own <- NULL", "NULL", "if (is.null(own)) own <<- condition$n; c(x = own)"),
        ("own <- 0", "NULL", "own <<- own + 1; c(x = own)"),
    ],
)
def test_a_variable_that_other_calls_change_is_refused(summarised, top, analyse, summarise):
    with pytest.raises(InputError, match="Summarise reads own, which other calls change"):
        summarised(top, f"{analyse}; c(k = k)", summarise)


def test_a_variable_that_only_the_replications_define_is_named(summarised):
    with pytest.raises(InputError, match="needs own, which only the replications define"):
        summarised(analyse='assign("own", 7, globalenv()); c(k = k)', summarise="c(x = own)")


def test_caches_logs_and_what_prepare_assigns_are_allowed(summarised):
    found = summarised(
        top="""cache <- last <- log <- NULL; mu <- w <- 0
            truth <- function(n) { if (!isTRUE(cache[n] > 0)) cache[n] <<- 10 * n; cache[n] }""",
        analyse="last <<- k; w <- 0; (function() w <<- 1)(); c(k = truth(condition$n) + mu)",
        summarise="""log <<- c(log, 1); last <<- 3
            c(x = truth(condition$n) + mu + w + last)""",
        more=", prepare = function(condition, fixed_objects) mu <<- 100",
    )
    assert found == [113, 123]


@pytest.mark.parametrize(
    ("analyse", "expected", "way"),
    [
        ("c(best = c(a = 1, b = 3)[k %% 2 + 1], m = 0)", 2, "position"),
        ("if (k %% 2) c(a = 1, b = 10) else c(b = 30, a = 3)", 2, "name"),
        ("if (k %% 2) c(a = 1, b = 10) else c(b = 30)", 1, "name"),
    ],
)
def test_names_that_vary_are_lined_up(summarised, analyse, expected, way):
    first_column = "c(x = mean(results[, 1], na.rm = TRUE))"
    assert summarised(analyse=analyse, summarise=first_column) == [expected] * 2
    assert f"lined up by {way}" in summarised.said
