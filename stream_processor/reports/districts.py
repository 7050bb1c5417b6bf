"""Noise statistics by district, computed only from public cells and alerts.

A cell belongs to the district that contains its center. Cells have equal areas, so the level of a
district is the energy mean of its cells. A change compares only cells that have a level in both
periods. Otherwise new coverage of a quiet park would lower the level of its district.
Only cells that have an Lden or an Lnight count as measured.
"""

import math
from collections.abc import Sequence
from typing import Any

import h3
import numpy as np
import polars as pl
import shapely
from scipy.spatial.distance import cdist

from stream_processor.model.districts import District
from stream_processor.model.earth import METERS_PER_DEGREE
from stream_processor.model.results import Results
from stream_processor.settings.web import WebSettings
from stream_processor.views.map_layers import compute_energy_mean_db

LEVEL_NAMES = ("lden", "lnight")
MAX_LISTED_ROWS = 20
OUTLINE_TOLERANCE = 1e-3  # A fraction of the square root of the district's area.
CONFIDENCE_FACTOR = 1.96  # for 95%
# The errors of two cells have this correlation at any distance, because they share phones and the
# daily profile. The rest of the correlation decays with distance.
SHARED_CORRELATION, CORRELATION_LENGTH_M = 0.1, 300.0
MAX_DISTANCE_ROWS = 1000  # bounds the memory of the distance matrix


def _compute_containment_mask(rows: pl.DataFrame, shape: Any) -> pl.Series:
    """Return a mask of the `rows` whose position is in `shape`."""
    return pl.Series(shapely.intersects_xy(shape, rows["lon"].to_numpy(), rows["lat"].to_numpy()))


def _compute_level_variance(cells: pl.DataFrame, name: str, suffix: str) -> float:
    """Return the variance of the energy mean of `cells`, by linear propagation, in dB squared."""
    energies = 10 ** (cells[f"{name}_db{suffix}"].to_numpy() / 10)
    errors_db = energies / energies.sum() * cells[f"uncertainty_db{suffix}"].to_numpy()
    lat, lon = cells.select("lat", "lon").to_numpy().T
    positions_m = METERS_PER_DEGREE * np.column_stack([lat, lon * np.cos(np.radians(lat[0]))])
    local_variance = 0.0
    for start in range(0, len(cells), MAX_DISTANCE_ROWS):
        rows = slice(start, start + MAX_DISTANCE_ROWS)
        correlations = np.exp(-cdist(positions_m[rows], positions_m) / CORRELATION_LENGTH_M)
        local_variance += errors_db[rows] @ correlations @ errors_db
    return float(
        SHARED_CORRELATION * errors_db.sum() ** 2 + (1 - SHARED_CORRELATION) * local_variance
    )


def _compute_change(cells: pl.DataFrame, name: str) -> dict[str, Any]:
    """Return the change of the level `name` and its confidence interval, or None for each."""
    cells = cells.drop_nulls([f"{name}_db", f"{name}_db_before"])
    change_db = interval_db = None
    if len(cells):
        current_db, previous_db = cells.select(
            current=compute_energy_mean_db(pl.col(f"{name}_db")),
            previous=compute_energy_mean_db(pl.col(f"{name}_db_before")),
        ).row(0)
        change_db = round(current_db - previous_db, 1)
        variance = sum(_compute_level_variance(cells, name, suffix) for suffix in ("", "_before"))
        margin_db = CONFIDENCE_FACTOR * math.sqrt(variance)
        interval_db = [round(change_db - margin_db, 1), round(change_db + margin_db, 1)]
    return {f"{name}_change_db": change_db, f"{name}_change_interval_db": interval_db}


def _compute_statistics(
    shape: Any, cells: pl.DataFrame, alerts: pl.DataFrame, limits: WebSettings
) -> dict[str, Any]:
    """Return the levels, changes, counts above `limits` and coverage of the area `shape`."""
    cells = cells.filter(_compute_containment_mask(cells, shape))
    aggregations = [pl.len().alias("cells"), pl.col("lden_db").median().round(2).alias("median_db")]
    changes: dict[str, Any] = {}
    for name in LEVEL_NAMES:
        current_db = pl.col(f"{name}_db")
        changes |= _compute_change(cells, name)
        aggregations += [
            compute_energy_mean_db(current_db).alias(f"{name}_db"),
            current_db.count().alias(f"{name}_cells"),
            (current_db > getattr(limits, f"{name}_limit_db")).sum().alias(f"{name}_above"),
        ]
    area_m2 = shape.area * METERS_PER_DEGREE**2 * math.cos(math.radians(shape.centroid.y))
    covered_m2 = len(cells) and len(cells) * h3.cell_area(cells["cell"][0], "m^2")
    return cells.select(aggregations).row(0, named=True) | {
        **changes,
        "coverage": min(1, covered_m2 / area_m2),
        "alerts": _compute_containment_mask(alerts, shape).sum(),
    }


