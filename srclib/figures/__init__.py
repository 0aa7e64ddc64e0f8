"""The book's figures: one style, their display, and the claims made of them."""

import ast
import io
import linecache
import os
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import TracebackType
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from cycler import cycler
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from srclib._core.checks import check_choice

__all__ = [
    "PALETTE",
    "claim",
    "method_style",
    "ordered_colors",
    "plot_mean",
    "require",
    "show",
    "subplots",
]

#: Okabe and Ito's colours, with four of Paul Tol's: safe for colour-blind readers.
PALETTE = {
    "blue": "#0072B2",
    "vermilion": "#D55E00",
    "green": "#009E73",
    "orange": "#E69F00",
    "sky": "#56B4E9",
    "pink": "#CC79A7",
    "indigo": "#332288",
    "wine": "#882255",
    "olive": "#999933",
    "teal": "#44AA99",
    "grey": "#777777",
    "black": "#000000",
}

# Two methods share a colour only if they never share a figure.
_METHODS = {
    "PCA": ("grey", "o"),
    "diagonal thresholding": ("orange", "s"),
    "two-step": ("sky", "^"),
    "iterative thresholding": ("wine", "v"),
    "covariance thresholding": ("green", "D"),
    "refined thresholding": ("olive", "d"),
    "SDP": ("pink", "P"),
    "search": ("vermilion", "o"),
    "SparsePCA": ("blue", "*"),
    "exhaustive search": ("indigo", "X"),
    "message passing": ("wine", "h"),
    "truncated power": ("teal", "<"),
    "scikit-learn": ("orange", "x"),
    "sample covariance": ("grey", "o"),
    "thresholded sample": ("orange", "s"),
    "Tyler": ("sky", "^"),
    "thresholded Tyler": ("vermilion", "v"),
    "spatial signs": ("green", "D"),
    "rank correlation": ("pink", "P"),
    "MCD": ("olive", "X"),
    "filtered Tyler": ("indigo", "h"),
    "SparseCovariance": ("blue", "*"),
    "Ledoit–Wolf": ("wine", "<"),
    "OAS": ("pink", ">"),
    "denoising": ("green", "p"),
    "POET": ("olive", "d"),
    "QIS": ("indigo", "x"),
}

_SETTINGS: dict[Any, Any] = {
    "axes.prop_cycle": cycler(color=list(PALETTE.values())),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10.5,
    "legend.fontsize": 9,
    "legend.frameon": False,
    "lines.markersize": 4.5,
}
# Matplotlib reads its settings when an artist is made, so they hold for each call
# that makes one, and the caller's own settings never change.
_styled: Any = mpl.rc_context(_SETTINGS)


class _BookAxes(Axes):
    clear = _styled(Axes.clear)
    errorbar = _styled(Axes.errorbar)
    legend = _styled(Axes.legend)
    plot = _styled(Axes.plot)
    scatter = _styled(Axes.scatter)
    set_title = _styled(Axes.set_title)
    twinx = _styled(Axes.twinx)


class _BookFigure(Figure):
    legend = _styled(Figure.legend)


def subplots(
    rows: int = 1, columns: int = 1, *, height: float = 3.4, **options: Any
) -> tuple[Figure, Any]:
    """Return a page-wide figure and its axes, in the book's style.

    `height` is in inches; `options` go to `Figure.subplots`. Matplotlib's global
    settings are left alone.

    Examples
    --------
    >>> figure, (left, right) = subplots(1, 2, sharey=True)
    """
    figure = _BookFigure(figsize=(7.2, height), layout="constrained")
    given = options.pop("subplot_kw", None) or {}
    is_special = bool(given.keys() & {"projection", "polar", "axes_class"})
    kind = given if is_special else {"axes_class": _BookAxes, **given}
    with mpl.rc_context(_SETTINGS):
        return figure, figure.subplots(rows, columns, subplot_kw=kind, **options)


def method_style(method: str) -> dict[str, Any]:
    """Return the colour, marker and label that a method has in every figure.

    "theory" is a black line.

    Examples
    --------
    >>> method_style("Tyler")
    {'color': '#56B4E9', 'marker': '^', 'label': 'Tyler'}
    """
    if method == "theory":
        return {"color": PALETTE["black"], "linewidth": 1.2, "label": method}
    check_choice("method", method, _METHODS)
    color, marker = _METHODS[method]
    return {"color": PALETTE[color], "marker": marker, "label": method}


def ordered_colors(count: int) -> list[str]:
    """Return colours from dark to light for the values of a parameter.

    Examples
    --------
    >>> ordered_colors(2)
    ['#440154', '#7ad151']
    """
    shades = mpl.colormaps["viridis"](np.linspace(0, 0.8, count))
    return [mpl.colors.to_hex(shade) for shade in shades]


def plot_mean(
    axes: Axes, results: pd.DataFrame, x: str, y: str, *, log: bool = False, **line: Any
) -> None:
    """Plot the mean of column `y` at each `x`, with a bar of one standard error.

    With `log`, plot the natural logarithm of the mean, which turns relative errors
    into LRE. `line` goes to `Axes.errorbar`.

    Examples
    --------
    >>> results = pd.DataFrame({"n": [1, 1, 2, 2], "loss": [4.0, 6.0, 2.0, 3.0]})
    >>> plot_mean(subplots()[1], results, "n", "loss", **method_style("PCA"))
    """
    groups = results.groupby(x)[y]
    mean, error = groups.mean(), groups.sem().fillna(0)
    if log:
        mean, error = np.log(mean), error / mean
    axes.errorbar(mean.index, mean, error, **{"marker": "o", "elinewidth": 0.8, **line})


