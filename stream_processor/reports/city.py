"""Writes `report.html`: the city report or the district report. Its size is bounded."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import NamedTuple
from zoneinfo import ZoneInfo

import polars as pl
from pydantic_core import to_json

from stream_processor.frontend.page import render_template
from stream_processor.model.districts import District
from stream_processor.model.results import Results
from stream_processor.model.time_range import ALL_TIME, TimeRange
from stream_processor.settings import Settings
from stream_processor.views.device_timeline import TIMELINE_TABLES, build_device_timeline
from stream_processor.views.map_snapshot import MAX_FEATURES, build_map_snapshot
from stream_processor.views.snapshot_tables import MAX_STREET_SEGMENTS

# This import is lazy because shapely is slow to load, and only the district report needs it.
lazy from stream_processor.reports.districts import summarize_districts

MAX_DEVICES = 50
MAX_TOTAL_STAYS = 6000
SAMPLE_COUNTERS = ("read", "accepted", "duplicates", "rejected")


class DeviceTimelines(NamedTuple):
    """The personal data in a report."""

    documents: Sequence[str] = ()  # One JSON object for each included device.
    device_count: int = 0  # Devices in the results, whether included or not.
    stay_limit: int | None = None  # The limit of stays per device, if any device exceeds it.


def write_city_report(
    results: Results,
    path: Path,
    settings: Settings,
    districts: Sequence[District] | None = None,
    previous: Results | None = None,
    public_only: bool = False,
    period: TimeRange = ALL_TIME,
) -> None:
    """Write a report of `results` as one HTML file.

    Args:
        results: The result tables.
        path: The output file. Its directory must exist.
        settings: The settings that produced `results`.
        districts: If given, write the district report, which includes no device timelines.
        previous: The results of the preceding period, for the district report's changes.
        public_only: Whether to omit the device timelines from the city report.
        period: The requested time range, for the subtitle.

    Raises:
        OSError: `path` cannot be written.
    """
    timelines = DeviceTimelines() if public_only or districts else _build_timelines(results)
    summary = {
        "counts": {
            name: results.summary[name] for name in SAMPLE_COUNTERS if name in results.summary
        },
        "monthly": (
            summarize_districts(districts, results, previous, settings.web) if districts else None
        ),
    }
    if districts:  # Its maps show only cells.
        results = replace(results, streets=None, stations=None)
    data_json = (
        f'{{"atlas":{build_map_snapshot(results, settings, bool(timelines.documents))},'
        f'"diaries":[{",".join(timelines.documents)}],"facts":{to_json(summary).decode()}}}'
    )
    html = render_template(
        "report.html",
        settings.namespace,
        title="Noise by district" if districts else "Report",
        period_label=_format_period(results, period, settings.timezone),
        timelines=timelines,
        min_devices=settings.privacy.min_devices,
        has_public_results=any(map(len, (results.pois, results.noise, results.noise_map))),
        cell_count=len(results.noise_map),
        poi_count=len(results.pois),
        street_count=0 if results.streets is None else len(results.streets),
        max_features=MAX_FEATURES | {"streets": MAX_STREET_SEGMENTS},
        data_json=data_json,
    )
    path.write_text(html, "utf-8")


def _build_timelines(results: Results) -> DeviceTimelines:
    """Encode the newest rows of the first `MAX_DEVICES` devices, ordered by name."""
    devices = pl.concat([results.stays["device"], results.exposure["device"]]).unique().sort()
    included_devices = devices.head(MAX_DEVICES).to_list()
    if not included_devices:
        return DeviceTimelines()
    tables = {
        name: getattr(results, name).filter(pl.col("device").is_in(included_devices))
        for name in TIMELINE_TABLES
    }
    stay_limit = MAX_TOTAL_STAYS // len(included_devices)
    is_truncated = tables["stays"].select((pl.len().over("device") > stay_limit).any()).item()
    return DeviceTimelines(
        [build_device_timeline(device, tables, stay_limit) for device in included_devices],
        len(devices),
        stay_limit if is_truncated else None,
    )


def _format_period(results: Results, period: TimeRange, timezone: str) -> str:
    """Format `period` as dates. An unbounded end becomes the first or last date with results."""
    zone = ZoneInfo(timezone)
    dates = results.exposure.select(first=pl.col("date").min(), last=pl.col("date").max())
    first_date, last_date = dates.row(0)
    if period.start_ms != TimeRange.start_ms:
        first_date = datetime.fromtimestamp(period.start_ms / 1000, zone)
    if period.end_ms != TimeRange.end_ms:
        last_date = datetime.fromtimestamp((period.end_ms - 1) / 1000, zone)
    labels = (f"{date:%d %B %Y}".lstrip("0") for date in (first_date, last_date) if date)
    return " · ".join(filter(None, [" to ".join(dict.fromkeys(labels)), f"times in {timezone}"]))
