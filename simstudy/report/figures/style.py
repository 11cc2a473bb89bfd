"""The look of every figure, and how figures are saved."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib as mpl
import matplotlib.figure
from cycler import cycler
from matplotlib.backends.backend_agg import FigureCanvasAgg

from simstudy.report.figures import write_files

# Okabe and Ito's colours, which stay apart under the common forms of colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
MARKERS = ("o", "s", "^", "D", "v", "P", "X", "*")
DASHES = ("solid", (0, (4, 1.5)), (0, (1, 1.2)), (0, (5, 1.2, 1, 1.2)), (0, (8, 2)))
GREY = "#666666"
PAGE_WIDTH = 6.5  # inches
DPI = 200

_STYLE: dict[Any, Any] = {
    "axes.linewidth": 0.6,
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 8.5,
    "axes.titlepad": 4,
    "axes.titley": 1.0,  # a fixed place saves measuring every axis at every draw
    "axes.formatter.useoffset": False,
    "figure.labelsize": 8.5,
    "figure.titlesize": 10,
    "font.size": 8.5,
    "legend.fontsize": 8,
    "legend.frameon": False,
    "legend.title_fontsize": 8,
    "lines.linewidth": 1.2,
    "lines.markersize": 3.5,
    "pdf.fonttype": 42,  # journals refuse Type 3 fonts
    "ps.fonttype": 42,  # else a PDF too embeds its font once more, for the minus sign
    "savefig.dpi": DPI,
    "svg.hashsalt": "simstudy",
    "text.parse_math": False,  # a label with $ in it is text
    "text.usetex": False,
    **{
        f"{axis}tick.{key}": value
        for axis in "xy"
        for key, value in {"labelsize": 7.5, "major.size": 2.5, "major.width": 0.6}.items()
    },
}
_METADATA = {".pdf": {"CreationDate": None}, ".png": None}  # for each of a figure's files


@contextmanager
def styled() -> Iterator[None]:
    """Draw inside this block. It leaves the user's own matplotlib settings as they were."""
    with mpl.rc_context(_STYLE):
        yield


class Figure(matplotlib.figure.Figure):
    """A matplotlib figure that keeps its style when saved, and shows in a notebook."""

    caption = ""

    def savefig(self, fname: Any, **options: Any) -> None:
        with styled():
            super().savefig(fname, **options)

    def _repr_png_(self) -> bytes:
        return png_bytes(self, dpi=110)


def new_figure(width: float = PAGE_WIDTH, height: float = 3.2) -> Figure:
    """An empty figure that lays itself out, in inches. It needs no pyplot and no closing."""
    figure = Figure(figsize=(width, height), layout="constrained")
    FigureCanvasAgg(figure)
    return figure


def png_bytes(figure: matplotlib.figure.Figure, dpi: int = DPI) -> bytes:
    with styled():
        figure.savefig(image := io.BytesIO(), format="png", dpi=dpi)
    return image.getvalue()


def save_figure(figure: matplotlib.figure.Figure, stem: Path) -> bytes:
    """Write `stem` as a PDF and as a PNG, and return the PNG for use in a page."""
    contents = render(figure)
    write_files(stem, contents)
    return contents[".png"]


def render(figure: matplotlib.figure.Figure) -> dict[str, bytes]:
    """The contents of a figure's files, by suffix.

    The same figure always gives the same bytes. Its layout is worked out once, and then fixed.
    """
    contents = {}
    with styled():
        if engine := figure.get_layout_engine():
            _skip_needless_measuring(figure)
            figure.set_dpi(DPI)
            engine.execute(figure)
            figure.set_layout_engine(None)
        for suffix, metadata in _METADATA.items():
            file = io.BytesIO()
            figure.savefig(file, format=suffix[1:], dpi=DPI, metadata=metadata)
            contents[suffix] = file.getvalue()
    return contents


def _skip_needless_measuring(figure: matplotlib.figure.Figure) -> None:
    """To place a spine or even an empty label, matplotlib works out all the ticks once more."""
    for axes in figure.axes:
        for spine in axes.spines.values():
            spine.set_in_layout(False)
        for axis in (axes.xaxis, axes.yaxis):
            if not axis.get_label_text():
                axis.set_label_coords(0.5, 0.5)
