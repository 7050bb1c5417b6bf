"""The level of each cell in each slot, as the input of alerts."""

import functools
from collections.abc import Iterator

import numpy as np
import polars as pl
from h3.api.basic_int import cell_to_parent
from numpy.typing import NDArray

from stream_processor.analytics.noise.alert_locations import SlotLevel, get_hourly_limits_db
from stream_processor.analytics.noise.alert_sources import ReadingIndex
from stream_processor.analytics.noise.calibration_records import get_calibrations
from stream_processor.analytics.noise.clusters import BLUR_RESOLUTION
from stream_processor.analytics.noise.device_windows import (
    SLOT_MS,
    DeviceWindowArray,
    aggregate_by_device_window,
    find_run_bounds,
)
from stream_processor.analytics.noise.filters import compute_h3_cells
from stream_processor.analytics.noise.outliers import compute_consensus_db
from stream_processor.model.localtime import HOUR_MS, to_local_ms
from stream_processor.model.records import CalibrationArray, ReadingArray
from stream_processor.settings import Settings

# Cells of this resolution are 150 m across. In a wider cell, few devices would be within range of a
# local source such as roadworks.
MIN_H3_RESOLUTION = 10
MIN_SLOT_DEVICES = 3
INDOOR_MATCH_RADIUS_M = 60.0
WALL_ATTENUATION_DB = 12.0  # An outdoor source is at least this much quieter indoors.


def get_alert_resolution(settings: Settings) -> int:
    """Return the H3 resolution of the alerts that are not near a residence."""
    return max(settings.noise.h3_resolution, MIN_H3_RESOLUTION)


def _compute_cells(device_windows: DeviceWindowArray, resolution: int) -> NDArray[np.uint64]:
    """Return each device's cell. A device near its residence gets a wide one, like a cluster."""
    cells = compute_h3_cells(device_windows["lat"], device_windows["lon"], resolution)
    is_blurred = device_windows["near_sleep_location"]
    cells[is_blurred] = [
        cell_to_parent(cell, BLUR_RESOLUTION) for cell in cells[is_blurred].tolist()
    ]
    return cells


def _may_be_indoors(
    windows: DeviceWindowArray,
    level_db: float,
    indoors: ReadingIndex,
    calibrations: CalibrationArray,
) -> bool:
    """Return whether as many indoor devices next to `windows` measure about `level_db`.

    The environment classifier detects an entry with a delay, so a bar's guests seem to be outdoors
    when they arrive.
    """
    loudest = windows[windows["level_db"].argmax()]
    readings = indoors.find_nearby(
        loudest["window"], loudest["lat"], loudest["lon"], INDOOR_MATCH_RADIUS_M
    )
    levels_db = (
        readings["level_db"] + get_calibrations(readings["device"], calibrations)["offset_db"]
    )
    return len(np.unique(readings["device"][levels_db > level_db - WALL_ATTENUATION_DB])) >= len(
        windows
    )


def iterate_cell_slots(
    street_readings: ReadingArray,
    indoor_readings: ReadingArray,
    calibrations: CalibrationArray,
    episode_cells: list[int],
    settings: Settings,
) -> Iterator[tuple[int, SlotLevel, DeviceWindowArray]]:
    """Yield the cell, level and devices of each slot that can affect an alert.

    Args:
        street_readings: The result of `select_street_readings`.
        indoor_readings: The uncalibrated indoor readings of the same slots.
        calibrations: The microphone offsets.
        episode_cells: The cells that have an open episode.
        settings: The resolution, the limits and the privacy threshold.

    Yields:
        The slots in order of time, and the loudest cells of each slot first.
    """
    if not len(street_readings):
        return
    slots_ms = street_readings["time"] // SLOT_MS * SLOT_MS
    windows, _ = aggregate_by_device_window(street_readings, slots_ms)
    cells = _compute_cells(windows, get_alert_resolution(settings))
    order = np.lexsort((cells, windows["window"]))
    windows, cells = windows.take(order), cells[order]
    bounds = find_run_bounds(windows["window"], cells)
    group_ids = np.arange(len(bounds) - 1).repeat(np.diff(bounds))
    tolerance_db = settings.noise.effective_tolerance_db
    levels_db = compute_consensus_db(windows["level_db"], group_ids, tolerance_db)
    is_inlier = np.abs(windows["level_db"] - levels_db[group_ids]) <= tolerance_db
    starts_ms = windows["window"][bounds[:-1]]
    hours = to_local_ms(starts_ms, settings.timezone) // HOUR_MS
    groups = pl.DataFrame(
        {
            "cell": cells[bounds[:-1]],
            "start_ms": starts_ms,
            "hour": hours,
            "level_db": levels_db,
            "is_confirmed": np.diff(bounds) >= min(MIN_SLOT_DEVICES, settings.privacy.min_devices),
            "exceeds_limit": levels_db >= np.take(get_hourly_limits_db(settings.noise), hours % 24),
            "first_row": bounds[:-1],
            "end_row": bounds[1:],
        }
    )
    # An unconfirmed slot matters only in a cell that can have an episode above the limit.
    groups = groups.filter(
        pl.col("is_confirmed")
        | pl.col("exceeds_limit").any().over("cell")
        | pl.col("cell").is_in(pl.Series(episode_cells, dtype=pl.UInt64).implode())
    ).sort("start_ms", -pl.col("level_db"), "cell")

    def get_devices(rows: slice) -> list[int]:
        return list(windows["device"][rows][is_inlier[rows]].tolist())

    indoors = ReadingIndex(indoor_readings)
    for cell, start_ms, hour, level_db, is_confirmed, exceeds_limit, *row_bounds in groups.rows():
        rows = slice(*row_bounds)
        slot = SlotLevel(
            start_ms,
            SLOT_MS,
            hour,
            level_db,
            functools.partial(get_devices, rows),
            is_confirmed,
            exceeds_limit and _may_be_indoors(windows[rows], level_db, indoors, calibrations),
        )
        yield cell, slot, windows[rows]
