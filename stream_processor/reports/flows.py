"""Writes the flows report: an animated plan of each floor, and the busiest zones and flows.

The report contains only counts, never the track of an individual.
"""

import math
from html import escape
from pathlib import Path

import numpy as np
import polars as pl
import shapely

from stream_processor.analytics.indoor.analysis import FlowAnalysis
from stream_processor.analytics.indoor.counting import (
    build_flow_table,
    build_zone_table,
    extract_transitions,
)
from stream_processor.analytics.indoor.zones import Zone
from stream_processor.reports.plot_page import PlotlySpec, Section, write_plot_page

MAX_FRAMES = 48
MAX_CIRCLES = 1500
MAX_ARROWS = 90
MAX_TABLE_ROWS = 25
MAX_TIMELINE_ZONES = 6
ARROW_WIDTHS_PX = (1.0, 2.5, 5.0)
# The sideways offset, as a fraction of the distance between two zones, separates opposite flows.
ARROW_OFFSET = 0.07
ARROW_SPAN = (0.2, 0.8)  # The start and end of an arrow, as fractions of that distance.
MAX_CIRCLE_SIZE_PX = 38

LEGEND = (
    "A circle's area is the number of people, and its colour how long they linger. Arrows are the "
    "largest flows; the thickest are at least two thirds of the largest. Slide or play to see "
    "each period."
)


def write_flows_report(
    analysis: FlowAnalysis, totals: pl.DataFrame, path: Path, window_s: int, timezone: str
) -> None:
    """Write the flows report as one HTML file.

    Args:
        analysis: The zones, visits and flows of the analysis.
        totals: The counts of each zone over the whole period, busiest zone first.
        path: The output file.
        window_s: The minimum duration of an animation frame, in seconds.
        timezone: The IANA time zone of the displayed times.
    """
    frame_s = _choose_frame_duration_s(analysis.visits, window_s)
    periods = build_zone_table(analysis.visits, frame_s, timezone)
    transitions = extract_transitions(analysis.visits).with_columns(
        frame=pl.col("start_ms") // (frame_s * 1000)
    )
    summary = (
        f"{analysis.visits['subject'].n_unique():,} people made {len(transitions):,} moves among "
        f"{len(totals):,} zones. Position error: {analysis.error_m:.1f} m. Times are in {timezone}."
    )
    sections = [Section(text=summary)]
    for floor in totals["floor"].unique().sort():
        zones = [zone for zone in analysis.zones if zone.floor == floor]
        figure = _build_floor_figure(zones, totals, periods, transitions, frame_s)
        sections.append(Section("The plan" if floor is None else f"Floor {floor}", LEGEND, figure))
    sorted_flows = analysis.flows.sort("people", descending=True, maintain_order=True)
    sections += [
        Section("The busiest zones over time", figure=_build_timeline_figure(totals, periods)),
        Section("The busiest zones", table=totals.head(MAX_TABLE_ROWS)),
        Section("The largest flows", table=sorted_flows.head(MAX_TABLE_ROWS)),
    ]
    write_plot_page(path, "Indoor flows", sections)


