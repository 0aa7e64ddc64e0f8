"""Plotly figures with a slider. Each position is computed beforehand: no kernel."""

import html
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import plotly.graph_objects as go
from plotly.basedatatypes import BaseTraceType
from plotly.offline import get_plotlyjs
from plotly.subplots import make_subplots

from srclib.figures import check_numbers, method_style

__all__ = ["method_trace", "show_slider", "slider_figure"]

#: The kind of output that JupyterLab draws, and that the site turns into HTML.
PLOTLY_MIME = "application/vnd.plotly.v1+json"

_SYMBOLS = {"s": "square", "D": "diamond", "^": "triangle-up", "v": "triangle-down"}
_CONFIG = {"displayModeBar": False, "responsive": True}
_AT_ONCE = {
    "mode": "immediate",
    "frame": {"duration": 0, "redraw": True},
    "transition": {"duration": 0},
}
# A figure that could be dragged or zoomed would trap a phone's scrolling.
_AXIS = {"fixedrange": True, "showline": True, "ticks": "outside", "automargin": True}
_TEMPLATE = {
    "layout": {
        "xaxis": {**_AXIS, "showgrid": False, "zeroline": False},
        "yaxis": {**_AXIS, "showgrid": False, "zeroline": False},
        "bargap": 0,
        "font": {"family": "DejaVu Sans, Verdana, sans-serif", "color": "black"},
        "legend": {"orientation": "h", "y": 1.02, "yanchor": "bottom"},
        "margin": {"l": 10, "r": 15, "t": 30, "b": 10},
    }
}

_PAGE = """<!doctype html><html lang="en"><meta charset="utf-8"><title>{}</title>
<script>{}</script>{}</html>"""
_SLIDER = """<div class="slider-figure" role="group" aria-label="{description}">
<div style="height: {height}px"></div>
<label>{label}<span></span> <input type="range" max="{last}" value="{start}"></label>
</div><script>{{
const box = document.currentScript.previousElementSibling, content = {content};
const [plot, input] = [box.firstElementChild, box.querySelector("input")];
const drawn = Plotly.newPlot(plot, content);
input.oninput = () => {{
  const value = content.values[input.value];
  input.previousElementSibling.textContent = value;
  input.setAttribute("aria-valuetext", value);
  // Plotly rejects a move that the next one overtakes.
  drawn.then(() => Plotly.animate(plot, [value], {at_once})).catch(() => {{}});
}};
input.oninput();
}}</script>"""


def method_trace(method: str, x: Any, y: Any, **options: Any) -> go.Scatter:
    """Return a Plotly curve with a method's name and colour.

    Examples
    --------
    >>> method_trace("Tyler", [1, 2], [3, 4]).line.color
    '#56B4E9'
    """
    style = method_style(method)
    look = {
        "name": method,
        "mode": "lines+markers" if "marker" in style else "lines",
        "line_color": style["color"],
        "marker_symbol": _SYMBOLS.get(style.get("marker", "o"), "circle"),
    }
    return go.Scatter(x=np.asarray(x), y=np.asarray(y), **{**look, **options})


def slider_figure(
    label: str,
    positions: Mapping[str, Sequence[Sequence[BaseTraceType]]],
    *,
    start: int = 0,
    height: int = 420,
    **grid: Any,
) -> go.Figure:
    """Return a figure whose slider chooses among prepared sets of traces.

    Parameters
    ----------
    label : str
        Written before the slider's current value.
    positions : mapping
        From each value, as text, to one list of traces for each panel.
    start : int, default 0
        The position shown first, and in print.
    height : int, default 420
        In pixels. The width follows the page.
    **grid
        Go to `plotly.subplots.make_subplots`; panels fill it row by row.

    Examples
    --------
    >>> bars = {"1": [[go.Bar(y=[1])]], "2": [[go.Bar(y=[2])]]}
    >>> slider_figure("k = ", bars, start=1).data[0].y
    (2,)
    """
    figure = make_subplots(**grid)
    figure.layout.template = _TEMPLATE
    figure.frames = [
        go.Frame(
            name=value,
            data=[
                trace.update(xaxis=f"x{number}", yaxis=f"y{number}")
                for number, panel in enumerate(panels, 1)
                for trace in panel
            ],
        )
        for value, panels in positions.items()
    ]
    figure.add_traces(figure.frames[start].data)
    steps = [
        {"label": value, "method": "animate", "args": [[value], _AT_ONCE]}
        for value in positions
    ]
    slider = {"steps": steps, "active": start, "currentvalue": {"prefix": label}}
    figure.update_annotations(font_size=13)
    return figure.update_layout(
        sliders=[{**slider, "pad": {"t": 50, "b": 10}}], height=height
    )


def slider_html(drawing: dict[str, Any], description: str) -> str:
    """Return a figure with the browser's own slider, which a keyboard can move."""
    layout = dict(drawing["layout"])
    (slider,) = layout.pop("sliders")
    values = [step["label"] for step in slider["steps"]]
    content = {**drawing, "layout": layout, "values": values}
    return _SLIDER.format(
        description=html.escape(description),
        height=layout["height"],
        label=html.escape(slider["currentvalue"]["prefix"]),
        last=len(values) - 1,
        start=slider["active"] % len(values),
        content=json.dumps(content).replace("<", "\\u003c"),
        at_once=json.dumps(_AT_ONCE),
    )


def show_slider(figure: go.Figure, name: str, *, tolerance: float = 1e-3) -> None:
    """Display a slider figure; in the book's tests, check every position's numbers.

    `name` and `tolerance` are as in `show`.

    Examples
    --------
    >>> figure = slider_figure("k = ", {"1": [[go.Bar(y=[1])]]})
    >>> show_slider(figure, "bar")  # doctest: +ELLIPSIS
    {'application/vnd.plotly.v1+json': ...}
    """
    from IPython.display import display  # only notebooks need IPython

    check_numbers(figure, name, tolerance)
    drawing = {**json.loads(figure.to_json()), "config": _CONFIG}
    if folder := os.environ.get("SRCLIB_EXPORT_FIGURES"):
        page = _PAGE.format(
            html.escape(name), get_plotlyjs(), slider_html(drawing, name)
        )
        Path(folder, f"{name}.html").write_text(page, encoding="utf-8")
    display(
        {PLOTLY_MIME: drawing, "text/plain": f"<Figure {name}>"},
        metadata={"checked_figure": name},
        raw=True,
    )
