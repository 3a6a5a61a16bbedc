"""The charts of the HTML report, as Plotly figures in JSON."""

from __future__ import annotations

import html
import math
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from acl_guard import frameworks
from acl_guard.analysis import capacity, ranks
from acl_guard.analysis.growth import Growth
from acl_guard.analysis.ranks import Spread
from acl_guard.ledger.model import Process, is_memory
from acl_guard.ledger.recording.series import Floats, History
from acl_guard.report.escape import printable

Figure = dict[str, Any]

_POINTS = 400
_ALARM = "#d1342f"
_CALM = ("#4c78a8", "#54a24b", "#72b7b2", "#8c6bb1", "#9d9d9d", "#2f4b7c", "#b5a642", "#7fa8d1")
_GREY = "#777777"


def usage(kind: str, histories: Sequence[History], growing: set[str]) -> Figure | None:
    """What each process has of one kind on each device, against the limit."""
    traces, limits = [], set()
    for n, history in enumerate(histories):
        process = history.latest.process
        indexes = {site.device for site in history.sites if site.kind == kind}
        for index in sorted(indexes, key=str):
            values = history.on_device(kind, index)
            name = _name(process) + (f", device {index}" if len(indexes) > 1 else "")
            traces.append(_line(history, values, name, _colour(n, process.id in growing)))
            limits.add(capacity.limit_of(history.latest, kind, index))
    if not traces:
        return None
    figure = _figure(traces, is_memory(kind))
    for limit in filter(None, limits):
        _add_limit(figure, limit)
    return _scaled(figure)


def figures(
    histories: Sequence[History],
    series: Callable[[History], dict[str, Floats]],
    memory: bool = True,
) -> Figure | None:
    """Some figures of each process that are not handles. The second one's line is dotted."""
    traces = [
        _line(
            history,
            values,
            f"{_name(history.latest.process)} {name}",
            _colour(n),
            "dot" if k else "solid",
        )
        for n, history in enumerate(histories)
        for k, (name, values) in enumerate(series(history).items())
        if np.isfinite(values).any()
    ]
    return _scaled(_figure(traces, memory)) if traces else None


def growing_site(same: Sequence[Growth], histories: Sequence[History]) -> Figure:
    """One site on every charted process, with the onset marked."""
    first = same[0]
    site, growing = ranks.common(first.group.site), {one.process.id for one in same}
    parts = {part for one in same for part in one.parts}
    traces = []
    for n, history in enumerate(histories):
        process = history.latest.process
        if framework := frameworks.BY_TENSOR_KIND.get(site.kind):
            allocated = [
                figures[framework.allocated_figure] for figures in history.devices.values()
            ]
            values = np.nansum([np.zeros(len(history)), *allocated], axis=0)
        else:
            values = history.amounts(
                lambda other: ranks.common(other) in parts, in_bytes=first.in_bytes
            )
        traces.append(_line(history, values, _name(process), _colour(n, process.id in growing)))
    figure = _figure(traces, first.in_bytes)
    onset = float(_clock(np.array([first.onset]))[0])
    line = {"color": _ALARM, "dash": "dot", "width": 1}
    figure["layout"] |= {
        "shapes": [
            {
                "type": "line",
                "x0": onset,
                "x1": onset,
                "yref": "paper",
                "y0": 0,
                "y1": 1,
                "line": line,
            }
        ],
        "annotations": [
            {
                "text": "onset",
                "x": onset,
                "yref": "paper",
                "y": 1,
                "xanchor": "right",
                "showarrow": False,
            }
        ],
    }
    return _scaled(figure)


def by_rank(spread: Spread, marked: set[str]) -> Figure:
    """One site's last amount on every process."""
    bars = {
        "type": "bar",
        "x": list(range(len(spread.amounts))),
        "y": list(spread.amounts.values()),
        "hovertext": [_plain(ranks.name(process)) for process in spread.amounts],
        "hoverinfo": "y+text",
        "marker": {
            "color": (colours := [_ALARM if p.id in marked else _CALM[0] for p in spread.amounts]),
            "line": {"color": colours, "width": 1},  # Among thousands, a bar is under a pixel wide.
        },
    }
    figure = _figure([bars], spread.in_bytes)
    ticks = list(enumerate(spread.amounts))[:: len(spread.amounts) // 9 + 1]
    figure["layout"] |= {
        "xaxis": {"tickvals": [n for n, _ in ticks], "ticktext": [_name(p) for _, p in ticks]},
        "showlegend": False,
    }
    return _scaled(figure)


def _line(history: History, values: Floats, name: str, colour: str, dash: str = "solid") -> Figure:
    """Of each run of samples the lowest and the highest are drawn, so no peak is lost."""
    chosen = {0, len(values) - 1}
    for run in np.array_split(np.arange(len(values)), min(len(values), _POINTS // 2)):
        chosen |= {int(run[values[run].argmin()]), int(run[values[run].argmax()])}
    points = sorted(chosen)
    return {
        "name": name,
        "x": _clock(history.time[points]).tolist(),
        "y": values[points],
        "mode": "lines" if len(points) > 2 else "lines+markers",
        "line": {"color": colour, "width": 2 if colour == _ALARM else 1.2, "dash": dash},
    }


def _add_limit(figure: Figure, limit: int) -> None:
    ends = [pick(pick(trace["x"]) for trace in figure["data"]) for pick in (min, max)]
    line = {"color": _GREY, "dash": "dash", "width": 1.5}
    figure["data"].append(
        {"name": "limit", "x": ends, "y": [limit] * 2, "mode": "lines", "line": line}
    )


def _figure(traces: list[Figure], memory: bool) -> Figure:
    grid = {"gridcolor": "#8883", "zerolinecolor": "#8886", "automargin": True}
    layout = {
        "margin": {"l": 10, "r": 10, "t": 10, "b": 10},
        "xaxis": grid | {"type": "date"},
        "yaxis": grid | {"rangemode": "tozero", "ticksuffix": " B" if memory else ""},
        "legend": {"orientation": "h", "y": 1, "yanchor": "bottom"},
        "showlegend": True,
        "modebar": {"bgcolor": "#0000", "color": "#8886", "activecolor": _GREY},
        "font": {"color": _GREY},
        "paper_bgcolor": "#0000",
        "plot_bgcolor": "#0000",
    }
    return {"data": traces, "layout": layout}


def _scaled(figure: Figure) -> Figure:
    """Put memory in the largest binary unit that it fills, and make every value plain JSON."""
    axis, power = figure["layout"]["yaxis"], 0
    if axis["ticksuffix"]:
        highest = max(np.nan_to_num(np.array(trace["y"], float)).max() for trace in figure["data"])
        power = sum(highest >= 1024**n for n in range(1, 5))
        axis["ticksuffix"] = " " + ("B", "KiB", "MiB", "GiB", "TiB")[power]
    for trace in figure["data"]:
        values = np.round(np.array(trace["y"], float) / 1024**power, 6)
        trace["y"] = [value if math.isfinite(value) else None for value in values.tolist()]
    return figure


def _clock(times: Floats) -> Floats:
    """Milliseconds, which Plotly shows as they are, so they are moved to this host's zone."""
    return np.round((times + time.localtime().tm_gmtoff) * 1000)


def _colour(n: int, alarming: bool = False) -> str:
    return _ALARM if alarming else _CALM[n % len(_CALM)]


def _name(process: Process) -> str:
    return f"pid {process.pid}" if process.rank is None else f"rank {process.rank}"


def _plain(text: str) -> str:
    """Plotly reads some tags, links included, in what it draws."""
    return html.escape(printable(text), quote=False)
