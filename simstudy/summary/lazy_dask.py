"""Keep xarray from importing Dask and SciPy, which takes as long as a small study does.

xarray imports them as it makes its first array, only to ask whether that is one of Dask's. Nothing
can be until Dask has been imported, so until then we give it that answer.
"""

import sys
from functools import cache
from typing import Any

from xarray.core import variable
from xarray.namedarray import utils


@cache
def defer_dask() -> None:
    # These functions are not public. Should xarray drop one, a run is slower and no different.
    if array_type := vars(variable).get("array_type"):

        def array_type_if_imported(library: str) -> Any:
            if library == "dask" and "dask.array" not in sys.modules:
                return ()
            return array_type(library)

        vars(variable)["array_type"] = array_type_if_imported

    if is_collection := vars(utils).get("is_dask_collection"):
        vars(utils)["is_dask_collection"] = lambda x: "dask" in sys.modules and is_collection(x)
