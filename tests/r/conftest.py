import os
import shutil
import subprocess

import pytest

from tests.support import write

STAND_IN = {
    "DESCRIPTION": "Package: SimDesign\nVersion: 0.1\n",
    "NAMESPACE": "export(runSimulation)\n",
    "R/run.R": """
        runSimulation <- function(design, replications, generate, analyse, summarise, seed,
                                  control, prepare) {
          stop("The call was not caught.")
        }
        """,
}


@pytest.fixture(autouse=True, scope="session")
def rscript():
    if not (found := shutil.which(os.environ.get("SIMSTUDY_RSCRIPT") or "Rscript")):
        pytest.skip("needs R: put Rscript on the PATH, or name it in SIMSTUDY_RSCRIPT")
    return found


@pytest.fixture(scope="session")
def simdesign(rscript):
    if subprocess.run([rscript, "-e", "find.package('SimDesign')"], capture_output=True).returncode:
        pytest.skip("needs R's package SimDesign")


@pytest.fixture(autouse=True)
def small_pages(monkeypatch):
    """Large ones repay only a longer run. The manual's tests use them."""
    monkeypatch.setenv("GLIBC_TUNABLES", "")


@pytest.fixture
def bare_r(monkeypatch):
    """R starts in half the time without its other default packages."""
    monkeypatch.setenv("R_DEFAULT_PACKAGES", "utils,stats")


@pytest.fixture
def stand_in(bare_r, library_with_a_stand_in, monkeypatch):
    """A SimDesign with only a runSimulation to catch. The real one takes half a second to load."""
    monkeypatch.setenv("R_LIBS", str(library_with_a_stand_in))


@pytest.fixture(scope="session")
def library_with_a_stand_in(rscript, tmp_path_factory):
    library, source = tmp_path_factory.mktemp("library"), tmp_path_factory.mktemp("source")
    for name, text in STAND_IN.items():
        write(source / name, text)
    code = """utils::install.packages(commandArgs(TRUE)[1], commandArgs(TRUE)[2], repos = NULL,
        type = "source", INSTALL_opts = c("--no-test-load", "--no-byte-compile", "--no-docs"))"""
    subprocess.run([rscript, "-e", " ".join(code.split()), source, library], check=True)
    return library


@pytest.fixture
def no_figures(monkeypatch):
    monkeypatch.setattr("simstudy.report.outputs._draw", lambda *_: [])
