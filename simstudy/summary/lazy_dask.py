"""Keep xarray from importing dask.array and SciPy, which takes as long as a small study does.

xarray imports them as it makes its first array, only to ask whether that is one of Dask's. Nothing
can be until dask.array has been imported, so until then we give it that answer.
"""

import sys
from functools import cache
from typing import Any

from xarray.core import variable


@cache
def defer_dask_array() -> None:
    # The function is not public. Should xarray drop it, a run is slower and no different.
    if (array_type := getattr(variable, "array_type", None)) is None:
        return

    def array_type_if_imported(library: str) -> Any:
        if library == "dask" and "dask.array" not in sys.modules:
            return ()
        return array_type(library)

    vars(variable)["array_type"] = array_type_if_imported
