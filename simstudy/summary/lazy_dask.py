"""Keep xarray from importing Dask and SciPy, which takes as long as a small study does.

xarray imports them as it makes its first array, only to ask whether that is one of Dask's. Nothing
can be until Dask has been imported, so until then we give it that answer.
"""

import sys
from functools import cache
from importlib import import_module
from typing import Any


@cache
def defer_dask() -> None:
    import_module("xarray")
    # These functions are not public. Should xarray move, drop or change one, a run is slower and no
    # different.
    variable, utils = _names_in("xarray.core.variable"), _names_in("xarray.namedarray.utils")
    if array_type := variable.get("array_type"):

        def array_type_if_imported(*arguments: Any, **keywords: Any) -> Any:
            if arguments == ("dask",) and "dask.array" not in sys.modules:
                return ()
            return array_type(*arguments, **keywords)

        variable["array_type"] = array_type_if_imported

    if is_collection := utils.get("is_dask_collection"):

        def is_collection_if_imported(*arguments: Any, **keywords: Any) -> Any:
            return "dask" in sys.modules and is_collection(*arguments, **keywords)

        utils["is_dask_collection"] = is_collection_if_imported


def _names_in(module: str) -> dict[str, Any]:
    return vars(sys.modules[module]) if module in sys.modules else {}
