"""Prepares public results for a map: limits the feature count and converts cells to hexagons.

The functions accept the result table of a view, or any data frame with the columns that they use.
An optional `body` column contains the encoded GeoJSON of each row.
"""

from functools import lru_cache
from typing import Any

import h3
import numpy as np
import polars as pl
from pydantic_core import to_json

from stream_processor.model.views import View
from stream_processor.settings import Settings
from stream_processor.views.features import encode_features

ID_COLUMNS: dict[View, str] = {
    "pois": "poi",
    "cells": "cell",
    "noise": "cluster",
    "alerts": "alert",
}
RANK_COLUMNS: dict[View, str] = {"pois": "visits", "noise": "devices", "alerts": "level_db"}
MERGED_LEVEL_COLUMNS = ["laeq_db", "lden_db", "lnight_db"]
HOURS_PER_DAY = 24
# An H3 index ends in 15 digits of 3 bits, one per resolution; its resolution starts at bit 52.
FINEST_RESOLUTION, DIGIT_BITS, RESOLUTION_BIT = 15, 3, 52


def compute_energy_mean_db(level_db: pl.Expr) -> pl.Expr:
    """Return an expression for the energy mean of `level_db`, rounded to 0.01 dB."""
    return (10 * (10 ** (level_db / 10)).mean().log10()).round(2)


def limit_features(view: View, rows: pl.DataFrame, max_count: int) -> pl.DataFrame:
    """Reduce `rows` to at most `max_count` rows.

    Cells, which must be sorted by ID, are merged into parent cells. The other views keep the rows
    with the highest values of their column in `RANK_COLUMNS`.
    """
    if len(rows) <= max_count:
        return rows
    if view == "cells":
        return _merge_cells(rows, max_count)
    return rows.sort(RANK_COLUMNS[view], descending=True, maintain_order=True).head(max_count)


def _merge_cells(cells: pl.DataFrame, max_count: int) -> pl.DataFrame:
    """Merge sorted `cells` at the finest H3 resolution that gives at most `max_count` parents."""
    h3_indices = cells["cell"].str.to_integer(base=16).to_numpy()
    start_resolution = int((h3_indices >> RESOLUTION_BIT & 15).min())
    for resolution in range(start_resolution, -1, -1):
        unused_digits = (1 << DIGIT_BITS * (FINEST_RESOLUTION - resolution)) - 1
        parents = (
            h3_indices & ~(15 << RESOLUTION_BIT) | resolution << RESOLUTION_BIT | unused_digits
        )
        group_starts = np.flatnonzero(np.diff(parents, prepend=0))
        if len(group_starts) <= max_count:
            break

    hourly_db = cells["hourly_db"].cast(pl.Array(pl.Float32, HOURS_PER_DAY)).to_numpy()
    levels_db = np.hstack(
        [cells.select(MERGED_LEVEL_COLUMNS).cast(pl.Float32).to_numpy(), hourly_db]
    )
    energy = np.fmax(np.exp(levels_db * np.float32(np.log(10) / 10)), 0)  # fmax maps NaN to 0.
    with np.errstate(invalid="ignore"):
        mean_energy = np.add.reduceat(energy, group_starts) / np.add.reduceat(
            energy > 0, group_starts, dtype=np.int32
        )
    means_db = (10 * np.log10(mean_energy)).round(1)

    parent_ids = [h3.int_to_str(parent) for parent in parents[group_starts].tolist()]
    lat, lon = np.round([h3.cell_to_latlng(parent_id) for parent_id in parent_ids], 6).T
    merged = pl.DataFrame(
        {
            "cell": parent_ids,
            "lat": lat,
            "lon": lon,
            "merged": np.diff(group_starts, append=len(cells)),
            **dict(zip(MERGED_LEVEL_COLUMNS, means_db.T, strict=False)),
            "hourly_db": means_db[:, len(MERGED_LEVEL_COLUMNS) :],
        }
    )
    return merged.with_columns(pl.col(MERGED_LEVEL_COLUMNS).fill_nan(None)).head(max_count)


@lru_cache(maxsize=2**16)
def _encode_hexagon_prefix(cell: str) -> str:
    """Return the JSON of the cell's Polygon feature, up to the end of its geometry."""
    ring = [(round(lon, 6), round(lat, 6)) for lat, lon in h3.cell_to_boundary(cell)]
    geometry = {"type": "Polygon", "coordinates": [[*ring, ring[0]]]}
    return to_json({"type": "Feature", "id": cell, "geometry": geometry}).decode()[:-1]


def encode_geojson(view: View, rows: pl.DataFrame) -> str:
    """Encode `rows` as a JSON array of GeoJSON features. Cells become polygons."""
    if rows.is_empty():
        return "[]"
    if "body" in rows.columns:
        bodies = rows["body"]
    else:
        rows_with_ids = rows.with_row_index("cluster") if view == "noise" else rows
        bodies = pl.Series(encode_features(rows_with_ids, ID_COLUMNS[view]).values()).cast(
            pl.String
        )
    if view == "cells":
        # Cells are stored as points to save memory. The first closing brace ends the geometry.
        prefixes = pl.Series([_encode_hexagon_prefix(cell) for cell in rows["cell"]])
        bodies = prefixes + bodies.str.splitn("}", 2).struct[1]
    return f"[{bodies.str.join(',').item()}]"


def compute_window_levels(noise: pl.DataFrame) -> pl.DataFrame:
    """Return each window's `start` in Unix seconds, count of `clusters` and mean `level_db`."""
    by_window = noise.group_by(pl.col("start").dt.epoch("s"))
    return by_window.agg(
        clusters=pl.len(), level_db=compute_energy_mean_db(pl.col("calibrated_db"))
    )


def build_overview(
    settings: Settings, views: dict[View, pl.DataFrame], windows: pl.DataFrame, now_s: float
) -> dict[str, Any]:
    """Return the metadata that a page needs before it requests features.

    Args:
        settings: The settings of the namespace.
        views: The rows of each view, for the counts and the bounding box.
        windows: The result of `compute_window_levels`.
        now_s: The time that the page treats as current, in Unix seconds.
    """
    positions = pl.concat([rows.select("lat", "lon") for rows in views.values()])
    return {
        "namespace": settings.namespace,
        "timezone": settings.timezone,
        "min_devices": settings.privacy.min_devices,
        "step_s": settings.noise.step_s,
        "limits": {
            "lden_db": settings.web.lden_limit_db,
            "lnight_db": settings.web.lnight_limit_db,
        },
        "night_hours": [settings.noise.night_start_h % 24, settings.noise.day_start_h],
        "has_street_levels": settings.osm_path is not None,
        "has_stations": bool(settings.stations.public),
        "has_basemap": settings.osm_path is not None,
        "now": now_s,
        "counts": {view: len(rows) for view, rows in views.items()},
        "bounds": compute_bounds(positions) if len(positions) else None,
        "windows": windows.sort("start").to_dicts(),
    }


def compute_bounds(positions: pl.DataFrame) -> list[float]:
    """Return [west, south, east, north] in degrees, excluding outliers. East may exceed 180."""
    lat, lon = positions.gather_every(len(positions) // 5000 + 1).to_numpy().T
    lon = lon + 360 * np.round((np.quantile(lon, 0.5, method="lower") - lon) / 360)
    points = np.column_stack([lon, lat])
    low, high = np.quantile(points, [0.1, 0.9], axis=0, method="nearest")
    inliers = points[((points >= 2 * low - high) & (points <= 2 * high - low)).all(axis=1)]
    return [*inliers.min(axis=0).tolist(), *inliers.max(axis=0).tolist()]
