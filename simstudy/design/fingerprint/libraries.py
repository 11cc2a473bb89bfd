"""The versions of the libraries that a study uses."""

import platform
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from importlib import metadata

from simstudy.design.fingerprint.reach import is_installed
from simstudy.version import VERSION


def library_versions(packages: Iterable[str]) -> dict[str, str]:
    """The versions of Python, simstudy, NumPy and the given imported packages."""
    versions = {"python": platform.python_version(), "simstudy": VERSION}
    for name in sorted({"numpy", *packages} - sys.stdlib_module_names - versions.keys()):
        if (version := version_of(name)) is not None:
            versions[name] = version
    return versions


def version_of(package: str) -> str | None:
    """The version of the distribution that installed a package; with none, its `__version__`."""
    with suppress(metadata.PackageNotFoundError):
        return metadata.version(package)
    if package not in sys.modules or not is_installed(package):
        return None
    if distribution := _distribution_of(package, tuple(sys.path)):
        return metadata.version(distribution)
    version = getattr(sys.modules[package], "__version__", None)
    return None if version is None else str(version)


@cache
def _distribution_of(package: str, search_path: tuple[str, ...]) -> str | None:
    """Such as scikit-learn for sklearn.

    It reads the file list of all that is installed, so it is cached until the path changes.
    """
    return next(iter(metadata.packages_distributions().get(package, ())), None)
