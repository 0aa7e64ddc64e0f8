"""The report's figures. A user's names are drawn as plain text, never as TeX."""

import base64
import io
import warnings
from collections.abc import Iterable
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullLocator
from scipy import special
from scipy.cluster import hierarchy

from srclib.report.analysis import GAUSSIAN_QUARTILE, Analysis

#: Widths in inches: of the book's page, and of a phone, where 9 points are 12 pixels.
WIDE, NARROW = 7.2, 3.7
#: The most variables in the heat map, and the most loadings shown for a component.
MAP_VARIABLES, MOST_BARS = 30, 20

_LONGEST_NAME = 18
_MOST_PANELS = 6
# A smaller one would squeeze the leading eigenvalues together.
_LEAST_EIGENVALUE = 0.01
# Okabe and Ito's colours. Eight of them and seven markers make 56 distinct pairs.
_BLUE, _GREEN, _GREY = "#0072B2", "#009E73", "#777777"
_COLORS = [_BLUE, "#D55E00", _GREEN, "#E69F00", "#56B4E9", "#CC79A7", "#332288", _GREY]
_MARKERS = "os^Dv<P"


def _figure(
    width: float, height: float, rows: int = 1, columns: int = 1
) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(width, height), layout="constrained")
    panels = list(figure.subplots(rows, columns, squeeze=False).flat)
    for axes in panels:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, panels


def _plain(names: Iterable[object]) -> list[str]:
    """Shorten names in the middle, since those that start alike differ at the end."""
    texts = ("".join(c if c.isprintable() else " " for c in str(n)) for n in names)
    half = _LONGEST_NAME // 2
    return [
        text if len(text) <= _LONGEST_NAME else f"{text[:half]}…{text[1 - half :]}"
        for text in texts
    ]


