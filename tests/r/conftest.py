import os
import shutil
import subprocess

import pytest


@pytest.fixture(autouse=True, scope="session")
def rscript():
    if not (found := shutil.which(os.environ.get("SIMSTUDY_RSCRIPT") or "Rscript")):
        pytest.skip("needs R: put Rscript on the PATH, or name it in SIMSTUDY_RSCRIPT")
    return found


@pytest.fixture(scope="session")
def simdesign(rscript):
    if subprocess.run([rscript, "-e", "find.package('SimDesign')"], capture_output=True).returncode:
        pytest.skip("needs R's package SimDesign")
