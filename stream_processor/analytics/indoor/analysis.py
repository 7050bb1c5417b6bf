"""The pipeline from a table of indoor positions to zone visits and flows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from edge_agent.errors import HubbubError
from stream_processor.analytics.indoor.compaction import compact_tracks, interpolate_tracks
from stream_processor.analytics.indoor.counting import (
    build_flow_table,
    compute_flow_error,
    extract_transitions,
    extract_visits,
)
from stream_processor.analytics.indoor.records import ExtendedDistance, IndoorRecords
from stream_processor.analytics.indoor.tracks import (
    build_indoor_records,
    estimate_position_error_m,
    smooth_tracks,
)
from stream_processor.analytics.indoor.zones import (
    NO_ZONE,
    FloorNames,
    Zone,
    assign_grid_zones,
    assign_zones,
    discover_zones,
    expand_plan_to_floors,
)
from stream_processor.model.localtime import to_datetime


@dataclass(frozen=True)
class Compaction:
    """The result of compacting tracks.

    Attributes:
        rows: The retained positions, with the input's columns and `weight`.
        flow_error: The change in the flows that compaction causes, as a fraction of their total.
    """

    rows: pl.DataFrame
    flow_error: float


@dataclass(frozen=True)
class FlowAnalysis:
    """The result of `analyze_flows`.

    Attributes:
        zones: The zones of all floors.
        visits: The table from `extract_visits`.
        flows: The table from `build_flow_table`.
        error_m: The median of the subjects' position errors.
        compaction: None unless the tracks were compacted.
    """

    zones: list[Zone]
    visits: pl.DataFrame
    flows: pl.DataFrame
    error_m: float
    compaction: Compaction | None


def analyze_flows(
    rows: pl.DataFrame,
    plan: Sequence[Zone] | None = None,
    grid_m: float | None = None,
    error_m: float | None = None,
    compact: bool = False,
) -> FlowAnalysis:
    """Smooth the tracks in `rows`, and count zone visits and flows.

    Args:
        rows: Positions with the columns `device`, `time`, `x_m`, `y_m` and `floor`.
        plan: The zones of a floor plan. It takes precedence over `grid_m`.
        grid_m: The side of square zones. Without it or `plan`, zones are found by clustering.
        error_m: The standard deviation of the position error. By default it is estimated.
        compact: Whether to count the compacted tracks.

    Raises:
        HubbubError: `rows` is empty, or its floors or positions do not match `plan`.
    """
    if rows.is_empty():
        raise HubbubError("there are no positions to analyze")
    records, floors = build_indoor_records(rows)
    devices = rows["device"].unique().sort()
    errors_m = (
        estimate_position_error_m(records) if error_m is None else np.full(len(devices), error_m)
    )
    tracks = smooth_tracks(records, errors_m)
    compacted = compact_tracks(tracks, ExtendedDistance())
    if plan is not None:
        layout: list[Zone] | float = _match_plan_to_floors(plan, floors)
    else:
        layout = grid_m or discover_zones(compacted, floors)

    zones, visits = _compute_visits(tracks, layout, floors)
    flows, compaction = build_flow_table(extract_transitions(visits)), None
    if compact:
        zones, visits = _compute_visits(compacted, layout, floors)
        uncompacted_flows, flows = flows, build_flow_table(extract_transitions(visits))
        compaction = Compaction(
            _build_position_table(compacted, devices, floors),
            compute_flow_error(flows, uncompacted_flows),
        )
    return FlowAnalysis(zones, visits, flows, float(np.median(errors_m)), compaction)


def _match_plan_to_floors(plan: Sequence[Zone], floors: FloorNames) -> list[Zone]:
    """Return the plan's zones on `floors`, or raise `HubbubError` if the floors do not match."""
    plan_floors = sorted({zone.floor for zone in plan if zone.floor is not None})
    if None in floors and len(plan_floors) > 1:
        raise HubbubError(
            f"the plan has floors {', '.join(plan_floors)}, but some rows have no floor"
        )
    if zones := expand_plan_to_floors(plan, floors):
        return zones
    position_floors = ", ".join(map(str, floors))
    raise HubbubError(
        f"the plan's floors ({', '.join(plan_floors)})"
        f" do not match the positions' floors ({position_floors})"
    )


def _compute_visits(
    tracks: IndoorRecords, layout: list[Zone] | float, floors: FloorNames
) -> tuple[list[Zone], pl.DataFrame]:
    """Return the zones and their visits. `layout` is a list of zones or a grid size in meters."""
    interpolated = interpolate_tracks(tracks)
    if isinstance(layout, list):
        zones, zone_indices = layout, assign_zones(interpolated, layout, floors)
    else:
        zones, zone_indices = assign_grid_zones(interpolated, layout, floors)
    if (zone_indices == NO_ZONE).all():
        raise HubbubError(
            "no position is in any zone; the plan must use the positions' coordinates in meters"
        )
    return zones, extract_visits(interpolated, zones, zone_indices)


def _build_position_table(
    records: IndoorRecords, devices: pl.Series, floors: FloorNames
) -> pl.DataFrame:
    return pl.select(
        device=devices.gather(records.subject),
        time=to_datetime(pl.lit(pl.Series(records.time_s * 1000)).round()),
        x_m=pl.Series(records.location_m[:, 0]).round(2),
        y_m=pl.Series(records.location_m[:, 1]).round(2),
        floor=pl.Series(floors, dtype=pl.String).gather(records.floor),
        weight=pl.Series(records.weight),
    )
