"""Turns one site's final positions into zone events, continuing each track where it stopped."""

from collections.abc import Sequence
from dataclasses import replace
from urllib.parse import quote

import numpy as np
import polars as pl

from stream_processor.analytics.indoor.compaction import interpolate_tracks
from stream_processor.analytics.indoor.counting import extract_transitions, extract_visits
from stream_processor.analytics.indoor.fixed_lag import convert_to_tracks
from stream_processor.analytics.indoor.records import IndexArray, IndoorRecords
from stream_processor.analytics.indoor.tracks import is_same_track
from stream_processor.analytics.indoor.zones import (
    NO_ZONE,
    FloorNames,
    Zone,
    assign_grid_zones,
    assign_zones,
    expand_plan_to_floors,
)
from stream_processor.model.indoor import MAX_FLOORS

GRID_M = 10.0
# `kind` is `appeared`, `entered`, `left` or `flow`. Only a flow has a `to_zone`.
EVENT_COLUMNS = pl.Schema(
    {
        "device": pl.UInt64(),
        "time": pl.Int64(),
        "kind": pl.String(),
        "zone": pl.String(),
        "to_zone": pl.String(),
    }
)


def build_zone_id(*names: str | None) -> str:
    """Join a site's, floor's and zone's `names`, percent-encoded so that each stays distinct."""
    return "/".join(quote(name or "", safe="") for name in names)


class CrossingDetector:
    """Assigns positions to the zones of `plan`, or of a grid if it is empty.

    Attributes:
        zones: By id, the zones that have had a position or are on a floor of the plan.
        locations: Each `device` with its current `zone`, and the `last_zone` of its track.
    """

    def __init__(self, site: str, plan: Sequence[Zone]) -> None:
        self._site, self._plan = site, plan
        self.plan_floors = sorted({zone.floor for zone in plan if zone.floor is not None})
        self.zones: dict[str, Zone] = {}
        self.locations = EVENT_COLUMNS.to_frame().select("device", "zone", last_zone="zone")
        self._plan_zones: dict[str | None, list[Zone]] = {}

    def list_plan_zones(self, floor: str | None) -> dict[str, Zone]:
        """Return the plan's zones on `floor`, by id. A plan with floors has none on others."""
        if self.plan_floors and floor not in self.plan_floors:
            return {}
        if floor not in self._plan_zones:
            if len(self._plan_zones) >= MAX_FLOORS:
                self._plan_zones.clear()
            self._plan_zones[floor] = expand_plan_to_floors(self._plan, [floor])
        zones = self._plan_zones[floor]
        return {build_zone_id(self._site, floor, zone.name): zone for zone in zones}

    def detect_events(self, positions: pl.DataFrame) -> pl.DataFrame:
        """Return the events in `positions` by time. A known device's start with its last one."""
        if len(self.plan_floors) == 1:
            positions = positions.with_columns(pl.col("floor").fill_null(self.plan_floors[0]))
        records, floors, devices = convert_to_tracks(positions)
        tracks = interpolate_tracks(records)
        zones, zone_indices = self._assign_zones(tracks, floors)
        visits = extract_visits(tracks, zones, zone_indices)
        zone_ids = pl.Series([None, *(zone.name for zone in zones)], dtype=pl.String)
        rows = pl.DataFrame(
            {
                "device": devices.gather(tracks.subject),
                "subject": tracks.subject,
                "track": np.cumsum(np.r_[True, ~is_same_track(tracks)]),
                "zone": zone_ids.gather(zone_indices - NO_ZONE),
            }
        )
        # A track that has left all zones continues its flow from the last one.
        resumed = (
            rows.unique("device", keep="first")
            .join(self.locations, "device")
            .select("subject", "track", zone="last_zone", is_resumed=True)
        )
        visits = pl.concat([resumed, visits], how="diagonal").sort("track", maintain_order=True)
        last_zones = visits.group_by("track").agg(last_zone=pl.col("zone").last())
        locations = rows.unique("device", keep="last").join(last_zones, "track", "left")
        self.locations = pl.concat([self.locations, locations[self.locations.columns]]).unique(
            "device", keep="last"
        )
        is_new_track = ~pl.col("is_resumed").any().over("track")
        selections = {
            "appeared": visits.filter(~pl.col("entered"), is_new_track),
            "entered": visits.filter("entered"),
            "left": visits.filter("left").with_columns(start_ms="end_ms"),
            "flow": extract_transitions(visits).rename({"from_zone": "zone"}),
        }
        events = pl.concat(
            [table.with_columns(kind=pl.lit(kind)) for kind, table in selections.items()],
            how="diagonal",
        )
        events = events.with_columns(device=devices.gather(events["subject"]), time="start_ms")
        return events.select(EVENT_COLUMNS.names()).sort("time", "device")

    def _assign_zones(
        self, tracks: IndoorRecords, floors: FloorNames
    ) -> tuple[list[Zone], IndexArray]:
        """Return zones that are named by their ids, and each record's index into them."""
        zones: list[Zone] = []
        zone_indices = np.full(len(tracks), NO_ZONE)
        floor_subjects = pl.DataFrame({"floor": tracks.floor, "subject": tracks.subject}).unique()
        device_counts = np.bincount(floor_subjects["floor"])
        for floor_index in np.argsort(-device_counts, kind="stable")[:MAX_FLOORS]:
            floor, rows = floors[floor_index], np.flatnonzero(tracks.floor == floor_index)
            records = replace(tracks[rows], floor=np.zeros_like(rows))
            if not self._plan:
                floor_zones, indices = assign_grid_zones(records, GRID_M, [floor])
            elif floor_zones := list(self.list_plan_zones(floor).values()):
                indices = assign_zones(records, floor_zones, [floor])
            else:
                continue
            zone_indices[rows] = np.where(indices == NO_ZONE, NO_ZONE, indices + len(zones))
            for zone in floor_zones:
                zone_id = build_zone_id(self._site, floor, zone.name)
                self.zones[zone_id] = zone
                zones.append(replace(zone, name=zone_id))
        return zones, zone_indices
