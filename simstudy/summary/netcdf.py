"""Read and write summary.nc, without letting HDF5 touch the disk.

HDF5 locks its files, which some network file systems refuse, and it crashes the process if the
disk fills while it writes. So it works in memory, and Python moves the bytes.
"""

import io
from pathlib import Path

import xarray as xr
from xarray.backends import H5NetCDFStore
from xarray.backends.locks import HDF5_LOCK

from simstudy.atomic import replacing


def write_netcdf(dataset: xr.Dataset, path: Path) -> None:
    # `to_netcdf` would import Dask's scheduler, and with a client open, ask it for a lock.
    with H5NetCDFStore.open(contents := io.BytesIO(), "w", lock=HDF5_LOCK) as file:
        dataset.dump_to_store(file)
    with replacing(path) as partial:
        partial.write_bytes(contents.getbuffer())


def read_netcdf(path: Path) -> xr.Dataset:
    return xr.load_dataset(io.BytesIO(path.read_bytes()), engine="h5netcdf").drop_encoding()
