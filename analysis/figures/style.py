"""What every figure shares: its look, its axes, and how it becomes files."""

import io
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter, NullLocator

from analysis.counts import format_count

INK, GREY, ACCENT, BLUE, GREEN = "#1f2430", "#8a8f99", "#d55e00", "#0072b2", "#009e73"
COLOURS = INK, ACCENT, BLUE, GREEN, "#cc79a7", "#e69f00", "#56b4e9", GREY  # After Okabe and Ito.
STYLE: dict[Any, Any] = {
    "font.size": 10,
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8e9ed",
    "legend.frameon": False,
    "legend.fontsize": 8.5,
    "legend.title_fontsize": 9,
    "lines.linewidth": 1.3,
    "lines.markersize": 5,
    "pdf.fonttype": 42,
}
LABELS = {
    "params": "Parameters, N",
    "tokens": "Training tokens, D",
    "flops": "Compute, C = 6ND (FLOPs)",
    "loss": "Loss (nats per token)",
}
BESIDE: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1), "alignment": "left"}
MEASURED: dict[str, Any] = {"marker": "o", "linestyle": "", "zorder": 3}
HELD_OUT: dict[str, Any] = {**MEASURED, "marker": "D", "markerfacecolor": "white"}
ONE_PANEL, PANELS = (6.6, 3.9), (9.6, 3.6)


class Picture(NamedTuple):
    name: str
    caption: str
    wide: bool
    png: bytes
    pdf: bytes


def picture(
    name: str, plot: Callable[[Figure, Any], str], subject: Any, wide: bool = False
) -> Picture:
    """Draw a subject. `plot` returns the caption."""
    png, pdf = io.BytesIO(), io.BytesIO()
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=PANELS if wide else ONE_PANEL, layout="constrained")
        caption = plot(figure, subject)
        # Laid out once, which is half of the work of each file.
        figure.draw_without_rendering()
        figure.set_layout_engine(None)
        figure.savefig(png, format="png", dpi=170)
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return Picture(name, caption, wide, png.getvalue(), pdf.getvalue())


def footnote(figure: Figure, text: str) -> None:
    """Name the law in the figure itself, which may travel without its caption."""
    figure.supxlabel(text, x=0.01, ha="left", size=7.5, color="#5b6170")


def log_axis(axis: Axis, column: str) -> None:
    """Scale and label an axis, once its data are drawn."""
    axis.axes.set(**{f"{axis.axis_name}scale": "log"})  # type: ignore[attr-defined]
    axis.axes.autoscale_view()
    axis.set_label_text(LABELS[column])
    low, high = axis.get_view_interval()
    if column == "loss":
        axis.set_major_locator(MaxNLocator(7, steps=[1, 2, 2.5, 5, 10]))
        axis.set_major_formatter("{x:g}")
    else:
        few = high / low < (10 if column == "flops" else 300)
        steps = (1, 2, 5) if high / low < 10 else (1, 3) if few else (1,)
        axis.set_major_locator(LogLocator(subs=steps, numticks=7))
        if column != "flops" or few:
            axis.set_major_formatter(FuncFormatter(lambda x, _: format_count(x)))
    axis.set_minor_locator(NullLocator())
    axis.set_minor_formatter(NullFormatter())


def shades(values: Iterable[Any]) -> dict[Any, Any]:
    """Light to dark as the value grows, on a scale that the colour-blind can read."""
    levels = sorted(set(values))
    colours = matplotlib.colormaps["viridis"](np.linspace(0.88, 0, len(levels)))
    return dict(zip(levels, map(tuple, colours), strict=True))


def plain(text: str) -> str:
    """A user's name for a label: short, and never read as a formula."""
    short = text if len(text) <= 40 else text[:39] + "…"
    return "".join(x if x.isprintable() else " " for x in short).replace("$", r"\$")


def dot_size(count: int) -> float:
    """Smaller marks where there are many."""
    return float(np.clip(30 / count**0.45, 1.2, 5))
