"""Monte Carlo simulation studies: a grid of conditions in, paper tables out."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from simstudy.errors import InputError, UnfinishedError
from simstudy.version import VERSION as __version__

if TYPE_CHECKING:
    from simstudy import measures, r
    from simstudy.applied.calibration.analysis import fit
    from simstudy.applied.consistency.analysis import analyse_consistency
    from simstudy.applied.subscores.analysis import analyse_subscores
    from simstudy.folders import clean, merge
    from simstudy.frames import summarise
    from simstudy.loading import load
    from simstudy.publishing.archiving import archive
    from simstudy.publishing.verifying import verify
    from simstudy.results import Results, open
    from simstudy.study import Study

__all__ = [
    "InputError",
    "Results",
    "Study",
    "UnfinishedError",
    "__version__",
    "analyse_consistency",
    "analyse_subscores",
    "archive",
    "clean",
    "fit",
    "load",
    "measures",
    "merge",
    "open",
    "r",
    "summarise",
    "verify",
]

# Imported on first use, so that `import simstudy` and `simstudy --help` start at once.
_HOMES = {
    "Results": "results",
    "Study": "study",
    "analyse_consistency": "applied.consistency.analysis",
    "analyse_subscores": "applied.subscores.analysis",
    "archive": "publishing.archiving",
    "clean": "folders",
    "fit": "applied.calibration.analysis",
    "load": "loading",
    "merge": "folders",
    "open": "results",
    "summarise": "frames",
    "verify": "publishing.verifying",
}


def __getattr__(name: str) -> Any:
    if name in ("measures", "r"):
        return import_module(f"simstudy.{name}")
    if name in _HOMES:
        return getattr(import_module(f"simstudy.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'simstudy' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