def _choose_frame_duration_s(visits: pl.DataFrame, window_s: int) -> int:
    """Return a multiple of `window_s` that gives at most `MAX_FRAMES` animation frames."""
    frame_s = window_s
    while (frame_count := (visits["start_ms"] // (frame_s * 1000)).n_unique()) > MAX_FRAMES:
        frame_s *= math.ceil(frame_count / MAX_FRAMES)
    return frame_s


def _build_floor_figure(
    zones: list[Zone],
    totals: pl.DataFrame,
    periods: pl.DataFrame,
    transitions: pl.DataFrame,
    frame_s: int,
) -> PlotlySpec:
    shapes = [zone.shape for zone in zones]
    x, y = shapely.get_coordinates(shapely.point_on_surface(shapes)).round(2).T
    zone_positions = pl.DataFrame({"zone": [zone.name for zone in zones], "x": x, "y": y})
    totals = totals.join(zone_positions, on="zone").rename({"people": "present"})
    periods = periods.join(zone_positions, on="zone", maintain_order="left")
    max_linger_s = totals["linger_s"].quantile(0.95, "higher")

    def build_traces(
        counts: pl.DataFrame, scale_counts: pl.DataFrame, frame_transitions: pl.DataFrame
    ) -> list[PlotlySpec]:
        circles = _build_circle_trace(counts, scale_counts["present"].max(), max_linger_s)
        return [circles, *_build_arrow_traces(frame_transitions, zone_positions)]

    frames = {"all": build_traces(totals, totals, transitions)}
    for (start,), counts in periods.group_by("start", maintain_order=True):
        frame_transitions = transitions.filter(frame=int(start.timestamp()) // frame_s)
        frames[start.isoformat(" ", "seconds")] = build_traces(counts, periods, frame_transitions)
    return {
        "data": [*frames["all"], _build_outline_trace(shapes)],
        "frames": [{"name": name, "data": data} for name, data in frames.items()],
        "layout": {
            "height": 720,
            "showlegend": False,
            "xaxis": {"title": {"text": "x (m)"}, "showgrid": False, "zeroline": False},
            "yaxis": {
                "title": {"text": "y (m)"},
                "showgrid": False,
                "zeroline": False,
                "scaleanchor": "x",
            },
            **_build_animation_controls(list(frames)),
        },
    }


def _build_outline_trace(shapes: list[shapely.Geometry]) -> PlotlySpec:
    rings = shapely.get_rings(shapely.get_parts(shapes))
    vertices, ring_indices = shapely.get_coordinates(rings, return_index=True)
    x, y = np.insert(vertices.round(2), np.flatnonzero(np.diff(ring_indices)) + 1, np.nan, axis=0).T
    line = {"color": "#b5bcc4", "width": 1}
    return {"x": x, "y": y, "mode": "lines", "line": line, "hoverinfo": "skip", "zorder": -1}


def _build_circle_trace(
    counts: pl.DataFrame, max_present: object, max_linger_s: float | None
) -> PlotlySpec:
    counts = counts.sort("present", "zone", descending=True).head(MAX_CIRCLES)
    return {
        "x": counts["x"].to_list(),
        "y": counts["y"].to_list(),
        "mode": "markers",
        "hoverinfo": "text",
        "text": [
            f"{escape(row['zone'], quote=False)}<br>{row['present']} present, "
            f"{row['entered']} entered, {row['left']} left<br>lingering {row['linger_s']} s"
            for row in counts.iter_rows(named=True)
        ],
        "marker": {
            "size": ((counts["present"] / max_present).sqrt() * MAX_CIRCLE_SIZE_PX + 3)
            .round(1)
            .to_list(),
            "color": counts["linger_s"].to_list(),
            "colorscale": "Viridis",
            "cmin": 0,
            "cmax": max_linger_s,
            "colorbar": {"title": {"text": "lingering (s)"}},
        },
    }


def _build_arrow_traces(
    transitions: pl.DataFrame, zone_positions: pl.DataFrame
) -> list[PlotlySpec]:
    """Return one trace per arrow width.

    Points are complex numbers, so multiplication by `1j` is a rotation by 90 degrees.
    """
    flows = (
        build_flow_table(transitions)
        .join(zone_positions, left_on="from_zone", right_on="zone")
        .join(zone_positions, left_on="to_zone", right_on="zone", suffix="_to")
        .sort("people", "from_zone", "to_zone", descending=True)
        .head(MAX_ARROWS)
    )
    start, end = (
        flows.select(f"x{suffix}", f"y{suffix}").to_numpy() @ [1, 1j] for suffix in ("", "_to")
    )
    relative_points = np.array([*ARROW_SPAN, np.nan]) - 1j * ARROW_OFFSET
    paths = (start[:, None] + (end - start)[:, None] * relative_points).round(2)
    people_counts = flows["people"].to_numpy()
    width_ranks = np.ceil(people_counts / people_counts.max(initial=1) * len(ARROW_WIDTHS_PX))
    traces = []
    for rank, width in enumerate(ARROW_WIDTHS_PX, 1):
        selected_paths = paths[width_ranks == rank]
        marker_sizes = [0, 7 + 2 * width, 0] * len(selected_paths)
        traces.append(
            {
                "x": selected_paths.real.ravel().tolist(),
                "y": selected_paths.imag.ravel().tolist(),
                "mode": "lines+markers",
                "hoverinfo": "skip",
                "line": {"color": "#c2410c", "width": width},
                "marker": {
                    "symbol": "arrow",
                    "angleref": "previous",
                    "size": marker_sizes,
                    "opacity": 1,
                },
            }
        )
    return traces


def _build_animation_controls(frame_names: list[str]) -> PlotlySpec:
    def build_action(label: str, names: list[str], duration_ms: int) -> PlotlySpec:
        options = {
            "mode": "immediate",
            "frame": {"duration": duration_ms},
            "transition": {"duration": 0},
        }
        return {"label": label, "method": "animate", "args": [names, options]}

    play_menu = {
        "type": "buttons",
        "x": 0,
        "y": -0.12,
        "buttons": [build_action("Play", frame_names[1:], 700)],
    }
    steps = [build_action(name, [name], 0) for name in frame_names]
    return {"updatemenus": [play_menu], "sliders": [{"x": 0.02, "y": -0.08, "steps": steps}]}


def _build_timeline_figure(totals: pl.DataFrame, periods: pl.DataFrame) -> PlotlySpec:
    # Include the empty periods at both ends of a gap, so that the lines drop to zero there.
    start, end = periods["start"], periods["end"]
    starts = pl.concat([start, end, start - (end - start)]).unique().sort().to_frame()[1:-1]
    local_times = starts["start"].dt.replace_time_zone(None).to_list()
    traces = []
    for name in totals["zone"].head(MAX_TIMELINE_ZONES):
        counts = starts.join(periods.filter(zone=name), "start", "left", maintain_order="left")
        present = counts["present"].fill_null(0).to_list()
        traces.append({"x": local_times, "y": present, "name": escape(name, quote=False)})
    return {
        "data": traces,
        "layout": {"yaxis": {"title": {"text": "present"}, "rangemode": "tozero"}},
    }
