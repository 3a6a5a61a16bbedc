"""A report as one HTML file that needs no network."""

from __future__ import annotations

import base64
import hashlib
import itertools
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup
from plotly.offline import get_plotlyjs

from acl_guard import frameworks
from acl_guard.analysis import growth, ranks
from acl_guard.analysis.leaks import Verdict
from acl_guard.analysis.ranks import Spread
from acl_guard.ledger import recording
from acl_guard.ledger.model import Group, Site, in_bytes
from acl_guard.ledger.recording.series import Floats, History
from acl_guard.ledger.snapshot import Snapshot
from acl_guard.report import growth as words
from acl_guard.report import html_charts as charts
from acl_guard.report.escape import printable
from acl_guard.report.text import format_frame, format_site

_MOST_CHARTED = 16
_MOST_ROWS = 100

_DRAW = """
for (const [n, figure] of JSON.parse(document.getElementById("figures").textContent).entries())
  Plotly.newPlot(`figure-${n}`, figure.data, figure.layout, {
    responsive: true, displaylogo: false, modeBarButtons: [["zoom2d", "pan2d", "resetScale2d"]],
  });
"""


def render(
    verdict: Verdict,
    snapshots: Sequence[Snapshot],
    spreads: Mapping[Site, Spread],
    paths: Mapping[str, Path],
    diff: Sequence[str] = (),
) -> str:
    """The page. `paths` gives the recording of each process that has one, by the process's id."""
    merged = ranks.by_site(verdict.growth)
    histories = _charted(merged, paths)
    figures: list[charts.Figure] = []

    def chart(figure: charts.Figure | None) -> Markup:
        if figure is None:
            return Markup()
        figures.append(figure)
        return Markup('<div class="chart" id="figure-{}"></div>').format(len(figures) - 1)

    growing = []
    for n, same in enumerate(merged[:_MOST_ROWS]):
        spread = spreads.get(ranks.common(same[0].group.site))
        marked = {one.process.id for one in same}
        drawn = n < _MOST_CHARTED // 2
        compared = (
            charts.by_rank(spread, marked) if drawn and spread and len(spread.amounts) > 1 else None
        )
        growing.append(
            (same, chart(charts.growing_site(same, histories) if drawn else None), chart(compared))
        )

    # The page runs only these two scripts and loads nothing, whatever else might get into it.
    scripts = [get_plotlyjs(), _DRAW]
    hashes = (base64.b64encode(hashlib.sha256(s.encode()).digest()).decode() for s in scripts)
    return _template().render(
        verdict=verdict,
        snapshots=snapshots,
        growing=growing,
        growing_sites=len(merged),
        usage=[(title, chart(f)) for title, f in _usage(verdict, histories).items() if f],
        charted=len(histories),
        recorded=len(paths),
        leaks=_merged(verdict.leaks),
        spreads=sorted(spreads.values(), key=lambda s: (not s.outliers, -max(s.amounts.values()))),
        diff=diff,
        figures=figures,
        scripts=map(Markup, scripts),
        allowed=" ".join(f"'sha256-{digest}'" for digest in hashes),
        most=_MOST_ROWS,
    )


def _charted(merged: Sequence[Sequence[growth.Growth]], paths: Mapping[str, Path]) -> list[History]:
    """The recordings to draw: the most urgent for each growing site first, then steady ones."""
    by_urgency = itertools.chain.from_iterable(itertools.zip_longest(*merged))
    growing = list(dict.fromkeys(one.process.id for one in by_urgency if one))
    half = _MOST_CHARTED // 2
    wanted = dict.fromkeys([*growing[:half], *sorted(paths, key=set(growing).__contains__)])
    chosen = set(itertools.islice(wanted, _MOST_CHARTED))
    return [recording.history(path) for key, path in paths.items() if key in chosen]


def _usage(verdict: Verdict, histories: Sequence[History]) -> dict[str, charts.Figure | None]:
    def of_kind(kind: str) -> charts.Figure | None:
        growing = {one.process.id for one in verdict.growth if one.group.kind == kind}
        return charts.usage(kind, histories, growing)

    def of_devices(**names: str) -> charts.Figure | None:
        def series(history: History) -> dict[str, Floats]:
            several = len(history.devices) > 1
            return {
                f"device {index} {label}" if several else label: device[name]
                for index, device in history.devices.items()
                for name, label in names.items()
            }

        return charts.figures(histories, series)

    return {
        "Device memory": of_kind("device_memory"),
        "Free device memory, as the runtime gives it": of_devices(free_bytes=""),
        **{
            f"Memory in {one.title}'s allocator": of_devices(
                **{one.allocated_figure: "allocated", one.reserved_figure: "reserved"}
            )
            for one in frameworks.ALL
        },
        "Streams": of_kind("stream"),
        "Events": of_kind("event"),
        "Pinned host memory": of_kind("host_memory"),
        "Resident memory on the host": charts.figures(histories, lambda h: {"": h.rss}),
        "I/O pressure on the host (%)": charts.figures(
            histories, lambda h: {"": h.io_pressure}, False
        ),
    }


def _merged(groups: Iterable[Group]) -> list[tuple[Site, bool, int, list[Group]]]:
    """Each site, whether it is measured in bytes, its total, and its groups."""
    merged = defaultdict(list)
    for group in groups:
        merged[ranks.common(group.site)].append(group)
    rows = []
    for site, same in merged.items():
        nbytes, count = sum(g.bytes for g in same), sum(g.count for g in same)
        has_size = in_bytes(site.kind, nbytes)
        rows.append((site, has_size, nbytes if has_size else count, same))
    return rows


def _template() -> jinja2.Template:
    def as_text(value: Any) -> Any:
        return printable(value) if type(value) is str else value

    environment = jinja2.Environment(
        autoescape=True,
        finalize=as_text,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {
        "words": words,
        "ranks": ranks,
        "format_frame": format_frame,
        "format_site": format_site,
    }
    return environment.from_string(files(__package__).joinpath("html.jinja").read_text("utf-8"))
