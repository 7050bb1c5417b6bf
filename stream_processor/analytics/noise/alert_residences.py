"""Keeps alerts from revealing a residence, including one that becomes known after the alert."""

from typing import NamedTuple

import numpy as np
import polars as pl
from h3.api.basic_str import cell_to_latlng, cell_to_parent

from stream_processor.analytics.noise.alert_episodes import Episode
from stream_processor.analytics.noise.clusters import BLUR_RESOLUTION, POSSIBLE_RESIDENT_SHARE
from stream_processor.analytics.residences import (
    KNOWN_RESIDENCE,
    NO_RESIDENCE,
    ResidenceArray,
    match_residences,
)
from stream_processor.model.alert_ids import AlertId
from stream_processor.model.arrays import IntArray
from stream_processor.model.localtime import DAY_MS
from stream_processor.model.records import E7, ReadingArray

CORRECTION_PERIOD_MS = 2 * DAY_MS  # A residence is known within a device's first day.


class AlertCorrections(NamedTuple):
    """The ids of published alerts that turned out to be near a residence."""

    unlocated_ids: list[str]  # They lose their source.
    blurred_ids: list[str]  # Those of them that also move to a wide cell.


def match_readings(readings: ReadingArray, residences: ResidenceArray) -> IntArray:
    """Return the residence status of each reading's position, for its own device."""
    lat, lon = readings["lat_e7"] / E7, readings["lon_e7"] / E7
    statuses = match_residences(np.ascontiguousarray(readings["device"]), lat, lon, residences)
    statuses[readings["near_sleep_location"]] = KNOWN_RESIDENCE
    return statuses


def must_hide_source(statuses: IntArray, sleeper_share: float) -> bool:
    """Apply the rule that blurs a cluster to the residence `statuses` of the devices around."""
    return bool(
        np.count_nonzero(statuses == KNOWN_RESIDENCE) >= sleeper_share * len(statuses)
        or np.count_nonzero(statuses != NO_RESIDENCE) >= POSSIBLE_RESIDENT_SHARE * len(statuses)
    )


def find_corrections(
    episodes: dict[str, Episode], residences: ResidenceArray, sleeper_share: float
) -> AlertCorrections:
    """Test `episodes`, by alert id, against `residences`, and remove the sources to hide."""
    corrections = AlertCorrections([], [])
    rows = [
        (key, *position) for item in episodes.values() for key, position in item.positions.items()
    ]
    if not rows:
        return corrections
    keys, lat, lon = zip(*rows, strict=True)
    all_statuses = match_residences(
        np.array(keys, np.uint64), np.array(lat), np.array(lon), residences
    )
    ends = np.cumsum([len(episode.positions) for episode in episodes.values()])
    for (alert_id, episode), statuses in zip(
        episodes.items(), np.split(all_statuses, ends), strict=False
    ):
        if not len(statuses):
            continue
        is_blurred = np.mean(statuses == KNOWN_RESIDENCE) >= POSSIBLE_RESIDENT_SHARE
        if is_blurred or (episode.source and must_hide_source(statuses, sleeper_share)):
            episode.source = None
            corrections.unlocated_ids.append(alert_id)
        if is_blurred:
            corrections.blurred_ids.append(alert_id)
    return corrections


def correct_alerts(alerts: pl.DataFrame, blurred_ids: list[str]) -> pl.DataFrame:
    """Return `alerts` without sources, and those of `blurred_ids` in their wide cell, by its id."""
    rows = alerts.to_dicts()
    for row in rows:
        row.update(source_lat=None, source_lon=None)
        if row["alert"] in blurred_ids:
            cell = cell_to_parent(row["cell"], BLUR_RESOLUTION)
            lat, lon = (round(degrees, 6) for degrees in cell_to_latlng(cell))
            alert_id = AlertId.from_string(row["alert"])._replace(location=cell)
            row.update(alert=str(alert_id), cell=cell, lat=lat, lon=lon)
    return pl.DataFrame(rows, alerts.schema).unique("alert", keep="first", maintain_order=True)
