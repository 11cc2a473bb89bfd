import pickle
import runpy
import shutil
import subprocess
import sys

import numba
import pytest
from numba.core import caching

from simstudy.irt._kernels import jit as jit_module
from simstudy.irt._kernels.jit import jit

FILES = {
    # Like the lanes, this is no kernel, and yet goes into the machine code of kernels.
    "kernels/tool.py": """
from numba.extending import register_jitable

@register_jitable
def tool(x):
    return x + 3
""",
    "constants.py": "OFFSET = 100",
    "inner.py": """
from kernels.jit import jit
from constants import OFFSET

@jit
def inner():
    return OFFSET + 1000
""",
    "outer.py": """
from kernels.jit import jit
from kernels.tool import tool
from inner import inner

@jit
def outer(x):
    return tool(x) + inner()

print(outer(5), len(outer.stats.cache_hits))
""",
}


def edit(path, old, new):
    text = path.read_text(encoding="utf-8")
    assert old in text
    path.write_text(text.replace(old, new), encoding="utf-8")


@pytest.fixture
def project(here, monkeypatch):
    """Kernels in several files, on a copy of the package's own `jit`."""
    (here / "kernels").mkdir()
    shutil.copy(jit_module.__file__, here / "kernels")
    for name, text in (FILES | {"kernels/__init__.py": ""}).items():
        (here / name).write_text(text, encoding="utf-8")
    monkeypatch.syspath_prepend(here)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    return here


def run(project):
    """The kernel's answer when every file is imported anew, and whether it came from the cache."""
    for name in ("inner", "constants", "kernels", "kernels.jit", "kernels.tool"):
        sys.modules.pop(name, None)
    outer = runpy.run_path(str(project / "outer.py"), run_name="__main__")["outer"]
    return outer(5), bool(outer.stats.cache_hits)


def test_no_edit_runs_on_an_old_cache(project):
    assert run(project) == (1108, False)
    assert subprocess.check_output([sys.executable, "-B", "outer.py"]).split() == [b"1108", b"1"]
    assert run(project) == (1108, True)
    edit(project / "kernels" / "tool.py", "x + 3", "x - 3")
    assert run(project) == (1102, False)
    edit(project / "inner.py", "1000", "2000")
    assert run(project) == (2102, False)
    edit(project / "constants.py", "100", "200")
    assert run(project) == (2202, False)


def test_a_cache_from_a_version_with_other_modules_does_no_harm(project):
    """0.1.0 left indexes under Numba's own names, which refer to simstudy.irt.lanes."""
    index = project / "__pycache__" / "outer.outer-6.py{}{}.nbi".format(*sys.version_info)
    index.parent.mkdir()
    index.write_bytes(pickle.dumps(numba.__version__) + b"csimstudy.irt.lanes\n_Lanes\n.")
    assert run(project) == (1108, False)

    # Numba's own cache does trip over that file.
    edit(project / "outer.py", "@jit", "@__import__('numba').njit(cache=True)")
    with pytest.raises(ModuleNotFoundError, match=r"simstudy\.irt\.lanes"):
        run(project)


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
