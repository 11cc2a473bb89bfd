import subprocess
import sys

from numba.core import caching

from simstudy.irt._kernels.jit import jit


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
