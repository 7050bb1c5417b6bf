"""The operator of the indoor zones' presence, entries, exits and flows."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from zoneinfo import ZoneInfo

import polars as pl

from stream_processor.analytics.indoor.live_counts import SiteCounter, ZoneCounts
from stream_processor.analytics.indoor.zones import Zone
from stream_processor.model.events import DevicesErased, RetentionAdvanced
from stream_processor.model.indoor import MAX_SITES
from stream_processor.settings import Settings

RETAINED_DAY_COUNT = 2  # receive days are in UTC, so a local day overlaps two


@dataclass(frozen=True)
class IndoorSamplesAdded:
    """New samples with INDOOR_SAMPLE_COLUMNS, none of them late. Apply it only once."""

    samples: pl.DataFrame
    now_ms: int


@dataclass(frozen=True)
class PlanChanged:
    """Resets `site`, whose samples must then be added again. An empty `plan` selects the grid."""

    site: str
    plan: Sequence[Zone]


type ZoneEvent = IndoorSamplesAdded | PlanChanged | DevicesErased | RetentionAdvanced


class ZoneOperator:
    """Counts up to MAX_SITES sites: those with a plan, and then those with the most devices.

    Attributes:
        first_day: The earliest receive day whose samples count.
    """

    def __init__(self, settings: Settings) -> None:
        self._min_devices, self._timezone = settings.privacy.min_devices, settings.timezone
        self._sites: dict[str, SiteCounter] = {}
        self._plans: dict[str, Sequence[Zone]] = {}
        self._changed_sites: set[str] = set()
        self._now_ms = self.first_day = 0

    @property
    def has_sites(self) -> bool:
        return bool(self._sites)

    @property
    def has_open_tracks(self) -> bool:
        """Whether the time alone can change the result."""
        return any(counter.smoother.has_samples for counter in self._sites.values())

    def find_late_devices(self, samples: pl.DataFrame) -> set[int]:
        """Return the devices that must be erased, and added again with all of their samples."""
        return {
            key
            for (site,), rows in samples.group_by("site")
            if site in self._sites
            for key in self._sites[site].smoother.find_late_devices(rows)
        }

    def apply(self, events: Iterable[ZoneEvent]) -> None:
        for event in events:
            match event:
                case IndoorSamplesAdded():
                    self._add_samples(event.samples, event.now_ms)
                case PlanChanged(site, plan):
                    self._plans[site] = plan
                    self._sites[site] = self._create_counter(site)
                    self._changed_sites.add(site)
                case DevicesErased(device_keys) if device_keys:
                    self.mark_all_changed()
                    for counter in self._sites.values():
                        counter.remove_devices(device_keys)
                case RetentionAdvanced(today) if today - RETAINED_DAY_COUNT >= self.first_day:
                    self.first_day = today - RETAINED_DAY_COUNT + 1
                    self.mark_all_changed()
                    for counter in self._sites.values():
                        counter.expire_days(self.first_day)

    def mark_all_changed(self) -> None:
        self._changed_sites.update(self._sites)

    def compute(self) -> Mapping[str, Mapping[str, ZoneCounts]]:
        """Return all public zones, by id, of each site that may have changed meanwhile."""
        today = datetime.fromtimestamp(self._now_ms / 1000, ZoneInfo(self._timezone)).date()
        results: dict[str, dict[str, ZoneCounts]] = {site: {} for site in self._changed_sites}
        for site in self._changed_sites.intersection(self._sites):
            counter = self._sites[site]
            counter.remove_ended_tracks(self._now_ms)
            results[site] = counter.compute_counts(self._now_ms, today)
            if not (counter.received_days or self._plans.get(site)):
                del self._sites[site]
        self._changed_sites.clear()
        return results

    def _create_counter(self, site: str) -> SiteCounter:
        return SiteCounter(site, self._plans.get(site, ()), self._min_devices, self._timezone)

    def _add_samples(self, samples: pl.DataFrame, now_ms: int) -> None:
        self._now_ms = now_ms
        if not samples.is_empty():
            self._admit_sites(samples)
            # A bridge's clock being ahead must not delay its samples.
            samples = samples.with_columns(pl.col("received").clip(upper_bound=now_ms))
            for (site,), rows in samples.filter(pl.col("site").is_in(list(self._sites))).group_by(
                "site"
            ):
                self._sites[site].add_samples(rows)
        for site, counter in self._sites.items():
            if counter.smoother.has_samples:
                counter.advance_time(now_ms)
                self._changed_sites.add(site)

    def _admit_sites(self, samples: pl.DataFrame) -> None:
        device_counts = {site: len(counter.received_days) for site, counter in self._sites.items()}
        for site, count in samples.group_by("site").agg(pl.n_unique("device")).sort("site").rows():
            device_counts[site] = max(count, device_counts.get(site, 0))
        ranked = sorted(device_counts, key=lambda s: (not self._plans.get(s), -device_counts[s]))
        self._changed_sites.update(self._sites.keys() - ranked[:MAX_SITES])
        self._sites = {
            site: self._sites.get(site) or self._create_counter(site) for site in ranked[:MAX_SITES]
        }