def check_numbers(figure: Any, name: str, tolerance: float) -> None:
    """Hand a figure to the book's baseline check, if the environment asks for it."""
    if any(map(os.environ.get, ["SRCLIB_CHECK_BASELINES", "SRCLIB_RECORD_BASELINES"])):
        from tools.baselines import check_figure  # in the repository, not in the wheel

        check_figure(figure, name, tolerance)


def show(figure: Figure, name: str, *, tolerance: float = 1e-3) -> None:
    """Display a figure in a notebook; in the book's tests, check its numbers too.

    With the environment variable ``SRCLIB_EXPORT_FIGURES``, it is also saved in that
    folder as PDF and SVG. With ``SRCLIB_CHECK_BASELINES``, it is compared with its
    baseline in that folder, which needs the book's repository (``make install``).

    Parameters
    ----------
    figure : Figure
    name : str
        Names the baseline and the exported file; unique in the book.
    tolerance : float, default 0.001
        How far a number may move: a share of the largest number in its series or,
        on a logarithmic axis, of itself.

    Examples
    --------
    >>> show(Figure(), "empty")  # doctest: +ELLIPSIS
    {'image/png': ...}
    """
    from IPython.display import display  # only notebooks need IPython

    check_numbers(figure, name, tolerance)
    if folder := os.environ.get("SRCLIB_EXPORT_FIGURES"):
        for suffix in ("pdf", "svg"):
            figure.savefig(Path(folder, f"{name}.{suffix}"))
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=150, metadata={"Software": None})
    display(
        {"image/png": png.getvalue(), "text/plain": f"<Figure {name}>"},
        metadata={"checked_figure": name},
        raw=True,
    )


def _brief(value: object) -> str:
    if isinstance(value, np.ndarray | np.generic | pd.Series | pd.DataFrame | float):
        value = np.array2string(np.asarray(value), precision=4, threshold=12)
    return textwrap.shorten(str(value), 160, placeholder=" ...")


def _operands(test: ast.expr) -> Iterator[ast.expr]:
    """Yield the values that an assertion compares."""
    for node in ast.walk(test):
        match node:
            case ast.Compare(left=first, comparators=others):
                yield from (first, *others)
            case ast.Call(func=ast.Attribute(attr="allclose" | "isclose"), args=sides):
                yield from sides


def _explain(error: Exception, block: TracebackType) -> list[str]:
    """Say what the failed line of a claim expected, and what came out."""
    if not isinstance(error, AssertionError):
        return [f"it cannot be checked here ({type(error).__name__}: {error})"]
    frame, lines = block.tb_frame, []
    # A note must never stop the notebook, whatever its source or its values are.
    with suppress(Exception):
        source = "".join(linecache.getlines(frame.f_code.co_filename))
        test = next(
            node.test
            for node in ast.walk(ast.parse(source))
            if isinstance(node, ast.Assert)
            and node.lineno <= block.tb_lineno <= (node.end_lineno or node.lineno)
        )
        lines.append(f"expected {ast.unparse(test)}")
        for operand in [*_operands(test)] or [test]:
            if any(isinstance(node, ast.Name) for node in ast.walk(operand)):
                value = eval(ast.unparse(operand), frame.f_globals | frame.f_locals)
                lines.append(f"got {ast.unparse(operand)} = {_brief(value)}")
    return lines or [_brief(error)]


@contextmanager
def claim(statement: str) -> Iterator[None]:
    """Check a statement of the text by the assertions in a ``with`` block.

    For a reader who has changed the parameters, a failure is a short note that gives
    what was expected and what came out, and the notebook goes on. With the environment
    variable ``SRCLIB_STRICT_CLAIMS``, as in the book's tests, it is an AssertionError.
    The note evaluates the two sides again, so an assertion should draw no random
    numbers.

    Examples
    --------
    >>> with claim("Doubling makes it larger"):
    ...     assert 2 * 3 > 3
    """
    try:
        yield
    except Exception as error:
        trace = error.__traceback__
        assert trace and trace.tb_next  # this function's frame, then the caller's
        found = "\n  ".join([statement, *_explain(error, trace.tb_next)])
        if os.environ.get("SRCLIB_STRICT_CLAIMS"):
            raise AssertionError(f"A claim failed: {found}") from error
        print(f"With these parameters, not confirmed: {found}")


class ParameterError(ValueError):
    def _render_traceback_(self) -> list[str]:
        """Have IPython show the reason alone."""
        return [f"The notebook stops here: {self}"]


def require(condition: object, reason: str) -> None:
    """Stop a notebook whose parameters make no sense, with a sentence that says why.

    The error is a ValueError.

    Examples
    --------
    >>> require(20 >= 1, "repetitions must be at least 1, or nothing is averaged.")
    """
    if not condition:
        raise ParameterError(reason)
