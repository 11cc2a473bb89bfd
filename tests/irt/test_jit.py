import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import pytest
from numba.core import caching

from simstudy.irt import _kernels
from simstudy.irt._kernels.jit import jit

FILES = {
    "constants.py": "OFFSET = 100",
    "inner.py": """
from kernels.jit import jit
from constants import OFFSET

@jit
def inner():
    return OFFSET + 1000
""",
    "outer.py": """
import numpy as np
from kernels.jit import jit
from kernels.lanes import load, store
from inner import inner

@jit
def outer(x):
    store(x, 0, load(x, 0) + 3.0)
    return x[0] + inner()

print(outer(np.full(64, 5.0)), len(outer.stats.cache_hits))
""",
}


def edit(path, old, new):
    text = path.read_text(encoding="utf-8")
    assert old in text
    path.write_text(text.replace(old, new), encoding="utf-8")


@pytest.fixture
def project(tmp_path):
    """Kernels in several files, on a copy of the package's own tools."""
    copy = tmp_path / "kernels"
    shutil.copytree(Path(_kernels.__file__).parent, copy, ignore=lambda *_: ["__pycache__"])
    edit(copy / "lanes.py", "simstudy.irt._kernels", "kernels")
    for name, text in FILES.items():
        (tmp_path / name).write_text(text, encoding="utf-8")
    return tmp_path


def run(project):
    """The kernel's answer in a new process, and whether it came from the cache."""
    environment = os.environ | {"NUMBA_CACHE_DIR": ""}
    printed = subprocess.check_output(
        [sys.executable, "-B", "outer.py"], cwd=project, env=environment, text=True
    )
    return tuple(map(float, printed.split()))


def test_no_edit_runs_on_an_old_cache(project):
    assert run(project) == (1108, False)
    assert run(project) == (1108, True)
    edit(project / "kernels" / "lanes.py", '"fadd"', '"fsub"')
    assert run(project) == (1102, False)
    edit(project / "inner.py", "1000", "2000")
    assert run(project) == (2102, False)
    edit(project / "constants.py", "100", "200")
    assert run(project) == (2202, False)


def test_a_cache_from_a_version_with_other_modules_does_no_harm(project):
    """0.1.0 left indexes under Numba's own names, which refer to simstudy.irt.lanes."""
    index = project / "__pycache__" / "outer.outer-7.py{}{}.nbi".format(*sys.version_info)
    index.parent.mkdir()
    index.write_bytes(pickle.dumps(numba.__version__) + b"csimstudy.irt.lanes\n_Lanes\n.")
    assert run(project) == (1108, False)

    # Numba's own cache does trip over that file.
    edit(project / "outer.py", "@jit", "@__import__('numba').njit(cache=True)")
    failed = subprocess.run([sys.executable, "outer.py"], cwd=project, capture_output=True)
    assert b"No module named 'simstudy.irt.lanes'" in failed.stderr


def test_a_kernel_runs_where_no_folder_can_hold_its_cache(monkeypatch):
    def read_only(_locator):
        raise PermissionError

    monkeypatch.setattr(caching._CacheLocator, "ensure_cache_path", read_only)
    kernel = jit(lambda x: x + 1)
    assert kernel(1) == 2
    assert kernel.stats.cache_path is None


def test_the_core_imports_no_calibration_and_nothing_heavy():
    program = "import sys, simstudy.irt; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"simstudy.irt.calibration", "scipy.stats", "pandas"}.intersection(loaded)
