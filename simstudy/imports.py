"""Import large libraries in less time."""

import gc
from importlib import import_module

from simstudy import interrupts


def import_quickly(*modules: str) -> None:
    """Import without collecting garbage, which takes a fifth of the time and finds next to none."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        # A library that is half imported stays broken, for as long as a notebook is open.
        with interrupts.deferred():
            for name in modules:
                import_module(name)
    finally:
        if was_enabled:
            # This puts the new objects in the oldest generation, with no pass over them.
            gc.freeze()
            gc.unfreeze()
            gc.enable()