def as_image(figure: Figure) -> str:
    """Return a figure as the source of an image in a page."""
    svg = io.BytesIO()
    # The browser sets the text, so that names in any script can be read.
    settings: dict[Any, Any] = {"svg.fonttype": "none", "svg.hashsalt": "srclib"}
    with mpl.rc_context(settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does")
        figure.set_dpi(150)  # of points that are drawn as an image
        FigureCanvasSVG(figure).print_svg(svg, metadata={"Date": None})  # draws once
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()


def _draw_tails(axes: Axes, analysis: Analysis) -> None:
    sizes = np.sort(analysis.sizes)
    count = max(sizes.size, 1)
    levels = np.geomspace(0.5, min(sizes.max(initial=4), 100), 30, endpoint=False)
    shares = (sizes.size - np.searchsorted(sizes, levels)) / count
    seen = shares > 0
    axes.loglog(levels[seen], shares[seen], "o", color=_BLUE, ms=4, label="the data")
    unit = special.stdtrit(4, 0.75) / GAUSSIAN_QUARTILE
    laws = [
        ("Gaussian", 2 * special.ndtr(-levels), "-"),
        ("Student's t₄", 2 * special.stdtr(4, -levels * unit), "--"),
    ]
    for name, beyond, line in laws:
        seen = beyond > 0.01 / count
        axes.plot(levels[seen], beyond[seen], line, color="black", lw=1.2, label=name)
    axes.set(xlabel="robust standard deviations", ylabel="share of cells beyond")
    axes.set_ylim(0.05 / count, 1)
    marks = [mark for mark in (1, 2, 4, 10, 30) if mark < levels[-1]]
    axes.set_xticks(marks, map(str, marks))
    axes.legend(loc="lower left", frameon=False, fontsize=9)


def _draw_spectrum(axes: Axes, analysis: Analysis) -> None:
    styles = [(_GREY, "o"), (_GREEN, "D")]
    for (name, values), (color, marker) in zip(
        analysis.spectrum.items(), styles, strict=True
    ):
        axes.semilogy(
            values[values > _LEAST_EIGENVALUE], marker, color=color, ms=4, label=name
        )
    axes.axhline(analysis.noise_edge, color="black", lw=1.2, label="noise edge")
    axes.set(xlabel="rank", ylabel="eigenvalue of the correlations")
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    low, high = axes.get_ylim()
    axes.set_ylim(min(low, high / 10), high * max(high / low, 10) ** 0.35)  # the legend
    axes.legend(loc="upper right", frameon=False, fontsize=9)


def plot_overview(analysis: Analysis, width: float = WIDE) -> Figure:
    """Draw the tails of the cells, and the spectrum against the noise edge."""
    rows = 1 if width > NARROW else 2
    figure, panels = _figure(width, 3.4 if rows == 1 else 5.6, rows, 3 - rows)
    for draw, axes in zip((_draw_tails, _draw_spectrum), panels, strict=True):
        draw(axes, analysis)
        axes.yaxis.set_major_formatter("{x:g}")
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_minor_locator(NullLocator())
    return figure


def plot_heat_map(analysis: Analysis, width: float = WIDE) -> Figure:
    """Draw the clustered correlations of the variables that lead the components."""
    covariance, scale = analysis.covariance.covariance_, analysis.covariance.scale_
    # Take each component's largest loading in turn, then each one's second, and so on.
    sizes = analysis.loadings.abs()
    ranks = sizes.where(sizes > 0).rank(ascending=False).min(axis=1)
    shown = np.sort(np.argsort(ranks.to_numpy(), kind="stable")[:MAP_VARIABLES])
    correlations = covariance[np.ix_(shown, shown)] / scale[shown] / scale[shown, None]
    distances = (1 - np.abs(correlations))[np.triu_indices(len(shown), 1)]
    order = hierarchy.leaves_list(hierarchy.linkage(distances.clip(0), "average"))

    figure, (axes,) = _figure(width, max(3, 1.1 + 0.145 * len(shown)))
    image = axes.imshow(
        correlations[np.ix_(order, order)],
        cmap="RdBu_r",
        vmin=-1,
        vmax=1,
        interpolation="none",
        aspect="equal" if width > NARROW else "auto",
    )
    names = _plain(analysis.table.columns[shown[order]])
    axes.set_yticks(range(len(shown)), names, parse_math=False, fontsize=9)
    axes.set(xticks=[], xlabel="the same variables, in order")
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    side = "right" if width > NARROW else "bottom"
    figure.colorbar(image, label="correlation", location=side, ticks=[-1, 0, 1])
    return figure


def plot_loadings(analysis: Analysis) -> Figure:
    """Draw the largest loadings of the first components, by name."""
    titles = analysis.loadings.columns[:_MOST_PANELS]
    bars = min(analysis.pca.n_nonzero_[:_MOST_PANELS].max(initial=1), MOST_BARS)
    rows = 1 if len(titles) <= 3 else 2
    columns = max(-(-len(titles) // rows), 1)
    figure, panels = _figure(WIDE, rows * (1.1 + 0.16 * bars), rows, columns)
    for axes in panels[len(titles) :]:
        axes.set_visible(False)
    for axes, title in zip(panels, titles, strict=False):
        largest = analysis.largest_loadings(title, bars)
        axes.barh(range(len(largest)), largest, color=_BLUE)
        names = _plain(largest.index)
        axes.set_yticks(range(len(largest)), names, parse_math=False, fontsize=9)
        axes.set(title=title, xlabel="loading", ylim=(bars - 0.4, -0.6))
    return figure


def plot_scores(analysis: Analysis, width: float = WIDE) -> Figure:
    """Draw the first two scores, with a colour and a marker for each class."""
    scores, classes = analysis.scores, analysis.classes
    if scores.shape[1] == 1:
        scores = scores.assign(row=range(1, len(scores) + 1)).iloc[:, ::-1]
    points = scores.to_numpy()[:, :2].T
    groups = {"rows": np.ones(len(scores), bool)}
    if classes is not None:
        names = classes.drop_duplicates().sort_values()
        names = names.iloc[
            pd.to_numeric(names, errors="coerce").to_numpy().argsort(stable=True)
        ]
        groups = {name or "no class": (classes == name).to_numpy() for name in names}
    colors: Any = _COLORS
    if len(groups) > len(_COLORS) * len(_MARKERS):
        colors = mpl.colormaps["turbo"](np.linspace(0, 1, len(groups)))

    names = _plain([*groups, *["set aside"] * int(analysis.set_aside.any())])
    columns = max(int(width / (0.5 + 0.08 * max(map(len, names)))), 1)
    legend_rows = -(-len(names) // columns) if len(names) > 1 else 0
    figure, (axes,) = _figure(width, 3.4 + 0.19 * legend_rows)
    # As vectors, many points would make the page slow.
    dots: dict[str, Any] = {
        "markersize": 4,
        "alpha": 0.75,
        "rasterized": len(scores) > 2000,
    }
    for j, rows in enumerate(groups.values()):
        marker, color = _MARKERS[j % len(_MARKERS)], colors[j % len(colors)]
        axes.plot(*points[:, rows], marker, color=color, **dots)
    if analysis.set_aside.any():
        axes.plot(*points[:, analysis.set_aside], "kx", markersize=7)
    axes.set(xlabel=scores.columns[0], ylabel=scores.columns[1])
    if legend_rows:
        legend = figure.legend(
            axes.lines,
            # Matplotlib leaves out a label that starts with an underscore.
            [f" {name}" for name in names],
            loc="outside lower center",
            ncols=columns,
            frameon=False,
            fontsize=9,
            handlelength=1,
            handletextpad=0,
            columnspacing=1,
        )
        for text in legend.get_texts():
            text.set_parse_math(False)
    return figure
