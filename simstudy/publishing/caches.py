"""Keep Python and Numba from leaving their caches beside a study that is only being looked at."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from simstudy.scratch import scratch_folder
from simstudy.store.store import Store

_NUMBA = "NUMBA_CACHE_DIR"


@contextmanager
def leaving_no_caches(store: Store) -> Iterator[None]:
    """For longer than the loading, as a fingerprint imports the modules that functions would."""
    sources = (text for record in store.records for text in record.source.values())
    with ExitStack() as undoing:
        undoing.callback(setattr, sys, "dont_write_bytecode", sys.dont_write_bytecode)
        sys.dont_write_bytecode = True
        # Only where it is needed, since our own kernels are then compiled anew too.
        if _NUMBA not in os.environ and any("numba" in text for text in sources):
            from numba.core.config import reload_config

            undoing.callback(reload_config)
            os.environ[_NUMBA] = str(undoing.enter_context(scratch_folder()))
            undoing.callback(os.environ.pop, _NUMBA)
            reload_config()
        yield
