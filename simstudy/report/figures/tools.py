"""What a folder's figures were drawn with. The same tools draw a figure again to the byte."""

import json
import zlib
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from simstudy.atomic import replacing
from simstudy.cpu import kind_of_cpu
from simstudy.design.digest import digest
from simstudy.version import VERSION

_LIBRARIES = ("matplotlib", "pillow", "fonttools", "numpy", "pandas", "scipy", "xarray")


def note_tools(folder: Path, command: str) -> None:
    """Record that a command's figures are drawn with this process's tools."""
    with replacing(_stamp(folder, command)) as partial:
        partial.write_text(json.dumps(_present_tools(), indent=1), encoding="utf-8")


def noted_tools(folder: Path, command: str) -> dict[str, str]:
    """Empty if there is no record, as in a folder of 0.1.0."""
    with suppress(OSError, TypeError, ValueError):
        return dict(json.loads(_stamp(folder, command).read_bytes()))
    return {}


def _stamp(folder: Path, command: str) -> Path:
    return folder / "store" / f"figures-of-{command}.stamp"


def _present_tools() -> dict[str, str]:
    from matplotlib import font_manager, ft2font, rcParams

    # Files do not depend on the backend, and to ask for it would choose one.
    names = [
        name for name in rcParams if name not in ("backend", "backend_fallback", "interactive")
    ]
    families = (font_manager.FontProperties(family=[each]) for each in rcParams["font.family"])
    fonts = [Path(font_manager.findfont(each)) for each in families]
    return {
        "platform": kind_of_cpu([]),  # A PDF shows the last digits of a summary.
        "simstudy": VERSION,
        **{name: metadata.version(name) for name in _LIBRARIES},
        "FreeType": ft2font.__freetype_version__,
        "zlib": zlib.ZLIB_RUNTIME_VERSION,
        "rcParams": digest([(name, rcParams[name]) for name in names]),
        "fonts": digest([(font.name, font.stat().st_size) for font in fonts]),
    }
