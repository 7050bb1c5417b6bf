"""One site's live counts, of which only whole groups of devices are published."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from datetime import date
from typing import NamedTuple

import polars as pl

from stream_processor.analytics.contribution_groups import INCOMPLETE, number_sorted_groups
from stream_processor.analytics.indoor.crossings import EVENT_COLUMNS, CrossingDetector
from stream_processor.analytics.indoor.fixed_lag import FixedLagSmoother
from stream_processor.analytics.indoor.zones import Zone
from stream_processor.model.indoor import MAX_FLOORS, MAX_ZONES
from stream_processor.model.localtime import DAY_MS, to_datetime

ITEM_COLUMNS = ("day", "kind", "zone", "to_zone")


class ZoneCounts(NamedTuple):
    """A count is None if it has too few devices. `flows` is by the destination's id."""

    zone: Zone
    day: date | None
    present: int | None
    entered: int | None
    left: int | None
    flows: dict[str, int]


class SiteCounter:
    """Events are grouped in the order in which they become final, so counts only gain groups."""

    def __init__(self, site: str, plan: Sequence[Zone], min_devices: int, timezone: str) -> None:
        self.smoother, self._detector = FixedLagSmoother(), CrossingDetector(site, plan)
        self.received_days: dict[int, int] = {}  # of each device's newest sample
        self._has_plan, self._min_devices, self._timezone = bool(plan), min_devices, timezone
        schema = {**EVENT_COLUMNS, "day": pl.Date(), "received_day": pl.Int64()}
        self._events = self._ungrouped_events = pl.Schema(schema).to_frame()
        self._counts: dict[date, Counter[tuple[str, str, str | None]]] = defaultdict(Counter)

    def add_samples(self, samples: pl.DataFrame) -> None:
        self.smoother.add_samples(samples)
        self.received_days.update(
            samples.group_by("device").agg(pl.max("received") // DAY_MS).iter_rows()
        )

    def advance_time(self, now_ms: int) -> None:
        """Count the positions that are final at `now_ms`."""
        positions = self.smoother.finalize_positions(now_ms)
        if positions.is_empty():
            return
        events = self._detector.detect_events(positions)
        received_days = [self.received_days[key] for key in events["device"]]
        events = events.with_columns(
            day=to_datetime(pl.col("time"), self._timezone).dt.date(),
            received_day=pl.Series(received_days, dtype=pl.Int64),
        )
        self._events = pl.concat([self._events, events])
        if self._events.n_chunks() > 100:
            self._events = self._events.rechunk()
        self._count_groups(pl.concat([self._ungrouped_events, events]))

    def remove_ended_tracks(self, now_ms: int) -> None:
        self.smoother.remove_ended_tracks(now_ms)
        self._retain_locations()

    def remove_devices(self, device_keys: Collection[int]) -> None:
        if known_keys := [key for key in device_keys if self.received_days.pop(key, None)]:
            self.smoother.remove_devices(known_keys)
            self._retain_locations()
            self._remove_events(
                pl.col("device").is_in(pl.Series(known_keys, dtype=pl.UInt64).implode())
            )

    def expire_days(self, first_day: int) -> None:
        """Remove what was received before `first_day`."""
        self.remove_devices([key for key, day in self.received_days.items() if day < first_day])
        self._remove_events(pl.col("received_day") < first_day)

    def compute_counts(self, now_ms: int, today: date) -> dict[str, ZoneCounts]:
        """Return the public zones by id, with the counts of the last day up to `today` with any."""
        day = max((day for day in self._counts if day <= today), default=None)
        counts = self._counts[day] if day else Counter()
        locations = self._detector.locations.drop_nulls("zone")
        present = locations.join(self.smoother.find_present_devices(now_ms), "device")
        presence = {
            zone_id: count - count % self._min_devices
            for zone_id, count in Counter(present["zone"]).items()
            if count >= self._min_devices
        }
        activity = Counter(presence)
        flows: dict[str, dict[str, int]] = defaultdict(dict)
        for (_, zone_id, destination_id), count in counts.items():
            activity[zone_id] += count
            if destination_id:
                flows[zone_id][destination_id] = count
        zones = self._select_zones(activity)
        missing = 0 if self._min_devices == 1 else None
        return {
            zone_id: ZoneCounts(
                zone,
                day,
                presence.get(zone_id, missing),
                counts.get(("entered", zone_id, None), missing),
                counts.get(("left", zone_id, None), missing),
                {key: count for key, count in sorted(flows[zone_id].items()) if key in zones},
            )
            for zone_id, zone in zones.items()
        }

    def _select_zones(self, activity: Counter[str]) -> dict[str, Zone]:
        """Return the zones with the most `activity`, then the plan's others, up to the limits."""
        detector = self._detector
        zones = {zone_id: detector.zones[zone_id] for zone_id, _ in activity.most_common()}
        floors = [*dict.fromkeys([*detector.plan_floors, *(z.floor for z in zones.values())])]
        floors = floors[:MAX_FLOORS] or [None]
        if self._has_plan:
            for floor in floors:
                zones |= detector.list_plan_zones(floor)
        return dict([item for item in zones.items() if item[1].floor in floors][:MAX_ZONES])

    def _retain_locations(self) -> None:
        detector = self._detector
        detector.locations = detector.locations.join(self.smoother.last_positions, "device", "semi")

    def _remove_events(self, is_removed: pl.Expr) -> None:
        self._events, detector = self._events.remove(is_removed), self._detector
        self._counts.clear()
        self._count_groups(self._events)
        used_ids = {*self._events["zone"].unique(), *detector.locations["last_zone"]}
        detector.zones = {key: zone for key, zone in detector.zones.items() if key in used_ids}

    def _count_groups(self, events: pl.DataFrame) -> None:
        """Count the `events` in complete groups, and keep the others for the next call."""
        events = events.sort(ITEM_COLUMNS, maintain_order=True)
        item_ids = events.select(pl.struct(ITEM_COLUMNS).rle_id()).to_series().to_numpy()
        groups = number_sorted_groups(item_ids, events["device"].to_numpy(), self._min_devices)
        self._ungrouped_events = events.filter(groups == INCOMPLETE)
        totals = events.filter(groups != INCOMPLETE).group_by(ITEM_COLUMNS).len()
        for day, kind, zone_id, destination_id, count in totals.iter_rows():
            self._counts[day][kind, zone_id, destination_id] += count
