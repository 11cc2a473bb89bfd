import errno
import subprocess
import sys

import pytest
import xarray as xr

from simstudy.summary.netcdf import read_netcdf, write_netcdf

fcntl = pytest.importorskip("fcntl")

# A limit on the size of files makes a write fail midway, as a full disk does.
WITH_NO_ROOM = """
import pathlib, resource, sys
import numpy as np, xarray as xr
from simstudy.summary.lazy_dask import defer_dask
from simstudy.summary.netcdf import write_netcdf

defer_dask()
resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
try:
    write_netcdf(xr.Dataset({k: ("i", np.arange(5e3)) for k in "abc"}), pathlib.Path(sys.argv[1]))
except OSError as error:
    print(error.errno)
"""


def test_a_full_disk_gives_a_plain_error_and_keeps_the_old_file(summary, tmp_path):
    summary = summary[["bias"]]
    write_netcdf(summary, path := tmp_path / "summary.nc")
    done = subprocess.run(
        [sys.executable, "-B", "-c", WITH_NO_ROOM, path],
        capture_output=True,
        text=True,
        check=False,
    )
    assert (done.returncode, done.stdout.strip(), done.stderr) == (0, str(errno.EFBIG), "")
    assert list(tmp_path.iterdir()) == [path]
    xr.testing.assert_identical(xr.load_dataset(path), summary)


def test_a_file_that_cannot_be_locked_is_read(summary, tmp_path):
    summary = summary[["bias"]]
    write_netcdf(summary, path := tmp_path / "summary.nc")
    with path.open("rb") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        xr.testing.assert_identical(read_netcdf(path), summary)