def _select_loudest(
    rows: pl.DataFrame, level_column: str, districts: Sequence[District]
) -> list[dict[str, Any]]:
    """Return the `MAX_LISTED_ROWS` loudest rows, each with the name of its district."""
    loudest_rows = rows.sort(
        level_column, descending=True, nulls_last=True, maintain_order=True
    ).head(MAX_LISTED_ROWS)
    names = (
        pl.when(_compute_containment_mask(loudest_rows, shape)).then(pl.lit(name))
        for name, shape in districts
    )
    return loudest_rows.with_columns(district=pl.coalesce(names)).to_dicts()


def _select_measured_cells(results: Results) -> pl.DataFrame:
    cells = results.noise_map.select(
        "cell", "lat", "lon", pl.col("lden_db", "lnight_db", "uncertainty_db").cast(pl.Float64)
    )
    return cells.filter(pl.coalesce("lden_db", "lnight_db").is_not_null())


def _describe_outside_cells(cells: pl.DataFrame, city: Any) -> dict[str, Any] | None:
    """Return the count and the middle of the cells outside `city`, or None if there are none."""
    outside = cells.filter(~_compute_containment_mask(cells, city))
    if outside.is_empty():
        return None
    swapped = outside.select(lat="lon", lon="lat")
    return outside.select(pl.col("lat", "lon").median(), count=pl.len()).row(0, named=True) | {
        "is_swapped": _compute_containment_mask(swapped, city).any()
    }


def summarize_districts(
    districts: Sequence[District], results: Results, previous: Results | None, limits: WebSettings
) -> dict[str, Any]:
    """Compute the data of the district report.

    Args:
        districts: The districts, from `read_districts`.
        results: The results of the reported period.
        previous: The results of the preceding period. Without them, every change is None.
        limits: The settings with the Lden and Lnight limits.

    Returns:
        A JSON-serializable dictionary with statistics for each district and for their union, and
        the loudest cells and alerts.
    """
    current_cells = _select_measured_cells(results)
    cells = current_cells.join(
        _select_measured_cells(previous) if previous else current_cells.clear(),
        on="cell",
        how="left",
        suffix="_before",
        maintain_order="left",
    )
    city = shapely.union_all([district.shape for district in districts])
    shapely.prepare([city, *(district.shape for district in districts)])
    exceeds_limit = (pl.col("lden_db") > limits.lden_limit_db) | (
        pl.col("lnight_db") > limits.lnight_limit_db
    )
    cells_above = cells.filter(exceeds_limit & _compute_containment_mask(cells, city))
    alerts = results.alerts.filter(_compute_containment_mask(results.alerts, city))
    return {
        "lden_limit_db": limits.lden_limit_db,
        "lnight_limit_db": limits.lnight_limit_db,
        "bounds": city.bounds,
        "city": {"name": "All districts", **_compute_statistics(city, cells, alerts, limits)},
        "districts": [
            {
                "name": name,
                **_compute_statistics(shape, cells, alerts, limits),
                **_build_outline(shape),
            }
            for name, shape in districts
        ],
        "outside_cells": _describe_outside_cells(cells, city),
        "cells_above": len(cells_above),
        "loudest": _select_loudest(cells_above, "lden_db", districts),
        "alerts": _select_loudest(alerts, "level_db", districts),
    }


def _build_outline(shape: Any) -> dict[str, Any]:
    """Return the simplified GeoJSON geometry of `shape` and the position of its label."""
    simplified = shape.simplify(math.sqrt(shape.area) * OUTLINE_TOLERANCE)
    label_point = shape.representative_point()
    return {"geometry": simplified.__geo_interface__, "lat": label_point.y, "lon": label_point.x}
